"""Going through all the records of one shard, without stopping at damage and without knowing the fields' types."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardfmt.format.checksum import hashes, row_hashes
from shardfmt.format.layout import CHECKSUM, LENGTH, OFFSET, WORD, Layout, Span
from shardfmt.format.shard import HEADER
from shardfmt.read.gather import OUTSIDE, wrong_checksum
from shardfmt.storage.shards import OpenShard

_PIECE = 2**20
_HEAP_PIECE = 2**24


class Flaw(NamedTuple):
    position: int
    field: str | None  # `None` if the head is damaged, and with it every field.
    problem: str


def pieces(shard: OpenShard, layout: Layout, records: int) -> Iterator[tuple[int, NDArray[np.uint8], list[Flaw]]]:
    """For each run of records: the position of the first, a copy of their bytes, and what fails its checksum."""
    size = layout.record_size
    step = max(1, _PIECE // size)
    for first in range(0, records, step):
        count = min(step, records - first)
        rows = np.array(shard.file.read(shard.table + first * size, count * size), np.uint8).reshape(count, size)
        found = (
            row_hashes(rows, 0, layout.head_size) + np.uint64(shard.salt) + np.arange(first, first + count, dtype="u8")
        )
        problems = _mismatches(np.arange(count), found, rows.view("<u8")[:, layout.head_size // WORD])
        flaws = [Flaw(first + row, None, problem) for row, problem in problems]
        intact = np.delete(np.arange(count), [row for row, _ in problems])
        for span in layout.spans:
            flaws += [Flaw(first + row, span.name, problem) for row, problem in _check(shard, span, rows, intact)]
        yield first, rows, sorted(flaws, key=lambda flaw: flaw.position)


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
    inside = (offsets >= len(HEADER)) & (offsets <= shard.table) & (lengths <= shard.table - offsets)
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
