"""What has been seen of a field's values, and the type that holds them all."""

import functools
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardfmt.format.field import ELEMENT_SIZES, Field

EXACT = 2**53  # Beyond this, float64 drops an integer's last digits.
MIXED = "mixed"  # The dtype of values that no one type holds.


class Guess(NamedTuple):
    dtype: str | None = None  # None: only gaps and empty lists so far. "image" and "label" count as dtypes.
    shape: tuple[int | None, ...] | None = None  # None: only gaps so far.
    nullable: bool = False
    negative: bool = False
    wide: bool = False  # It has an integer beyond `EXACT`.
    fallback: str = "json"  # What holds mixed values.
    listed: bool = False  # The input wraps every value in a list, so a last axis of 1 means a bare value.
    spelt_gaps: bool = False  # It has cells such as NA, which are gaps unless the field is text.
    zoned: frozenset[bool] = frozenset()  # Whether its times have a zone. Both at once cannot be put in order.

    def merge(self, other: "Guess") -> "Guess":
        both = Guess(
            None,
            None,
            self.nullable or other.nullable,
            self.negative or other.negative,
            self.wide or other.wide,
            other.fallback if self.shape is None else self.fallback,
            self.listed or other.listed,
            self.spelt_gaps or other.spelt_gaps,
            self.zoned | other.zoned,
        )
        dtype, a, b = _common(self.dtype, other.dtype, both), self.shape, other.shape
        if a is None or b is None:
            return both._replace(dtype=dtype, shape=b if a is None else a)
        # An empty list says nothing of the axes inside it.
        a = a + b[len(a) :] if a and self.dtype is None else a
        b = b + a[len(b) :] if b and other.dtype is None else b
        if len(a) != len(b):
            return both._replace(dtype=MIXED, shape=())
        return both._replace(dtype=dtype, shape=tuple(m if m == n else None for m, n in zip(a, b, strict=True)))

    def field(self) -> Field:
        shape = self.shape or ()
        if self.listed and shape[-1:] == (1,):
            shape = shape[:-1]
        shape = tuple(n or None for n in shape)
        dtype = self.dtype or ("float64" if shape else "str")
        if dtype in ELEMENT_SIZES:
            return Field(dtype, shape, self.nullable or self.spelt_gaps)
        if dtype == "image" and shape:
            dtype = "bytes"
        if dtype in (MIXED, "json") or len(shape) > 1:
            return Field(self.fallback if dtype == MIXED else "json", (), self.nullable)
        return Field.parse(dtype + "[*]" * len(shape) + "?" * self.nullable)


def merged(guesses: Iterable[Guess]) -> Guess:
    return functools.reduce(Guess.merge, dict.fromkeys(guesses), Guess())


def of_array(array: NDArray[Any], shape: tuple[int | None, ...], nullable: bool = False) -> Guess:
    """For values of `shape`, whose elements are in `array`."""
    low, high = (int(array.min()), int(array.max())) if array.dtype.kind in "iu" and array.size else (0, 0)
    return Guess(array.dtype.name, shape, nullable, low < 0, max(high, -low) > EXACT)


def _common(a: str | None, b: str | None, both: Guess) -> str | None:
    if len(both.zoned) > 1:
        return MIXED
    if a is None or b is None or a == b:
        return a or b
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
