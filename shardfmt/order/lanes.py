"""The passes of a mixture's groups by blocks. A lane keeps the same blocks in every pass, and so its downloads."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from shardfmt.order.keys import subkey
from shardfmt.order.permutation import Permutations

Integers = NDArray[np.int64]


def counted(sizes: Integers) -> tuple[Integers, Integers]:
    """For runs of these lengths laid end to end: the run of each element, and its number within the run."""
    runs = np.arange(len(sizes)).repeat(sizes)
    return runs, np.arange(len(runs)) - (sizes.cumsum() - sizes)[runs]


class BlockRows:
    """Each group's blocks in a shuffled row, with the rows laid end to end. No block is empty."""

    def __init__(self, blocks: Sequence[Integers], keys: NDArray[np.uint64]) -> None:
        self.keys, self.lengths = keys, np.array(list(map(len, blocks)), np.int64)
        self.sizes = np.array([each.sum() for each in blocks], np.int64)
        self.heads, self.starts = self.lengths.cumsum() - self.lengths, self.sizes.cumsum() - self.sizes
        sizes = np.concatenate(blocks)
        groups, places = counted(self.lengths)
        self.blocks = Permutations(self.lengths, keys)(groups, places)  # The block in each place, within its group.
        order = self.heads[groups] + self.blocks
        self.firsts = (sizes.cumsum() - sizes)[order] - self.starts[groups]
        self.bounds = np.concatenate([[0], sizes[order].cumsum()])


class LanePasses:
    """Some passes of some groups. Each row is cut into lanes, and a *piece* is the part of a block in one lane."""

    def __init__(self, rows: BlockRows, groups: Integers, passes: Integers, lanes: int) -> None:
        self._lanes, sizes = lanes, rows.sizes[groups]
        self._begins = passes * sizes
        self._skips = (np.arange(lanes) - self._begins[:, None]) % lanes  # Where each lane first comes in each pass.
        lengths = (sizes[:, None] - self._skips + lanes - 1) // lanes
        self._lane_starts = lengths.cumsum() - lengths.ravel()
        shifts = self._lane_starts[::lanes] - rows.starts[groups]
        owners, places = counted(rows.lengths[groups])
        block_starts = rows.bounds[rows.heads[groups][owners] + places] + shifts[owners]
        cuts = np.union1d(np.append(block_starts, sizes.sum()), self._lane_starts)
        homes = self._lane_starts.searchsorted(cuts[:-1], "right") - 1
        in_row = cuts[:-1] - shifts[homes // lanes]
        places = rows.bounds.searchsorted(in_row, "right") - 1
        keys = subkey(subkey(rows.keys[groups], passes)[homes // lanes], rows.blocks[places] * lanes + homes % lanes)
        order = np.lexsort((keys, homes))
        self._homes, self._keys, self._sizes = homes[order], keys[order], np.diff(cuts)[order]
        self._firsts = (rows.firsts[places] + in_row - rows.bounds[places])[order]
        self._starts = self._sizes.cumsum() - self._sizes

    def __call__(self, which: Integers, offsets: Integers) -> Integers:
        """The record at each offset of the pass that `which` names, by its number within its group."""
        lanes = (self._begins[which] + offsets) % self._lanes
        places = self._lane_starts[which * self._lanes + lanes] + offsets // self._lanes
        pieces = self._starts.searchsorted(places, "right") - 1
        is_used = np.bincount(pieces, minlength=len(self._sizes)) > 0
        within = Permutations(self._sizes[is_used], self._keys[is_used])
        records: Integers = self._firsts[pieces] + within((is_used.cumsum() - 1)[pieces], places - self._starts[pieces])
        return records

    def visits(self) -> tuple[Integers, Integers, Integers, Integers]:
        """For each piece: its pass as for `which`, one of its records, and its first and last offset in the pass."""
        firsts = self._skips.ravel()[self._homes] + (self._starts - self._lane_starts[self._homes]) * self._lanes
        return self._homes // self._lanes, self._firsts, firsts, firsts + (self._sizes - 1) * self._lanes
