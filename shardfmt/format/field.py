"""The type of a field, and its shorthand."""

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

_MEANINGS = {"label": "int64", "image": "bytes"}
_SHORTHAND = re.compile(r"(datetime64\[\w+\]|\w+)(?:\[((?:\*|\d+)(?:,(?:\*|\d+))*)\])?(\?)?", re.ASCII)


@dataclass(frozen=True)
class Field:
    """The type of one field. `str(field)` is its shorthand, and `Field.parse` reads one.

    `shape` has `None` for an axis that varies. `meaning` is `"label"`, `"image"` or `None`; `codec` is `"zstd"` or
    `None`.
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
                "bytes, json, image or label"
            )
        if len(self.shape) > MAX_AXES:
            return f"it has more than {MAX_AXES} axes"
        if not all(n is None or (type(n) is int and n >= 0) for n in self.shape):
            return "an axis is a whole number, or None where it varies"
        if math.prod(n or 1 for n in self.shape) > MAX_AXIS:
            return "it has too many elements"
        if self.meaning is not None and _MEANINGS.get(self.meaning) != self.dtype:
            return "the meanings are label, stored as int64, and image, stored as bytes"
        kind = self.meaning or self.dtype
        if kind in ("json", "image") and self.shape:
            return f"{kind} takes no shape"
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
        return cls(_MEANINGS.get(name, name), shape, bool(optional), name if name in _MEANINGS else None)

    def __str__(self) -> str:
        return f"{self.meaning or self.dtype}{format_shape(self.shape)}{'?' if self.nullable else ''}"

    @cached_property
    def placement(self) -> str:
        """`"record"` if every value has one size, else `"heap"`."""
        return "record" if self.is_array and None not in self.shape else "heap"

    @cached_property
    def is_array(self) -> bool:
        """Whether values are NumPy scalars or arrays, and not text, bytes or JSON."""
        return self.dtype in ELEMENT_SIZES

    @property
    def compressible(self) -> bool:
        """Whether the field may have a codec. Arrays are read as views, and image files are compressed already."""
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


def format_shape(shape: tuple[int | None, ...]) -> str:
    """A shape as the shorthand writes it: nothing for a scalar."""
    return "[" + ",".join("*" if n is None else str(n) for n in shape) + "]" if shape else ""
