"""The heads of a batch of records: cut into fields, and hashed."""

from collections.abc import Iterable, Sequence
from time import perf_counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardfmt.format.checksum import SHORT, hashes
from shardfmt.format.layout import WORD
from shardfmt.read.clock import checking
from shardfmt.storage.memory import aligned_empty
from shardfmt.storage.shards import Rows, Shards

_PIECE = 2**18  # Bytes copied at a time, so that they are hashed and cut while still in the CPU's cache.
_FEW = 5  # Ranges of a head that are quicker to gather one by one than to cut from a copy of the whole.
_MOST_IN_PLACE = 2**21  # Bytes that are still in the cache after they have been gathered.

Parts = list[NDArray[np.uint8]]


def read_heads(
    shards: Shards, rows: Rows, size: int, ranges: Sequence[tuple[int, int]], hashed: bool
) -> tuple[Parts, NDArray[np.uint64]]:
    """For each offset and length, those bytes of every record; and if `hashed`, the hash of its first `size` bytes."""
    count = len(rows.offsets)
    found = np.empty(count, np.uint64)
    if shards.mapped and len(ranges) <= _FEW and (size > SHORT or not hashed) and count * size <= _MOST_IN_PLACE:
        parts = [shards.gather(rows, offset, length) for offset, length in ranges]
        return parts, _timed_hashes(shards.views(rows, 0, size)) if hashed else found
    parts = [aligned_empty(count * length).reshape(count, length) for _, length in ranges]
    step = max(1, _PIECE // size)
    for start in range(0, count, step):
        piece = slice(start, start + step)
        heads = shards.gather(rows.part(piece), 0, size + WORD)
        if hashed:
            found[piece] = _timed_hashes(heads[:, :size])
        for part, (offset, length) in zip(parts, ranges, strict=True):
            part[piece] = heads[:, offset : offset + length]
    return parts, found


def _timed_hashes(heads: Iterable[Any]) -> NDArray[np.uint64]:
    start = perf_counter()
    found = hashes(heads)
    checking.seconds += perf_counter() - start
    return found
