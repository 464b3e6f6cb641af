"""A batch of stored records as columns: the one place where batches are copied and checked.

The kernel makes two passes. The first takes the heads, which say where everything else lies. The second takes the
large fields and heap values, if any are wanted.
"""

import threading
from collections.abc import Iterator, Sequence
from time import thread_time
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from shardfmt import kernel
from shardfmt.arrays import Numbers
from shardfmt.errors import CorruptError, quote
from shardfmt.format import heap
from shardfmt.format.canonical import Malformed
from shardfmt.format.layout import AXES, CHECKSUM, LENGTH, OFFSET, RAW_LENGTH, WORD, Member
from shardfmt.format.shard import HEADER
from shardfmt.read.columns import Column, Columns, LastOf
from shardfmt.read.ragged import Ragged
from shardfmt.storage import buffers
from shardfmt.storage.shards import ShardTable

OUTSIDE = "its value does not lie inside the heap"

_EMPTY_SLOT = np.array([len(HEADER), 0, xxh3_64_intdigest(b""), 0], np.uint64).view(np.int64)
_START_SIZE = 1024


class _CheckingClock(threading.local):
    """The processor time that each thread has spent in the kernel's checking passes, for a loader's statistics."""

    seconds = 0.0


checking = _CheckingClock()


class StartOf(str):
    """The name of a field of bytes, to read no more of each value than a header needs. Read it with `verify=False`."""


def wrong_checksum(found: int, expected: int) -> str:
    return f"checksum is {found:016x}, expected {expected:016x}"


def damage(table: ShardTable, number: int, member: Member | None, problem: str) -> CorruptError:
    """The error for a record of `table`, which names it by its number in its own data set."""
    home = int(table.homes(np.array([number]))[0])
    owner, shard = table.origin(home)
    field = f", field {quote(member.name)}" if member else ""
    return table.damage(home, f"record {number - table.bounds[home] + owner.bounds[shard]:,}{field}: {problem}")


class _Values(NamedTuple):
    """One field that lies outside the heads, as `kernel.gather_values` takes it."""

    slots: NDArray[np.int64]
    offsets: NDArray[np.int64]
    data: NDArray[np.uint8]


class Gather:
    """One read. Every array that it gives is fresh and writable."""

    def __init__(self, table: ShardTable, numbers: Numbers, verify: bool) -> None:
        self._table = table
        self._numbers = numbers
        self._verify = verify
        self._rows = table.locate(numbers)

    def columns(self, members: Sequence[Member]) -> Columns:
        count = len(self._numbers)
        ranges = [(m.offset, m.size) if m.checksum is None else (m.checksum, WORD) for m in members]
        parts = self._heads(ranges + [(m.null_bit // 8, 1) for m in members if m.null_bit is not None])
        null_bytes = iter(parts[len(members) :])
        columns = {}
        outside = {}
        encoded = []
        for member, part in zip(members, parts, strict=False):
            present = None if member.null_bit is None else next(null_bytes) & (1 << member.null_bit % 8) == 0
            field: Any = member.field
            values: Any
            if member.placement == "heap":
                found, is_plain = self._in_heap(
                    member, part.view(np.int64).reshape(count, member.size // WORD), present
                )
                outside[member.name] = found
                values = Ragged(field, found.data, found.offsets, found.slots[:, AXES:])
                encoded += [] if is_plain else [member.name]
            else:
                if member.checksum is not None:
                    outside[member.name] = found = self._large(member, part.view(np.int64))
                    part = found.data
                values = np.ndarray((count, *field.shape), field.numpy_dtype, part)
            columns[member.name] = Column(values, present)
        if outside:
            members = [member for member in members if member.name in outside]
            self._values(members, tuple(outside.values()))
            for member in members:
                values, present = columns[member.name]
                if member.name in encoded or (member.field.dtype == "str" and not _is_text(values)):
                    columns[member.name] = Column(self._decoded(member, outside[member.name], present), present)
        return columns

    def advise(self, members: Sequence[Member]) -> None:
        """Have the disk start on the pages that `columns` will need. For heap values, this waits for the heads."""
        for offsets, sizes in self._ranges(members, with_heap=self._table.mapped):
            self._table.advise(self._rows.shards, offsets, sizes)

    def size(self, members: Sequence[Member]) -> int:
        """The bytes that `columns` would read."""
        return sum(int(sizes.sum()) for _, sizes in self._ranges(members, with_heap=True))

    def _ranges(self, members: Sequence[Member], with_heap: bool) -> Iterator[tuple[Numbers, Numbers]]:
        """Offsets and sizes, with a row for each record: first those in the records, then those in the heap."""
        head = 0, self._table.layout.head_size + WORD
        offsets, sizes = np.array([head, *((m.offset, m.size) for m in members if m.checksum is not None)], np.int64).T
        yield self._rows.offsets[:, None] + offsets, np.tile(sizes, (len(self._numbers), 1))
        if slots := [(m.offset, 2 * WORD) for m in members if m.placement == "heap" and with_heap]:
            found = np.stack([part.view(np.int64).reshape(-1, 2) for part in self._heads(slots)], axis=1)
            yield found[..., OFFSET], found[..., LENGTH]

    def _heads(self, ranges: list[tuple[int, int]]) -> list[NDArray[np.uint8]]:
        """For each offset and length in the head, those bytes of every record."""
        table = self._table
        (homes, offsets, ties) = self._rows
        size = self._table.layout.head_size
        parts = tuple([(offset, length, buffers.empty(len(homes) * length)) for offset, length in ranges])
        sources = table.maps
        if not table.mapped:
            sources, homes, offsets = table.fetch(homes, offsets[:, None], np.full((len(homes), 1), size + WORD))
            offsets = offsets.ravel()
        start = thread_time()
        self._check(
            start, [None], kernel.gather_heads(sources, homes, offsets, ties if self._verify else None, size, parts)
        )
        return [part for _, _, part in parts]

    def _large(self, member: Member, checksums: NDArray[np.int64]) -> _Values:
        count = len(checksums)
        size = member.size
        slots = np.empty((count, CHECKSUM + 1), np.int64)
        slots[:, OFFSET] = self._rows.offsets + member.offset
        slots[:, LENGTH] = size
        slots[:, CHECKSUM] = checksums
        return _Values(slots, np.arange(count + 1, dtype=np.int64) * size, buffers.empty(count * size))

    def _in_heap(self, member: Member, slots: NDArray[np.int64], present: Any) -> tuple[_Values, bool]:
        """Room for a field's values, and whether their stored bytes can serve as a `Ragged`."""
        if present is not None:
            slots[~present] = np.pad(_EMPTY_SLOT, (0, slots.shape[1] - AXES))
        field = member.field
        offsets = np.empty(len(slots) + 1, np.int64)
        unit = heap.unit_size(field)
        if isinstance(member.name, LastOf):
            kept = slots[:, LENGTH].clip(0, unit)
            slots[:, OFFSET] += slots[:, LENGTH] - kept
            slots[:, LENGTH] = kept
            slots[:, RAW_LENGTH] = kept
            slots[:, AXES] = kept // unit
        elif isinstance(member.name, StartOf) and field.codec is None:
            slots[:, LENGTH] = slots[:, RAW_LENGTH] = slots[:, LENGTH].clip(0, _START_SIZE)
        row, is_plain = kernel.measure(slots, self._rows.shards, len(HEADER), self._table.tables, unit, offsets)
        if row is not None:
            raise self._damage(row, member, OUTSIDE)
        is_bare = not field.shape and field.dtype != "json"
        return _Values(slots, offsets, buffers.empty(int(offsets[-1]))), is_plain and (unit > 0 or is_bare)

    def _values(self, members: Sequence[Member], wanted: tuple[_Values, ...]) -> None:
        sources = self._table.maps
        homes = self._rows.shards
        if not self._table.mapped:
            offsets, sizes = (np.stack([each.slots[:, word] for each in wanted], axis=1) for word in (OFFSET, LENGTH))
            sources, homes, offsets = self._table.fetch(homes, offsets, sizes)
            for each, places in zip(wanted, offsets.T, strict=True):
                each.slots[:, OFFSET] = places
        start = thread_time()
        self._check(start, members, kernel.gather_values(sources, homes, self._verify, wanted))

    def _check(
        self, start: float, members: Sequence[Member | None], mismatch: tuple[int, int, int, int] | None
    ) -> None:
        if self._verify:
            checking.seconds += thread_time() - start
        if mismatch:
            column, row, found, expected = mismatch
            raise self._damage(row, members[column], wrong_checksum(found, expected))

    def _decoded(self, member: Member, stored: _Values, present: Any) -> list[Any]:
        """Value by value: for JSON, lists of texts, compressed values, and to name a value that breaks the rules."""
        values: list[Any] = [None] * len(stored.slots)
        data = stored.data.data
        offsets = stored.offsets.tolist()
        slots = stored.slots.view(np.uint64).tolist()
        try:
            for row in range(len(slots)) if present is None else np.flatnonzero(present).tolist():
                slot = slots[row]
                values[row] = heap.decode(
                    member.field, data[offsets[row] : offsets[row + 1]], slot[RAW_LENGTH], slot[AXES:]
                )
        except Malformed as error:
            raise self._damage(row, member, str(error)) from error
        return values

    def _damage(self, row: int, member: Member | None, problem: str) -> CorruptError:
        return damage(self._table, int(self._numbers[row]), member, problem)


def _is_text(values: Ragged) -> bool:
    """Whether each value is UTF-8: all of them together are, and none starts inside a character."""
    try:
        if len(str(values.data.data, "utf-8")) == len(values.data):
            return True
    except UnicodeDecodeError:
        return False
    starts = values.offsets[values.offsets < len(values.data)]
    return not np.any(values.data[starts] & 0xC0 == 0x80)
