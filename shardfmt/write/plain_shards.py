"""Writing shards whose records are the schema's own."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardfmt.format.index import Entry
from shardfmt.format.layout import Layout, Member, Span
from shardfmt.storage.draft import Draft
from shardfmt.write.piece import FixedValues, Piece, alignment_of, put_bytes, write_heap
from shardfmt.write.shard_file import ShardFile

BUFFER_SIZE = 2**21


class PlainShards:
    """One shard after another. Records go to the file as they come, through a small buffer."""

    def __init__(self, draft: Draft, layout: Layout) -> None:
        self._draft = draft
        self._layout = layout
        self._shard: ShardFile | None = None
        self._rows = np.zeros((max(1, BUFFER_SIZE // layout.record_size), layout.record_size), np.uint8)
        self._filled = 0
        self._views = [self._view(span) for span in layout.spans]
        self._in_heap = [place for place, span in enumerate(layout.spans) if span.placement == "heap"]
        self._alignments = [alignment_of(span) for span in layout.spans]
        self._has_nulls = any(span.null_bit is not None for span in layout.spans)

    def _view(self, span: Span) -> NDArray[Any]:
        """One field of the buffered records."""
        data = self._rows[:, span.offset : span.offset + span.size]
        if span.placement == "heap":
            return data.view("<u8")
        if not isinstance(span, Member):
            return data
        shape: Any = (len(data), *span.field.shape)
        dtype = span.field.numpy_dtype
        return data.view(dtype).reshape(shape) if span.size else np.empty(shape, dtype)

    @property
    def room(self) -> int:
        """How many records the buffer can still take."""
        return len(self._rows) - self._filled

    def _open(self) -> ShardFile:
        if self._shard is None:
            self._shard = ShardFile(self._draft, self._layout)
        return self._shard

    def add_record(self, values: list[Any]) -> None:
        """A heap value is its stored bytes, and then the end of its slot. A missing value is `None`."""
        shard = self._shard or self._open()
        for place in self._in_heap:
            if values[place] is not None:
                data, *details = values[place]
                values[place] = (*shard.add_slot(data, self._alignments[place]), *details)
        row = self._filled
        for span, view, value in zip(self._layout.spans, self._views, values, strict=True):
            if value is not None:
                view[row] = value
            elif span.null_bit is not None:
                self._rows[row, span.null_bit // 8] |= 1 << span.null_bit % 8
        self._advance(1)

    def add(self, piece: Piece) -> None:
        done = 0
        while done < piece.records:
            part = piece if piece.records <= self.room and not done else piece.part(done, done + self.room)
            self._add_columns(part.columns, slice(self._filled, self._filled + part.records))
            self._advance(part.records)
            done += part.records

    def _add_columns(self, columns: Sequence[Any], rows: slice) -> None:
        spans = self._layout.spans
        in_heap = [spans[place] for place in self._in_heap]
        all_slots = write_heap(self._open(), in_heap, [columns[place] for place in self._in_heap])
        for span, slots in zip(in_heap, all_slots, strict=True):
            put_bytes(self._rows[rows], span.offset, slots)
        for span, view, column in zip(spans, self._views, columns, strict=True):
            if isinstance(column, FixedValues):
                view[rows] = column.values
            if column.present is not None and span.null_bit is not None:
                self._rows[rows, span.null_bit // 8][~column.present] |= 1 << span.null_bit % 8

    def _advance(self, count: int) -> None:
        self._filled += count
        if self._filled == len(self._rows):
            self._flush()

    def _flush(self) -> None:
        if self._filled:
            self._open().add_rows(self._rows[: self._filled])
            if self._has_nulls:  # Every other byte is either overwritten by each record or never written.
                self._rows[: self._filled] = 0
            self._filled = 0

    def finish(self) -> Entry:
        """End a shard that has a record. The next record starts another."""
        self._flush()
        shard = self._open()
        self._shard = None
        return shard.finish()
