"""`bucket_by`: each step gets records of similar length. See "Buckets" in `spec/order.md`.

The order beneath is cut into *pools* of consecutive positions. A pool's records are sorted by length and cut into
steps, and those steps are shuffled.
"""

import math
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from shardfmt.arrays import Numbers
from shardfmt.sampling.epoch import Draws, EpochOrder
from shardfmt.sampling.keys import derive_key, subkeys
from shardfmt.sampling.lanes import BlockUses


class Lengths(Protocol):
    """What records are sorted by."""

    is_audio: bool

    def __call__(self, records: Numbers, by_duration: bool) -> NDArray[Any]: ...


class Pool(NamedTuple):
    start: int
    end: int
    step_size: int  # The positions in a step of all ranks, when the pool was opened.
    beneath: EpochOrder
    by_duration: bool = True  # For audio. A pool that release 0.2 opened was sorted by the files' sizes.


def pool_size(step_size: int) -> int:
    return step_size * min(512, max(8, 2**20 // step_size))


class BucketOrder(EpochOrder):
    """For a pass that begins at `start`. A pool that was open at a resume is finished as it was made."""

    def __init__(self, beneath: EpochOrder, lengths: Lengths, start: int, open_pool: Pool | None) -> None:
        super().__init__(beneath.population, beneath.options, beneath.epoch)
        self.beneath = beneath
        self.lengths = lengths
        self.size = beneath.size
        self.first_draw = beneath.first_draw
        self.blocks_per_lane = beneath.blocks_per_lane
        self._open_pool = open_pool
        self._step_size = self.options.batch_size * self.options.world_size
        self._new_from = open_pool.end if open_pool else start
        # Whole pools must begin where steps do, so a short one may come first.
        self._whole_from = self._new_from + (start - self._new_from) % self._step_size
        self._sorted: dict[tuple[int, int], Draws] = {}  # The latest two, by a pool's start and its first offset.

    def pool_at(self, position: int) -> Pool:
        if self._open_pool and position < self._new_from:
            return self._open_pool
        if position < self._whole_from:
            start = self._new_from
            end = self._whole_from
        else:
            start = position - (position - self._whole_from) % pool_size(self._step_size)
            end = start + pool_size(self._step_size)
        return Pool(start, min(end, self.size), self._step_size, self.beneath)

    def at(self, positions: Numbers) -> Draws:
        """Only the lanes of the rank that has these positions are sorted, and so read."""
        stride = math.gcd(self.options.order_lanes, self.options.world_size)
        draws = Draws(np.empty(len(positions), np.int64), np.empty(len(positions), np.int64))
        first_row = 0
        while first_row < len(positions):
            pool = self.pool_at(int(positions[first_row]))
            rows = slice(first_row, int(positions.searchsorted(pool.end)))
            offsets = positions[rows] - pool.start
            in_pool = self._sorted_pool(pool, int(offsets[0]) % stride, stride)
            draws.records[rows], draws.passes[rows] = in_pool.select(offsets // stride)
            first_row = rows.stop
        return draws

    def _sorted_pool(self, pool: Pool, first_offset: int, stride: int) -> Draws:
        """The draws at every `stride`th offset of a pool."""
        known = self._sorted
        if (pool.start, first_offset) in known:
            return known[pool.start, first_offset]
        offsets = np.arange(first_offset, pool.end - pool.start, stride)
        unsorted = pool.beneath.at(pool.start + offsets)
        lengths = self.lengths(unsorted.records, pool.by_duration)

        # Offsets that do not fill a step keep their records, or `drop_last` would always leave out the longest.
        full_steps = (pool.end - pool.start) // pool.step_size
        key = derive_key("buckets", self.options.seed, self.epoch, pool.start)
        bucket_of_step = np.append(subkeys(key, full_steps).argsort(kind="stable"), full_steps)
        steps = offsets // pool.step_size
        lanes = offsets % self.options.order_lanes
        by_bucket = np.lexsort((bucket_of_step[steps], lanes))
        by_length = np.lexsort((lengths, steps == full_steps, lanes))
        rows = np.empty(len(offsets), np.int64)
        rows[by_bucket] = by_length

        draws = unsorted.select(rows)
        self._sorted = dict(list(known.items())[-1:]) | {(pool.start, first_offset): draws}
        return draws

    def sample(self, positions: Numbers) -> Numbers:
        return self.beneath.sample(positions[positions >= self._new_from] if self._open_pool else positions)

    def horizon(self, position: int) -> int:
        return self.pool_at(position).end - position

    def block_uses(self, start: int) -> BlockUses:
        """A pool's lengths are read at its first step, and its records come at any of its steps."""
        parts = [self.beneath.block_uses(max(start, self._new_from))]
        if self._open_pool:
            earlier = self._open_pool.beneath.block_uses(self._open_pool.start)
            earlier = earlier.select(earlier.first_positions < self._new_from)
            parts.append(earlier._replace(last_positions=np.minimum(earlier.last_positions, self._new_from - 1)))
        uses = BlockUses.joined(parts)
        firsts = [self.pool_at(max(start, first)).start for first in uses.first_positions.tolist()]
        lasts = [self.pool_at(last).end - 1 if last >= start else last for last in uses.last_positions.tolist()]
        return BlockUses(uses.records, uses.lanes, np.array(firsts, np.int64), np.array(lasts, np.int64))

    def record_key(self, purpose: str, record: int, pass_number: int, *more: int) -> int:
        return self.beneath.record_key(purpose, record, pass_number, *more)

    def stand_in(self, record: int, pass_number: int, attempt: int) -> int:
        return self.beneath.stand_in(record, pass_number, attempt)
