"""Checking the values of one field, and turning them into what a shard stores."""

import json
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import chain, islice
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardfmt.errors import CorruptError, listing, quote
from shardfmt.format import heap, video
from shardfmt.format.canonical import EncodedNames
from shardfmt.format.field import Field, format_shape
from shardfmt.media.boxes import box_problem, point_problem
from shardfmt.media.maps import check_shape, encode_map
from shardfmt.media.mask import encode_mask
from shardfmt.media.video import scanned
from shardfmt.write.heap_column import HeapColumn, HeapValue, in_bulk
from shardfmt.write.infer import BYTES
from shardfmt.write.numbers import Misfit, as_array, cast, check_cast, describe

MAX_JSON_DEPTH = 256  # Python's parser stops near 1,000, less the depth of the code that reads the value.

_COORDINATES = ("boxes", "points")
_PIECE = 2**18  # Elements of arrays that are joined to be checked at once.


class RowMisfit(Exception):
    """`args` are the row of the batch, its value and the `Misfit`."""


class Classes:
    """The append-only class names of a label field."""

    def __init__(
        self, names: Iterable[str], fixed: bool, unnamed: bool, inherited: Callable[[str], Iterable[str]] = lambda _: ()
    ) -> None:
        self._inherited = inherited  # The list to go on from, if a name comes before there is any.
        self._first_names = names if isinstance(names, tuple | EncodedNames) else tuple(names)
        self._numbers: dict[str, int] | None = None  # It is made for the first label that is a name.
        self.is_fixed = fixed  # The caller listed the classes, so another name is a mistake.
        self.unnamed = unnamed  # Bare numbers were written, so a new name would get a number that is in use.

    @property
    def count(self) -> int:
        return len(self._first_names if self._numbers is None else self._numbers)

    @property
    def numbers(self) -> dict[str, int]:
        if self._numbers is None:
            self._numbers = {name: number for number, name in enumerate(self._first_names)}
        return self._numbers

    def names(self, start: int = 0) -> Sequence[str]:
        if self.count > len(self._first_names):
            return tuple(islice(self.numbers, start, None))
        return self._first_names[start:] if start else self._first_names

    def mark(self) -> tuple[int, bool]:
        return self.count, self.unnamed

    def restore(self, mark: tuple[int, bool]) -> None:
        """Forget what a rejected record added."""
        count, self.unnamed = mark
        while self.count > count:
            self.numbers.popitem()

    def number(self, label: Any) -> Any:
        if not isinstance(label, str):
            return label
        if label not in self.numbers:
            _utf8(label)
            if self.is_fixed:
                raise Misfit(f"{quote(label)} is not among the classes, which are {listing(self.numbers)}")
            if self.unnamed:
                raise Misfit(f"{quote(label)} is a name, but earlier labels were bare numbers; list them in classes=")
            if not self.numbers:
                self.numbers.update((name, number) for number, name in enumerate(self._inherited(label)))
            self.numbers.setdefault(str(label), len(self.numbers))
        return self.numbers[label]

    def check(self, labels: NDArray[Any]) -> None:
        if not labels.size:
            return
        if labels.min() < 0:
            raise Misfit(f"label {labels.min()} is negative; a label? field takes None for an unlabelled record")
        if self.count and labels.max() >= self.count:
            raise Misfit(f"label {labels.max()} has no name; there are {self.count:,} classes")
        self.unnamed = not self.count


class Encoder:
    """Encodes the values of one field. Nothing it returns can fail to be written."""

    def __init__(self, name: str, field: Field, declared: bool, classes: Classes | None = None) -> None:
        self.name = name
        self.field = field
        self.classes = classes
        self._may_round = declared  # Whoever declares a narrow float asks for that.
        # What needs no check at all: most values of most data sets.
        plain = field.placement == "record" and not classes
        self._dtype = field.numpy_dtype if plain else None
        self._range = range(0)
        if plain and not field.shape and field.numpy_dtype.kind in "iu":
            self._range = range(np.iinfo(field.numpy_dtype).min, np.iinfo(field.numpy_dtype).max + 1)

    def one(self, value: Any) -> Any:
        """`None` for a missing value, a heap value, or something to assign to the record. Raises `Misfit`."""
        field = self.field
        kind = type(value)
        if kind is int and value in self._range:
            return value
        if self._dtype is not None and kind in (np.ndarray, self._dtype.type):
            if value.dtype == self._dtype and value.shape == field.shape:
                return value
        elif value is None or (isinstance(value, np.ma.MaskedArray) and value.size and value.mask.all()):
            if field.nullable:
                return None
            if field.dtype != "json":
                raise Misfit("the value is missing")
        if not field.is_array:
            return self._blob(value)
        array = self._array(value)
        if field.placement == "record":
            return cast(array, field.numpy_dtype)
        return HeapValue(array, [n for n, fixed in zip(array.shape, field.shape, strict=True) if fixed is None])

    def many(self, values: Any) -> NDArray[Any] | HeapColumn | list[Any]:
        """A checked array that is still to be cast, a `HeapColumn`, or a list of what `one` gives.

        Raises `RowMisfit`.
        """
        whole = in_bulk(values, self.field, self._checked)
        if whole is not None:
            return whole
        stacked = isinstance(values, np.ndarray) and values.dtype != object and not np.ma.is_masked(values)
        if stacked and self.field.placement == "record" and values.shape[1:] == self.field.shape:
            try:
                return self._checked(as_array(values))
            except Misfit:
                pass  # Go through the rows, to name the one that does not fit.
        if self.field.placement == "heap":
            with suppress(Misfit, TypeError, UnicodeEncodeError):  # Otherwise check each value, below.
                if column := self._uniform(values if isinstance(values, list) else list(values)):
                    return column
        encoded: list[Any] = []
        for value in values:
            try:
                encoded.append(self.one(value))
            except Misfit as misfit:
                raise RowMisfit(len(encoded), value, misfit) from None
        return encoded

    def _uniform(self, values: list[Any]) -> HeapColumn | None:
        """A heap column that needs no look at each value: all text, all bytes, or arrays of one dtype."""
        field = self.field
        if (field.dtype, field.shape) == ("str", ()):
            return HeapColumn.of_blobs(
                field, values if all(map(str.isascii, values)) else list(map(str.encode, values))
            )
        kinds = set(map(type, values))
        if (field.dtype, field.shape, kinds) == ("bytes", (), {bytes}) and field.meaning != "video":
            return HeapColumn.of_blobs(field, values)
        if not field.is_array or kinds != {np.ndarray} or set(map(attrgetter("ndim"), values)) != {len(field.shape)}:
            return None
        shapes = np.fromiter(chain.from_iterable(map(attrgetter("shape"), values)), np.int64).reshape(len(values), -1)
        varying = np.array([n is None for n in field.shape])
        dtypes = set(map(attrgetter("dtype"), values))
        if len(dtypes) > 1 or (shapes[:, ~varying] != [n for n in field.shape if n is not None]).any():
            return None
        column = HeapColumn.of_arrays(field, values, shapes[:, varying])
        if dtypes != {field.numpy_dtype} or field.meaning in ("label", "boxes", "points"):
            if dtypes.pop().kind == "O":
                return None
            step = max(1, _PIECE // max(1, shapes.prod(axis=1).max()))
            for some in (values[start : start + step] for start in range(0, len(values), step)):
                self._checked(as_array(np.concatenate(some, axis=None) if step > 1 else some[0]))
        return column

    def _array(self, value: Any) -> NDArray[Any]:
        shape = self.field.shape
        if self.classes:
            many = isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim)
            value = [self.classes.number(label) for label in value] if many else self.classes.number(value)
        array = as_array(value, self.field.numpy_dtype)
        is_empty_list = array.shape == (0,) and (isinstance(value, list | tuple) or self.field.meaning in _COORDINATES)
        if is_empty_list and shape and not shape[0]:
            array = array.reshape([n or 0 for n in shape])
        if array.ndim != len(shape) or any(n not in (None, m) for n, m in zip(shape, array.shape, strict=True)):
            raise Misfit(f"its shape is {format_shape(array.shape) or 'that of a scalar'}")
        return self._checked(array)

    def _checked(self, array: NDArray[Any]) -> NDArray[Any]:
        check_cast(array, self.field.numpy_dtype, self._may_round)
        if self.classes:
            self.classes.check(array)
        if self.field.meaning in _COORDINATES:
            problem = box_problem(array.reshape(-1, 4)) if self.field.meaning == "boxes" else point_problem(array)
            if problem:
                raise Misfit(problem)
        return array

    def _blob(self, value: Any) -> bytes | HeapValue:
        if self.field.dtype == "json":
            return _json(value)
        if isinstance(value, np.ndarray) and value.dtype.kind in "USOT":
            value = value.tolist()
        if not self.field.shape:
            return self._item(value)
        if self.field.meaning == "mask" and getattr(value, "ndim", 0) == 3:  # A stack of instances.
            value = list(as_array(value))
        if not isinstance(value, list | tuple):
            raise Misfit(f"found {describe(value)}, not a list")
        return HeapValue(heap.join([self._item(item) for item in value]), [len(value)])

    def _item(self, value: Any) -> bytes:
        if self.field.dtype == "str" and isinstance(value, str):
            return _utf8(value)
        if self.field.dtype == "bytes" and isinstance(value, BYTES):
            return _video(value) if self.field.meaning == "video" else bytes(value)
        if self.field.meaning == "mask" and not isinstance(value, str):
            return _mask(as_array(value))
        if self.field.meaning == "map" and not isinstance(value, str):
            return _map(as_array(value))
        kind = {"audio": "an audio", "video": "a video"}.get(self.field.meaning or "", "an image")
        raise Misfit(f"found {describe(value)}" + (f", not {kind} file's bytes" if self.field.meaning else ""))


def _mask(ids: NDArray[Any]) -> bytes:
    if ids.ndim != 2 or not ids.size:
        raise Misfit(f"its shape is {format_shape(ids.shape) or 'that of a scalar'}, not a height and a width")
    check_cast(ids, np.dtype(np.uint16))
    return encode_mask(ids.astype(np.uint16))


def _video(file: Any) -> bytes:
    try:
        return video.encode(scanned(file if isinstance(file, bytes) else bytes(file)))
    except CorruptError as error:
        raise Misfit(str(error)) from None


def _map(values: NDArray[Any]) -> bytes:
    if values.dtype.kind not in "biuf":
        raise Misfit(f"a map has real numbers, not {values.dtype.name}")
    try:
        check_shape(values.shape)
    except CorruptError as error:
        raise Misfit(str(error)) from None
    return encode_map(values)


def _utf8(text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        raise Misfit(f"character {error.start:,} of the text is a lone surrogate, which UTF-8 cannot hold") from None


def _json(value: Any) -> bytes:
    try:
        return _utf8(json.dumps(plain(value), ensure_ascii=False, allow_nan=False, separators=(",", ":")))
    except (TypeError, ValueError, RecursionError) as error:
        raise Misfit(f"it is not JSON: {error}") from None


def plain(value: Any, depth: int = MAX_JSON_DEPTH) -> Any:
    """JSON-like data with NumPy's values made Python's. Raises `TypeError` for a bad key, `ValueError` if too deep."""
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind not in "Mm":
        value = value.tolist()
    if not isinstance(value, list | tuple | dict):
        return value
    if not depth:
        raise ValueError(f"it is nested more than {MAX_JSON_DEPTH} deep")
    if not isinstance(value, dict):
        return [plain(item, depth - 1) for item in value]
    for key in value:
        if not isinstance(key, str):
            raise TypeError(f"key {key!r} is not a string")
    return {key: plain(item, depth - 1) for key, item in value.items()}
