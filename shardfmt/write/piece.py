"""Some records on their way into a shard: a column of stored values for each field."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardfmt import kernel
from shardfmt.format.field import ELEMENT_SIZES
from shardfmt.format.layout import RAW_LENGTH, WORD, Member, Span
from shardfmt.storage import buffers
from shardfmt.write.shard_file import ShardFile

Present = NDArray[np.bool_] | None  # `None` if every value is.


class FixedValues(NamedTuple):
    """Of a field in the record. A missing value is zero."""

    values: NDArray[Any]  # With the field's dtype and shape, or rows of bytes if its type is not known.
    present: Present

    def part(self, rows: slice) -> "FixedValues":
        return FixedValues(self.values[rows], None if self.present is None else self.present[rows])


class HeapValues(NamedTuple):
    """Of a field in the heap. Value `i` is `data[offsets[i] : offsets[i + 1]]`, and a missing one is empty."""

    data: Any
    offsets: NDArray[np.int64]
    details: NDArray[np.int64]  # The end of each slot: the length before compression, and each axis that varies.
    present: Present

    def part(self, rows: slice) -> "HeapValues":
        present = None if self.present is None else self.present[rows]
        return HeapValues(self.data, self.offsets[rows.start : rows.stop + 1], self.details[rows], present)

    @property
    def size(self) -> int:
        return int(self.offsets[-1] - self.offsets[0])


class Piece(NamedTuple):
    columns: Sequence[Any]
    records: int

    def part(self, start: int, stop: int) -> "Piece":
        stop = min(stop, self.records)
        return Piece([column.part(slice(start, stop)) for column in self.columns], stop - start)

    @property
    def heap_size(self) -> int:
        return sum(column.size for column in self.columns if isinstance(column, HeapValues))


def joined(pieces: Sequence[Piece]) -> Piece:
    """One piece, which shares no memory with them."""
    columns: list[Any] = []
    for parts in zip(*(piece.columns for piece in pieces), strict=True):
        present = None
        if any(part.present is not None for part in parts):
            flags = [
                np.ones(piece.records, bool) if part.present is None else part.present
                for piece, part in zip(pieces, parts, strict=True)
            ]
            present = np.concatenate(flags)
        if isinstance(parts[0], FixedValues):
            columns.append(FixedValues(np.concatenate([part.values for part in parts]), present))
        else:
            data = b"".join(memoryview(part.data)[part.offsets[0] : part.offsets[-1]] for part in parts)
            offsets = np.concatenate([[0], *(np.diff(part.offsets) for part in parts)]).cumsum()
            columns.append(HeapValues(data, offsets, np.concatenate([part.details for part in parts]), present))
    return Piece(columns, sum(piece.records for piece in pieces))


def alignment_of(span: Span) -> int:
    """That of a field's values in the heap."""
    return ELEMENT_SIZES.get(span.field.dtype, 1) if isinstance(span, Member) else 64  # Enough for any later type.


def write_heap(shard: ShardFile, spans: Sequence[Span], columns: Sequence[HeapValues]) -> list[NDArray[np.int64]]:
    """Write the values record by record, and return each column's slots."""
    if not columns:
        return []
    count = len(columns[0].details)
    all_slots = [np.zeros((count, span.size // WORD), np.int64) for span in spans]
    laid = [
        (column.data, column.offsets, column.present, alignment_of(span), slots)
        for span, column, slots in zip(spans, columns, all_slots, strict=True)
    ]
    if count > 1:
        room = sum(column.size + count * (alignment_of(span) - 1) for span, column in zip(spans, columns, strict=True))
        out = buffers.empty(room)
        shard.add_value(out[: kernel.build_heap(count, tuple(laid), shard.written, out)].data, 1)
    else:  # A single record may be too large to copy.
        for data, (start, end), present, alignment, slots in laid:
            if present is None or present[0]:
                slots.view(np.uint64)[0, :RAW_LENGTH] = shard.add_slot(memoryview(data)[start:end], alignment)
    for column, slots in zip(columns, all_slots, strict=True):
        slots[:, RAW_LENGTH:] = column.details
    return all_slots


def put_bytes(rows: NDArray[np.uint8], offset: int, values: NDArray[Any]) -> None:
    """Copy the bytes of each of `values` to that offset of its row."""
    if size := values.nbytes // len(rows):
        item = f"V{size}"  # NumPy copies one wide item much faster than a short row.
        source = np.ascontiguousarray(values).reshape(-1).view(np.uint8).view(item)
        rows[:, offset : offset + size].view(item)[:, 0] = source
