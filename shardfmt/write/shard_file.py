"""Writing one shard file: its heap, its table of records, and its footer."""

import tempfile
import weakref

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from shardfmt.format import canonical
from shardfmt.format.checksum import row_hashes
from shardfmt.format.compact import PLAIN, CompactLayout
from shardfmt.format.index import Entry
from shardfmt.format.layout import WORD, Layout
from shardfmt.format.shard import HEADER, TABLE_ALIGNMENT, Footer
from shardfmt.storage.block_writer import BlockWriter
from shardfmt.storage.draft import Draft

_PIECE = 2**20


class ShardFile:
    """One shard as it is written. If heap values come with the records, the table waits in a temporary file."""

    def __init__(self, draft: Draft, layout: Layout, compact: CompactLayout | None = None) -> None:
        self._draft = draft
        self._layout = layout
        self._compact = compact
        self._table_waits = layout.has_heap
        if compact:
            forms = zip(layout.spans, compact.forms, strict=True)
            self._table_waits = any(span.placement == "heap" and form.kind == PLAIN for span, form in forms)
        self._file = draft.create()
        self._blocks = BlockWriter(self._file)
        self._waiting = tempfile.SpooledTemporaryFile(8 * _PIECE)  # noqa: SIM115
        weakref.finalize(self, self._waiting.close)
        self._records = self._salt = self._table = 0
        self._blocks.write(HEADER)

    @property
    def written(self) -> int:
        return self._blocks.size

    def _align(self, alignment: int) -> int:
        if padding := -self._blocks.size % alignment:
            self._blocks.write(bytes(padding))
        return self._blocks.size

    def add_value(self, data: bytes | memoryview, alignment: int) -> int:
        """Add to the heap, and return the offset."""
        offset = self._align(alignment)
        self._blocks.write(data)
        return offset

    def add_slot(self, data: bytes | memoryview, alignment: int) -> tuple[int, int, int]:
        """Add to the heap, and return the start of the value's slot: its offset, length and checksum."""
        return self.add_value(data, alignment), len(data), xxh3_64_intdigest(data)

    def add_rows(self, rows: NDArray[np.uint8]) -> None:
        """Fill in the checksums of whole records, and add them to the table."""
        for span in self._layout.spans:
            if span.checksum is not None:
                rows.view("<u8")[:, span.checksum // WORD] = row_hashes(rows, span.offset, span.size)
        head_size = (self._compact or self._layout).head_size
        heads = row_hashes(rows, 0, head_size)
        if not self._records:
            # Codes say little without their description: many compact shards begin with the same head.
            description = canonical.encode(self._compact.dump()) if self._compact else b""
            self._salt = xxh3_64_intdigest(description + rows[0, :head_size].tobytes())
        positions = np.arange(self._records, self._records + len(rows), dtype=np.uint64)
        rows[:, head_size : head_size + WORD].view("<u8")[:, 0] = heads + np.uint64(self._salt) + positions
        self._records += len(rows)
        if self._table_waits:
            self._waiting.write(rows.reshape(-1).data)
        else:
            self._write_table(rows.reshape(-1).data)

    def _write_table(self, data: bytes | memoryview) -> None:
        self._table = self._table or self._align(TABLE_ALIGNMENT)
        self._blocks.write(data)

    def finish(self) -> Entry:
        self._waiting.seek(0)
        while data := self._waiting.read(_PIECE):
            self._write_table(data)
        footer = Footer(self._layout, self._records, self._table, self._salt, self._blocks.flush(), self._compact)
        tail, checksum = footer.encode()
        self._blocks.write(tail)
        name = f"{self._blocks.flush()}.shard"
        self._draft.keep(self._file, name)
        return footer.entry(name, self.written, checksum)
