"""`bucket_by`: each step gets records of similar length. See "Buckets" in `spec/order.md`.

The order beneath is cut into *pools* of consecutive positions. A pool's records are sorted by length and cut into
steps, and those steps are shuffled. The steps have one size, or with a `budget`, the sizes that `budget.py` gives.
"""

from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from shardfmt.arrays import Numbers
from shardfmt.sampling.budget import Costs, Cut, Terms, cut_into_steps
from shardfmt.sampling.epoch import Draws, EpochOrder
from shardfmt.sampling.keys import Keys, derive_key, subkeys
from shardfmt.sampling.lanes import BlockUses
from shardfmt.sampling.order_options import OrderOptions


class Lengths(Protocol):
    """What records are sorted by."""

    is_audio: bool
    greatest_cost: float | None  # What `truncate` leaves of a record.

    def refuse_over_budget(self, record: int, cost: float, budget: float) -> None:
        """It returns only if the record is damaged, which is reported at the record's own step."""

    def __call__(self, records: Numbers, by_duration: bool) -> NDArray[Any]: ...


class Pool(NamedTuple):
    start: int
    end: int
    step_size: int  # The positions in a step of all ranks, when the pool was opened. 0 if that was under a budget.
    beneath: EpochOrder
    by_duration: bool = True  # For audio. A pool that release 0.2 opened was sorted by the files' sizes.
    cuts: tuple[Cut, ...] = ()


class _SortedPool(NamedTuple):
    draws: Draws
    step_ends: Numbers  # The positions at which the steps of the pool's last cut end.


_NO_STEPS = np.empty(0, np.int64)


def terms_of(options: OrderOptions, lengths: Lengths) -> Terms | None:
    if options.budget is None:
        return None
    return Terms(options.budget, options.batch_size, options.world_size, lengths.greatest_cost)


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
        self.terms = terms_of(self.options, lengths)
        self._open_pool = open_pool
        self._step_size = self.options.batch_size * self.options.world_size
        if self.terms:
            self._step_size = self.terms.ranks  # Every step is a multiple of it.
            self._open_pool = open_pool and _cut_again(open_pool, Cut(start, self.terms))
        self.steps_end = self.size - (self.size - start) % self._step_size  # Of the last full step, or round.
        self._new_from = open_pool.end if open_pool else start
        # Whole pools must begin where steps do, so a short one may come first.
        self._whole_from = self._new_from + (start - self._new_from) % self._step_size
        self._sorted: dict[tuple[int, int], _SortedPool] = {}  # The latest two, by start and first offset.

    def pool_at(self, position: int) -> Pool:
        if self._open_pool and position < self._new_from:
            return self._open_pool
        if self.terms:
            return self._budget_pool_at(position, self.terms)
        if position < self._whole_from:
            start = self._new_from
            end = self._whole_from
        else:
            start = position - (position - self._whole_from) % pool_size(self._step_size)
            end = start + pool_size(self._step_size)
        return Pool(start, min(end, self.size), self._step_size, self.beneath)

    def _budget_pool_at(self, position: int, terms: Terms) -> Pool:
        """The last pool takes in what does not fill a round, unless `drop_last` would then leave out the shortest."""
        if self.steps_end <= self._whole_from:
            return Pool(self._new_from, self.size, 0, self.beneath)
        if position < self._whole_from:
            return Pool(self._new_from, self._whole_from, 0, self.beneath)
        if position >= self.steps_end and self.options.drop_last:
            return Pool(self.steps_end, self.size, 0, self.beneath)
        position = min(position, self.steps_end - 1)
        start = position - (position - self._whole_from) % terms.pool_size
        end = start + terms.pool_size
        if end >= self.steps_end:
            end = self.steps_end if self.options.drop_last else self.size
        return Pool(start, end, 0, self.beneath, cuts=(Cut(start, terms),))

    def step_ends_after(self, position: int) -> Numbers:
        """With a budget, those in the pool of this position. A round that lies across a pool's end is a step."""
        ends = self._sorted_pool(self.pool_at(position), 0, 1).step_ends
        ends = ends[ends > position]
        return ends if len(ends) else np.array([position + self._step_size], np.int64)

    def unchecked_costs(self, records: Numbers, terms: Terms) -> Costs:
        costs = self.lengths(records, by_duration=True).astype(np.float64)
        return costs if terms.greatest_cost is None else np.minimum(costs, terms.greatest_cost)

    def costs(self, records: Numbers, terms: Terms) -> Costs:
        costs = self.unchecked_costs(records, terms)
        for row in np.flatnonzero(~(costs <= terms.budget)).tolist():
            self.lengths.refuse_over_budget(int(records[row]), float(costs[row]), terms.budget)
            costs[row] = terms.budget
        return costs

    def at(self, positions: Numbers) -> Draws:
        """Only the lanes of the rank that has these positions are sorted, and so read."""
        stride = self.options.lane_sets
        draws = Draws(np.empty(len(positions), np.int64), np.empty(len(positions), np.int64))
        first_row = 0
        while first_row < len(positions):
            pool = self.pool_at(int(positions[first_row]))
            rows = slice(first_row, int(positions.searchsorted(pool.end)))
            offsets = positions[rows] - pool.start
            in_pool = self._sorted_pool(pool, int(offsets[0]) % stride, stride).draws
            draws.records[rows], draws.passes[rows] = in_pool.select(offsets // stride)
            first_row = rows.stop
        return draws

    def _sorted_pool(self, pool: Pool, first_offset: int, stride: int) -> _SortedPool:
        """With the draws at every `stride`th offset of a pool."""
        known = self._sorted
        if (pool.start, first_offset) in known:
            return known[pool.start, first_offset]
        if pool.cuts or not pool.step_size:
            draws, step_ends = self._cut_by_budget(pool)
            made = _SortedPool(draws.select(slice(first_offset, None, stride)), step_ends)
        else:
            made = _SortedPool(self._in_buckets(pool, first_offset, stride), _NO_STEPS)
        self._sorted = dict(list(known.items())[-1:]) | {(pool.start, first_offset): made}
        return made

    def _cut_by_budget(self, pool: Pool) -> _SortedPool:
        draws = self._in_buckets(pool, 0, 1) if pool.step_size else pool.beneath.at(np.arange(pool.start, pool.end))
        step_ends = _NO_STEPS
        if self.terms and not pool.cuts:
            self.costs(draws.records, self.terms)  # It refuses a record that is over the budget.
        for cut in pool.cuts:
            done = cut.start - pool.start
            key = derive_key("budget", self.options.seed, self.epoch, cut.start)
            steps = cut_into_steps(self.costs(draws.records[done:], cut.terms), cut.terms, key)
            draws = draws.select(np.concatenate([np.arange(done), done + steps.rows]))
            step_ends = cut.start + steps.ends
        return _SortedPool(draws, step_ends)

    def _in_buckets(self, pool: Pool, first_offset: int, stride: int) -> Draws:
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
        return unsorted.select(rows)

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

    def record_keys(self, purpose: str, records: Numbers, passes: Numbers, *more: int) -> Keys:
        return self.beneath.record_keys(purpose, records, passes, *more)

    def stand_in(self, record: int, pass_number: int, attempt: int) -> int:
        return self.beneath.stand_in(record, pass_number, attempt)


def _cut_again(pool: Pool, cut: Cut) -> Pool:
    """A pool that was open at a resume keeps its steps if they still fit."""
    last = pool.cuts[-1] if pool.cuts else None
    if last is not None and last.terms == cut.terms and (cut.start - last.start) % cut.terms.ranks == 0:
        return pool
    return pool._replace(cuts=(*pool.cuts, cut))
