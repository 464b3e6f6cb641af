"""A new shard from the stored bytes of another, with records left out or labels renumbered. Nothing is decoded."""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from shardfmt import kernel
from shardfmt.errors import CorruptError, quote
from shardfmt.format.index import Entry
from shardfmt.format.layout import CHECKSUM, LENGTH, OFFSET, RAW_LENGTH, WORD, Layout, Member, Span
from shardfmt.read import scan
from shardfmt.storage import buffers
from shardfmt.storage.draft import Draft
from shardfmt.storage.shards import OpenShard
from shardfmt.write.compact_shard import PIECE_SIZE, CompactShard
from shardfmt.write.piece import FixedValues, HeapValues, Piece
from shardfmt.write.plain_shards import PlainShards

Renumbering = Mapping[str, NDArray[np.int64]]  # For some label fields, the new number of each old one.


def rewrite(
    opened: OpenShard,
    layout: Layout,
    records: int,
    draft: Draft,
    on_flaw: Callable[[scan.Flaw], None],
    without: Collection[int] = (),
    labels: Renumbering | None = None,
) -> Entry | None:
    """Put into the draft a copy of a shard without the records at some positions, or give `None` if that leaves none.

    A damaged record is reported to `on_flaw` and never copied, because its new checksum would hide the damage. The copy
    of a plain shard is plain, so that whatever could read the original can read it.
    """
    plain = PlainShards(draft, layout)
    copy = CompactShard(draft, layout, plain) if opened.compact else plain
    copied = 0
    for first, rows, flaws in scan.pieces(opened, layout, records):
        for flaw in flaws:
            on_flaw(flaw)
        flawed = {flaw.position for flaw in flaws}
        rows = rows[[not (p in without or p in flawed) for p in range(first, first + len(rows))]]
        for some in _by_size(rows, layout):
            columns = [_column(opened, span, some, (labels or {}).get(span.name)) for span in layout.spans]
            copy.add(Piece(columns, len(some)))
        copied += len(rows)
    return copy.finish() if copied else None


def _by_size(rows: NDArray[np.uint8], layout: Layout) -> Iterator[NDArray[np.uint8]]:
    """Runs of records whose heap values are few enough to hold in memory."""
    sizes = np.zeros(len(rows), np.int64)
    for span in layout.spans:
        if span.placement == "heap":
            sizes += np.where(scan.missing(span, rows), 0, rows.view("<i8")[:, span.offset // WORD + LENGTH])
    return filter(len, np.split(rows, np.flatnonzero(np.diff(sizes.cumsum() // PIECE_SIZE)) + 1))


def _column(
    opened: OpenShard, span: Span, rows: NDArray[np.uint8], new_labels: NDArray[np.int64] | None
) -> FixedValues | HeapValues:
    count = len(rows)
    present = ~scan.missing(span, rows)
    values: Any = rows[:, span.offset : span.offset + span.size].copy()
    values[~present] = 0
    if span.placement != "heap":
        if isinstance(span, Member):
            shape: Any = (count, *span.field.shape)
            values = np.ndarray(shape, span.field.numpy_dtype, values)
        if new_labels is not None:
            values[present] = new_labels[values[present]]
        return FixedValues(values, present)
    slots = values.view("<i8")
    lengths = slots[:, LENGTH].copy()
    source, slots[:, OFFSET] = opened.file.fetch(slots[:, OFFSET].copy(), lengths)
    offsets = np.concatenate([[0], lengths.cumsum()])
    data = buffers.empty(int(offsets[-1]))
    # These bytes are read a second time, so they are checked a second time.
    slots[~present, CHECKSUM] = xxh3_64_intdigest(b"")
    if kernel.gather_values([source], np.zeros(count, np.int64), True, ((slots, offsets, data),)):
        raise CorruptError(
            f"A shard changed while its field {quote(span.name)} was copied. Check the disk, and try again."
        )
    if new_labels is not None:
        data = new_labels[data.view("<i8")].astype("<i8").view(np.uint8)
    return HeapValues(data, offsets, slots[:, RAW_LENGTH:], present)
