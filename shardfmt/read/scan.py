"""Going through all the records of one shard, without stopping at damage and without knowing the fields' types."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardfmt import kernel
from shardfmt.format.checksum import hashes, row_hashes
from shardfmt.format.compact import CompactLayout, for_kernel, is_text_slot
from shardfmt.format.layout import CHECKSUM, LENGTH, OFFSET, WORD, Layout, Span
from shardfmt.format.shard import HEADER
from shardfmt.read.gather import OUTSIDE, FieldOutputs, wrong_checksum
from shardfmt.storage.shards import OpenShard

_PIECE = 2**20
_HEAP_PIECE = 2**24


class Flaw(NamedTuple):
    position: int
    field: str | None  # `None` if the head is damaged, and with it every field.
    problem: str


def pieces(shard: OpenShard, layout: Layout, records: int) -> Iterator[tuple[int, NDArray[np.uint8], list[Flaw]]]:
    """For each run of records: the position of the first, a copy of their bytes, and what fails its checksum.

    The bytes are those of the schema's record, also for a compact shard.
    """
    stored = shard.compact or layout
    size = stored.record_size
    step = max(1, (_HEAP_PIECE if shard.compact else _PIECE) // max(size, layout.record_size))
    for first in range(0, records, step):
        count = min(step, records - first)
        start = shard.table + first * size
        rows = np.array(shard.file.read(start, count * size), np.uint8).reshape(count, size)
        found = (
            row_hashes(rows, 0, stored.head_size) + np.uint64(shard.salt) + np.arange(first, first + count, dtype="u8")
        )
        expected = rows[:, stored.head_size : stored.head_size + WORD].view("<u8")[:, 0]
        problems = _mismatches(np.arange(count), found, expected)
        flaws = [Flaw(first + row, None, problem) for row, problem in problems]
        intact = np.delete(np.arange(count), [row for row, _ in problems])
        if shard.compact:
            rows = _expanded(shard, shard.compact, layout, rows, start)
        for span in layout.spans:
            flaws += [Flaw(first + row, span.name, problem) for row, problem in _check(shard, span, rows, intact)]
        yield first, rows, sorted(flaws, key=lambda flaw: flaw.position)


def _expanded(
    shard: OpenShard, compact: CompactLayout, layout: Layout, stored: NDArray[np.uint8], start: int
) -> NDArray[np.uint8]:
    """Compact records that lie at `start`, as the schema's. Each text gets a slot, with its checksum."""
    count = len(stored)
    outputs = FieldOutputs(layout, count)
    fields = [outputs.add_field(span.name) for span in layout.spans]
    zeros = np.zeros(count, np.int64)
    offsets = np.arange(count, dtype=np.int64) * compact.record_size
    sources = [stored.reshape(-1).data]
    forms = [for_kernel(compact, layout.spans)]
    tables = np.array([shard.table], np.int64)
    kernel.gather_fields(sources, zeros, offsets, None, forms, zeros, start + offsets, tables, tuple(outputs.outputs))
    rows = np.zeros((count, layout.record_size), np.uint8)
    for span, (data, present, checksum_follows) in zip(layout.spans, fields, strict=True):
        if checksum_follows is not None and checksum_follows.any():
            slots = data.view(np.int64).reshape(count, -1)
            texts = np.flatnonzero(checksum_follows & (slots[:, OFFSET] >= len(HEADER)))
            ends, text_numbers = np.unique(slots[texts, OFFSET] + slots[texts, LENGTH], return_inverse=True)
            source, places = shard.file.fetch(ends, np.full(len(ends), WORD, np.int64))
            following = np.frombuffer(source, np.uint8)[places[:, None] + np.arange(WORD)].view("<i8")[:, 0]
            slots[texts, CHECKSUM] = following[text_numbers] - slots[texts, CHECKSUM]
        rows[:, span.offset : span.offset + span.size] = data.reshape(count, span.size)
        if span.null_bit is not None and present is not None:
            rows[~present, span.null_bit // 8] |= 1 << span.null_bit % 8
    return rows


def missing(span: Span, rows: NDArray[np.uint8]) -> NDArray[np.bool_]:
    """Which of these records lack the field."""
    if span.null_bit is None:
        return np.zeros(len(rows), bool)
    return np.asarray(rows[:, span.null_bit // 8] >> span.null_bit % 8 & 1, bool)


def _check(shard: OpenShard, span: Span, rows: NDArray[np.uint8], chosen: NDArray[np.intp]) -> list[tuple[int, str]]:
    """Those of the `chosen` rows whose value of a field is damaged, each with its problem."""
    words = rows.view("<u8")
    if span.checksum is not None:
        found = row_hashes(rows, span.offset, span.size)
        return _mismatches(chosen, found[chosen], words[chosen, span.checksum // WORD])
    if span.placement != "heap":
        return []
    chosen = chosen[~missing(span, rows)[chosen]]
    slots = words[:, span.offset // WORD :]
    offsets = slots[chosen, OFFSET]
    lengths = slots[chosen, LENGTH]
    # A compact shard may have a text in the record. The kernel has then checked where each one ends.
    end = shard.file.size if shard.compact and is_text_slot(span) else shard.table
    inside = (offsets >= len(HEADER)) & (offsets <= end) & (lengths <= end - offsets)
    problems = [(row, OUTSIDE) for row in chosen[~inside].tolist()]
    chosen = chosen[inside]
    starts = offsets[inside].view(np.int64)
    sizes = lengths[inside].view(np.int64)
    for some in np.split(np.arange(len(chosen)), np.flatnonzero(np.diff(sizes.cumsum() // _HEAP_PIECE)) + 1):
        found = hashes(*shard.file.fetch(starts[some], sizes[some]), sizes[some])
        problems += _mismatches(chosen[some], found, slots[chosen[some], CHECKSUM])
    return problems


def _mismatches(
    rows: NDArray[np.intp], found: NDArray[np.uint64], expected: NDArray[np.uint64]
) -> list[tuple[int, str]]:
    return [(int(rows[i]), wrong_checksum(int(found[i]), int(expected[i]))) for i in np.flatnonzero(found != expected)]
