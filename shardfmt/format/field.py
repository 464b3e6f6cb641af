"""The type of a field, and its shorthand."""

import dataclasses
import math
import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from shardfmt.errors import SchemaError, needs_extra, quote

_TIME_UNITS = ("Y", "M", "W", "D", "h", "m", "s", "ms", "us", "ns", "ps", "fs", "as")
ELEMENT_SIZES = {
    "bool": 1,
    "bfloat16": 2,
    **{f"{kind}{bits}": bits // 8 for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
    **{f"float{bits}": bits // 8 for bits in (16, 32, 64)},
    **{f"datetime64[{unit}]": 8 for unit in _TIME_UNITS},
}
BLOB_DTYPES = ("str", "bytes", "json")
MAX_AXES = 16
MAX_AXIS = 2**48

# The dtype that each meaning is stored as. An image with a shape is stored decoded, as uint8.
_MEANINGS = {"label": "int64", "image": "bytes", "mask": "bytes", "audio": "bytes", "boxes": "float32"}
_BOXES = (None, 4)
_SHORTHAND = re.compile(r"(datetime64\[\w+\]|\w+)(?:\[((?:\*|\d+)(?:,(?:\*|\d+))*)\])?(\?)?", re.ASCII)


@dataclass(frozen=True)
class Field:
    """The type of one field. `str(field)` is its shorthand, and `Field.parse` reads one.

    `shape` has `None` for an axis that varies. `meaning` is `"label"`, `"image"`, `"mask"`, `"boxes"`, `"audio"` or
    `None`; `codec` is `"zstd"` or `None`.
    """

    dtype: str
    shape: tuple[int | None, ...] = ()
    nullable: bool = False
    meaning: str | None = None
    codec: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", tuple(self.shape))
        if problem := self._problem():
            raise SchemaError(f"{quote(self)} is not a type: {problem}.")

    def _problem(self) -> str | None:
        if self.dtype not in ELEMENT_SIZES and self.dtype not in BLOB_DTYPES:
            return (
                "use bool, int8 to int64, uint8 to uint64, float16 to float64, bfloat16, datetime64[unit], str, "
                "bytes, json, label, image, mask, boxes or audio"
            )
        if len(self.shape) > MAX_AXES:
            return f"it has more than {MAX_AXES} axes"
        if not all(n is None or (type(n) is int and n >= 0) for n in self.shape):
            return "an axis is a whole number, or None where it varies"
        if math.prod(n or 1 for n in self.shape) > MAX_AXIS:
            return "it has too many elements"
        kind = self.meaning or self.dtype
        if self.meaning is not None and kind not in _MEANINGS:
            return f"the meanings are {', '.join(_MEANINGS)}"
        if self.meaning is not None and self.dtype != (stored := _stored_as(kind, self.shape)):
            return f"{kind}{format_shape(self.shape)} is stored as {stored}"
        if kind in ("json", "mask", "audio") and self.shape:
            return f"{kind} takes no shape"
        if kind == "image" and (len(self.shape) == 1 or self.shape[2:] not in ((), (1,), (3,))):
            return "a decoded image has a height, a width, and 1 or 3 channels, as in image[*,*,3] or image[32,32,1]"
        if kind == "boxes" and self.shape != _BOXES:
            return "boxes are stored as float32[*,4], and take no other shape"
        if kind in ("str", "bytes", "label") and self.shape not in ((), (None,)):
            return f"write {kind} or {kind}[*]"
        if self.codec is not None and not (self.codec == "zstd" and self.compressible):
            return "the one codec is zstd, for str, bytes and json"
        return None

    @classmethod
    def parse(cls, shorthand: "str | Field") -> "Field":
        """Read shorthand such as `uint8[28,28]`, `float32[*,4]` or `label?`. A `Field` is returned as it is."""
        if isinstance(shorthand, Field):
            return shorthand
        match = _SHORTHAND.fullmatch(shorthand.replace(" ", "")) if isinstance(shorthand, str) else None
        if not match:
            raise SchemaError(f"{quote(shorthand)} is not a type. Write it like int64, uint8[28,28], int32[*] or str?.")
        name, axes, optional = match.groups()
        shape = tuple(None if axis == "*" else int(axis) for axis in axes.split(",")) if axes else ()
        if name not in _MEANINGS:
            return cls(name, shape, bool(optional))
        return cls(_stored_as(name, shape), shape or (_BOXES if name == "boxes" else ()), bool(optional), name)

    def __str__(self) -> str:
        shape = () if (self.meaning, self.shape) == ("boxes", _BOXES) else self.shape
        return f"{self.meaning or self.dtype}{format_shape(shape)}{'?' if self.nullable else ''}"

    @cached_property
    def placement(self) -> str:
        """`"record"` if every value has one size, else `"heap"`."""
        return "record" if self.is_array and None not in self.shape else "heap"

    @cached_property
    def is_array(self) -> bool:
        """Whether values are NumPy scalars or arrays, and not text, bytes or JSON."""
        return self.dtype in ELEMENT_SIZES

    @property
    def is_file(self) -> bool:
        """Whether each value is the bytes of an image file or an audio file."""
        return self.meaning is not None and self.dtype == "bytes"

    @property
    def compressible(self) -> bool:
        """Whether the field may have a codec. Arrays are read as views, and media files are compressed already."""
        return self.dtype in BLOB_DTYPES and self.meaning is None

    @cached_property
    def numpy_dtype(self) -> np.dtype[Any]:
        """The NumPy dtype of an array field's elements."""
        if self.dtype == "bfloat16":
            with needs_extra("bfloat16", "A bfloat16 field"):
                import ml_dtypes
            bfloat16: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
            return bfloat16
        dtype: np.dtype[Any] = np.dtype(self.dtype)
        return dtype if np.little_endian else dtype.newbyteorder("<")


def _stored_as(meaning: str, shape: tuple[int | None, ...]) -> str:
    return "uint8" if meaning == "image" and shape else _MEANINGS[meaning]


def with_meaning(stored: Field, shorthand: "str | Field") -> Field:
    """`stored`, read as an image, mask, boxes or audio. Raises `SchemaError` if its values cannot be that.

    The stored shape and nullability stay, so `"image"` is enough for a field of decoded pixels.
    """
    wanted = Field.parse(shorthand)
    if wanted.meaning in (None, "label"):
        raise SchemaError(f"A stored field can be read as image, mask, boxes or audio, but not as {wanted}.")
    needs = {"image": "bytes, or uint8 pixels of [height,width,1 or 3]", "boxes": "float32[*,4]"}
    problem = f"{stored} cannot be read as {wanted}, which is stored as {needs.get(str(wanted.meaning), 'bytes')}."
    try:
        field = dataclasses.replace(stored, meaning=wanted.meaning, codec=None)
    except SchemaError:
        raise SchemaError(f"{problem} Pack the data again with that type.") from None
    if wanted.shape not in ((), field.shape):
        raise SchemaError(f"{stored} cannot be read as {wanted}, which has another shape. Write {quote(field)}.")
    return field


def format_shape(shape: tuple[int | None, ...]) -> str:
    """A shape as the shorthand writes it: nothing for a scalar."""
    return "[" + ",".join("*" if n is None else str(n) for n in shape) + "]" if shape else ""
