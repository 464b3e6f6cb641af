"""`shardfmt merge`."""

import click

from shardfmt.cli.gc import mention_garbage
from shardfmt.cli.terminal import say
from shardfmt.storage.size import format_size


@click.command()
@click.argument("sources", metavar="DATA...", nargs=-1, required=True)
@click.option("-o", "--out", metavar="FOLDER", required=True, help="Where to write the data set.")
@click.option("--append", is_flag=True, help="Add to the data set in FOLDER.")
@click.option("--overwrite", is_flag=True, help="Replace the data set in FOLDER.")
@click.option("--single-writer", is_flag=True, help="Nobody else writes there now, which some stores need to be told.")
def merge(sources: tuple[str, ...], out: str, append: bool, overwrite: bool, single_writer: bool) -> None:
    """Join data sets end to end, without rewriting a record.

    Shards are hard-linked, or copied where they cannot be. The schemas must be the same, and of two class lists one
    must begin with the other.

    \b
    Examples:
      shardfmt merge data/monday data/tuesday -o data/week
      shardfmt merge data/wednesday -o data/week --append
    """
    from shardfmt.cli.summary import summary
    from shardfmt.write.merge import merge as merge_into

    if append and overwrite:
        raise click.UsageError("Choose one of --append and --overwrite.")
    mode = "append" if append else "overwrite" if overwrite else "create"
    copied = merge_into(sources, out, mode=mode, single_writer=single_writer)
    say(*summary(out))
    if copied:
        say(f"Copied {format_size(copied)} that could not be hard-linked.")
    if overwrite:
        mention_garbage(out)
