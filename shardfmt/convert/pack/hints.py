"""Suggesting `audio` or `boxes` for a field that looks like one. Its type stays as it is."""

import logging
from collections.abc import Mapping
from typing import Any

from shardfmt.convert.settings import PackSettings
from shardfmt.errors import quote
from shardfmt.format.field import Field
from shardfmt.media.audio import SOUND_SUFFIXES, is_sound
from shardfmt.options import option


def suggest_types(columns: Mapping[str, Any], types: Mapping[str, Field], options: PackSettings) -> None:
    """`columns` have the values of the first records."""
    has_audio = any(field.meaning == "audio" for field in types.values())
    for name, field in types.items():
        if field.meaning or options.declared(name):
            continue
        is_like_boxes = field.shape[-1:] == (4,) and (len(field.shape) == 2 or "box" in name.lower())
        if is_like_boxes and (options.resize or options.pixels):
            options.note(
                f"field {quote(name)} may hold boxes, but is not scaled with the images. If its rows are x1, y1, x2, "
                f"y2 in pixels, pass {option('types', {name: 'boxes'})}, with {option('resize')}."
            )
        if has_audio or field.shape or field.dtype not in ("str", "bytes"):
            continue
        value = next((value for value in columns[name][:16] if isinstance(value, str | bytes)), b"")
        if is_sound(value) if isinstance(value, bytes) else value.lower().endswith(SOUND_SUFFIXES):
            has_audio = True
            is_struct = name.endswith(".bytes") and f"{name[:-6]}.path" in types  # As Hugging Face stores it.
            advice = option("types", {name[:-6] if is_struct else name: "audio"})
            options.note(
                f"field {quote(name)} {'names' if field.dtype == 'str' else 'holds'} sound files. To store them "
                f"checked, and load them as samples, pass {advice}.",
                logging.INFO,
            )
