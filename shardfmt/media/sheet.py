"""A contact sheet of records: each one's image, with its mask in colour, its boxes, and its label."""

import colorsys
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from shardfmt.arguments import option
from shardfmt.errors import CorruptError, UsageError, listing, printable, quote
from shardfmt.format.field import Field
from shardfmt.format.layout import no_such_field
from shardfmt.media.boxes import box_problem
from shardfmt.media.geometry import Framing
from shardfmt.media.image import decode_image
from shardfmt.media.mask import decode_mask, place_mask, size_mismatch

_MARGIN = 6
_LINE = 16
# Pillow's own font has only Latin letters.
_FONTS = ("NotoSansCJK-Regular.ttc", "Arial Unicode.ttf", "msyh.ttc", "wqy-microhei.ttc", "DejaVuSans.ttf", "arial.ttf")
# By id. Steps of the golden ratio keep the hues of neighbouring ids apart.
_COLOURS = (np.array([colorsys.hsv_to_rgb(n * 0.618 % 1, 0.85, 1) for n in range(255)]) * 255).astype(np.uint8)

ClassNames = Mapping[str, Sequence[str]]


class _Drawn(NamedTuple):
    """The names of the fields that a sheet shows."""

    image: str
    label: str | None
    mask: str | None
    boxes: str | None
    box_labels: str | None


def sheet_fields(schema: Mapping[str, Field], image: str | None = None, label: str | None = None) -> list[str]:
    """The fields that `draw_sheet` needs. Raises `UsageError` if there is no image to draw."""
    return [name for name in dict.fromkeys(_choose(schema, image, label)) if name is not None]


def draw_sheet(
    records: Sequence[tuple[int, Mapping[str, Any]]],
    schema: Mapping[str, Field],
    classes: ClassNames,
    *,
    image: str | None = None,
    label: str | None = None,
    size: int = 128,
) -> Image.Image:
    """`records` are pairs of a number and a record as it is stored. `size` is the side of each one's tile.

    `image` is the field to draw, and `label` the one to write under it. Raises `CorruptError` for a broken file.
    """
    drawn = _choose(schema, image, label)
    font = _font()
    if not records:
        raise UsageError("There is no record to draw.")
    across = math.ceil(math.sqrt(len(records)))
    wide = size + _MARGIN
    high = size + _MARGIN + 2 * _LINE
    sheet = Image.new("RGB", (across * wide + _MARGIN, math.ceil(len(records) / across) * high + _MARGIN), "white")
    for place, (number, record) in enumerate(records):
        tile = Image.new("RGB", (size, size + 2 * _LINE), "white")
        if record[drawn.image] is not None:
            small = _annotated(number, record, drawn, classes, size, font)
            tile.paste(small, ((size - small.width) // 2, (size - small.height) // 2))
        pen = ImageDraw.Draw(tile)
        if drawn.label is not None:
            pen.text((0, size), _caption(record[drawn.label], classes.get(drawn.label, ())), "black", font)
        pen.text((0, size + _LINE), f"record {number:,}", "grey", font)
        sheet.paste(tile, (_MARGIN + place % across * wide, _MARGIN + place // across * high))
    return sheet


def thumbnail(value: Any, field: Field, size: int) -> Image.Image | None:
    """One image, mask or array of bytes that is shaped like an image, made to fit a square. `None` for other values."""
    if field.meaning not in ("image", "mask") and not (field.dtype == "uint8" and _looks_like_image(field)):
        return None
    drawn = _Drawn("", None, "" if field.meaning == "mask" else None, None, None)
    small: Image.Image = _annotated(0, {"": value}, drawn, {}, size, None)
    return small


def _choose(schema: Mapping[str, Field], image: str | None, label: str | None) -> _Drawn:
    images, masks, boxes, labels = (
        [name for name, field in schema.items() if field.meaning == meaning]
        for meaning in ("image", "mask", "boxes", "label")
    )
    drawable = images + masks + [name for name, field in schema.items() if _looks_like_image(field)]
    image = image or next(iter(drawable), None)
    if image is None or image not in drawable:
        raise UsageError(f"{option('image')} takes an image, or an array shaped like one. Here: {listing(drawable)}.")
    if label and label not in schema:
        raise no_such_field(label, schema, option("label"))
    integers = [name for name, field in schema.items() if "int" in field.dtype and not field.shape]
    label = label or next(iter(labels + [name for name in integers if name in ("label", "y", "cls")] + integers), None)
    lists = [name for name in (label, *labels) if name is not None and schema[name].shape == (None,)]
    mask = image if image in masks else next(iter(masks), None)
    return _Drawn(image, label, mask, next(iter(boxes), None), lists[0] if boxes and lists else None)


def _looks_like_image(field: Field) -> bool:
    shape = field.shape
    is_shaped = len(shape) == 2 or (len(shape) == 3 and bool({shape[0], shape[2]} & {1, 3, 4}))
    return is_shaped and not field.meaning and not field.dtype.startswith("datetime")


def _annotated(number: int, record: Mapping[str, Any], drawn: _Drawn, classes: ClassNames, size: int, font: Any) -> Any:
    """The image, made to fit a tile, with its mask and its boxes."""
    name = drawn.image
    try:
        is_mask = drawn.mask == drawn.image
        whole = _rgb(np.zeros(decode_mask(record[name]).shape, np.uint8) if is_mask else record[name])
        method = Image.Resampling.NEAREST if max(whole.size) < size else Image.Resampling.BICUBIC
        small = ImageOps.contain(whole, (size, size), method) if min(whole.size) * size > max(whole.size) else whole
        if drawn.mask is not None and record[name := drawn.mask] is not None:
            ids = decode_mask(record[name])
            if ids.shape != whole.size[::-1]:
                raise size_mismatch(ids.shape, (whole.height, whole.width), f"field {quote(drawn.image)}")
            ids = place_mask(ids, Framing((small.height, small.width), "stretch").choose(ids.shape), 0)
            opacity = ((ids != 0) * (255 if is_mask else 128)).astype(np.uint8)  # Id 0 is usually the background.
            small = Image.composite(Image.fromarray(_COLOURS[ids % 255]), small, Image.fromarray(opacity))
        if drawn.boxes is not None and record[name := drawn.boxes] is not None:
            if problem := box_problem(record[name]):
                raise CorruptError(problem)
            boxes = (record[name] * np.tile(np.divide(small.size, whole.size), 2)).clip(0, np.tile(small.size, 2) - 1)
            labels = None if drawn.box_labels is None else record[drawn.box_labels]
            _draw_boxes(ImageDraw.Draw(small), boxes.tolist(), labels, classes.get(drawn.box_labels or "", ()), font)
    except CorruptError as error:
        raise CorruptError(f"record {number:,}, field {quote(name)}: {error}") from None
    return small


def _draw_boxes(pen: Any, boxes: list[list[float]], labels: Any, names: Sequence[str], font: Any) -> None:
    labels = labels if labels is not None and len(labels) == len(boxes) else [None] * len(boxes)
    for box, label in zip(boxes, labels, strict=True):
        colour = tuple(_COLOURS[label % 255 if isinstance(label, np.integer) else 0].tolist())
        pen.rectangle(box, outline=colour)
        if label is not None:
            text = printable(str(names[label] if names else label)[:40])
            pen.text((box[0] + 2, box[1]), text, "white", font, stroke_width=1, stroke_fill="black")


def _caption(value: Any, names: Sequence[str]) -> str:
    if value is not None and names:
        value = ", ".join(f"{number} {names[number]}" for number in np.ravel(value))
    return "(missing)" if value is None else printable(str(value)[:100])


def _rgb(value: Any) -> Image.Image:
    pixels = value if isinstance(value, np.ndarray) else decode_image(value)
    if not pixels.size:
        return Image.new("RGB", (1, 1), "white")
    if pixels.ndim == 3:
        pixels = pixels if pixels.shape[2] in (1, 3, 4) else pixels.transpose(1, 2, 0)
        pixels = pixels[..., 0] if pixels.shape[2] == 1 else pixels[..., :3]
    if pixels.dtype != np.uint8:
        pixels = np.nan_to_num(pixels.astype(np.float64), posinf=0, neginf=0)
        pixels = (255 * (pixels - pixels.min()) / (np.ptp(pixels) or 1)).astype(np.uint8)
    return Image.fromarray(np.ascontiguousarray(pixels)).convert("RGB")


def _font() -> Any:
    for name in _FONTS:
        with suppress(OSError):
            return ImageFont.truetype(name, 12)
    return ImageFont.load_default(12)
