"""A new shard from the stored bytes of another, with records left out or labels renumbered. Nothing is decoded."""

from collections.abc import Callable, Collection, Mapping

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from shardfmt.format.field import ELEMENT_SIZES
from shardfmt.format.index import Entry
from shardfmt.format.layout import CHECKSUM, LENGTH, OFFSET, WORD, Layout, Member, Span
from shardfmt.read import scan
from shardfmt.storage.draft import Draft
from shardfmt.storage.shards import OpenShard
from shardfmt.write.shard_file import ShardFile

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

    A damaged record is reported to `on_flaw` and never copied, because its new checksum would hide the damage.
    """
    labels = labels or {}
    in_heap = [span for span in layout.spans if span.placement == "heap"]
    copy = None
    for first, rows, flaws in scan.pieces(opened, layout, records):
        for flaw in flaws:
            on_flaw(flaw)
        flawed = {flaw.position for flaw in flaws}
        rows = rows[[not (p in without or p in flawed) for p in range(first, first + len(rows))]]
        if not len(rows):
            continue
        copy = copy or ShardFile(draft, layout)
        for span in layout.spans:
            if span.name in labels and span.placement == "record":
                column = rows.view("<i8")[:, span.offset // WORD]
                present = ~scan.missing(span, rows)
                column[present] = labels[span.name][column[present]]
        missing = [scan.missing(span, rows) for span in in_heap]
        for row, record in enumerate(rows if in_heap else ()):
            for span, is_missing in zip(in_heap, missing, strict=True):
                if not is_missing[row]:
                    slot = record[span.offset : span.offset + span.size].view("<u8")
                    data = opened.file.read(int(slot[OFFSET]), int(slot[LENGTH]))
                    if span.name in labels:
                        data = labels[span.name][np.frombuffer(data, "<i8")].astype("<i8").view(np.uint8).data
                        slot[CHECKSUM] = xxh3_64_intdigest(data)
                    slot[OFFSET] = copy.add_value(data, _alignment(span))
        copy.add_rows(rows)
    return copy.finish() if copy else None


def _alignment(span: Span) -> int:
    return ELEMENT_SIZES.get(span.field.dtype, 1) if isinstance(span, Member) else 64  # Enough for any later type.
