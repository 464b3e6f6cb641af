"""Turning encoded records into staged shard files."""

import tempfile
import weakref
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest, xxh3_128

from shardfmt.format import heap
from shardfmt.format.checksum import hashes
from shardfmt.format.field import ELEMENT_SIZES
from shardfmt.format.index import Entry
from shardfmt.format.layout import WORD, Layout, Member
from shardfmt.format.shard import HEADER, TABLE_ALIGNMENT, Footer
from shardfmt.storage.disk import BLOCK
from shardfmt.storage.memory import start_writeback
from shardfmt.storage.stage import Stage
from shardfmt.write.numbers import cast
from shardfmt.write.values import HeapValue

_BUFFER_SIZE = 2**20


class ShardFile:
    """One shard as it is written. If it has a heap, the table that follows waits in a temporary file."""

    def __init__(self, stage: Stage, layout: Layout) -> None:
        self._stage, self._layout = stage, layout
        self._file = stage.create()
        self._hasher = xxh3_128()
        self._waiting = tempfile.SpooledTemporaryFile(8 * _BUFFER_SIZE)  # noqa: SIM115
        weakref.finalize(self, self._waiting.close)
        self._records = self._salt = self._table = 0
        self.written = 0
        self._write(HEADER)

    def _write(self, data: bytes | memoryview) -> None:
        self._hasher.update(data)
        while len(data) >= (room := BLOCK - self.written % BLOCK):  # The file's buffer then leaves in whole blocks.
            data = memoryview(data)
            self._file.write(data[:room])
            self._file.flush()
            data, self.written = data[room:], self.written + room
            start_writeback(self._file.fileno(), self.written - BLOCK, BLOCK)
        self._file.write(data)
        self.written += len(data)

    def _align(self, alignment: int) -> int:
        if gap := -self.written % alignment:
            self._write(bytes(gap))
        return self.written

    def add_value(self, data: bytes | memoryview, alignment: int) -> int:
        """Add to the heap, and return the offset."""
        offset = self._align(alignment)
        self._write(data)
        return offset

    def add_rows(self, rows: NDArray[np.uint8]) -> None:
        """Fill in the checksums of whole records, and add them to the table."""
        layout, words = self._layout, rows.view("<u8")
        for span in layout.spans:
            if span.checksum is not None:
                words[:, span.checksum // WORD] = hashes(rows[:, span.offset : span.offset + span.size])
        heads = hashes(rows[:, : layout.head_size])
        if not self._records:
            self._salt = int(heads[0])
        positions = np.arange(self._records, self._records + len(rows), dtype=np.uint64)
        words[:, layout.head_size // WORD] = heads + np.uint64(self._salt) + positions
        self._records += len(rows)
        if layout.has_heap:
            self._waiting.write(rows.reshape(-1).data)
        else:
            self._write_table(rows.reshape(-1).data)

    def _write_table(self, data: bytes | memoryview) -> None:
        self._table = self._table or self._align(TABLE_ALIGNMENT)
        self._write(data)

    def finish(self) -> Entry:
        self._waiting.seek(0)
        while data := self._waiting.read(_BUFFER_SIZE):
            self._write_table(data)
        tail, checksum = Footer(self._layout, self._records, self._table, self._salt, self._hasher.hexdigest()).encode()
        self._write(tail)
        name = f"{self._hasher.hexdigest()}.shard"
        self._stage.keep(self._file, name)
        return Entry(name, self._records, self.written, checksum)


class Builder:
    """Cuts a stream of records into shards. Where it cuts depends on the records alone, not on how they arrive."""

    def __init__(
        self, stage: Stage, layout: Layout, members: Sequence[Member], shard_size: int, staged: Callable[[Entry], None]
    ) -> None:
        self._staged = staged  # Told of each shard once it is durable.
        self._stage, self._layout, self._members, self._shard_size = stage, layout, members, shard_size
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
        """Add records, as `Encoder.many` gives their fields."""
        if not all(isinstance(column, np.ndarray) for column in columns):
            fields = [self._members[place].field for place in self._in_heap]
            if any(field.is_array or field.shape or field.codec for field in fields):
                for values in zip(*map(self._each, self._members, columns), strict=True):
                    self.add(values)
            else:
                self._add_table(columns, count)
            return
        done, size = 0, self._layout.record_size
        while done < count:
            self._make_room(size)
            step = min(count - done, len(self._rows) - self._filled, max(1, (self._shard_size - self._used) // size))
            for view, column in zip(self._views, columns, strict=True):
                view[self._filled : self._filled + step] = cast(column[done : done + step], view.dtype)
            self._advance(step)
            done += step

    def _add_table(self, columns: Sequence[Any], count: int) -> None:
        """Add records a column at a time. Their heap values are bare bytes, which need no alignment."""
        blobs = [[value or b"" for value in columns[place]] for place in self._in_heap]
        lengths = np.array([list(map(len, column)) for column in blobs], np.int64).reshape(len(blobs), count).T
        ends = np.concatenate([[0], np.cumsum(self._layout.record_size + lengths.sum(axis=1))])
        done = 0
        while done < count:
            shard = self._make_room(int(ends[done + 1] - ends[done]))
            room = min(self._shard_size - self._used, _BUFFER_SIZE)
            fitting = int(np.searchsorted(ends, ends[done] + room, "right")) - 1 - done
            part = slice(done, done + min(max(1, fitting), len(self._rows) - self._filled))
            rows, sizes = slice(self._filled, self._filled + part.stop - done), lengths[part]
            data = b"".join(chain.from_iterable(zip(*(column[part] for column in blobs), strict=True)))
            offsets = shard.add_value(data, 1) + sizes.cumsum().reshape(sizes.shape) - sizes
            for place, (member, view) in enumerate(zip(self._members, self._views, strict=True)):
                values = columns[place][part]
                if isinstance(values, np.ndarray):
                    view[rows] = cast(values, view.dtype)
                    continue
                present = np.array([value is not None for value in values])
                if member.placement == "heap":
                    at = self._in_heap.index(place)
                    slots = [offsets[:, at], sizes[:, at], hashes(blobs[at][part]), sizes[:, at]]
                    view[rows][present] = np.stack([word.astype(np.uint64) for word in slots], axis=1)[present]
                elif present.any():
                    view[rows][present] = np.array([value for value in values if value is not None], view.dtype)
                if member.null_bit is not None:
                    self._rows[rows, member.null_bit // 8][~present] |= 1 << member.null_bit % 8
            self._used += len(data)
            self._advance(part.stop - done)
            done = part.stop

    def _each(self, member: Member, column: Any) -> Iterator[Any]:
        for start in range(0, len(column), len(self._rows)):
            piece = column[start : start + len(self._rows)]
            yield from cast(piece, member.field.numpy_dtype) if isinstance(piece, np.ndarray) else piece

    def _store_heap_values(self, values: list[Any]) -> list[Any]:
        """Write a record's heap values, and put their slots in their place."""
        stored = {p: _stored(self._members[p], values[p]) for p in self._in_heap if values[p] is not None}
        size = sum(len(data) for data, *_ in stored.values())
        shard = self._make_room(self._layout.record_size + size)
        self._used += size
        for place, (data, *lengths) in stored.items():
            offset = shard.add_value(data, ELEMENT_SIZES.get(self._members[place].field.dtype, 1))
            values[place] = (offset, len(data), xxh3_64_intdigest(data), *lengths)
        return values

    def _make_room(self, size: int) -> ShardFile:
        if self._used + size > self._shard_size and self._used:
            self.finish_shard()
        if self._shard is None:
            self._shard = ShardFile(self._stage, self._layout)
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
            self._staged(self._shard.finish())
        self._shard, self._used = None, 0


def _stored(member: Member, value: bytes | HeapValue) -> tuple[Any, ...]:
    """A heap value's bytes in the file, their length before compression, and the length of each axis that varies."""
    raw, axes = value if isinstance(value, HeapValue) else (value, ())
    if isinstance(raw, np.ndarray):
        data = np.ascontiguousarray(cast(raw, member.field.numpy_dtype)).reshape(-1).view(np.uint8).data
        return data, len(data), *axes
    return heap.compress(raw) if member.field.codec else raw, len(raw), *axes
