"""Which group each position of a mixture takes, and how many records that group gave before it."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from shardfmt.order.keys import derive_key, subkey
from shardfmt.order.lanes import Integers

RUN = 1024
_RUN_BITS, _TIME_BITS = 10, 20
_CELLS = 2**15  # Draws, or pairs of a run and a group, that are worked on at a time. More would leave the CPU's cache.


def group_keys(seed: int, names: Iterable[str]) -> NDArray[np.uint64]:
    """A group's shuffles follow from its name, so they stay as they are when other groups come and go."""
    return np.array([derive_key("group", seed, xxh3_64_intdigest(name.encode())) for name in names], np.uint64)


class Pattern:
    """The groups' turns in any number of lanes, for positive `weights`. A *turn* is a position within one lane."""

    def __init__(self, weights: Sequence[float], key: int) -> None:
        self._groups, self._key = len(weights), np.array([key], np.uint64)
        sums = np.zeros(1 << (len(weights) - 1).bit_length())
        sums[: len(weights)] = np.divide(weights, max(weights))
        self._fractions: list[NDArray[np.uint64]] = []  # For each level of a binary tree, the left children's shares.
        filled = len(weights)
        while len(sums) > 1:
            left, sums = sums[::2], sums[::2] + sums[1::2]
            shares = np.floor(left / np.where(sums > 0, sums, 1) * 2**32 + 0.5).clip(1, 2**32 - 1)
            shares[filled // 2 :] = 2**32  # These have no right child.
            self._fractions.insert(0, shares.astype(np.uint64))
            filled = -(-filled // 2)

    def quotas(self, runs: Integers) -> Integers:
        """For each of `runs`, a row with each group's turns in all the runs before it."""
        totals, low = (runs.astype(np.uint64) * np.uint64(RUN))[:, None], np.uint64(32)
        for shares in self._fractions:
            left = (totals >> low) * shares + ((totals & np.uint64(2**32 - 1)) * shares + np.uint64(2**31) >> low)
            totals = np.stack([left, totals - left], axis=2).reshape(len(runs), -1)
        return totals[:, : self._groups].astype(np.int64)

    def __call__(self, lanes: Integers, turns: Integers) -> tuple[Integers, Integers]:
        """The group at each turn, and that group's earlier turns in the lane. Turns are in rising order."""
        groups, counts = np.empty((2, len(turns)), np.int64)
        runs = turns >> _RUN_BITS
        new_run = np.diff(runs, prepend=-1) != 0
        starts, ranks = np.flatnonzero(new_run), new_run.cumsum() - 1
        used = np.flatnonzero(np.bincount(lanes))
        places = used.searchsorted(lanes) if len(used) > 1 else np.zeros_like(lanes)
        step = max(1, _CELLS // (max(RUN, self._groups) * max(1, len(used))))
        for first in range(0, len(starts), step):
            rows = slice(starts[first], starts[first + step] if first + step < len(starts) else None)
            some = runs[starts[first : first + step]]
            groups[rows], counts[rows] = self._draw(
                some.repeat(len(used)),
                np.tile(used, len(some)),
                (ranks[rows] - first) * len(used) + places[rows],
                turns[rows] & RUN - 1,
            )
        return groups, counts

    def counts(self, lanes: Integers, turns: Integers) -> Integers:
        """For each of `lanes`, a row with each group's turns before the given one."""
        runs = turns >> _RUN_BITS
        rows, slots = np.nonzero(np.arange(RUN) < (turns & RUN - 1)[:, None])
        counts = self.quotas(runs)
        np.add.at(counts, (rows, self._draw(runs, lanes, rows, slots)[0]), 1)
        return counts

    def _draw(self, runs: Integers, lanes: Integers, rows: Integers, slots: Integers) -> tuple[Integers, Integers]:
        """Arrange each run of a lane, and look up `slots` in the runs that `rows` name.

        A group with m turns has one at a random time in each m-th of the run, so any stretch has nearly exact shares.
        The run is then rotated at random, so that no rank meets one group more often than another rank does.
        """
        bounds, places = np.unique(np.append(runs, runs + 1), return_inverse=True)
        before, after = self.quotas(bounds)[places].reshape(2, -1)
        sizes = after - before
        firsts = sizes.cumsum() - sizes
        cells = np.arange(len(sizes)).repeat(sizes)  # The run and group of each draw.
        keys = subkey(subkey(self._key, runs), lanes)
        draws = np.arange(RUN, dtype=np.uint32)
        jitter = subkey(keys[:, None], draws) >> np.uint64(64 - _TIME_BITS)
        index = (np.arange(len(cells)) - firsts.take(cells)).astype(np.uint32)
        times = (index << _TIME_BITS | jitter.ravel().astype(np.uint32)) // sizes.astype(np.uint32).take(cells)
        times = times.reshape(-1, RUN) << _RUN_BITS | draws
        ordered = np.sort(times, axis=1)
        rotations = (subkey(keys, np.array([RUN])) % np.uint64(RUN)).astype(np.int64)
        is_wrapped = times < ordered[np.arange(len(runs)), rotations][:, None]
        wrapped = np.diff(np.concatenate([[0], is_wrapped.cumsum()])[np.append(firsts, len(cells))])
        starts = rows << _RUN_BITS
        drawn = starts + (ordered.take(starts + (slots + rotations.take(rows) & RUN - 1)) & RUN - 1)
        cell = cells.take(drawn)
        counts = drawn + (before - firsts - wrapped).take(cell) + is_wrapped.take(drawn) * sizes.take(cell)
        return cell - rows * self._groups, counts
