"""Which tokens of which documents make each row of `Dataset.sequences`, as `spec/order.md` defines it."""

from bisect import bisect_left, insort
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardfmt.arrays import Numbers, enumerate_runs


class Stretches(NamedTuple):
    """The parts of documents in some rows, row by row. None is empty. An appended end token counts as a token."""

    rows: Numbers  # Counted within the batch.
    documents: Numbers
    starts: Numbers  # Within the document.
    sizes: Numbers


class OverBlocks:
    """Records of `width` tokens, joined and cut. It is arithmetic alone."""

    def __init__(self, length: int, width: int, records: int) -> None:
        self._length = length
        self._width = width
        self.size = records * width // length

    def stretches(self, numbers: Numbers) -> Stretches:
        begins = numbers * self._length
        firsts = begins // self._width
        rows, places = enumerate_runs((begins + self._length - 1) // self._width - firsts + 1)
        documents = firsts[rows] + places
        offsets = begins[rows] - documents * self._width
        starts = np.maximum(0, offsets)
        return Stretches(rows, documents, starts, np.minimum(self._width, offsets + self._length) - starts)

    def rows_before(self, documents: Numbers) -> Numbers:
        """How many rows start before each of these documents."""
        return np.minimum(self.size, -(-documents * self._width // self._length))


class Concatenated:
    """Documents, joined and cut. The index is where each document starts in the joined stream."""

    def __init__(self, length: int, index: Sequence[Numbers]) -> None:
        self._length = length
        (self._bounds,) = index
        self.size = int(self._bounds[-1]) // length

    @staticmethod
    def plan(length: int, pools: Iterable[Numbers], documents: int) -> list[Numbers]:
        bounds = np.zeros(documents + 1, np.int64)
        done = 1
        for sizes in pools:
            bounds[done : done + len(sizes)] = sizes
            done += len(sizes)
        return [bounds.cumsum(out=bounds)]

    def stretches(self, numbers: Numbers) -> Stretches:
        begins = numbers * self._length
        bounds = self._bounds
        firsts, lasts = bounds.searchsorted(begins[:, None] + (0, self._length - 1), "right").T - 1
        rows, places = enumerate_runs(lasts - firsts + 1)
        documents = firsts[rows] + places
        heads = bounds[documents]
        begins = begins[rows]
        starts = np.maximum(0, begins - heads)
        sizes = np.minimum(bounds[documents + 1], begins + self._length) - heads - starts
        stretches = Stretches(rows, documents, starts, sizes)
        return stretches if sizes.all() else Stretches(*(each[sizes > 0] for each in stretches))

    def rows_before(self, documents: Numbers) -> Numbers:
        return np.minimum(self.size, -(-self._bounds[documents] // self._length))


class BestFit:
    """Whole documents, packed within pools. The index lists the stretches of every row."""

    def __init__(self, length: int, index: Sequence[Numbers]) -> None:
        self._length = length
        self._documents, self._cuts, self._sizes, self._bounds, self._pools, self._pool_rows = index
        self.size = len(self._bounds) - 1

    @staticmethod
    def plan(length: int, pools: Iterable[Numbers], documents: int) -> list[Numbers]:
        kinds: Any = np.min_scalar_type(documents), np.uint32, np.min_scalar_type(length), np.uint32
        columns: list[list[Numbers]] = [[np.zeros(0, kind)] for kind in kinds]
        firsts = [0]
        rows = [0]
        for sizes in pools:
            owners, cuts = enumerate_runs(-(-sizes // length))
            pieces = np.minimum(length, sizes[owners] - cuts * length)
            order, counts = _best_fit(pieces, length)
            found = owners[order] + firsts[-1], cuts[order], pieces[order], counts
            for column, values, kind in zip(columns, found, kinds, strict=True):
                column.append(values.astype(kind))
            firsts.append(firsts[-1] + len(sizes))
            rows.append(rows[-1] + len(counts))
        *listed, counts = (np.concatenate(columns.pop(0)) for _ in kinds)
        return [*listed, np.concatenate([[0], counts.cumsum(dtype=np.int64)]), np.array(firsts), np.array(rows)]

    def stretches(self, numbers: Numbers) -> Stretches:
        firsts = self._bounds[numbers]
        rows, places = enumerate_runs(self._bounds[numbers + 1] - firsts)
        at = firsts[rows] + places
        documents, cuts, sizes = (each[at].astype(np.int64) for each in (self._documents, self._cuts, self._sizes))
        return Stretches(rows, documents, cuts * self._length, sizes)

    def rows_before(self, documents: Numbers) -> Numbers:
        """All the rows of a pool count as starting at its first document."""
        return self._pool_rows[self._pools.searchsorted(documents)]


def pool_size(length: int) -> int:
    """The documents that are packed together. Each pool ends with one row that may be nearly empty."""
    return max(4096, length)


def _best_fit(sizes: Numbers, length: int) -> tuple[NDArray[np.intp], Numbers]:
    """Pack pieces of 1 to `length` tokens. Gives the pieces row by row, and how many each row has.

    The longest goes first, each into the row with the least room that is enough, or the earliest of several.
    """
    longest_first = np.argsort(-sizes, kind="stable")
    # A row is one number: its room times `scale`, plus its own number. So rows sort by room, and then by age.
    scale = len(sizes)
    open_rows: list[int] = []
    chosen_rows = []
    row_count = 0
    for need in (sizes[longest_first] * scale).tolist():
        if open_rows and open_rows[-1] >= need:
            row = open_rows.pop(bisect_left(open_rows, need)) - need
        else:
            row = length * scale + row_count - need
            row_count += 1
        chosen_rows.append(row)
        if row >= scale:
            insort(open_rows, row)
    row_numbers = np.array(chosen_rows, np.int64) % max(1, scale)
    return longest_first[row_numbers.argsort(kind="stable")], np.bincount(row_numbers)
