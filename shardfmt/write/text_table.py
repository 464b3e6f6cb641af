"""The distinct texts of a column, numbered in the order of their first use, with no Python object for any."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardfmt import kernel
from shardfmt.arrays import Numbers, bounds_of
from shardfmt.storage import buffers

_STEP = 2**16  # Texts numbered at a time. There must be room for each of them to be new.

# In msgpack a text begins with this plus its length; or, from some length on, with a mark and so many bytes of length.
_SHORT_HEADER = 0xA0
_LONG_HEADERS = ((2**5, 0xD9, 1), (2**8, 0xDA, 2), (2**16, 0xDB, 4))


class TextTable:
    def __init__(self) -> None:
        self._buckets = np.zeros(1, np.uint64)
        self._joined = np.empty(0, np.uint8)
        self._offsets = np.zeros(1, np.int64)
        self._count = 0

    def __len__(self) -> int:
        return self._count

    @property
    def offsets(self) -> Numbers:
        """Where each text starts in `data`, and where the last ends."""
        return self._offsets[: self._count + 1]

    @property
    def data(self) -> NDArray[np.uint8]:
        return self._joined[: self._offsets[self._count]]

    def add(self, data: Any, offsets: Numbers, present: NDArray[np.bool_] | None = None) -> Numbers:
        """The number of each text, or -1 where it is missing."""
        numbers = np.empty(len(offsets) - 1, np.int64)
        for start in range(0, len(numbers), _STEP):
            rows = slice(start, start + _STEP)
            bounds = offsets[start : start + _STEP + 1]
            self._make_room(len(bounds) - 1, int(bounds[-1] - bounds[0]))
            self._count = self._number(data, bounds, None if present is None else present[rows], True, numbers[rows])
        return numbers

    def find(self, data: Any, offsets: Numbers, present: NDArray[np.bool_] | None = None) -> Numbers:
        """The number of each text, or -1 where it is missing or is not in the table."""
        numbers = np.empty(len(offsets) - 1, np.int64)
        self._number(data, offsets, present, False, numbers)
        return numbers

    def close(self, count: int) -> None:
        """Keep the first `count` texts, and free all else. None can be added or found afterwards."""
        self._count = count
        self._joined = self.data.copy()
        self._offsets = self.offsets.copy()
        self._buckets = np.zeros(0, np.uint64)

    def _slots(self, numbers: NDArray[np.integer[Any]]) -> Numbers:
        """The offset and the length of each text, as the kernel takes them. For -1 it is an empty text."""
        slots = np.zeros((len(numbers), 3), np.int64)
        slots[:, 0] = self.offsets.take(numbers)
        if self._count:  # Number -1 starts at the last offset, and ends there.
            slots[:, 1] = self.offsets[1:].take(numbers) - slots[:, 0]
        return slots

    def take(self, numbers: NDArray[np.integer[Any]]) -> tuple[NDArray[np.uint8], Numbers]:
        """These texts end to end, and their offsets. For -1 it is an empty text."""
        slots = self._slots(numbers)
        offsets = bounds_of(slots[:, 1])
        data = buffers.empty(int(offsets[-1]))
        kernel.gather_values([self.data.data], np.zeros(len(numbers), np.int64), False, ((slots, offsets, data),))
        return data, offsets

    def encoded(self, numbers: NDArray[np.integer[Any]]) -> bytes:
        """These texts one after another in msgpack, each with the shortest header that holds its length."""
        slots = self._slots(numbers)
        lengths = slots[:, 1].copy()
        header_sizes = np.ones(len(numbers), np.int64)
        for least, _, size in _LONG_HEADERS:
            header_sizes[lengths >= least] = 1 + size
        starts = bounds_of(header_sizes + lengths)
        out = buffers.empty(int(starts[-1]))
        out[starts[:-1]] = _SHORT_HEADER + lengths
        for _, mark, size in _LONG_HEADERS:
            rows = np.flatnonzero(header_sizes == 1 + size)
            out[starts[rows]] = mark
            for byte in range(size):
                out[starts[rows] + size - byte] = lengths[rows] >> 8 * byte
        starts[:-1] += header_sizes
        kernel.gather_values([self.data.data], np.zeros(len(numbers), np.int64), False, ((slots, starts, out),))
        return out.tobytes()

    def _number(self, data: Any, offsets: Numbers, present: Any, may_add: bool, out: Numbers) -> int:
        flags = None if present is None else np.ascontiguousarray(present)
        bounds = np.ascontiguousarray(offsets)
        return kernel.number_texts(
            data, bounds, flags, self._buckets, self._joined, self._offsets, self._count, may_add, out
        )

    def _make_room(self, texts: int, size: int) -> None:
        count = self._count
        self._joined = _with_room(self._joined, len(self.data), size)
        self._offsets = _with_room(self._offsets, count + 1, texts)
        if 3 * (count + texts) > 2 * len(self._buckets):
            self._buckets = _spread(self._buckets[self._buckets != 0], (2 * (count + texts)).bit_length())


def _spread(filled: NDArray[np.uint64], bits: int) -> NDArray[np.uint64]:
    """A table of 2^`bits` buckets. A bucket's highest bits say where it belongs, so no text is hashed again."""
    filled.sort()
    ranks = np.arange(len(filled))
    places = (filled >> np.uint64(64 - bits)).view(np.int64)
    places -= ranks
    np.maximum.accumulate(places, out=places)
    places += ranks
    fitting = int(places.searchsorted(1 << bits))
    buckets = np.zeros(1 << bits, np.uint64)
    buckets[places[:fitting]] = filled[:fitting]
    if fitting < len(filled):  # The search goes on at the start.
        buckets[np.flatnonzero(buckets == 0)[: len(filled) - fitting]] = filled[fitting:]
    return buckets


def _with_room(array: NDArray[Any], used: int, more: int) -> NDArray[Any]:
    if used + more <= len(array):
        return array
    larger = np.empty(2 * (used + more), array.dtype)
    larger[:used] = array[:used]
    return larger
