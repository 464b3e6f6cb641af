"""`shardfmt gc`."""

import click

import shardfmt
from shardfmt.cli.terminal import counted, say
from shardfmt.errors import listing
from shardfmt.storage.location import shown
from shardfmt.storage.size import format_size


@click.command()
@click.argument("data")
@click.option("-n", "--dry-run", is_flag=True, help="Only say what would be deleted.")
@click.option(
    "--older-than",
    type=click.FloatRange(0),
    metavar="HOURS",
    help="Keep newer shards.  [default: 24 for a URL, else 0]",
)
@click.option("--parts", is_flag=True, help="Also delete the parts that wait for a commit.")
def gc(data: str, dry_run: bool, older_than: float | None, parts: bool) -> None:
    """Delete the shards that an overwrite left behind, and the files of writers that died.

    Running writers are not affected. Wait for jobs that opened the data set before the overwrite, and finish any pack
    that you plan to resume. At a URL, a writer that began before --older-than fails when it commits.

    \b
    Examples:
      shardfmt gc data/train --dry-run
      shardfmt gc data/train
    """
    from shardfmt.write.parts.folder import Parts

    shards, stages, size = shardfmt.gc(data, dry_run=dry_run, older_than=older_than, parts=parts)
    what = f"{counted(shards, 'unlisted shard')} and {counted(stages, 'unfinished write')}"
    say(f"{shown(data)}: {'would free' if dry_run else 'freed'} {format_size(size)}, in {what}")
    if not (parts and dry_run) and (waiting := [job.name for job in Parts.all_in(data)]):
        why = "They are being written, or are newer than --older-than." if parts else "To delete them, pass --parts."
        say(f"Parts wait for a commit in {listing(waiting)}. {why}")


def mention_garbage(data: str) -> None:
    """For a command that has overwritten a data set."""
    from shardfmt.write.gc import freeable

    if size := freeable(data):
        say(f'The old shards stay for jobs that read them. "shardfmt gc {shown(data)}" would free {format_size(size)}.')
