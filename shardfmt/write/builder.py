"""Turning encoded records into drafted shard files."""

import bisect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardfmt import kernel
from shardfmt.format import heap
from shardfmt.format.field import ELEMENT_SIZES
from shardfmt.format.index import Entry
from shardfmt.format.layout import RAW_LENGTH, WORD, Layout, Member
from shardfmt.storage import buffers
from shardfmt.storage.draft import Draft
from shardfmt.write.heap_column import HeapColumn, HeapValue
from shardfmt.write.numbers import cast
from shardfmt.write.shard_file import ShardFile

_BUFFER_SIZE = 2**21


class Builder:
    """Cuts a stream of records into shards. Where it cuts depends on the records alone, not on how they arrive."""

    def __init__(
        self, draft: Draft, layout: Layout, members: Sequence[Member], shard_size: int, drafted: Callable[[Entry], None]
    ) -> None:
        self._drafted = drafted  # Called with each shard once it is durable.
        self._draft = draft
        self._layout = layout
        self._members = members
        self._shard_size = shard_size
        self._shard: ShardFile | None = None
        self._used = 0  # Bytes of records and heap values in the open shard.
        self._rows = np.zeros((max(1, _BUFFER_SIZE // layout.record_size), layout.record_size), np.uint8)
        self._filled = 0
        self._views = [self._view(member) for member in members]
        self._in_heap = [place for place, member in enumerate(members) if member.placement == "heap"]
        self._has_nulls = any(member.field.nullable for member in members)

    def _view(self, member: Member) -> NDArray[Any]:
        """One field of the buffered records."""
        data = self._rows[:, member.offset : member.offset + member.size]
        if member.placement == "heap":
            return data.view("<u8")
        shape: Any = (len(data), *member.field.shape)
        dtype = member.field.numpy_dtype
        return data.view(dtype).reshape(shape) if member.size else np.empty(shape, dtype)

    def add(self, values: Sequence[Any]) -> None:
        """Add one record, as `Encoder.one` gives its fields."""
        if self._in_heap:
            values = self._store_heap_values(list(values))
        else:
            self._make_room(self._layout.record_size)
        row = self._filled
        for member, view, value in zip(self._members, self._views, values, strict=True):
            if value is not None:
                view[row] = value
            elif member.null_bit is not None:
                self._rows[row, member.null_bit // 8] |= 1 << member.null_bit % 8
        self._advance(1)

    def add_batch(self, columns: Sequence[Any], count: int) -> None:
        """Add records a column at a time, as `Encoder.many` gives their fields."""
        size = self._layout.record_size
        columns = list(columns)
        for place in self._in_heap:
            field = self._members[place].field
            column = columns[place]
            column = column if isinstance(column, HeapColumn) else HeapColumn.of_encoded(field, column)
            columns[place] = column.compressed() if field.codec else column
        ends: Any = range(0, (count + 1) * size, size)  # The bytes before each record, its heap values included.
        if self._in_heap:
            ends = np.concatenate([[0], np.cumsum(size + sum(columns[place].sizes for place in self._in_heap))])
        done = 0
        while done < count:
            shard = self._make_room(int(ends[done + 1] - ends[done]))
            room = min(self._shard_size - self._used, 3 * _BUFFER_SIZE // 2)
            fitting = bisect.bisect_right(ends, int(ends[done]) + room) - 1 - done
            step = min(max(1, fitting), len(self._rows) - self._filled)
            part = slice(done, done + step)
            rows = slice(self._filled, self._filled + step)
            if self._in_heap:
                self._add_heap(shard, [columns[place] for place in self._in_heap], part, rows)
            for member, view, column in zip(self._members, self._views, columns, strict=True):
                present = None
                if isinstance(column, HeapColumn):
                    present = None if column.present is None else column.present[part]
                elif isinstance(column, np.ma.MaskedArray):
                    present = ~np.ma.getmaskarray(column)[part]
                    view[rows][present] = cast(column.data[part][present], view.dtype)
                elif isinstance(column, np.ndarray):
                    view[rows] = cast(column[part], view.dtype)
                elif (present := np.array([value is not None for value in column[part]])).any():
                    view[rows][present] = np.array([value for value in column[part] if value is not None], view.dtype)
                if present is not None and member.null_bit is not None:
                    self._rows[rows, member.null_bit // 8][~present] |= 1 << member.null_bit % 8
            self._advance(step)
            done += step

    def _add_heap(self, shard: ShardFile, columns: Sequence[HeapColumn], part: slice, rows: slice) -> None:
        """Write the heap values of some records, and put their slots in `rows`."""
        count = part.stop - part.start
        laid = []
        size = 0
        for column in columns:
            offsets = column.offsets(part)
            present = column.present
            slots = np.zeros((count, RAW_LENGTH + column.details.shape[1]), np.int64)
            alignment = ELEMENT_SIZES.get(column.field.dtype, 1)
            laid.append((column.joined(part), offsets, None if present is None else present[part], alignment, slots))
            size += int(offsets[-1])
        if count > 1:
            out = buffers.empty(size + count * len(columns) * WORD)  # With room to align each value.
            shard.add_value(out[: kernel.build_heap(count, tuple(laid), shard.written, out)].data, 1)
        else:  # A single record may be too large to copy.
            for data, _, present, alignment, slots in laid:
                if present is None or present[0]:
                    slots.view(np.uint64)[0, :RAW_LENGTH] = shard.add_slot(memoryview(data), alignment)
        self._used += size
        for place, column, (*_, slots) in zip(self._in_heap, columns, laid, strict=True):
            if count == 1 or column.field.codec or column.field.shape:  # The kernel has filled in the rest.
                slots[:, RAW_LENGTH:] = column.details[part]
            slot = f"V{slots.shape[1] * WORD}"  # NumPy copies one wide item much faster than a short row.
            self._views[place][rows].view(slot)[:, 0] = slots.view(slot)[:, 0]

    def _store_heap_values(self, values: list[Any]) -> list[Any]:
        """Write a record's heap values, and put their slots in their place."""
        stored = {p: _stored(self._members[p], values[p]) for p in self._in_heap if values[p] is not None}
        size = sum(len(data) for data, *_ in stored.values())
        shard = self._make_room(self._layout.record_size + size)
        self._used += size
        for place, (data, *lengths) in stored.items():
            values[place] = (*shard.add_slot(data, ELEMENT_SIZES.get(self._members[place].field.dtype, 1)), *lengths)
        return values

    def _make_room(self, size: int) -> ShardFile:
        if self._used + size > self._shard_size and self._used:
            self.finish_shard()
        if self._shard is None:
            self._shard = ShardFile(self._draft, self._layout)
        return self._shard

    def _advance(self, count: int) -> None:
        self._filled += count
        self._used += count * self._layout.record_size
        if self._filled == len(self._rows):
            self._flush()

    def _flush(self) -> None:
        if self._shard and self._filled:
            self._shard.add_rows(self._rows[: self._filled])
            if self._has_nulls:  # Every other byte is either overwritten by each record or never written.
                self._rows[: self._filled] = 0
            self._filled = 0

    def finish_shard(self) -> None:
        self._flush()
        if self._shard:
            self._drafted(self._shard.finish())
        self._shard = None
        self._used = 0


def _stored(member: Member, value: bytes | HeapValue) -> tuple[Any, ...]:
    """A heap value's bytes in the file, their length before compression, and the length of each axis that varies."""
    raw, axes = value if isinstance(value, HeapValue) else (value, ())
    if isinstance(raw, np.ndarray):
        data = np.ascontiguousarray(cast(raw, member.field.numpy_dtype)).reshape(-1).view(np.uint8).data
        return data, len(data), *axes
    return heap.compress(raw) if member.field.codec else raw, len(raw), *axes
