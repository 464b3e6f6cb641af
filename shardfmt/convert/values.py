"""Columns of Python values and NumPy arrays."""

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from shardfmt.convert.guess import MIXED, Guess, merged, of_array
from shardfmt.convert.pictures import mostly_images
from shardfmt.convert.source import Column
from shardfmt.format.field import Field
from shardfmt.write.infer import infer
from shardfmt.write.numbers import Misfit, as_array

_BARE = {str: "str", bytes: "bytes", bool: "bool", float: "float64", dict: "json"}


class ImageFile(bytes):
    """Bytes that are known to be meant as an image."""


class Unreadable:
    """Stands for a value that could not be converted, and says why."""

    def __init__(self, reason: str) -> None:
        self.reason = reason

    def __repr__(self) -> str:
        return self.reason


class Values:
    """A list or an array. With `encoded`, bytes may be image files, text, or the elements of an array."""

    def __init__(self, values: Any, encoded: bool = False) -> None:
        self._values, self._encoded = values, encoded

    def guess(self) -> Guess:
        values = self._values
        if isinstance(values, np.ndarray) and values.dtype.kind not in "USOT":
            return of_array(np.ma.getdata(values), values.shape[1:], isinstance(values, np.ma.MaskedArray))
        if isinstance(values, np.ndarray) and not len(values):
            return Guess("bytes" if values.dtype.kind == "S" else "str", values.shape[1:])
        present = [value for value in values if value is not None]
        kinds = set(map(type, present))
        if kinds == {bytes} and self._encoded and mostly_images(present):
            guess = Guess("image", ())
        elif kinds <= _BARE.keys():
            guess = merged(Guess(_BARE[kind], ()) for kind in kinds)
        elif kinds == {int} and (together := _guess(present)).shape:
            guess = together._replace(shape=())
        else:
            guess = merged(map(_guess, present))
        return guess._replace(nullable=len(present) < len(values))

    def values(self, field: Field) -> Any:
        values = self._values
        if isinstance(values, np.ndarray):
            return values
        if self._encoded:
            values = [from_bytes(value, field) if isinstance(value, bytes) else value for value in values]
        return stacked(values, field)


def value_columns(columns: Mapping[str, Any], encoded: bool = False) -> dict[str, Column]:
    return {name: Values(values, encoded) for name, values in columns.items()}


def _guess(value: Any) -> Guess:
    if isinstance(value, ImageFile):
        return Guess("image", ())
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind not in "USOT":
        return of_array(np.asarray(value), value.shape)
    try:
        array = as_array(value)
    except Misfit:
        try:
            field = infer(value)
        except Misfit:
            return Guess(MIXED, ())
        return Guess(field.dtype, field.shape)
    if not array.size:
        return Guess(None, array.shape)
    if array.dtype != bool and isinstance(value, list) and bool in map(type, value):
        return Guess(MIXED, ())
    return of_array(array, array.shape)


def stacked(values: Sequence[Any], field: Field) -> Any:
    """`values` as one array, which is written far faster, if that is sure to change none."""
    if field.placement == "record" and len(kinds := set(map(type, values))) == 1:
        kind = kinds.pop()
        if kind is np.ndarray and len({(value.dtype, value.shape) for value in values}) == 1:
            return np.array(values)
        if kind in (int, float, bool) or issubclass(kind, np.number):
            array = np.array(values)
            return array if kind is not int or array.dtype.kind == "i" else values
    return values


def from_bytes(data: bytes, field: Field) -> Any:
    """What `data` is as a value of `field`: itself, UTF-8 text, JSON, or an array's little-endian elements."""
    if field.dtype == "bytes":
        return data
    if field.is_array and not field.meaning:
        return _raw_array(data, field)
    try:
        return json.loads(data) if field.dtype == "json" else data.decode()
    except ValueError:
        return Unreadable(f"its bytes are not {'JSON' if field.dtype == 'json' else 'UTF-8 text'}")


def _raw_array(data: bytes, field: Field) -> Any:
    size = field.numpy_dtype.itemsize * math.prod(n for n in field.shape if n is not None)
    varying = field.shape.count(None)
    if varying > 1:
        return Unreadable("raw bytes can fill only one axis that varies")
    if len(data) % max(size, 1) if varying else len(data) != size:
        return Unreadable(f"that takes {'a multiple of ' * varying}{size:,} bytes, and the value has {len(data):,}")
    return np.frombuffer(data, field.numpy_dtype).reshape([-1 if n is None else n for n in field.shape])
