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


def damage(shard_table: ShardTable, number: int, member: Member | None, problem: str) -> CorruptError:
    """The error for a record of `table`, which names it by its number in its own data set."""
    home = int(shard_table.shards_of(np.array([number]))[0])
    owner, shard = shard_table.origin(home)
    field = f", field {quote(member.name)}" if member else ""
    return shard_table.damage(
        home, f"record {number - shard_table.bounds[home] + owner.bounds[shard]:,}{field}: {problem}"
    )


class _Values(NamedTuple):
    """One field that lies outside the heads, as `kernel.gather_values` takes it."""

    slots: NDArray[np.int64]
    offsets: NDArray[np.int64]
    data: NDArray[np.uint8]


class Gather:
    """One read. Every array that it gives is fresh and writable."""

    def __init__(self, shard_table: ShardTable, numbers: Numbers, verify: bool) -> None:
        self._shards = shard_table
        self._numbers = numbers
        self._verify = verify
        self._locations = shard_table.locate(numbers)

    def columns(self, members: Sequence[Member]) -> Columns:
        # The first pass. Of a large field, the head has only the checksum.
        ranges = [(each.offset, each.size) if each.checksum is None else (each.checksum, WORD) for each in members]
        null_ranges = [(each.null_bit // 8, 1) for each in members if each.null_bit is not None]
        from_heads = self._heads(ranges + null_ranges)
        null_bytes = iter(from_heads[len(members) :])

        count = len(self._numbers)
        columns: Columns = {}
        second_pass: dict[str, _Values] = {}
        needs_decoding = []
        for member, head_bytes in zip(members, from_heads, strict=False):
            present = None
            if member.null_bit is not None:
                present = (next(null_bytes) & (1 << member.null_bit % 8)) == 0
            field: Any = member.field
            values: Any
            if member.placement == "heap":
                slots = head_bytes.view(np.int64).reshape(count, member.size // WORD)
                room, is_stored_raw = self._in_heap(member, slots, present)
                second_pass[member.name] = room
                values = Ragged(field, room.data, room.offsets, room.slots[:, AXES:])
                if not is_stored_raw:
                    needs_decoding.append(member.name)
            elif member.checksum is not None:
                room = self._large(member, head_bytes.view(np.int64))
                second_pass[member.name] = room
                values = np.ndarray((count, *field.shape), field.numpy_dtype, room.data)
            else:
                values = np.ndarray((count, *field.shape), field.numpy_dtype, head_bytes)
            columns[member.name] = Column(values, present)
        if not second_pass:
            return columns

        outside_heads = [member for member in members if member.name in second_pass]
        self._values(outside_heads, tuple(second_pass.values()))
        for member in outside_heads:
            values, present = columns[member.name]
            if member.name in needs_decoding or (member.field.dtype == "str" and not _is_text(values)):
                columns[member.name] = Column(self._decoded(member, second_pass[member.name], present), present)
        return columns

    def advise(self, members: Sequence[Member]) -> None:
        """Have the disk start on the pages that `columns` will need. For heap values, this waits for the heads."""
        for offsets, sizes in self._ranges(members, with_heap=self._shards.mapped):
            self._shards.advise(self._locations.shards, offsets, sizes)

    def size(self, members: Sequence[Member]) -> int:
        """The bytes that `columns` would read."""
        return sum(int(sizes.sum()) for _, sizes in self._ranges(members, with_heap=True))

    def _ranges(self, members: Sequence[Member], with_heap: bool) -> Iterator[tuple[Numbers, Numbers]]:
        """Offsets and sizes, with a row for each record: first those in the records, then those in the heap."""
        head = 0, self._shards.layout.head_size + WORD
        offsets, sizes = np.array([head, *((m.offset, m.size) for m in members if m.checksum is not None)], np.int64).T
        yield self._locations.offsets[:, None] + offsets, np.tile(sizes, (len(self._numbers), 1))
        if slots := [(m.offset, 2 * WORD) for m in members if m.placement == "heap" and with_heap]:
            found = np.stack([part.view(np.int64).reshape(-1, 2) for part in self._heads(slots)], axis=1)
            yield found[..., OFFSET], found[..., LENGTH]

    def _heads(self, ranges: list[tuple[int, int]]) -> list[NDArray[np.uint8]]:
        """For each offset and length in the head, those bytes of every record."""
        shard_table = self._shards
        (homes, offsets, ties) = self._locations
        size = self._shards.layout.head_size
        parts = tuple([(offset, length, buffers.empty(len(homes) * length)) for offset, length in ranges])
        sources = shard_table.maps
        if not shard_table.mapped:
            sources, homes, offsets = shard_table.fetch(homes, offsets[:, None], np.full((len(homes), 1), size + WORD))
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
        slots[:, OFFSET] = self._locations.offsets + member.offset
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
        row, is_raw = kernel.measure(
            slots, self._locations.shards, len(HEADER), self._shards.table_offsets, unit, offsets
        )
        if row is not None:
            raise self._damage(row, member, OUTSIDE)
        is_bare = not field.shape and field.dtype != "json"
        return _Values(slots, offsets, buffers.empty(int(offsets[-1]))), is_raw and (unit > 0 or is_bare)

    def _values(self, members: Sequence[Member], wanted: tuple[_Values, ...]) -> None:
        sources = self._shards.maps
        homes = self._locations.shards
        if not self._shards.mapped:
            offsets, sizes = (np.stack([each.slots[:, word] for each in wanted], axis=1) for word in (OFFSET, LENGTH))
            sources, homes, offsets = self._shards.fetch(homes, offsets, sizes)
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
        return damage(self._shards, int(self._numbers[row]), member, problem)


def _is_text(values: Ragged) -> bool:
    """Whether each value is UTF-8: all of them together are, and none starts inside a character."""
    try:
        if len(str(values.data.data, "utf-8")) == len(values.data):
            return True
    except UnicodeDecodeError:
        return False
    starts = values.offsets[values.offsets < len(values.data)]
    return not np.any(values.data[starts] & 0xC0 == 0x80)
