"""Refusing fields whose type hides what they are: targets that the geometry would leave behind, and deep images."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from shardfmt.errors import UsageError, quote
from shardfmt.format.field import Field
from shardfmt.kernel.image_twin import SIZE
from shardfmt.load.stages.decode import some_values
from shardfmt.load.stages.stage import Batch, Setup
from shardfmt.load.stages.vision_targets import DecodedImages
from shardfmt.media.boxes import POINTS_NAME
from shardfmt.media.maps import is_deep, is_photograph
from shardfmt.media.pictures import Pictures
from shardfmt.read.ragged import Ragged, listed
from shardfmt.read.reader import Reader

_BOXES = re.compile(r"box", re.IGNORECASE)
_LARGEST_FRACTION = 2  # Coordinates that are fractions of the image may reach a little past it.
_IMAGES_TO_SEE = 16


class UndeclaredTargets:
    """An array is taken for a target if it has the height and width of its image, or the name and shape of one."""

    def __init__(self, setup: Setup) -> None:
        recipes = setup.options.recipes
        self._view = setup.reader.view
        self._schema = setup.reader.schema
        self._is_random = any(recipe.framing.is_random or recipe.warps for recipe in recipes)
        self._keeps_fractions = not self._is_random and all(
            recipe.framing.resize == "stretch" or None in (recipe.framing.size or [None]) for recipe in recipes
        )
        self._arrays = {
            name: field
            for name, field in setup.reader.schema.items()
            if field.is_array and not field.meaning and (len(field.shape) > 1 or _meaning_by_name(name, field))
        }

    def __bool__(self) -> bool:
        """Whether any field could be one."""
        return bool(self._arrays)

    def check(self, batch: Batch, images: Sequence[DecodedImages]) -> None:
        for name, field in self._arrays.items():
            for leader, rows, sizes, draws in images:
                results = draws.frames[:, SIZE]
                if not len(rows) or not (self._is_random or not np.array_equal(results, sizes)):
                    continue
                meaning = _meaning_by_size(name, field, batch[name], rows, sizes) or _meaning_by_name(name, field)
                if meaning in ("boxes", "points") and not self._are_misplaced(batch[name]):
                    continue
                if meaning and self._schema[leader].meaning == "video":
                    raise UsageError(
                        f"{self._view!r}: field {quote(name)} is {field}, and seems to describe the video in "
                        f"{quote(leader)}, but would stay as it is while the video is moved. Leave it out with "
                        "fields=, or move both in a transform."
                    )
                if meaning:
                    raise self._refusal(name, field, meaning)

    def _are_misplaced(self, values: Any) -> bool:
        """Fractions of the image stay right if it is only scaled."""
        arrays = [value for value in listed(values) if value is not None and value.size]
        return any(not self._keeps_fractions or np.abs(array).max() > _LARGEST_FRACTION for array in arrays)

    def _refusal(self, name: str, field: Field, meaning: str) -> UsageError:
        advice = f"Open the data set with shardfmt.open(path, types={{{quote(name)}: {quote(meaning)}}})"
        needed = {"boxes": "rows of x1, y1, x2, y2", "points": "x, y and visibility of each point of each instance"}
        if meaning in needed:
            stored_as = Field.parse(meaning)
            if (field.dtype, len(field.shape), field.shape[-1]) != (
                "float32",
                len(stored_as.shape),
                stored_as.shape[-1],
            ):
                advice = f"Pack it with the type {meaning}"
            advice += f", which takes {needed[meaning]}, in pixels"
        elif meaning == "bands first":
            advice = "Pack it with its bands last, and with the type map"
        return UsageError(
            f"{self._view!r}: field {quote(name)} is {field}, and seems to describe its image, but would stay as it is "
            f"while the image is moved. {advice}. If it need not follow, read it with another loader."
        )


def _meaning_by_name(name: str, field: Field) -> str | None:
    if _BOXES.search(name) and field.shape[-1:] == (4,):
        return "boxes"
    return (
        "points"
        if POINTS_NAME.search(name) and field.shape and (len(field.shape) == 1 or field.shape[-1] in (2, 3))
        else None
    )


def _meaning_by_size(name: str, field: Field, values: Any, rows: Any, sizes: Any) -> str | None:
    if len(field.shape) not in (2, 3):
        return None
    if isinstance(values, Ragged):
        shapes = values.shapes[rows]
    else:
        shapes = np.array([getattr(values[row], "shape", [0] * len(field.shape)) for row in rows.tolist()])
    has_value = shapes.all(axis=1)
    if not has_value.any():
        return None
    is_whole = field.numpy_dtype.kind in "biu"
    if (shapes[:, :2] == sizes)[has_value].all():
        if field.dtype == "uint8" and field.shape[2:] == (3,):
            return "image"
        return "mask" if is_whole and len(field.shape) == 2 and "depth" not in name.lower() else "map"
    if len(field.shape) == 3 and (shapes[:, 1:] == sizes)[has_value].all():
        return "mask[*]" if is_whole else "bands first"
    return None


def refuse_deep_images(reader: Reader, name: str, pictures: Pictures) -> None:
    """If a field's files all have more than 8 bits or 3 bands, unless they are photographs that use the whole range."""
    if not all(is_deep(pictures.file(number)) for number in range(len(pictures))):
        return
    files = some_values(reader, name, _IMAGES_TO_SEE, lambda value: value if isinstance(value, list) else [value])
    if not any(not is_deep(file) or is_photograph(file) for some in files for file in some):
        raise UsageError(
            f"{reader.view!r}: the files of field {quote(name)} have values that 8-bit colours would lose. To get them "
            f'all, open the data set with shardfmt.open(path, types={{{quote(name)}: "map"}}).'
        )
