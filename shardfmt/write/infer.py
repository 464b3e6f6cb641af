"""Inferring types: what each value needs, and the type that holds them all.

`pack` and `commit` take the narrowest type that holds every value exactly, and otherwise `json` or `str`. A `Writer`
keeps the type of its first value for as long as the others fit, and otherwise widens it as NumPy would.
"""

import dataclasses
import functools
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardfmt.errors import SchemaError
from shardfmt.format.field import ELEMENT_SIZES, MAX_AXES, Field
from shardfmt.write.numbers import Misfit, as_array, describe

EXACT = 2**53  # Beyond this, float64 drops an integer's last digits.
MIXED = "mixed"  # The dtype of values that no one type holds.
BYTES = (bytes, bytearray, memoryview)

_BARE = {str: "str", bytes: "bytes", bool: "bool", float: "float64", dict: "json"}


class ImageFile(bytes):
    """Bytes that are known to be an image file."""


class Guess(NamedTuple):
    dtype: str | None = None  # None: only nulls and empty lists so far. "image" and "label" count as dtypes.
    shape: tuple[int | None, ...] | None = None  # None: only nulls so far.
    nullable: bool = False
    negative: bool = False
    wide: bool = False  # It has an integer beyond `EXACT`.
    fallback: str = "json"  # What holds mixed values.
    listed: bool = False  # The input wraps every value in a list, so a last axis of 1 means a bare value.
    spelled_nulls: bool = False  # It has cells such as NA, which are nulls unless the field is text.
    zoned: frozenset[bool] = frozenset()  # Whether its times have a zone. Both at once cannot be put in order.

    def merge(self, other: "Guess", exact: bool = True) -> "Guess":
        both = Guess(
            None,
            None,
            self.nullable or other.nullable,
            self.negative or other.negative,
            self.wide or other.wide,
            other.fallback if self.shape is None else self.fallback,
            self.listed or other.listed,
            self.spelled_nulls or other.spelled_nulls,
            self.zoned | other.zoned,
        )
        dtype = _common(self.dtype, other.dtype, both, exact)
        a = self.shape
        b = other.shape
        if a is None or b is None:
            return both._replace(dtype=dtype, shape=b if a is None else a)
        # An empty list says nothing of the axes inside it.
        a = a + b[len(a) :] if a and self.dtype is None else a
        b = b + a[len(b) :] if b and other.dtype is None else b
        if len(a) != len(b):
            return both._replace(dtype=MIXED, shape=())
        return both._replace(dtype=dtype, shape=tuple(m if m == n else None for m, n in zip(a, b, strict=True)))

    @functools.lru_cache(maxsize=1024)  # noqa: B019 - `pack` asks for each column of each chunk.
    def field(self) -> Field:
        shape = self.shape or ()
        if self.listed and shape[-1:] == (1,):
            shape = shape[:-1]
        shape = tuple(n or None for n in shape)
        dtype = self.dtype or ("float64" if shape else "str")
        if dtype in ELEMENT_SIZES:
            return Field(dtype, shape, self.nullable or self.spelled_nulls)
        if dtype in (MIXED, "json") or len(shape) > 1:
            return Field(self.fallback if dtype == MIXED else "json", (), self.nullable)
        return Field.parse(dtype + "[*]" * len(shape) + "?" * self.nullable)


def merged(guesses: Iterable[Guess]) -> Guess:
    return functools.reduce(Guess.merge, dict.fromkeys(guesses), Guess())


def of_array(array: NDArray[Any], shape: tuple[int | None, ...], nullable: bool = False) -> Guess:
    """For values of `shape`, whose elements are in `array`."""
    low, high = (int(array.min()), int(array.max())) if array.dtype.kind in "iu" and array.size else (0, 0)
    return Guess(array.dtype.name, shape, nullable, low < 0, max(high, -low) > EXACT)


def of_value(value: Any) -> Guess:
    """An array keeps its dtype and shape. The dtype is `MIXED` if no type holds the value."""
    if isinstance(value, np.ndarray) and value.dtype.kind in "USOT" and value.size:
        value = value.tolist()
    for dtype, kinds in (("str", str), ("bytes", BYTES)):
        if isinstance(value, kinds):
            return Guess("image" if isinstance(value, ImageFile) else dtype, ())
        if isinstance(value, list | tuple) and value and all(isinstance(item, kinds) for item in value):
            return Guess("image" if all(isinstance(item, ImageFile) for item in value) else dtype, (None,))
    try:
        array = as_array(value)
    except Misfit:
        return Guess("json" if isinstance(value, dict | list | tuple) else MIXED, ())
    if array.ndim > MAX_AXES and isinstance(value, list | tuple):
        return Guess("json", ())
    return of_array(array, array.shape) if array.size or hasattr(value, "dtype") else Guess(None, array.shape)


def of_column(values: Any) -> Guess:
    """For an array or a list, with an entry for each record."""
    if isinstance(values, np.ndarray) and values.dtype.kind not in "USOT":
        return of_array(np.ma.getdata(values), values.shape[1:], isinstance(values, np.ma.MaskedArray))
    if isinstance(values, np.ndarray) and not len(values):
        return Guess("bytes" if values.dtype.kind == "S" else "str", values.shape[1:])
    present = [value for value in values if value is not None]
    kinds = set(map(type, present))
    if kinds <= _BARE.keys():
        guess = merged(Guess(_BARE[kind], ()) for kind in kinds)
    elif kinds == {int} and (together := of_value(present)).shape:
        guess = together._replace(shape=())
    else:
        guess = merged(map(_exactly, present))
    return guess._replace(nullable=len(present) < len(values))


def _exactly(value: Any) -> Guess:
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind not in "USOT":
        return of_array(np.asarray(value), value.shape)
    guess = of_value(value)
    has_truths = guess.dtype != "bool" and guess.shape and isinstance(value, list) and bool in map(type, value)
    return Guess(MIXED, ()) if has_truths else guess  # NumPy would turn True into 1.


def first_type(value: Any) -> Field:
    """The type that a `Writer` starts a field with. Raises `Misfit`."""
    guess = of_value(value)
    try:
        return Field(guess.dtype or "float64", guess.shape or ())
    except SchemaError:
        if isinstance(value, list | tuple):
            return Field("json")
        raise Misfit(f"no type holds {describe(value)}") from None


def widen(field: Field, value: Any) -> Field | None:
    """A wider type than `field` that also holds `value`, or `None` if there is none."""
    if value is None:
        return None if field.nullable else dataclasses.replace(field, nullable=True)
    other = of_value(value)
    if field.meaning and other.dtype in ("str", "int64"):
        other = other._replace(dtype=field.dtype)
    both = Guess(field.dtype, field.shape).merge(other, exact=False)
    try:
        wider = dataclasses.replace(field, dtype=both.dtype or MIXED, shape=both.shape or ())
    except SchemaError:
        return None
    return None if wider == field else wider


def _common(a: str | None, b: str | None, both: Guess, exact: bool) -> str | None:
    if len(both.zoned) > 1:
        return MIXED
    if a is None or b is None or a == b:
        return a or b
    if not exact:
        try:
            is_numeric = a in ELEMENT_SIZES and b in ELEMENT_SIZES
            return np.promote_types(Field(a).numpy_dtype, Field(b).numpy_dtype).name if is_numeric else MIXED
        except TypeError:
            return MIXED
    if {a, b} <= {"image", "bytes", "str"} and (both.listed or "str" not in (a, b)):
        return "image" if a == "image" else "bytes"  # A stray value among images is a broken image.
    if a.startswith("datetime") and b.startswith("datetime"):
        return np.promote_types(a, b).name
    if not all(dtype.startswith(("int", "uint", "float")) for dtype in (a, b)):
        return MIXED
    if "uint64" in (a, b) and "int" in a and "int" in b and not both.negative:
        return "uint64"
    common = np.promote_types(a, b)
    return MIXED if common.kind == "f" and both.wide else common.name
