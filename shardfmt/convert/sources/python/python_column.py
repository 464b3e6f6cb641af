"""Columns of Python values and NumPy arrays."""

import copy
import json
import math
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from shardfmt.convert.sources.media import image_files
from shardfmt.convert.sources.media.image_files import mostly_images
from shardfmt.convert.sources.source import Chunk, InputColumn, RowNumbers, in_groups, size_of, transposed
from shardfmt.format.field import Field
from shardfmt.format.foreign import to_numpy
from shardfmt.write.heap_column import Flat
from shardfmt.write.infer import Guess, ImageFile, of_column


class Unreadable(Exception):
    """Takes the place of a value that could not be converted, and says why. It is never raised."""

    __repr__ = Exception.__str__


class PythonColumn:
    """A list or an array. With `encoded`, bytes may be image files, text, or the elements of an array."""

    def __init__(self, values: Any, encoded: bool = False) -> None:
        self._values = values
        self._encoded = encoded

    def guess(self) -> Guess:
        values = self._values
        guess = of_column(values)
        if self._encoded and (guess.dtype, guess.shape) == ("bytes", ()) and mostly_images(list(filter(None, values))):
            return guess._replace(dtype="image")
        return guess

    def values(self, field: Field) -> Any:
        values = self._values
        if isinstance(values, np.ndarray):
            return values
        if self._encoded:
            values = [from_bytes(value, field) if isinstance(value, bytes) else value for value in values]
        return stacked(values, field)


class FlatColumn(NamedTuple):
    """Arrays of any length, in one buffer."""

    flat: Flat

    def guess(self) -> Guess:
        return Guess(self.flat.elements.dtype.name, (None,), self.flat.present is not None)

    def values(self, field: Field) -> Any:
        return self.flat


def value_columns(columns: Mapping[str, Any], encoded: bool = False) -> dict[str, InputColumn]:
    return {name: PythonColumn(values, encoded) for name, values in columns.items()}


def record_chunks(records: Iterable[Mapping[str, Any]], encoded: bool = False) -> Iterator[Chunk]:
    done = 0
    for group in in_groups((record, size_of(record)) for record in records):
        where = RowNumbers("record", range(done, done + len(group)))
        yield Chunk(value_columns(transposed(group), encoded), len(group), where)
        done += len(group)


def stacked(values: Sequence[Any], field: Field) -> Any:
    """`values` as one array if that changes no value, because an array is written much faster."""
    if field.placement == "record" and len(kinds := set(map(type, values))) == 1:
        kind = kinds.pop()
        if kind is np.ndarray and len({(value.dtype, value.shape) for value in values}) == 1:
            return np.array(values)
        if kind in (int, float, bool) or issubclass(kind, np.number):
            array = np.array(values)
            return array if kind is not int or array.dtype.kind == "i" else values
    return values


def from_bytes(data: bytes, field: Field) -> Any:
    """`data` as a value of `field`: bytes, UTF-8 text, JSON, or an array's little-endian elements."""
    if field.dtype == "bytes":
        return data
    if field.meaning == "image" and image_files.is_image(data):
        return data
    if field.is_array and field.meaning != "label":
        return _raw_array(data, field)
    try:
        return json.loads(data) if field.dtype == "json" else data.decode()
    except (ValueError, RecursionError):
        return Unreadable(f"its bytes are not {'JSON' if field.dtype == 'json' else 'UTF-8 text'}")


def _raw_array(data: bytes, field: Field) -> Any:
    size = field.numpy_dtype.itemsize * math.prod(n for n in field.shape if n is not None)
    varying = field.shape.count(None)
    if varying > 1:
        return Unreadable("raw bytes can fill only one axis that varies")
    if len(data) % max(size, 1) if varying else len(data) != size:
        return Unreadable(f"that takes {'a multiple of ' * varying}{size:,} bytes, and the value has {len(data):,}")
    return np.frombuffer(data, field.numpy_dtype).reshape([-1 if n is None else n for n in field.shape])


def is_instance(value: Any, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def plain(value: Any) -> Any:
    """A copy of `value` in a type that the writer knows, so that the caller may reuse its buffer."""
    if value is None or isinstance(value, int | float | str | bytes | np.generic):
        return value
    if isinstance(value, np.ndarray):
        return value.copy()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if is_instance(value, "PIL.Image", "Image"):
        return ImageFile(image_files.encode(value))
    if is_instance(value, "torch", "Tensor"):
        return to_numpy(value).copy()
    if isinstance(value, bytearray | memoryview):
        return bytes(value)
    try:
        return [plain(item) for item in value] if isinstance(value, list | tuple) else copy.deepcopy(value)
    except RecursionError:  # Far deeper than the writer takes, so it will refuse the record.
        return value
