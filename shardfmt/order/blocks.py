"""A shuffle that reads from only a few shards at a time."""

import functools

import numpy as np
from numpy.typing import NDArray

from shardfmt.order.keys import derive_key
from shardfmt.order.permutation import Permutation

LANES = 8  # Blocks that a shuffle by blocks reads at a time.


class BlockShuffle:
    """A bijection that shuffles the blocks and each one's records, and reads them in `LANES` interleaved lanes."""

    def __init__(self, sizes: NDArray[np.int64], key: int) -> None:
        sizes = sizes[sizes > 0]
        self._blocks = Permutation(len(sizes), key)(np.arange(len(sizes), dtype=np.int64))
        self._firsts = (np.cumsum(sizes) - sizes)[self._blocks]
        self._bounds = np.concatenate([[0], np.cumsum(sizes[self._blocks])])
        self._within = functools.lru_cache(4 * LANES)(
            lambda block: Permutation(int(sizes[block]), derive_key("block", key, block))
        )

    def __call__(self, positions: NDArray[np.int64]) -> NDArray[np.int64]:
        short, longer = divmod(int(self._bounds[-1]), LANES)
        lanes = positions % LANES
        places = lanes * short + np.minimum(lanes, longer) + positions // LANES
        turns = self._bounds[1:].searchsorted(places, "right")
        records = np.empty_like(positions)
        by_turn = np.argsort(turns, kind="stable")
        for rows in np.split(by_turn, np.flatnonzero(np.diff(turns[by_turn])) + 1) if len(turns) else ():
            turn = turns[rows[0]]
            records[rows] = self._firsts[turn] + self._within(int(self._blocks[turn]))(
                places[rows] - self._bounds[turn]
            )
        return records

    def visits(self) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.int64]]:
        """For each stay of a lane in a block: one record of the block, and the stay's first and last position."""
        short, longer = divmod(int(self._bounds[-1]), LANES)
        starts = np.arange(LANES) * short + np.minimum(np.arange(LANES), longer)
        cuts = np.union1d(self._bounds, starts)
        lanes = starts.searchsorted(cuts[:-1], "right") - 1
        records = self._firsts[self._bounds[1:].searchsorted(cuts[:-1], "right")]
        return records, (cuts[:-1] - starts[lanes]) * LANES + lanes, (cuts[1:] - 1 - starts[lanes]) * LANES + lanes
