"""Writing a shard that may be compact.

Its record can only be chosen when all its values are known. Until then they wait in a temporary file.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from shardfmt import kernel
from shardfmt.ahead import map_on_threads
from shardfmt.format.compact import PLAIN, SHARED, Code, CompactLayout, is_text_slot
from shardfmt.format.index import Entry
from shardfmt.format.layout import WORD, Layout, Span, round_up
from shardfmt.format.shard import HEADER, TABLE_ALIGNMENT
from shardfmt.kernel.twin import CodeColumn
from shardfmt.storage import buffers
from shardfmt.storage.draft import Draft
from shardfmt.write.narrowing import Choice, Coded, Texts, can_narrow, narrowing_for, placed
from shardfmt.write.piece import HeapValues, Piece, Present, joined, put_bytes, write_heap
from shardfmt.write.plain_shards import PlainShards
from shardfmt.write.shard_file import ShardFile
from shardfmt.write.spool import Spool

PIECE_SIZE = 2**24  # Of plain records. A piece costs some time for each field, however few its records.
MOST_RECORDS = 2**15  # Of a piece, so that a column stays in the CPU's cache.

_LEAST_SAVING = 4096  # Less would not free a block of the disk.
_FEW_RECORDS = 2**11  # Smaller pieces are joined.


T = TypeVar("T")


class _InHeap(NamedTuple):
    span: Span
    values: HeapValues
    offset: int  # Of the slot in the compact head.


def may_be_compact(layout: Layout) -> bool:
    """Whether any values could save a quarter."""
    narrowed = [span for span in layout.spans if can_narrow(span)]
    if layout.head_size + WORD < layout.record_size or not narrowed:
        return False
    kept = WORD + sum(span.size for span in layout.spans) - sum(span.size for span in narrowed)
    return any(map(is_text_slot, narrowed)) or 4 * kept <= 3 * layout.record_size


class CompactShard:
    """`plain` takes the records if a compact shard would save too little."""

    def __init__(self, draft: Draft, layout: Layout, plain: PlainShards) -> None:
        self._draft = draft
        self._layout = layout
        self._plain = plain
        self._spool = Spool()
        self._narrowings = [narrowing_for(span, self._spool) for span in layout.spans]
        self._small_pieces: list[Piece] = []
        self._small_records = 0
        self._small_size = 0
        self._tickets: list[int] = []
        self._records = 0
        self._plain_size = 0

    def add(self, piece: Piece) -> None:
        """The caller may change the piece's arrays afterwards."""
        size = piece.records * self._layout.record_size + piece.heap_size
        self._records += piece.records
        self._plain_size += size
        self._small_records += piece.records
        self._small_size += size
        if self._small_records < _FEW_RECORDS and self._small_size < PIECE_SIZE // 2:
            self._small_pieces.append(joined([piece]))
        else:
            self._small_pieces.append(piece)
            self._observe()

    def _observe(self) -> None:
        pieces = self._small_pieces
        if pieces:
            piece = pieces[0] if len(pieces) == 1 else joined(pieces)
            columns = [each.observe(column) for each, column in zip(self._narrowings, piece.columns, strict=True)]
            self._tickets.append(self._spool.put(Piece(columns, piece.records)))
        self._small_pieces = []
        self._small_records = 0
        self._small_size = 0

    def is_promising(self) -> bool:
        """Whether the records so far would save a quarter, were it not for their description."""
        if not self._records:
            return False
        self._observe()
        choices = [narrowing.choose(is_final=False) for narrowing in self._narrowings]
        return 4 * self._size(choices, self._layout_at(choices, 0)) <= 3 * self._plain_size

    def give_up(self) -> None:
        """Hand the records to `plain`, whose shard is then still open."""
        self._observe()
        for columns, records in map(self._spool.get, self._tickets):
            restored = [each.restored(column) for each, column in zip(self._narrowings, columns, strict=True)]
            self._plain.add(Piece(restored, records))
        self._spool.close()

    def finish(self) -> Entry:
        if self._plain_size > _LEAST_SAVING:
            self._observe()
            choices = list(self._map(lambda narrowing: narrowing.choose(is_final=True), self._narrowings))
            # The tables of texts follow the spare description, which holds their offsets.
            start = 0
            compact = self._layout_at(choices, start)
            while (needed := round_up(len(HEADER) + len(compact.spare_copy()), TABLE_ALIGNMENT)) > start:
                start = needed
                compact = self._layout_at(choices, start)
            saving = self._plain_size - self._size(choices, compact) - 2 * start
            if saving >= _LEAST_SAVING and 4 * saving >= self._plain_size:
                return self._write(compact, start)
        self.give_up()
        return self._plain.finish()

    def _layout_at(self, choices: list[Choice], start: int) -> CompactLayout:
        forms, bits = placed(choices, self._narrowings, start)
        head_size = max(1, round_up(bits, 8) // 8)
        return CompactLayout(head_size + (head_size == self._layout.head_size), tuple(forms))

    def _size(self, choices: Sequence[Choice], compact: CompactLayout) -> int:
        return self._records * compact.record_size + sum(choice.heap_size for choice in choices)

    def _write(self, compact: CompactLayout, start: int) -> Entry:
        shard = ShardFile(self._draft, self._layout, compact)
        shard.add_value(compact.spare_copy().ljust(start - len(HEADER), b"\0"), 1)
        for narrowing, form in zip(self._narrowings, compact.forms, strict=True):
            if isinstance(narrowing, Texts) and form.kind == SHARED:
                shard.add_value(narrowing.table(form).data, 1)
        for rows, in_heap in self._map(lambda ticket: self._rows(compact, self._spool.get(ticket)), self._tickets):
            all_slots = write_heap(shard, [each.span for each in in_heap], [each.values for each in in_heap])
            for each, slots in zip(in_heap, all_slots, strict=True):
                put_bytes(rows, each.offset, slots)
            shard.add_rows(rows)
        self._spool.close()
        return shard.finish()

    def _map(self, function: Callable[[Any], T], items: Iterable[Any]) -> Iterator[T]:
        """Nothing else goes on while a shard is finished, so a large one gets two threads."""
        return map_on_threads(function, items) if self._plain_size > PIECE_SIZE else map(function, items)

    def _rows(self, compact: CompactLayout, piece: Piece) -> tuple[NDArray[np.uint8], list[_InHeap]]:
        """The piece's records, but for their checksums and slots, and the values that those slots are for."""
        codes = []
        whole_bytes: list[tuple[int, NDArray[Any], Any]] = []
        in_heap = []
        for narrowing, form, waiting in zip(self._narrowings, compact.forms, piece.columns, strict=True):
            if form.kind != PLAIN:
                stored = narrowing.stored(waiting, form)
                for code, coded in ((form.value, stored.value), (form.length, stored.length)):
                    if coded is not None:
                        column = _code_column(code, coded, waiting.present)
                        codes.append(column._replace(texts=coded.texts, offset=form.offset, size=form.size))
            elif narrowing.span.placement == "heap":
                in_heap.append(_InHeap(narrowing.span, narrowing.restored(waiting), form.offset))
            else:
                whole_bytes.append((form.offset, narrowing.restored(waiting).values, waiting.present))
            if form.null_bit is not None and waiting.present is not None:
                codes.append(_code_column(Code(form.null_bit, 1), Coded((~waiting.present).view(np.uint8)), None))
        rows = buffers.array((piece.records, compact.record_size), np.dtype(np.uint8))
        kernel.build_heads(piece.records, tuple(codes), rows)
        for offset, data, present in whole_bytes:
            put_bytes(rows, offset, data)
            if present is not None:
                rows[~present, offset : offset + data.nbytes // piece.records] = 0
        return rows, in_heap


def _code_column(code: Code, coded: Coded, present: Present) -> CodeColumn:
    integers = np.ascontiguousarray(coded.integers)
    return CodeColumn(integers, integers.dtype.kind == "i", coded.lookup, present, *code)
