"""One value of a record, on one line."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from shardfmt.errors import printable, quote
from shardfmt.format.field import Field, format_shape
from shardfmt.format.video import VideoFile
from shardfmt.storage.size import format_size

_KINDS_OF_FILE = {"audio": "an audio", "map": "a map", "video": "a video"}
_MOST_ITEMS = 8
_MOST_CHARACTERS = 200


def brief(value: Any, field: Field, classes: Sequence[str]) -> str:
    if value is None and field.nullable:
        return "(missing)"
    if field.dtype == "json":
        return printable(_cut(json.dumps(value, ensure_ascii=False)))
    if not field.shape:
        return _item(value, field, classes)
    items = value.ravel() if isinstance(value, np.ndarray) else value
    shown = [_item(item, field, classes) for item in items[:_MOST_ITEMS]] + ["..."] * (len(items) > _MOST_ITEMS)
    shape = value.shape if isinstance(value, np.ndarray) else (len(value),)
    return f"[{', '.join(shown)}]" + f"  shape {format_shape(shape)}" * (len(shape) > 1 or len(items) > _MOST_ITEMS)


def _item(value: Any, field: Field, classes: Sequence[str]) -> str:
    if classes:
        return f"{value} {quote(classes[value])}"
    if isinstance(value, VideoFile):
        height, width = value.frames.size
        frames = f"{len(value.frames):,} frames of {width}x{height} in {value.frames.seconds:.1f} s"
        return f"a video file of {format_size(len(value))}, {frames}"
    if field.is_file:
        return f"{_KINDS_OF_FILE.get(field.meaning or '', 'an image')} file of {format_size(len(value))}"
    if field.dtype == "bytes":
        return repr(bytes(value[:32])) + f"... ({format_size(len(value))})" * (len(value) > 32)
    return quote(_cut(value)) if field.dtype == "str" else str(value)


def _cut(text: str) -> str:
    return text if len(text) <= _MOST_CHARACTERS else text[:_MOST_CHARACTERS] + "..."
