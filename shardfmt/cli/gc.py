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
    help="Keep shards that left the index more recently.  [default: 24]",
)
@click.option("--parts", is_flag=True, help="Also delete the parts that wait for a commit.")
def gc(data: str, dry_run: bool, older_than: float | None, parts: bool) -> None:
    """Delete the shards that an overwrite left behind, and the files of writers that died.

    Shards stay for --older-than hours after an overwrite, for jobs that still read them. Running writers are not
    affected, but at a URL, one that began before --older-than fails when it commits. First finish any pack that you
    plan to resume.

    \b
    Examples:
      shardfmt gc data/train --dry-run
      shardfmt gc data/train
    """
    from shardfmt.write.gc import spared
    from shardfmt.write.parts.job import Parts

    shards, stages, size = shardfmt.gc(data, dry_run=dry_run, older_than=older_than, parts=parts)
    what = f"{counted(shards, 'unlisted shard')} and {counted(stages, 'unfinished write')}"
    say(f"{shown(data)}: {'would free' if dry_run else 'freed'} {format_size(size)}, in {what}")
    if older_than != 0 and (kept := spared(data) - shards * dry_run):
        say(f"Kept {counted(kept, 'unlisted shard')}, which a job may still read. If none does, pass --older-than 0.")
    if not (parts and dry_run) and (waiting := [job.name for job in Parts.all_in(data)]):
        why = "They are being written, or are newer than --older-than." if parts else "To delete them, pass --parts."
        say(f"Parts wait for a commit in {listing(waiting)}. {why}")


def mention_garbage(data: str) -> None:
    """For a command that has overwritten a data set."""
    from shardfmt.write.gc import freeable

    if size := freeable(data):
        freed = f'"shardfmt gc {shown(data)}" would free {format_size(size)}'
        say(f"The old shards stay for jobs that read them. In 24 hours, {freed}.")
