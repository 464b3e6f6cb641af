"""`shardfmt show`."""

import click

from shardfmt.cli.terminal import counted


@click.command()
@click.argument("data")
@click.option("-o", "--out", metavar="FILE", default="sheet.png", show_default=True, help="The PNG to write.")
@click.option("-n", "--count", type=click.IntRange(1, 1024), default=32, show_default=True, help="How many records.")
@click.option("--image", metavar="NAME", help="The field to draw.  [default: the first that is an image]")
@click.option("--label", metavar="NAME", help="The field to write under it.  [default: the first label]")
@click.option("--size", type=click.IntRange(16, 512), default=128, show_default=True, help="A tile's side, in pixels.")
@click.option("--seed", type=click.IntRange(0), help="Draw random records.  [default: evenly spaced ones]")
def show(data: str, out: str, count: int, image: str | None, label: str | None, size: int, seed: int | None) -> None:
    """Draw a contact sheet of images, with their labels.

    \b
    Examples:
      shardfmt show data/train -o sheet.png
      shardfmt show data/train -n 100 --seed 1 --label path
    """
    from shardfmt.cli.sheet import draw

    drawn, records = draw(data, out, count, image, label, size, seed)
    click.echo(f"{out}: {counted(drawn, 'record')} of {records:,}")
