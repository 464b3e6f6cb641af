"""A contact sheet of records: each one's image, with its masks in colour, its boxes and points, and its label."""

import colorsys
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from shardfmt.arguments import option
from shardfmt.errors import CorruptError, UsageError, listing, printable, quote
from shardfmt.format.field import Field
from shardfmt.format.layout import no_such_field
from shardfmt.media.boxes import box_problem, point_problem
from shardfmt.media.clip import Clip
from shardfmt.media.image import decode_image
from shardfmt.media.maps import decode_map
from shardfmt.media.mask import decode_mask, size_mismatch
from shardfmt.media.targets import stretched
from shardfmt.media.video import decode_frames, scanned

_MARGIN = 6
_LINE = 16
_PICTURES = ("image", "video", "map", "mask")
_CELL = 256  # The side of each of several images in one tile, before that is made to fit.
_MOST_CELLS = 9
_FRAMES = 4  # Of a video, evenly spaced.
# Pillow's own font has only Latin letters.
_FONTS = ("NotoSansCJK-Regular.ttc", "Arial Unicode.ttf", "msyh.ttc", "wqy-microhei.ttc", "DejaVuSans.ttf", "arial.ttf")
# By id. Steps of the golden ratio keep the hues of neighbouring ids apart.
_COLOURS = (np.array([colorsys.hsv_to_rgb(n * 0.618 % 1, 0.85, 1) for n in range(255)]) * 255).astype(np.uint8)

ClassNames = Mapping[str, Sequence[str]]


class _Drawn(NamedTuple):
    """The names of the fields that a sheet shows."""

    image: str
    label: str | None = None
    mask: str | None = None
    instances: str | None = None
    boxes: str | None = None
    box_labels: str | None = None
    points: str | None = None
    beside: str | None = None  # A map, which is drawn beside the image.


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
            small = _annotated(number, record, schema, drawn, classes, size, font)
            tile.paste(small, ((size - small.width) // 2, (size - small.height) // 2))
        pen = ImageDraw.Draw(tile)
        if drawn.label is not None:
            pen.text((0, size), _caption(record[drawn.label], classes.get(drawn.label, ())), "black", font)
        pen.text((0, size + _LINE), f"record {number:,}", "grey", font)
        sheet.paste(tile, (_MARGIN + place % across * wide, _MARGIN + place // across * high))
    return sheet


def thumbnail(value: Any, field: Field, size: int) -> Image.Image | None:
    """A picture of one value, made to fit a square. `None` if it is not shaped like an image."""
    if field.meaning not in _PICTURES and not (field.dtype == "uint8" and _looks_like_image(field)):
        return None
    small: Image.Image = _annotated(0, {"": value}, {"": field}, _choose({"": field}, None, None), {}, size, None)
    return small


def _choose(schema: Mapping[str, Field], image: str | None, label: str | None) -> _Drawn:
    images, videos, maps, masks, boxes, points, labels = (
        [name for name, field in schema.items() if field.meaning == meaning]
        for meaning in (*_PICTURES, "boxes", "points", "label")
    )
    drawable = images + videos + maps + masks + [name for name, field in schema.items() if _looks_like_image(field)]
    image = image or next(iter(drawable), None)
    if image is None or image not in drawable:
        raise UsageError(f"{option('image')} takes an image, or an array shaped like one. Here: {listing(drawable)}.")
    if label and label not in schema:
        raise no_such_field(label, schema, option("label"))
    integers = [name for name, field in schema.items() if "int" in field.dtype and not field.shape]
    label = label or next(iter(labels + [name for name in integers if name in ("label", "y", "cls")] + integers), None)
    lists = [name for name in (label, *labels) if name is not None and schema[name].shape == (None,)]
    masks = [image] if image in masks else masks
    return _Drawn(
        image,
        label,
        mask=next((name for name in masks if len(schema[name].shape) % 2 == 0), None),
        instances=next((name for name in masks if len(schema[name].shape) % 2), None),
        boxes=next(iter(boxes), None),
        box_labels=lists[0] if boxes and lists else None,
        points=next(iter(points), None),
        beside=maps[0] if maps and image in images else None,
    )


def _looks_like_image(field: Field) -> bool:
    shape = field.shape
    is_shaped = len(shape) == 2 or (len(shape) == 3 and bool({shape[0], shape[2]} & {1, 3, 4}))
    return is_shaped and not field.meaning and not field.dtype.startswith("datetime")


def _annotated(
    number: int,
    record: Mapping[str, Any],
    schema: Mapping[str, Field],
    drawn: _Drawn,
    classes: ClassNames,
    size: int,
    font: Any,
) -> Any:
    """The image, made to fit a tile, with its targets."""
    name = drawn.image

    def has(target: str | None) -> bool:
        nonlocal name  # For an error.
        name = drawn.image if target is None else target
        return target is not None and record[target] is not None

    try:
        whole = _picture(record[name], schema[name])
        beside = _picture(record[name], schema[name]) if has(drawn.beside) else None
        is_wide = whole.width > whole.height
        small = _fitted(whole, (size, size) if beside is None else (size, size // 2) if is_wide else (size // 2, size))
        opacity = 255 if schema[drawn.image].meaning == "mask" else 128
        if has(drawn.mask):
            small = _with_ids(small, whole, _ids(record[name]), opacity, drawn.image)
        for instance, mask in enumerate(record[name] if has(drawn.instances) else (), 1):
            small = _with_ids(small, whole, (_ids(mask) != 0) * instance, opacity, drawn.image)
        scale = np.divide(small.size, whole.size)
        if has(drawn.boxes):
            if problem := box_problem(record[name]):
                raise CorruptError(problem)
            boxes = (record[name] * np.tile(scale, 2)).clip(0, np.tile(small.size, 2) - 1)
            labels = None if drawn.box_labels is None else record[drawn.box_labels]
            _draw_boxes(ImageDraw.Draw(small), boxes.tolist(), labels, classes.get(drawn.box_labels or "", ()), font)
        if has(drawn.points):
            if problem := point_problem(record[name]):
                raise CorruptError(problem)
            _draw_points(ImageDraw.Draw(small), record[name] * [*scale, 1], size)
    except CorruptError as error:
        raise CorruptError(f"record {number:,}, field {quote(name)}: {error}") from None
    return small if beside is None else _grid([small, beside.resize(small.size)], 1 if is_wide else 2)


def _picture(value: Any, field: Field) -> Image.Image:
    """A mask is black, to be coloured later. Several images, and a few frames of a video, lie in a grid."""
    if field.meaning == "mask":
        ids = next(map(_ids, value), np.zeros((1, 1))) if len(field.shape) % 2 else _ids(value)
        return _rgb(np.zeros(ids.shape, np.uint8))
    if field.meaning == "map":
        values = np.atleast_3d(value if field.is_array else decode_map(value))
        return _rgb(values[..., : 3 if values.shape[2] >= 3 else 1].astype(np.float64))
    if field.meaning == "video":
        file = scanned(value)
        frames = decode_frames(file, np.unique(Clip(_FRAMES).choose(file.frames, 0.5).numbers))
        return _grid([_fitted(_rgb(frame), (_CELL, _CELL)) for frame in frames], math.ceil(math.sqrt(len(frames))))
    if field.is_list and value:
        images = [_fitted(_rgb(item), (_CELL, _CELL)) for item in value[:_MOST_CELLS]]
        return _grid(images, math.ceil(math.sqrt(len(images))))
    return _rgb(np.zeros((0, 0), np.uint8) if field.is_list else value)


def _fitted(image: Image.Image, room: tuple[int, int]) -> Image.Image:
    scale = min(room[0] / image.width, room[1] / image.height)
    size = max(1, round(image.width * scale)), max(1, round(image.height * scale))
    return image.resize(size, Image.Resampling.NEAREST if scale > 1 else Image.Resampling.BICUBIC)


def _grid(images: Sequence[Image.Image], across: int) -> Image.Image:
    width = max(image.width for image in images)
    height = max(image.height for image in images)
    grid = Image.new("RGB", (across * width, math.ceil(len(images) / across) * height), "white")
    for place, image in enumerate(images):
        grid.paste(image, (place % across * width, place // across * height))
    return grid


def _ids(mask: Any) -> Any:
    return mask.astype(np.int64) if isinstance(mask, np.ndarray) else decode_mask(mask)


def _with_ids(small: Image.Image, whole: Image.Image, ids: Any, opacity: int, image_name: str) -> Image.Image:
    if ids.shape != whole.size[::-1]:
        raise size_mismatch(ids.shape, (whole.height, whole.width), f"field {quote(image_name)}")
    ids = stretched(ids, (small.height, small.width)).astype(np.int64)
    shown = ((ids != 0) * opacity).astype(np.uint8)  # Id 0 is usually the background.
    return Image.composite(Image.fromarray(_COLOURS[ids % 255]), small, Image.fromarray(shown))


def _draw_points(pen: Any, instances: Any, size: int) -> None:
    """Each point has the colour of its number, so that left and right can be told apart."""
    for points in instances.tolist():
        for number, (x, y, visibility) in enumerate(points):
            if visibility and max(abs(x), abs(y)) <= size:
                pen.ellipse([x - 2, y - 2, x + 2, y + 2], tuple(_COLOURS[number % 255].tolist()), "black")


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
