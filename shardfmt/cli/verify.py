"""`shardfmt verify`."""

import json
from typing import TYPE_CHECKING, Any

import click

from shardfmt.cli.terminal import counted
from shardfmt.convert.progress import progress_bar
from shardfmt.storage.location import shown

if TYPE_CHECKING:
    from shardfmt.read.verify import Fault

_MOST_LINES = 100

deep_option = click.option("--deep", is_flag=True, help="Also decode every value, to catch a faulty writer. Slower.")


@click.command()
@click.argument("data")
@deep_option
@click.option("--json", "as_json", is_flag=True, help="Print every fault as JSON.")
def verify(data: str, deep: bool, as_json: bool) -> int:
    """Check every byte of a data set, and list the damaged records. The status is 1 if anything is damaged.

    \b
    Examples:
      shardfmt verify data/train
      shardfmt verify data/train --json
    """
    from shardfmt.read.verify import faults, merged, open_indexed
    from shardfmt.storage.factory import folder_at

    stored, found = open_indexed(folder_at(data))
    facts: dict[str, Any] = {"records": None, "shards": None}
    if stored is not None:
        facts = {"records": len(stored), "shards": len(stored.index.shards)}
        with progress_bar(True, total=stored.index.size, unit="B") as bar:
            found += faults(stored, bar.update, deep)
    if as_json:
        damaged = [[run.start, run.stop] for run in merged(fault.records for fault in found)]
        click.echo(json.dumps({"ok": not found, **facts, "damaged": damaged, "faults": list(map(_noted, found))}))
    elif found:
        report(found)
        click.echo('Copy the damaged files again, or see "shardfmt repair --help".', err=True)
    else:
        click.echo(f"{shown(data)}: ok, {counted(facts['records'], 'record')} in {counted(facts['shards'], 'shard')}")
    return 1 if found else 0


def report(found: list["Fault"]) -> None:
    from shardfmt.read.verify import list_records, merged

    for fault in found[:_MOST_LINES]:
        click.echo(f"error: {fault.message}", err=True)
    if len(found) > _MOST_LINES:
        click.echo(f'error: and {len(found) - _MOST_LINES:,} more, which "shardfmt verify --json" lists.', err=True)
    if damaged := merged(fault.records for fault in found):
        click.echo(f"{counted(sum(map(len, damaged)), 'damaged record')}: {list_records(damaged)}", err=True)


def _noted(fault: "Fault") -> dict[str, Any]:
    return fault._asdict() | {"records": [fault.records.start, fault.records.stop] if fault.records else None}
