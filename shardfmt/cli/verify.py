"""`shardfmt verify`."""

import json
from typing import TYPE_CHECKING

import click

import shardfmt
from shardfmt.cli.terminal import counted, say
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
    found = shardfmt.verify(data, deep=deep, progress=True)
    if as_json:
        say(json.dumps(found.to_dict()))
    elif not found.ok:
        report(found.faults)
        say('Copy the damaged files again, or see "shardfmt repair --help".', err=True)
    else:
        size = f"{counted(found.records or 0, 'record')} in {counted(found.shards or 0, 'shard')}"
        say(f"{shown(data)}: ok, {size}")
    return 0 if found.ok else 1


def report(found: list["Fault"]) -> None:
    from shardfmt.read.verify import list_records, merged

    for fault in found[:_MOST_LINES]:
        say(f"error: {fault.message}", err=True)
    if len(found) > _MOST_LINES:
        say(f'error: and {len(found) - _MOST_LINES:,} more, which "shardfmt verify --json" lists.', err=True)
    if damaged := merged(fault.records for fault in found):
        say(f"{counted(sum(map(len, damaged)), 'damaged record')}: {list_records(damaged)}", err=True)
