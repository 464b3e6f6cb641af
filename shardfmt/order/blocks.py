"""A shuffle that reads from only a few shards at a time."""

import numpy as np
from numpy.typing import NDArray

from shardfmt.order.keys import derive_key
from shardfmt.order.permutation import Permutation, Permutations

LANES = 8  # Blocks that a shuffle by blocks reads at a time, by default.


class BlockShuffle:
    """A bijection that shuffles the blocks and each one's records, and reads them in interleaved lanes."""

    def __init__(self, sizes: NDArray[np.int64], key: int, lanes: int = LANES) -> None:
        sizes, self._key, self._lanes = sizes[sizes > 0], key, lanes
        self._blocks = Permutation(len(sizes), key)(np.arange(len(sizes), dtype=np.int64))
        self._firsts, self._sizes = (np.cumsum(sizes) - sizes)[self._blocks], sizes[self._blocks]
        self._bounds = np.concatenate([[0], np.cumsum(self._sizes)])
        short, longer = divmod(int(self._bounds[-1]), lanes)
        self._starts = np.arange(lanes) * short + np.minimum(np.arange(lanes), longer)

    def __call__(self, positions: NDArray[np.int64]) -> NDArray[np.int64]:
        places = self._starts[positions % self._lanes] + positions // self._lanes
        turns = self._bounds[1:].searchsorted(places, "right")
        is_used = np.bincount(turns, minlength=len(self._blocks)) > 0
        keys = [derive_key("block", self._key, block) for block in self._blocks[is_used].tolist()]
        within = Permutations(self._sizes[is_used], np.array(keys, np.uint64))
        return self._firsts[turns] + within((is_used.cumsum() - 1)[turns], places - self._bounds[turns])

    def visits(self) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.int64]]:
        """For the part of each block in each lane: one record of the block, and the part's first and last position."""
        cuts = np.union1d(self._bounds, self._starts)
        lanes = self._starts.searchsorted(cuts[:-1], "right") - 1
        records = self._firsts[self._bounds[1:].searchsorted(cuts[:-1], "right")]
        firsts = (cuts[:-1] - self._starts[lanes]) * self._lanes + lanes
        return records, firsts, firsts + (np.diff(cuts) - 1) * self._lanes
