"""`shardfmt commit`."""

import click

import shardfmt
from shardfmt.cli.gc import mention_garbage
from shardfmt.cli.terminal import say


@click.command()
@click.argument("data")
@click.option("--job", metavar="NAME", default="", help="The name that the parts were packed under.")
@click.option("--append", is_flag=True, help="Add to the data set in DATA.")
@click.option("--overwrite", is_flag=True, help="Replace the data set in DATA.")
@click.option("--single-writer", is_flag=True, help="Nobody else writes there now, which some stores need to be told.")
def commit(data: str, job: str, append: bool, overwrite: bool, single_writer: bool) -> None:
    """Make one data set of the parts that "pack --part" wrote.

    If any part is missing, this names it and changes nothing. Running it again adds nothing twice.

    \b
    Examples:
      shardfmt pack 'logs/*.jsonl' -o data/logs --part 0/2
      shardfmt pack 'logs/*.jsonl' -o data/logs --part 1/2
      shardfmt commit data/logs
    """
    from shardfmt.cli.summary import summary
    from shardfmt.write.commit import parse_mode
    from shardfmt.write.parts.commit_parts import waiting

    mode = parse_mode(append, overwrite)
    if receipts := waiting(data, job, mode):
        shardfmt.commit(data, receipts, mode=mode, single_writer=single_writer)
    else:
        say("note: this job is committed already", err=True)
    say(*summary(data))
    if overwrite:
        mention_garbage(data)
