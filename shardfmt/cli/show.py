"""`shardfmt show`."""

import re

import click

import shardfmt
from shardfmt.cli.terminal import counted, say
from shardfmt.errors import CorruptError, UsageError

_MOST = 1024


def _numbers(context: click.Context, parameter: click.Parameter, text: str | None) -> list[int] | None:
    if text is None:
        return None
    matches = [re.fullmatch(r"\s*(\d{1,18})(?:-(\d{1,18}))?\s*", part, re.ASCII) for part in text.split(",")]
    runs = [range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0) for match in matches]
    if not all(runs) or sum(map(len, runs)) > _MOST:
        raise click.BadParameter(f"give up to {_MOST:,} record numbers, as in 3,17,40-45.")
    return [number for run in runs for number in run]


@click.command()
@click.argument("data")
@click.option("-o", "--out", metavar="FILE", default="sheet.png", show_default=True, help="The PNG to write.")
@click.option("-n", "--count", type=click.IntRange(1, _MOST), default=32, show_default=True, help="How many records.")
@click.option("--records", metavar="A,B-C", callback=_numbers, help="Draw these records, by number.")
@click.option("--image", metavar="NAME", help="The field to draw.  [default: the first that is an image]")
@click.option("--label", metavar="NAME", help="The field to write under it.  [default: the first label]")
@click.option("--size", type=click.IntRange(16, 512), default=128, show_default=True, help="Pixels along a tile.")
@click.option("--seed", type=click.IntRange(0), help="Draw random records.  [default: evenly spaced ones]")
def show(
    data: str,
    out: str,
    count: int,
    records: list[int] | None,
    image: str | None,
    label: str | None,
    size: int,
    seed: int | None,
) -> None:
    """Draw a contact sheet of images, with their labels, masks, maps, boxes and points.

    \b
    Examples:
      shardfmt show data/train -o sheet.png
      shardfmt show data/train -n 100 --seed 1 --label path
      shardfmt show data/coco --records 3,17,40-45 --size 320
    """
    import numpy as np

    from shardfmt.media.sheet import draw_sheet, sheet_fields
    from shardfmt.storage.location import shown

    whole = shardfmt.open(data)
    dataset = shardfmt.open(whole, fields=sheet_fields(whole.schema, image, label))
    count = min(count, len(dataset))
    if records and seed is not None:
        raise UsageError("Choose one of --records and --seed.")
    if seed is not None:
        records = sorted(np.random.default_rng(seed).choice(len(dataset), count, replace=False).tolist())
    chosen = [(n, dataset[n]) for n in records or (place * len(dataset) // count for place in range(count))]
    classes = {name: dataset.classes(name) for name, field in dataset.schema.items() if field.meaning == "label"}
    try:
        sheet = draw_sheet(chosen, whole.schema, classes, image=image, label=label, size=size)
    except CorruptError as error:
        raise CorruptError(f"{shown(data)}: {error}") from None
    sheet.save(out, "PNG")
    say(f"{out}: {counted(len(chosen), 'record')} of {len(dataset):,}")
