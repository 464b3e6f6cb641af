"""`shardfmt repair`."""

import click

import shardfmt
from shardfmt.cli.terminal import counted, say
from shardfmt.cli.verify import deep_option, report
from shardfmt.storage.location import shown


@click.command()
@click.argument("data")
@click.option(
    "-o", "--out", metavar="FOLDER", help="Write a copy without the damaged records, and leave DATA as it is."
)
@deep_option
def repair(data: str, out: str | None, deep: bool) -> int:
    """Restore a data set's index from its backup, or else from the shards. Nothing is deleted.

    The status is 1 if damaged shards remain: -o gives a data set without their damaged records.

    \b
    Examples:
      shardfmt repair data/train
      shardfmt repair data/train -o data/train-intact
    """
    from shardfmt.read.verify import list_records

    result = shardfmt.repair(data, out, deep=deep, progress=True)
    for remark in result.remarks:
        say(remark)
    if not result.ok:
        report(result.faults)
        say(f'Copy the damaged shards again, or run "shardfmt repair {shown(data)} -o FOLDER".', err=True)
        return 1
    if lost := [range(*run) for run in result.lost]:
        count = counted(sum(map(len, lost)), "damaged record")
        say(f"Left out {count}, so later ones have new numbers: {list_records(lost)}")
    say(f"{shown(out or data)}: ok, {counted(result.records or 0, 'record')}")
    return 0
