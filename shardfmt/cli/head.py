"""`shardfmt head`."""

import click

import shardfmt
from shardfmt.cli.terminal import field_names, say
from shardfmt.errors import printable


@click.command()
@click.argument("data")
@click.option("-n", "--count", type=click.IntRange(0), default=5, show_default=True, help="How many records.")
@click.option("--start", type=click.IntRange(0), default=0, help="The first record's number.")
@click.option("--fields", metavar="A,B", multiple=True, callback=field_names, help="Print only these fields.")
def head(data: str, count: int, start: int, fields: list[str] | None) -> None:
    """Print records. Long values are cut short.

    \b
    Examples:
      shardfmt head data/train
      shardfmt head data/train -n 1 --start 48213 --fields path,label
    """
    from shardfmt.read.brief import brief

    dataset = shardfmt.open(data, fields=fields)
    classes = {name: dataset.classes(name) for name, field in dataset.schema.items() if field.meaning == "label"}
    width = max((len(printable(name)) for name in dataset.schema), default=0)
    for number in range(start, min(start + count, max(len(dataset), start + bool(start)))):
        record = dataset[number]
        say(f"record {number:,}")
        for name, value in record.items():
            say(f"  {printable(name):<{width}}  {brief(value, dataset.schema[name], classes.get(name, ()))}")
