"""Which records each step of an epoch delivers to one rank. See "Steps and ranks" in `spec/order.md`."""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from shardfmt.arrays import Numbers
from shardfmt.errors import UsageError
from shardfmt.sampling.bucket import BucketOrder
from shardfmt.sampling.epoch import Draws, EpochOrder
from shardfmt.sampling.keys import Keys, derive_key
from shardfmt.sampling.lanes import EVERY_LANE, BlockUses

# Positions that are mapped to records at a time. For one batch alone, each would cost far more.
_FIRST_WINDOW = 2**13
_WINDOW = 2**16

_STAND_IN_TRIES = 63


class RankShare:
    """The records that one rank gets from position `start` of an epoch: every `world_size`th. Threads may share it.

    An *index* counts the rank's own records from 0.
    """

    def __init__(self, order: EpochOrder, start: int = 0) -> None:
        self.order = order
        self.options = order.options
        self.epoch = order.epoch
        self.size = order.size
        self.start = start
        self._ranks = self.options.world_size
        self.lane_sets = self.options.lane_sets
        # Positions are dealt out in rounds of one for each rank. See "Steps and ranks" in spec/order.md.
        lane_set, member = divmod(self.options.rank, self._ranks // self.lane_sets)
        self._place_in_round = member * self.lane_sets + lane_set
        has_own_lanes = self.options.shuffle == "blocks" and self.options.budget is None
        if order.first_draw is not None and has_own_lanes:  # It keeps them across epochs.
            self._place_in_round = (self._place_in_round - order.first_draw - start) % self._ranks
        self.blocks_in_use = self.options.order_lanes // self.lane_sets * order.blocks_per_lane
        self.count = len(range(start + self._place_in_round, self.size, self._ranks))
        self._window = (0, Draws(np.empty(0, np.int64), np.empty(0, np.int64)))  # The first index, and its draws.

    def between(self, first_index: int, end_index: int) -> Draws:
        """Those that exist."""
        end_index = min(end_index, self.count)
        window_start, window = self._window
        if first_index < window_start or end_index > window_start + len(window.records):
            horizon = self.order.horizon(self.start + first_index * self._ranks) // self._ranks
            length = max(end_index - first_index, min(horizon, _WINDOW if first_index else _FIRST_WINDOW))
            indexes = np.arange(first_index, min(first_index + length, self.count), dtype=np.int64)
            window_start = first_index
            window = self.order.at(self._positions(indexes))
            self._window = (window_start, window)
        return window.select(slice(first_index - window_start, end_index - window_start))

    def sample(self, count: int) -> Numbers:
        """About `count` of the rank's records, from all through the pass and in its order."""
        step = max(1, self.count // count)
        while math.gcd(step, self.options.order_lanes) > 1:  # To meet every lane.
            step += 1
        return self.order.sample(self._positions(np.arange(0, self.count, step, dtype=np.int64)))

    def _positions(self, indexes: Numbers) -> Numbers:
        return self.start + self._place_in_round + indexes * self._ranks

    @property
    def records_in_shards(self) -> int:
        """How many records all ranks together take from the shards that this rank reads."""
        return self.count * self._ranks // self.lane_sets

    def block_uses(self) -> BlockUses:
        """Those of this rank, earliest first."""
        uses = self.order.block_uses(self.start)
        is_in_our_lanes = (uses.lanes == EVERY_LANE) | (
            (uses.lanes - self.start - self._place_in_round) % self.lane_sets == 0
        )
        uses = uses.select(is_in_our_lanes & (uses.first_positions < self.size))
        return uses.select(uses.first_positions.argsort(kind="stable"))


class Plan(RankShare):
    """A share cut into steps. Every rank has the same number, and none is empty. `plan_of` makes one."""

    is_filled = False  # Whether the last step is filled up with repeats.

    def __init__(self, order: EpochOrder, start: int = 0) -> None:
        super().__init__(order, start)
        self._batch_size = self.options.batch_size
        self._step_size = self._batch_size * self._ranks
        full_steps, left_over = divmod(self.size - start, self._step_size)
        self.remainder = 0 if self.options.drop_last else left_over  # The positions after the full steps.
        self.steps = full_steps + bool(self.remainder)
        self._last_step_index = (self.steps - 1) * self._batch_size
        self._arrange_last_step()

    def _arrange_last_step(self) -> None:
        """If some ranks would have nothing in the last step, the last two are evened out."""
        if not 0 < self.remainder < self._ranks:
            return
        if self._batch_size == 1 or self.steps == 1:
            raise UsageError(
                f"{self.order.population!r}: {self.size - self.start:,} records cannot give each of {self._ranks} "
                f"ranks the same number of batches of at most {self._batch_size}. Pass drop_last=True to leave out "
                f"the last {self.remainder}."
            )
        shortened_batch = (self._step_size + self.remainder) // (2 * self._ranks)
        self._last_step_index -= self._batch_size - shortened_batch

    def steps_up_to(self, most: int) -> int:
        """`steps`, or `most` if that is less. Unlike `steps`, it never needs the lengths of the whole epoch."""
        return min(self.steps, most)

    def is_last(self, step: int) -> bool:
        return self.steps_up_to(step + 2) == step + 1

    def usual_batch_size(self) -> int:
        return self._batch_size

    def rows_of(self, step: int, first_step: int) -> slice:
        """Where a step's records lie among those of the steps from `first_step` on."""
        first_index = self._first_index(first_step)
        return slice(self._first_index(step) - first_index, self._first_index(step + 1) - first_index)

    def _first_index(self, step: int) -> int:
        return self._last_step_index if step == self.steps - 1 else step * self._batch_size

    def draws(self, step: int, count: int = 1) -> Draws:
        """Those of a step, or of `count` steps in a row."""
        return self.between(self._first_index(step), self._first_index(step + count))

    def position_after(self, step: int) -> int:
        """The position that all ranks have reached once each has taken this step."""
        return self.size if self.is_last(step) else self.start + self._first_index(step + 1) * self._ranks

    def has_room(self, record: int, batch_size: int) -> bool:
        """Whether a batch of this size may have the record as a stand-in."""
        return True

    def job(self, step: int, count: int = 1, upcoming: Numbers | None = None) -> "Job":
        return Job(self, step, count, self.draws(step, count), upcoming)


class FilledPlan(Plan):
    """For a trainer that gathers tensors from all ranks: in each step, every rank has the same number of records.

    The last step is filled up with repeats, which come last when the ranks' batches are joined in the order of the
    ranks. Without a shuffle, all the batches joined in that way are in the epoch's order.
    """

    is_filled = True

    def _arrange_last_step(self) -> None:
        self.count = (self.steps - bool(self.remainder)) * self._batch_size  # `between` adds the last step.

    def _positions(self, indexes: Numbers) -> Numbers:
        if self.options.shuffle:
            return super()._positions(indexes)
        steps, rows = np.divmod(indexes, self._batch_size)
        positions: Numbers = self.start + steps * self._step_size + self.options.rank * self._batch_size + rows
        return positions

    def between(self, first_index: int, end_index: int) -> Draws:
        if end_index <= self.count or not self.remainder:
            return super().between(first_index, end_index)
        last_step = np.empty((2, self.remainder), np.int64)
        for lane_set in range(min(self.lane_sets, self.remainder)):  # An order takes one set's positions at a time.
            positions = np.arange(self.size - self.remainder + lane_set, self.size, self.lane_sets)
            last_step[:, lane_set :: self.lane_sets] = self.order.at(positions)
        batch_size = -(-self.remainder // self._ranks)
        ours = last_step.take(self.options.rank * batch_size + np.arange(batch_size), axis=1, mode="wrap")
        if first_index < self.count:
            ours = np.concatenate([super().between(first_index, self.count), ours], axis=1)
        return Draws(*ours)


class BudgetPlan(Plan):
    """Steps whose sizes follow from the records' lengths. Those are read a pool at a time, when a step needs them."""

    order: BucketOrder

    def __init__(self, order: BucketOrder, start: int, is_filled: bool) -> None:
        RankShare.__init__(self, order, start)
        self.is_filled = is_filled
        self._end = order.steps_end if self.options.drop_last else self.size
        self._bounds = np.array([start], np.int64)  # The positions at which the steps known so far begin and end.

    @cached_property
    def steps(self) -> int:  # type: ignore[override]
        return self.steps_up_to(self.size)

    @cached_property
    def remainder(self) -> int:  # type: ignore[override]
        """The positions of the last step, if the ranks do not get equal numbers of them."""
        return 0 if self._end == self.order.steps_end else self._end - int(self._bounds_up_to(self.size)[-2])

    def steps_up_to(self, most: int) -> int:
        return min(len(self._bounds_up_to(most)) - 1, most)

    def usual_batch_size(self) -> int:
        bounds = self._bounds_up_to(1)
        return max(1, (bounds.item(-1) - self.start) // (max(1, len(bounds) - 1) * self._ranks))

    def has_room(self, record: int, batch_size: int) -> bool:
        terms = self.order.terms
        assert terms
        costs = self.order.unchecked_costs(np.array([record], np.int64), terms)
        return bool(costs[0] <= terms.budget and terms.rounds_that_fit(costs)[0] >= batch_size)

    def _bounds_up_to(self, step: int) -> Numbers:
        """They reach the start of this step, or else the end of the pass."""
        bounds = self._bounds
        while len(bounds) <= step and bounds[-1] < self._end:
            if bounds[-1] < self.order.steps_end:
                bounds = np.concatenate([bounds, self.order.step_ends_after(int(bounds[-1]))])
            if bounds[-1] == self.order.steps_end < self._end:
                bounds = self._with_last_positions(bounds)
            self._bounds = bounds
        return bounds

    def _with_last_positions(self, bounds: Numbers) -> Numbers:
        """Those that do not fill a round join the last step, or else its last round."""
        terms = self.order.terms
        assert terms
        starts = [int(bounds[-2]), int(bounds[-1]) - self._ranks] if len(bounds) > 1 else []
        for start in starts:
            costs = self.order.costs(self.order.at(np.arange(start, self.size)).records, terms)
            if len(costs) <= terms.rounds_that_fit(costs).min() * self._ranks:
                return np.append(bounds[bounds < start], [start, self.size])
        if self.is_filled:
            return np.append(bounds, self.size)
        raise UsageError(
            f"{self.order.population!r}: {self.size - self.start:,} records cannot give each of {self._ranks} ranks "
            f"the same number of batches within the budget and batch_size. Pass drop_last=True to leave out the last "
            f"{self.size - self.order.steps_end}."
        )

    def _first_index(self, step: int) -> int:
        return -((self.start - self._start_of(step)) // self._ranks)

    def _start_of(self, step: int) -> int:
        """A position. For a step after the last, it is where the last ends."""
        bounds = self._bounds
        if step >= len(bounds):
            bounds = self._bounds_up_to(step)
            step = min(step, len(bounds) - 1)
        return bounds.item(step)

    def position_after(self, step: int) -> int:
        position = self._start_of(step + 1)
        return self.size if position == self._end else position

    def draws(self, step: int, count: int = 1) -> Draws:
        last = step + count - 1
        if not (self.is_filled and self.is_last(last) and self.remainder):
            return super().draws(step, count)
        # As in a `FilledPlan`, the repeats come last when the ranks' batches are joined.
        last_step = np.array(self.order.at(np.arange(self.size - self.remainder, self.size)))
        batch_size = -(-self.remainder // self._ranks)
        ours = last_step.take(self.options.rank * batch_size + np.arange(batch_size), axis=1, mode="wrap")
        return Draws(*(np.concatenate([super().draws(step, count - 1), ours], axis=1) if count > 1 else ours))


def plan_of(order: EpochOrder, start: int = 0, is_filled: bool = False) -> Plan:
    """For a pass from position `start`, which the order was made for."""
    if isinstance(order, BucketOrder) and order.terms:
        return BudgetPlan(order, start, is_filled)
    return FilledPlan(order, start) if is_filled else Plan(order, start)


class Job(NamedTuple):
    """What one thread makes at a time: one step, or several in a row."""

    plan: Plan
    first_step: int
    steps: int
    draws: Draws
    upcoming: Numbers | None = None  # Records of later steps that the disk should start on.

    def part(self, index: int) -> "Job":
        """The job of one of its steps, counted from 0."""
        return Job(self.plan, self.first_step + index, 1, self.draws.select(self.rows_of(index)), self.upcoming)

    def rows_of(self, index: int) -> slice:
        """Those of one of its steps, counted from 0."""
        return self.plan.rows_of(self.first_step + index, self.first_step)

    def record_keys(self) -> Keys:
        """The key of each record's randomness."""
        return self.plan.order.record_keys("augment", self.draws.records, self.draws.passes)

    def batch_key(self) -> int:
        """The key of the randomness of its first step. A resume does not change it."""
        options = self.plan.options
        position = self.plan.position_after(self.first_step)
        return derive_key("batch", options.seed, self.plan.epoch, position, options.rank)

    def stand_ins(self, row: int) -> Iterator[int]:
        """The records to try in place of a damaged one, in a job of one step. See "Budgets" in `spec/order.md`."""
        records = self.draws.records.tolist()
        for attempt in range(_STAND_IN_TRIES):
            candidate = self.plan.order.stand_in(records[row], int(self.draws.passes[row]), attempt)
            if self.plan.has_room(candidate, len(records)):
                yield candidate
        if self.plan.options.budget is not None:  # Among the shortest records, hardly any other fits.
            yield from records[row + 1 :] + records[:row]
