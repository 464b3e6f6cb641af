"""A batch's values of one heap field, in the form in which they are written a column at a time."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardfmt import kernel
from shardfmt.format import heap
from shardfmt.format.field import Field
from shardfmt.write.numbers import Misfit, as_array, cast


class HeapValue(NamedTuple):
    """A heap value that has a shape. One that has none is plain bytes."""

    data: bytes | NDArray[Any]  # An array is checked, but is cast and made contiguous only as it is written.
    axes: Sequence[int]  # The length of each axis that varies.


@dataclass(frozen=True, eq=False)
class Flat(Sequence[Any]):
    """A list of texts or arrays in one buffer: value `i` is `elements[offsets[i] : offsets[i + 1]]`.

    A missing value is empty there, and `None` in the list.
    """

    kind: str  # "str", whose elements are valid UTF-8, or "array".
    elements: NDArray[Any]
    offsets: NDArray[np.int64]
    present: NDArray[np.bool_] | None = None

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, rows: Any) -> Any:
        if not isinstance(rows, slice):
            row = range(len(self))[rows]
            return next(iter(self[row : row + 1]))
        start, stop, _ = rows.indices(len(self))
        if stop - start == len(self):
            return self
        present = None if self.present is None else self.present[start:stop]
        return Flat(self.kind, self.elements, self.offsets[start : max(start, stop) + 1], present)

    def __iter__(self) -> Iterator[Any]:
        if self.kind == "str":
            values = kernel.split(self.elements, self.offsets, True)
        else:
            values = [self.elements[start:end] for start, end in pairwise(self.offsets.tolist())]
        if self.present is not None:
            for row in np.flatnonzero(~self.present).tolist():
                values[row] = None
        return iter(values)

    @cached_property
    def lengths(self) -> NDArray[np.int64]:
        return self.offsets[1:] - self.offsets[:-1]

    @property
    def joined(self) -> NDArray[Any]:
        return self.elements[self.offsets[0] : self.offsets[-1]]


class HeapColumn(NamedTuple):
    """A missing value is empty."""

    field: Field
    values: Sequence[Any]  # All `bytes`, all ASCII `str`, all checked arrays, or a `Flat`.
    sizes: NDArray[np.int64]  # The bytes that each will take in the heap.
    details: NDArray[np.int64]  # The end of each slot: the length before compression, and each axis that varies.
    present: NDArray[np.bool_] | None = None

    @classmethod
    def of_blobs(cls, field: Field, values: Sequence[bytes] | Sequence[str]) -> "HeapColumn":
        sizes = np.fromiter(map(len, values), np.int64, len(values))
        return cls(field, values, sizes, sizes[:, None])

    @classmethod
    def of_arrays(cls, field: Field, values: Sequence[NDArray[Any]], axes: NDArray[np.int64]) -> "HeapColumn":
        sizes = axes.prod(axis=1) * heap.unit_size(field)
        return cls(field, values, sizes, np.column_stack([sizes, axes]))

    @classmethod
    def of_encoded(cls, field: Field, values: Sequence[bytes | HeapValue | None]) -> "HeapColumn":
        """From what `Encoder.one` gave for each."""
        empty = HeapValue(np.empty(0, field.numpy_dtype) if field.is_array else b"", [0] * field.shape.count(None))
        pairs = [empty if v is None else v if isinstance(v, HeapValue) else HeapValue(v, ()) for v in values]
        data: list[Any] = [pair.data for pair in pairs]
        axes = np.array([pair.axes for pair in pairs], np.int64).reshape(len(pairs), len(empty.axes))
        column = cls.of_arrays(field, data, axes) if field.is_array else cls.of_blobs(field, data)
        present = np.array([value is not None for value in values], bool)
        return column._replace(details=np.column_stack([column.sizes, axes]), present=present)

    def compressed(self) -> "HeapColumn":
        values = [heap.compress(value.encode() if isinstance(value, str) else value) for value in self.values]
        return self._replace(values=values, sizes=HeapColumn.of_blobs(self.field, values).sizes)

    def all_offsets(self) -> NDArray[np.int64]:
        """`offsets` of all the rows, which need not start at 0."""
        if isinstance(self.values, Flat) and self.values.kind == "str":
            return self.values.offsets
        return self.offsets(slice(0, len(self.sizes)))

    def offsets(self, rows: slice) -> NDArray[np.int64]:
        """Where each value starts in `joined(rows)`, and where the last ends."""
        offsets = np.zeros(rows.stop - rows.start + 1, np.int64)
        self.sizes[rows].cumsum(out=offsets[1:])
        return offsets

    def joined(self, rows: slice) -> Any:
        """The stored bytes of some of the values, end to end. A `Flat` of texts needs no joining."""
        flat = self.values
        if isinstance(flat, Flat):
            data = flat.elements[flat.offsets[rows.start] : flat.offsets[rows.stop]]
            return np.ascontiguousarray(cast(data, self.field.numpy_dtype)).reshape(-1).view(np.uint8)
        values = self.values[rows]
        if not self.field.is_array:
            return "".join(values).encode() if isinstance(values[0], str) else b"".join(values)
        dtype = self.field.numpy_dtype
        if len(values) == 1:
            return np.ascontiguousarray(cast(values[0], dtype)).reshape(-1).view(np.uint8)
        try:
            joined = np.concatenate(values, axis=None if len(self.field.shape) > 1 else 0, dtype=dtype, casting="no")
        except (TypeError, ValueError):  # Some need a cast.
            joined = np.concatenate([cast(value, dtype) for value in values], axis=None)
        return joined.view(np.uint8)


def in_bulk(values: Any, field: Field, check: Callable[[NDArray[Any]], object]) -> HeapColumn | NDArray[Any] | None:
    """A `Flat`, or a masked array of scalars, checked all at once. `None` if the values must be checked one by one."""
    if field.meaning not in (None, "label") or field.codec:
        return None
    with suppress(Misfit):
        if isinstance(values, np.ma.MaskedArray) and values.ndim == 1 and values.dtype.kind in "biufM":
            if field.nullable and field.is_array and not field.shape:
                check(as_array(values.compressed()))
                return values
        elif isinstance(values, Flat) and (field.nullable or values.present is None or values.present.all()):
            lengths = values.lengths
            if values.kind == "str" and (field.dtype, field.shape) == ("str", ()):
                return HeapColumn(field, values, lengths, lengths[:, None], values.present)
            if values.kind == "array" and field.is_array and field.shape == (None, *values.elements.shape[1:]):
                check(as_array(values.joined))
                return HeapColumn.of_arrays(field, values, lengths[:, None])._replace(present=values.present)
    return None
