"""The contact sheet that `shardfmt show` draws."""

import math
from contextlib import suppress
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

import shardfmt
from shardfmt.errors import CorruptError, UsageError, listing, printable, quote
from shardfmt.media.image import decode_image
from shardfmt.storage.location import shown

_MARGIN, _LINE = 6, 16
# Pillow's own font has only Latin letters.
_FONTS = ("NotoSansCJK-Regular.ttc", "Arial Unicode.ttf", "msyh.ttc", "wqy-microhei.ttc", "DejaVuSans.ttf", "arial.ttf")


def draw(
    data: str, out: str, count: int, image: str | None, label: str | None, size: int, seed: int | None
) -> tuple[int, int]:
    """Write the sheet. Gives how many records are on it, and how many the data set has."""
    whole = shardfmt.open(data)
    images = sorted((n for n, f in whole.schema.items() if _is_image(f)), key=lambda n: not whole.schema[n].meaning)
    if (image := image or next(iter(images), None)) not in images or image is None:
        raise UsageError(
            f"{shown(data)}: --image takes an image, or an array shaped like one. Here: {listing(images)}."
        )
    if not len(whole):
        raise UsageError(f"{shown(data)}: there is no record to draw.")
    label = label or _label_field(whole)
    dataset = shardfmt.open(whole, fields=list(dict.fromkeys([image, label or image])))
    count = min(count, len(dataset))
    numbers = [place * len(dataset) // count for place in range(count)]
    if seed is not None:
        numbers = sorted(np.random.default_rng(seed).choice(len(dataset), count, replace=False).tolist())
    across, wide, high = math.ceil(math.sqrt(count)), size + _MARGIN, size + _MARGIN + 2 * _LINE
    sheet = Image.new("RGB", (across * wide + _MARGIN, math.ceil(count / across) * high + _MARGIN), "white")
    font = _font()
    for place, number in enumerate(numbers):
        record, tile = dataset[number], Image.new("RGB", (size, size + 2 * _LINE), "white")
        try:
            if record[image] is not None:
                small = _thumbnail(record[image], size)
                tile.paste(small, ((size - small.width) // 2, (size - small.height) // 2))
        except CorruptError as error:
            raise CorruptError(f"{shown(data)}: record {number:,}, field {quote(image)}: {error}") from None
        pen = ImageDraw.Draw(tile)
        pen.text((0, size), _caption(dataset, label, record[label]) if label else "", "black", font)
        pen.text((0, size + _LINE), f"record {number:,}", "grey", font)
        sheet.paste(tile, (_MARGIN + place % across * wide, _MARGIN + place // across * high))
    sheet.save(out, "PNG")
    return count, len(dataset)


def _is_image(field: shardfmt.Field) -> bool:
    shape = field.shape
    is_shaped = len(shape) == 2 or (len(shape) == 3 and bool({shape[0], shape[2]} & {1, 3, 4}))
    return field.meaning == "image" or (is_shaped and not field.dtype.startswith("datetime"))


def _label_field(dataset: shardfmt.Dataset) -> str | None:
    labels = [name for name, field in dataset.schema.items() if field.meaning == "label"]
    integers = [name for name, field in dataset.schema.items() if "int" in field.dtype and not field.shape]
    return next(iter(labels + [name for name in integers if name in ("label", "y", "cls")] + integers), None)


def _caption(dataset: shardfmt.Dataset, name: str, value: Any) -> str:
    if value is not None and dataset.schema[name].meaning == "label" and (classes := dataset.classes(name)):
        value = ", ".join(f"{number} {classes[number]}" for number in np.ravel(value))
    return "(missing)" if value is None else printable(str(value)[:100])


def _thumbnail(value: Any, size: int) -> Any:
    pixels = value if isinstance(value, np.ndarray) else decode_image(value)
    if not pixels.size:
        return Image.new("RGB", (1, 1), "white")
    if pixels.ndim == 3:
        pixels = pixels if pixels.shape[2] in (1, 3, 4) else pixels.transpose(1, 2, 0)
        pixels = pixels[..., 0] if pixels.shape[2] == 1 else pixels[..., :3]
    if pixels.dtype != np.uint8:
        pixels = np.nan_to_num(pixels.astype(np.float64), posinf=0, neginf=0)
        pixels = (255 * (pixels - pixels.min()) / (np.ptp(pixels) or 1)).astype(np.uint8)
    small = Image.fromarray(np.ascontiguousarray(pixels)).convert("RGB")
    method = Image.Resampling.NEAREST if max(small.size) < size else Image.Resampling.BICUBIC
    return ImageOps.contain(small, (size, size), method) if min(small.size) * size > max(small.size) else small


def _font() -> Any:
    for name in _FONTS:
        with suppress(OSError):
            return ImageFont.truetype(name, 12)
    return ImageFont.load_default(12)
