"""A batch of stored records as columns: the one place where batches are copied and checked.

The kernel makes two passes. The first takes the heads, which say where everything else lies. The second takes the
large fields and heap values, if any are wanted. The first pass turns a compact shard's codes into numbers, and its
texts into slots, so the second is the same for every shard.
"""

import mmap
import threading
from collections.abc import Sequence
from functools import lru_cache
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
from shardfmt.format.compact import is_text_slot
from shardfmt.format.layout import AXES, CHECKSUM, LENGTH, OFFSET, RAW_LENGTH, WORD, Layout, Member
from shardfmt.format.shard import HEADER
from shardfmt.kernel import twin
from shardfmt.read.columns import Column, Columns, LastOf, LengthOf, MatrixOf, ValueChanged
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


class Slot(NamedTuple):
    """Where a value lies in its shard's file."""

    offset: int
    length: int
    checksum: int


class _Values(NamedTuple):
    """One field that lies outside the heads, as `kernel.gather_values` takes it."""

    slots: NDArray[np.int64]
    offsets: NDArray[np.int64]
    data: NDArray[np.uint8]
    checksum_follows: NDArray[np.bool_] | None = None


class _InHeads(NamedTuple):
    """What the heads have of one field: its value, its slot or its checksum, as the schema's record would hold it."""

    data: NDArray[np.uint8]
    present: NDArray[np.bool_] | None
    checksum_follows: NDArray[np.bool_] | None = None  # Only for texts, and only if a shard may be compact.


@lru_cache(maxsize=2**12)
def _cells(fields: tuple[int, ...], conversions: tuple[int, ...], fillers: tuple[int, ...]) -> NDArray[np.uint64]:
    return np.array([fields, conversions, fillers], np.uint64).T.copy()


class FieldOutputs:
    """The arrays that one call of `kernel.gather_fields` is to fill."""

    def __init__(self, layout: Layout, count: int) -> None:
        self._layout = layout
        self._count = count
        self.outputs: list[tuple[NDArray[np.uint64], int, NDArray[np.uint8]]] = []

    def add_matrix(self, matrix: MatrixOf) -> _InHeads:
        numbers = tuple(map(self._layout.field_numbers.__getitem__, matrix.fields))
        width = len(numbers)
        data = buffers.empty(self._count * width * matrix.dtype.itemsize)
        self.outputs.append(
            (_cells(numbers, tuple(matrix.conversions), tuple(matrix.fillers)), matrix.dtype.itemsize, data)
        )
        if not matrix.with_flags:
            return _InHeads(data, None)
        flags = buffers.empty(self._count * width)
        self.outputs.append((_cells(numbers, (twin.IS_PRESENT,) * width, (0,) * width), 1, flags))
        return _InHeads(data, flags.view(bool).reshape(self._count, width))

    def add_field(self, name: str) -> _InHeads:
        number = self._layout.field_numbers[name]
        span = self._layout.spans[number]
        present = None if span.null_bit is None else self._flags(number, twin.IS_PRESENT)
        size = span.size if span.checksum is None else WORD
        if is_text_slot(span):
            slots = self._add(number, twin.AS_SLOT, size, buffers.scratch(self._count * size))
            return _InHeads(slots, present, self._flags(number, twin.CHECKSUM_FOLLOWS))
        how = twin.AS_IS if size in (1, 2, 4, 8) else twin.AS_BYTES
        return _InHeads(self._add(number, how, size, buffers.empty(self._count * size)), present)

    def _add(self, field: int, how: int, size: int, data: NDArray[Any]) -> NDArray[Any]:
        self.outputs.append((_cells((field,), (how,), (0,)), size, data))
        return data

    def _flags(self, field: int, question: int) -> NDArray[np.bool_]:
        return self._add(field, question, 1, np.empty(self._count, np.uint8)).view(bool)


class Gather:
    """One read. Every array that it gives is fresh and writable."""

    def __init__(self, shard_table: ShardTable, numbers: Numbers, verify: bool) -> None:
        self._shards = shard_table
        self._numbers = numbers
        self._verify = verify
        self._locations = shard_table.locate(numbers)

    def columns(self, members: Sequence[Member]) -> Columns:
        count = len(self._numbers)
        columns: Columns = {}
        second_pass: dict[str, _Values] = {}
        needs_decoding = []
        for member, (head_bytes, present, checksum_follows) in zip(members, self._first_pass(members), strict=True):
            field: Any = member.field
            values: Any
            if isinstance(member.name, MatrixOf):
                values = np.ndarray((count, len(member.name.fields)), member.name.dtype, head_bytes)
            elif member.placement == "heap":
                slots = head_bytes.view(np.int64).reshape(count, member.size // WORD)
                room, is_stored_raw = self._in_heap(member, slots, present, checksum_follows)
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

    def slot(self, member: Member) -> Slot | None:
        """That of the one record's value, which is present. `None` unless it is raw bytes with a slot of their own."""
        ((head_bytes, _, checksum_follows),) = self._first_pass([member])
        words = head_bytes.view(np.uint64).tolist()
        if (checksum_follows is not None and checksum_follows[0]) or words[LENGTH] != words[RAW_LENGTH]:
            return None
        if (
            not len(HEADER)
            <= words[OFFSET]
            <= int(self._shards.table_offsets[self._locations.shards[0]]) - words[LENGTH]
        ):
            raise self._damage(0, member, OUTSIDE)
        return Slot(words[OFFSET], words[LENGTH], words[CHECKSUM])

    def advise(self, members: Sequence[Member]) -> None:
        """Have the disk start on the pages that `columns` will need. For heap values, this waits for the heads."""
        shards = self._locations.shards
        self._shards.advise(shards, *self._ranges_in_records(members))
        in_heap = [member for member in members if member.placement == "heap"]
        if not in_heap or not self._shards.mapped:
            return
        offsets, sizes = self._ranges_in_heap(in_heap)
        if self._shards.has_compact:
            # Records share the texts of a table, and each piece of advice is a system call: name each page once.
            is_short = (sizes > 0) & (sizes < mmap.PAGESIZE)
            pages_per_shard = int(self._shards.file_sizes.max()) // mmap.PAGESIZE + 1
            keys = np.unique((shards[:, None] * pages_per_shard + offsets // mmap.PAGESIZE)[is_short])
            their_shards, pages = np.divmod(keys, pages_per_shard)
            self._shards.advise(their_shards, pages[:, None] * mmap.PAGESIZE, np.ones((len(pages), 1), np.int64))
            sizes = np.where(is_short, 0, sizes)
        self._shards.advise(shards, offsets, sizes)

    def size(self, members: Sequence[Member]) -> int:
        """The bytes that `columns` would read."""
        in_heap = [member for member in members if member.placement == "heap"]
        _, sizes = self._ranges_in_records(members)
        return int(sizes.sum()) + (int(self._ranges_in_heap(in_heap)[1].sum()) if in_heap else 0)

    def _ranges_in_records(self, members: Sequence[Member]) -> tuple[Numbers, Numbers]:
        """Offsets and sizes, with a row for each record."""
        large = [member for member in members if member.checksum is not None]
        offsets = np.array([0, *(member.offset for member in large)], np.int64)
        sizes = np.empty((len(self._numbers), len(offsets)), np.int64)
        sizes[:, 0] = self._head_spans()
        sizes[:, 1:] = [member.size for member in large]
        return self._locations.offsets[:, None] + offsets, sizes

    def _ranges_in_heap(self, members: Sequence[Member]) -> tuple[Numbers, Numbers]:
        count = len(self._numbers)
        slots = [
            in_heads.data.view(np.int64).reshape(count, member.size // WORD)[:, : LENGTH + 1]
            for member, in_heads in zip(members, self._first_pass(members), strict=True)
        ]
        found = np.stack(slots, axis=1)
        return found[..., OFFSET], found[..., LENGTH]

    def _head_spans(self) -> Numbers | int:
        """The bytes of each head with its checksum."""
        head_span = self._shards.layout.head_size + WORD
        if head_span < self._shards.layout.record_size or not self._shards.has_compact:
            return head_span  # A schema with large fields has no compact shards.
        return self._shards.record_sizes[self._locations.shards]

    def _heads_at_hand(self) -> tuple[list[memoryview], Numbers, Numbers]:
        """Buffers, the buffer of each head, and its offset there."""
        homes, offsets, _ = self._locations
        if self._shards.mapped:
            return self._shards.maps, homes, offsets
        spans = np.empty((len(homes), 1), np.int64)
        spans[:, 0] = self._head_spans()
        sources, homes, offsets = self._shards.fetch(homes, offsets[:, None], spans)
        return sources, homes, offsets.ravel()

    def _first_pass(self, members: Sequence[Member]) -> list[_InHeads]:
        if self._shards.has_compact or any(isinstance(member.name, MatrixOf) for member in members):
            return self._by_forms(members)
        # Of a large field, the head has only the checksum.
        ranges = [(each.offset, each.size) if each.checksum is None else (each.checksum, WORD) for each in members]
        ranges += [(each.null_bit // 8, 1) for each in members if each.null_bit is not None]
        parts = tuple([(offset, length, buffers.empty(len(self._numbers) * length)) for offset, length in ranges])
        sources, homes, offsets = self._heads_at_hand()
        ties = self._locations.ties if self._verify else None
        start = thread_time()
        self._check(
            start, [None], kernel.gather_heads(sources, homes, offsets, ties, self._shards.layout.head_size, parts)
        )
        null_bytes = (data for _, _, data in parts[len(members) :])
        return [
            _InHeads(data, None if member.null_bit is None else (next(null_bytes) & (1 << member.null_bit % 8)) == 0)
            for member, (_, _, data) in zip(members, parts, strict=False)
        ]

    def _by_forms(self, members: Sequence[Member]) -> list[_InHeads]:
        """The first pass where shards differ in their records, or where a matrix is wanted."""
        table = self._shards
        layout = table.layout
        count = len(self._numbers)
        outputs = FieldOutputs(layout, count)
        names = [member.name for member in members]
        found = [outputs.add_matrix(name) if isinstance(name, MatrixOf) else outputs.add_field(name) for name in names]
        sources, homes, offsets = self._heads_at_hand()
        shards, places, _ = self._locations
        ties = self._locations.ties if self._verify else None
        start = thread_time()
        mismatch, is_changed = kernel.gather_fields(
            sources, homes, offsets, ties, table.forms, shards, places, table.table_offsets, tuple(outputs.outputs)
        )
        self._check(start, [None], mismatch)
        if is_changed:
            raise ValueChanged
        for place, member in enumerate(members):
            if isinstance(member.name, LengthOf):  # One word of the slot.
                span = layout.spans[layout.field_numbers[member.name]]
                slots = found[place].data.view(np.int64).reshape(count, span.size // WORD)
                lengths = slots[:, (member.offset - span.offset) // WORD].copy()
                found[place] = _InHeads(lengths.view(np.uint8), found[place].present)
        return found

    def _large(self, member: Member, checksums: NDArray[np.int64]) -> _Values:
        count = len(checksums)
        size = member.size
        slots = np.empty((count, CHECKSUM + 1), np.int64)
        slots[:, OFFSET] = self._locations.offsets + member.offset
        slots[:, LENGTH] = size
        slots[:, CHECKSUM] = checksums
        return _Values(slots, np.arange(count + 1, dtype=np.int64) * size, buffers.empty(count * size))

    def _in_heap(
        self, member: Member, slots: NDArray[np.int64], present: Any, checksum_follows: NDArray[np.bool_] | None
    ) -> tuple[_Values, bool]:
        """Room for a field's values, and whether their stored bytes can serve as a `Ragged`."""
        if present is not None:
            slots[~present] = np.concatenate([_EMPTY_SLOT, np.zeros(slots.shape[1] - AXES, np.int64)])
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
        # A compact shard may have a text in the record. The first pass has then checked where each one ends.
        ends = self._shards.table_offsets if checksum_follows is None else self._shards.file_sizes
        row, is_raw = kernel.measure(slots, self._locations.shards, len(HEADER), ends, unit, offsets)
        if row is not None:
            raise self._damage(row, member, OUTSIDE)
        is_bare = not field.shape and field.dtype != "json" and field.meaning != "video"
        size = int(offsets[-1])
        room = _Values(slots, offsets, buffers.empty(size) if unit else buffers.scratch(size), checksum_follows)
        return room, is_raw and (unit > 0 or is_bare)

    def _values(self, members: Sequence[Member], wanted: tuple[_Values, ...]) -> None:
        sources = self._shards.maps
        homes = self._locations.shards
        if not self._shards.mapped:
            offsets, sizes = (np.stack([each.slots[:, word] for each in wanted], axis=1) for word in (OFFSET, LENGTH))
            for column, each in enumerate(wanted):
                if each.checksum_follows is not None:
                    sizes[:, column] += WORD * each.checksum_follows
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
