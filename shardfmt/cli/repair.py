"""`shardfmt repair`."""

import click

from shardfmt.cli.terminal import counted
from shardfmt.cli.verify import deep_option, report
from shardfmt.convert.progress import progress_bar
from shardfmt.errors import UsageError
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
    from shardfmt.read.verify import faults, list_records
    from shardfmt.storage.factory import folder_at
    from shardfmt.write.repair import copy_intact, recover, repair_index

    folder = folder_at(data)
    if out is not None and folder_at(out).is_same(folder):
        raise UsageError(f"{shown(out)}: the copy cannot take the place of the data set. Choose another folder.")
    stored, remarks = repair_index(folder) if out is None else recover(folder)
    for remark in remarks:
        click.echo(remark)
    with progress_bar(True, total=stored.index.size, unit="B") as bar:
        found = list(faults(stored, bar.update, deep)) if out is None else []
        lost = [] if out is None else copy_intact(stored, folder_at(out), bar.update, deep)
    if found:
        report(found)
        click.echo(f'Copy the damaged shards again, or run "shardfmt repair {folder.name} -o FOLDER".', err=True)
        return 1
    count = sum(map(len, lost))
    if lost:
        click.echo(f"Left out {counted(count, 'damaged record')}, so later ones have new numbers: {list_records(lost)}")
    click.echo(f"{shown(out or data)}: ok, {counted(len(stored) - count, 'record')}")
    return 0
