"""`shardfmt verify`."""

import click

from shardfmt.cli.info import counted
from shardfmt.convert.progress import progress_bar
from shardfmt.read.stored import Stored
from shardfmt.read.verify import faults
from shardfmt.storage.folder import Folder


@click.command()
@click.argument("data")
def verify(data: str) -> int:
    """Check every byte of a data set. The status is 1 if any is damaged.

    \b
    Example:
      shardfmt verify data/train
    """
    folder = Folder(data)
    stored = Stored(folder, folder.require_index(), "pread")
    with progress_bar(True, total=stored.index.size, unit="B") as bar:
        found = list(faults(stored, bar.update))
    for fault in found:
        click.echo(f"error: {fault}", err=True)
    if not found:
        click.echo(f"{data}: ok, {counted(len(stored), 'record')} in {counted(len(stored.index.shards), 'shard')}")
    return 1 if found else 0
