"""Turning encoded records into drafted shard files."""

import bisect
import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from shardfmt.format import heap
from shardfmt.format.index import Entry
from shardfmt.format.layout import AXES, RAW_LENGTH, WORD, Layout, Member
from shardfmt.storage.draft import Draft
from shardfmt.write.compact_shard import MOST_RECORDS, PIECE_SIZE, CompactShard, may_be_compact
from shardfmt.write.heap_column import Flat, HeapColumn, HeapValue
from shardfmt.write.numbers import cast
from shardfmt.write.piece import FixedValues, HeapValues, Piece
from shardfmt.write.plain_shards import BUFFER_SIZE, PlainShards

_TRIAL_SIZE = 2**20  # If a shard's first records would save too little, the others do not wait to be narrowed.
_MOST_SINGLE_RECORDS = 2**12  # That wait to become a piece.


class Builder:
    """Cuts a stream of records into shards. Where it cuts depends on the records alone, not on how they arrive.

    Sizes here are those of plain records and their heap values, also where a shard turns out compact.
    """

    def __init__(
        self, draft: Draft, layout: Layout, members: Sequence[Member], shard_size: int, drafted: Callable[[Entry], None]
    ) -> None:
        self._drafted = drafted  # Called with each shard once it is durable.
        self._draft = draft
        self._layout = layout
        self._members = members
        self._shard_size = shard_size
        self._in_heap = [place for place, member in enumerate(members) if member.placement == "heap"]
        self._may_be_compact = may_be_compact(layout)
        self._plain = PlainShards(draft, layout)
        self._compact: CompactShard | None = None  # It takes the open shard's records in place of `_plain`.
        self._single_records: list[list[Any]] = []  # On their way to `_compact`.
        self._single_records_size = 0
        self._used = 0  # Bytes of the open shard.
        self._next_stop = 0  # The size at which the trial or the shard ends.

    def add(self, encoded: Sequence[Any]) -> None:
        """Add one record, as `Encoder.one` gives its fields."""
        values = list(encoded)
        size = self._layout.record_size
        for place in self._in_heap:
            if values[place] is not None:
                values[place] = _stored(self._members[place], values[place])
                size += len(values[place][0])
        if self._used + size > self._next_stop:
            self._make_room(size)
        self._used += size
        if self._compact is None:
            self._plain.add_record(values)
            return
        self._single_records.append(list(map(_own_copy, values)))
        self._single_records_size += size
        if len(self._single_records) == _MOST_SINGLE_RECORDS or self._single_records_size > BUFFER_SIZE:
            self._pass_on_single_records()

    def add_batch(self, columns: Sequence[Any], count: int) -> None:
        """Add records a column at a time, as `Encoder.many` gives their fields."""
        self._pass_on_single_records()
        size = self._layout.record_size
        columns = list(columns)
        for place in self._in_heap:
            field = self._members[place].field
            column = columns[place]
            column = column if isinstance(column, HeapColumn) else HeapColumn.of_encoded(field, column)
            columns[place] = column.compressed() if field.codec else column
        heap_offsets = [columns[place].all_offsets() for place in self._in_heap]

        def bytes_before(row: int) -> int:
            """In these records and their heap values, from any fixed start."""
            return row * size + sum([offsets.item(row) for offsets in heap_offsets])

        done = 0
        while done < count:
            start = bytes_before(done)
            self._make_room(bytes_before(done + 1) - start)
            room = min(self._next_stop - self._used, PIECE_SIZE if self._compact else 3 * BUFFER_SIZE // 2)
            stop = min(count, done + (MOST_RECORDS if self._compact else self._plain.room))
            if bytes_before(stop) > start + room:
                stop = max(done + 1, bisect.bisect_right(range(stop), start + room, lo=done, key=bytes_before) - 1)
            rows = slice(done, stop)
            parts = [_part(member, column, rows) for member, column in zip(self._members, columns, strict=True)]
            (self._compact or self._plain).add(Piece(parts, stop - done))
            self._used += bytes_before(stop) - start
            done = stop

    def _make_room(self, size: int) -> None:
        """Before a record of this size."""
        if self._used + size > self._shard_size:
            self.finish_shard()
        if not self._used:
            self._compact = CompactShard(self._draft, self._layout, self._plain) if self._may_be_compact else None
            self._next_stop = min(self._shard_size, _TRIAL_SIZE) if self._compact else self._shard_size
        if self._compact and self._next_stop < self._shard_size and self._used + size > self._next_stop:
            self._pass_on_single_records()
            self._next_stop = self._shard_size
            if not self._compact.is_promising():
                self._compact.give_up()
                self._compact = None

    def _pass_on_single_records(self) -> None:
        records = self._single_records
        if records and self._compact:
            by_field = zip(self._members, zip(*records, strict=True), strict=True)
            columns = [_column_of_single_values(member, values) for member, values in by_field]
            self._compact.add(Piece(columns, len(records)))
            self._single_records = []
            self._single_records_size = 0

    def finish_shard(self) -> None:
        if self._used:
            self._pass_on_single_records()
            self._drafted((self._compact or self._plain).finish())
        self._compact = None
        self._used = 0
        self._next_stop = 0


def _stored(member: Member, value: bytes | HeapValue) -> tuple[Any, ...]:
    """A heap value's bytes in the file, their length before compression, and the length of each axis that varies."""
    raw, axes = value if isinstance(value, HeapValue) else (value, ())
    if isinstance(raw, np.ndarray):
        data = np.ascontiguousarray(cast(raw, member.field.numpy_dtype)).reshape(-1).view(np.uint8).data
        return data, len(data), *axes
    return heap.compress(raw) if member.field.codec else raw, len(raw), *axes


def _own_copy(value: Any) -> Any:
    """The caller may fill its arrays again for the next record."""
    if type(value) is tuple:
        return bytes(value[0]), *value[1:]
    return copy.copy(value) if isinstance(value, np.ndarray) else value


def _part(member: Member, column: Any, rows: slice) -> FixedValues | HeapValues:
    if isinstance(column, HeapColumn):
        present = None if column.present is None else column.present[rows]
        flat = column.values
        if isinstance(flat, Flat) and flat.kind == "str":
            return HeapValues(flat.elements, flat.offsets[rows.start : rows.stop + 1], column.details[rows], present)
        return HeapValues(column.joined(rows), column.offsets(rows), column.details[rows], present)
    dtype = member.field.numpy_dtype
    part = column[rows]
    if isinstance(part, np.ma.MaskedArray):
        present = ~np.ma.getmaskarray(part)
        there = cast(part.data[present], dtype)
    elif isinstance(part, np.ndarray):
        return FixedValues(cast(part, dtype), None)
    else:
        present = np.array([value is not None for value in part], bool)
        there = np.array([value for value in part if value is not None], dtype)
    shape: Any = (len(part), *member.field.shape)
    values = np.zeros(shape, dtype)
    if len(there):
        values[present] = there
    return FixedValues(values, present)


def _column_of_single_values(member: Member, values: Sequence[Any]) -> FixedValues | HeapValues:
    if member.placement != "heap":
        return _part(member, values, slice(None))
    missing = (b"", *[0] * (member.size // WORD - AXES + 1))
    stored: list[Any] = [value or missing for value in values]
    offsets = np.cumsum([0, *(len(value[0]) for value in stored)], dtype=np.int64)
    details = np.array([value[1:] for value in stored], np.int64).reshape(-1, member.size // WORD - RAW_LENGTH)
    present = np.array([value is not None for value in values], bool)
    return HeapValues(b"".join(value[0] for value in stored), offsets, details, present)
