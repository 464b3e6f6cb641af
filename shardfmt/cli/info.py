"""`shardfmt info`."""

import json

import click

from shardfmt.cli.terminal import say


@click.command()
@click.argument("data")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@click.option("--stats", "with_stats", is_flag=True, help="Read all records for ranges, nulls, lengths and classes.")
def info(data: str, as_json: bool, with_stats: bool) -> None:
    """Show a data set's size and fields.

    \b
    Examples:
      shardfmt info data/train
      shardfmt info data/train --stats --json
    """
    from shardfmt.cli.summary import describe, summary

    say(*json.dumps(describe(data, with_stats), indent=2).splitlines() if as_json else summary(data, with_stats))
