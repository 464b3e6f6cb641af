"""The type of a field, and its shorthand."""

import dataclasses
import math
import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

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


class _Meaning(NamedTuple):
    dtype: str  # What a value is stored as.
    array_dtype: str | None = None  # For a file that can also be stored decoded, with two or three axes.
    shape: tuple[int | None, ...] = ()  # What the shorthand has if it gives none.


_MEANINGS = {
    "label": _Meaning("int64"),
    "image": _Meaning("bytes", "uint8"),
    "mask": _Meaning("bytes", "uint8"),
    "map": _Meaning("bytes", "float32"),
    "boxes": _Meaning("float32", shape=(None, 4)),
    "points": _Meaning("float32", shape=(None, None, 3)),
    "audio": _Meaning("bytes"),
    "video": _Meaning("bytes"),
}
_WHOLE_DTYPES = ("bool", *(name for name in ELEMENT_SIZES if "int" in name))
_REAL_DTYPES = (*_WHOLE_DTYPES, "float16", "float32", "float64")
_SHORTHAND = re.compile(r"(datetime64\[\w+\]|\w+)(?:\[((?:\*|\d+)(?:,(?:\*|\d+))*)\])?(\?)?", re.ASCII)


@dataclass(frozen=True)
class Field:
    """The type of one field. `str(field)` is its shorthand, and `Field.parse` reads one.

    `shape` has `None` for an axis that varies. `meaning` is `None`, or the name of a type such as `"label"` or
    `"image"`; `codec` is `"zstd"` or `None`.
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
                f"bytes, json, {', '.join(_MEANINGS)}"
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
        if self.meaning is not None and self.dtype not in _dtypes_of(kind, self.shape):
            return f"{kind}{format_shape(self.shape)} is stored as {_stored_as(kind, self.shape)}"
        if kind in ("json", "audio", "video") and self.shape:
            return f"{kind} takes no shape"
        is_plain_or_list = self.shape in ((), (None,))
        if (
            kind == "image"
            and not is_plain_or_list
            and (len(self.shape) == 1 or self.shape[2:] not in ((), (1,), (3,)))
        ):
            return "a decoded image has a height, a width, and 1 or 3 channels, as in image[*,*,3] or image[32,32,1]"
        if kind == "mask" and not is_plain_or_list and len(self.shape) not in (2, 3):
            return "write mask, or mask[*] for one mask for each instance"
        if kind == "map" and len(self.shape) not in (0, 2, 3):
            return "write map for files, or map[*,*] or map[*,*,4] for arrays"
        if kind == "boxes" and self.shape != (None, 4):
            return "boxes are stored as float32[*,4], and take no other shape"
        if kind == "points" and (self.shape[:1], self.shape[2:]) != ((None,), (3,)):
            return "points are x, y and visibility for each point of each instance, as in points[*,17,3]"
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
        return cls(_stored_as(name, shape), shape or _MEANINGS[name].shape, bool(optional), name)

    def __str__(self) -> str:
        shape = () if self.meaning in _MEANINGS and self.shape == _MEANINGS[self.meaning].shape else self.shape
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
        """Whether each value is the bytes of a media file, or a list of them."""
        return self.meaning is not None and self.dtype == "bytes"

    @property
    def is_list(self) -> bool:
        """Whether each value is a list of texts, bytes or files."""
        return bool(self.shape) and not self.is_array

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
    stored = _MEANINGS[meaning]
    return stored.array_dtype if stored.array_dtype and len(shape) > 1 else stored.dtype


def _dtypes_of(meaning: str, shape: tuple[int | None, ...]) -> tuple[str, ...]:
    """Arrays that were packed without a meaning can be read as masks or maps, whatever their numbers are."""
    others = {"mask": _WHOLE_DTYPES, "map": _REAL_DTYPES}.get(meaning, ()) if len(shape) > 1 else ()
    return _stored_as(meaning, shape), *others


def with_meaning(stored: Field, shorthand: "str | Field") -> Field:
    """`stored`, read as an image, a mask or the like. Raises `SchemaError` if its values cannot be that.

    The stored shape and nullability stay, so `"image"` is enough for a field of decoded pixels.
    """
    wanted = Field.parse(shorthand)
    if wanted.meaning is None or wanted.meaning == "label":
        meanings = ", ".join(name for name in _MEANINGS if name != "label")
        raise SchemaError(f"A stored field can be read as {meanings}, but not as {wanted}.")
    needs = {
        "image": "bytes, or uint8 pixels of [height,width,1 or 3]",
        "mask": "bytes, or whole numbers of [height,width]; for mask[*], a list or stack of those",
        "map": "bytes, or numbers of [height,width] or [height,width,bands]",
        "boxes": "float32[*,4]",
        "points": "float32[*,points,3]",
    }
    problem = f"{stored} cannot be read as {wanted}, which is stored as {needs.get(wanted.meaning, 'bytes')}."
    try:
        field = dataclasses.replace(stored, meaning=wanted.meaning, codec=None)
    except SchemaError:
        raise SchemaError(f"{problem} Pack the data again with that type.") from None
    # Three axes of a mask are instances, height and width. That must be asked for, or colours would be taken for it.
    if wanted.meaning == "mask" and len(field.shape) == 3:
        if wanted.shape not in ((None,), field.shape):
            raise SchemaError(f'{problem} If its first axis counts instances, write "mask[*]".')
    elif wanted.shape not in (_MEANINGS[wanted.meaning].shape, field.shape):
        raise SchemaError(f"{stored} cannot be read as {wanted}, which has another shape. Write {quote(field)}.")
    return field


def format_shape(shape: tuple[int | None, ...]) -> str:
    """A shape as the shorthand writes it: nothing for a scalar."""
    return "[" + ",".join("*" if n is None else str(n) for n in shape) + "]" if shape else ""
