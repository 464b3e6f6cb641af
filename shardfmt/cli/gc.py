"""`shardfmt gc`."""

import click

from shardfmt.cli.info import counted
from shardfmt.storage.size import format_size
from shardfmt.write.gc import collect, freeable


@click.command()
@click.argument("data")
@click.option("-n", "--dry-run", is_flag=True, help="Only say what would be deleted.")
def gc(data: str, dry_run: bool) -> None:
    """Delete the shards that an overwrite left behind, and the files of writers that died.

    Writers at work come to no harm. Wait for jobs that opened the data set before the overwrite, and finish any pack
    that you mean to resume.

    \b
    Examples:
      shardfmt gc data/train --dry-run
      shardfmt gc data/train
    """
    shards, stages, size = collect(data, dry_run=dry_run)
    what = f"{counted(shards, 'unlisted shard')} and {counted(stages, 'unfinished write')}"
    click.echo(f"{data}: {'would free' if dry_run else 'freed'} {format_size(size)}, in {what}")


def mention_garbage(data: str) -> None:
    """For a command that has overwritten a data set."""
    if size := freeable(data):
        click.echo(f'The old shards stay for jobs that read them. "shardfmt gc {data}" would free {format_size(size)}.')
