"""Which tokens of which documents make each row of `Dataset.sequences`, as `spec/order.md` defines it."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from shardfmt.order.best_fit import best_fit
from shardfmt.order.lanes import counted
from shardfmt.storage.shards import Numbers


class Stretches(NamedTuple):
    """The parts of documents in some rows, row by row. None is empty. An appended end token counts as a token."""

    rows: Numbers  # Counted within the batch.
    documents: Numbers
    starts: Numbers  # Within the document.
    sizes: Numbers


class OverBlocks:
    """Records of `width` tokens, joined and cut. It is arithmetic alone."""

    def __init__(self, length: int, width: int, records: int) -> None:
        self._length, self._width, self.size = length, width, records * width // length

    def stretches(self, numbers: Numbers) -> Stretches:
        begins = numbers * self._length
        firsts = begins // self._width
        rows, places = counted((begins + self._length - 1) // self._width - firsts + 1)
        documents = firsts[rows] + places
        starts = np.maximum(0, offsets := begins[rows] - documents * self._width)
        return Stretches(rows, documents, starts, np.minimum(self._width, offsets + self._length) - starts)

    def rows_before(self, documents: Numbers) -> Numbers:
        """How many rows start before each of these documents."""
        return np.minimum(self.size, -(-documents * self._width // self._length))


class Concatenated:
    """Documents, joined and cut. The index is where each document starts in the joined stream."""

    def __init__(self, length: int, index: Sequence[Numbers]) -> None:
        self._length, (self._bounds,) = length, index
        self.size = int(self._bounds[-1]) // length

    @staticmethod
    def plan(length: int, pools: Iterable[Numbers], documents: int) -> list[Numbers]:
        bounds, done = np.zeros(documents + 1, np.int64), 1
        for sizes in pools:
            bounds[done : (done := done + len(sizes))] = sizes
        return [bounds.cumsum(out=bounds)]

    def stretches(self, numbers: Numbers) -> Stretches:
        begins, bounds = numbers * self._length, self._bounds
        firsts, lasts = bounds.searchsorted(begins[:, None] + (0, self._length - 1), "right").T - 1
        rows, places = counted(lasts - firsts + 1)
        documents = firsts[rows] + places
        heads, begins = bounds[documents], begins[rows]
        starts = np.maximum(0, begins - heads)
        sizes = np.minimum(bounds[documents + 1], begins + self._length) - heads - starts
        stretches = Stretches(rows, documents, starts, sizes)
        return stretches if sizes.all() else Stretches(*(each[sizes > 0] for each in stretches))

    def rows_before(self, documents: Numbers) -> Numbers:
        return np.minimum(self.size, -(-self._bounds[documents] // self._length))


class BestFit:
    """Whole documents, packed within pools. The index lists the stretches of every row."""

    def __init__(self, length: int, index: Sequence[Numbers]) -> None:
        self._length, (self._documents, self._cuts, self._sizes, self._bounds, self._pools, self._pool_rows) = (
            length,
            index,
        )
        self.size = len(self._bounds) - 1

    @staticmethod
    def plan(length: int, pools: Iterable[Numbers], documents: int) -> list[Numbers]:
        kinds: Any = np.min_scalar_type(documents), np.uint32, np.min_scalar_type(length), np.uint32
        columns: list[list[Numbers]] = [[np.zeros(0, kind)] for kind in kinds]
        firsts, rows = [0], [0]
        for sizes in pools:
            owners, cuts = counted(-(-sizes // length))
            pieces = np.minimum(length, sizes[owners] - cuts * length)
            order, counts = best_fit(pieces, length)
            found = owners[order] + firsts[-1], cuts[order], pieces[order], counts
            for column, values, kind in zip(columns, found, kinds, strict=True):
                column.append(values.astype(kind))
            firsts.append(firsts[-1] + len(sizes))
            rows.append(rows[-1] + len(counts))
        *listed, counts = (np.concatenate(columns.pop(0)) for _ in kinds)
        return [*listed, np.concatenate([[0], counts.cumsum(dtype=np.int64)]), np.array(firsts), np.array(rows)]

    def stretches(self, numbers: Numbers) -> Stretches:
        rows, places = counted(self._bounds[numbers + 1] - (firsts := self._bounds[numbers]))
        at = firsts[rows] + places
        documents, cuts, sizes = (each[at].astype(np.int64) for each in (self._documents, self._cuts, self._sizes))
        return Stretches(rows, documents, cuts * self._length, sizes)

    def rows_before(self, documents: Numbers) -> Numbers:
        """All the rows of a pool count as starting at its first document."""
        return self._pool_rows[self._pools.searchsorted(documents)]
