"""Which records each step of an epoch delivers to one rank, as `spec/order.md` defines it."""

import math
from typing import NamedTuple

import numpy as np

from shardfmt.errors import UsageError
from shardfmt.load.epoch import Epoch
from shardfmt.order.keys import derive_key
from shardfmt.storage.shards import Numbers

_FIRST_WINDOW, _WINDOW = 2**13, 2**16  # Positions mapped at a time. For one batch alone, each would cost far more.


class Share:
    """The records that one rank gets from position `start` of an epoch: every `world_size`th. Threads may share it."""

    def __init__(self, order: Epoch, start: int = 0) -> None:
        self.order, self.options, self.start, self.epoch, self.size = (
            order,
            order.options,
            start,
            order.number,
            order.size,
        )
        self._ranks = ranks = self.options.world_size
        self.sets = math.gcd(self.options.order_lanes, ranks)  # Of neighbouring ranks, which read the same lanes.
        home, member = divmod(self.options.rank, ranks // self.sets)
        self._seat = member * self.sets + home
        if order.origin is not None and self.options.shuffle == "blocks":  # It keeps its lanes from epoch to epoch.
            self._seat = (self._seat - order.origin - start) % ranks
        self.lanes = self.options.order_lanes // self.sets * order.width  # Blocks that it reads from at a time.
        self.count = len(range(start + self._seat, self.size, ranks))
        self._window: tuple[int, Numbers, Numbers] = (0, np.empty(0, np.int64), np.empty(0, np.int64))

    def between(self, begin: int, end: int) -> tuple[Numbers, Numbers]:
        """The rank's records from its `begin`th to its `end`th, or to its last, and their passes."""
        end = min(end, self.count)
        first, records, passes = self._window
        if begin < first or end > first + len(records):
            horizon = self.order.horizon(self.start + begin * self._ranks) // self._ranks
            length = max(end - begin, min(horizon, _WINDOW if begin else _FIRST_WINDOW))
            turns = np.arange(begin, min(begin + length, self.count), dtype=np.int64)
            self._window = first, records, passes = begin, *self.order.at(self._positions(turns))
        return records[begin - first : end - first], passes[begin - first : end - first]

    def sample(self, count: int) -> Numbers:
        """About `count` of the rank's records, from all through the pass and in its order."""
        step = max(1, self.count // count)
        while math.gcd(step, self.options.order_lanes) > 1:  # To meet every lane.
            step += 1
        return self.order.sample(self._positions(np.arange(0, self.count, step, dtype=np.int64)))

    def _positions(self, turns: Numbers) -> Numbers:
        return self.start + self._seat + turns * self._ranks

    @property
    def records_in_shards(self) -> int:
        """How many records all ranks together take from the shards that this rank reads."""
        return self.count * self._ranks // self.sets

    def visits(self) -> tuple[Numbers, Numbers, Numbers]:
        """For each block that the rank reads, earliest first: one of its records, and its first and last position."""
        records, lanes, firsts, lasts = self.order.visits(self.start)
        is_ours = (lanes == -1) | ((lanes - self.start - self._seat) % self.sets == 0)
        ours = np.flatnonzero(is_ours & (firsts < self.size))
        ours = ours[np.argsort(firsts[ours], kind="stable")]
        return records[ours], firsts[ours], lasts[ours]


class Plan(Share):
    """A share cut into steps. Every rank has the same number, and none is empty."""

    def __init__(self, order: Epoch, start: int = 0) -> None:
        super().__init__(order, start)
        options, view = order.options, order.view
        self._batch_size = size = options.batch_size
        left, full = self.size - start, size * self._ranks
        self.steps = left // full if options.drop_last else -(-left // full)
        self._last = (self.steps - 1) * size  # Where the last step begins, in a rank's own count.
        if 0 < left % full < self._ranks and not options.drop_last:  # Some ranks would have nothing in the last step.
            if size == 1 or self.steps == 1:
                raise UsageError(
                    f"{view!r}: {left:,} records cannot give each of {self._ranks} ranks the same number of batches "
                    f"of at most {size}. Pass drop_last=True to leave out the last {left % full}."
                )
            self._last -= size - (full + left % full) // (2 * self._ranks)

    def _begin(self, step: int) -> int:
        return self._last if step == self.steps - 1 else step * self._batch_size

    def records(self, step: int, count: int = 1) -> Numbers:
        """Those of a step, or of `count` steps in a row."""
        return self.between(self._begin(step), self._begin(step + count))[0]

    def position_after(self, step: int) -> int:
        """The position that all ranks have reached once each has taken this step."""
        return self.size if step == self.steps - 1 else self.start + self._begin(step + 1) * self._ranks

    def job(self, step: int, count: int = 1, upcoming: Numbers | None = None) -> "Job":
        return Job(self, step, count, *self.between(self._begin(step), self._begin(step + count)), upcoming)


class FilledPlan(Plan):
    """For a trainer that gathers tensors from all ranks: in each step, every rank has the same number of records.

    The last step is filled up with repeats, which come last when the ranks' batches are joined in the order of the
    ranks. Without a shuffle, all the batches joined in that way are in the epoch's order.
    """

    def __init__(self, order: Epoch, start: int = 0) -> None:
        Share.__init__(self, order, start)
        self._batch_size = self.options.batch_size
        full_steps, left = divmod(self.size - start, self._batch_size * self._ranks)
        self.remainder: int = 0 if self.options.drop_last else left  # The records of the last step that are no repeats.
        self.steps = full_steps + bool(self.remainder)
        self.count = full_steps * self._batch_size
        self._last = (self.steps - 1) * self._batch_size

    def _positions(self, turns: Numbers) -> Numbers:
        if self.options.shuffle:
            return super()._positions(turns)
        steps, rows = np.divmod(turns, self._batch_size)
        positions: Numbers = self.start + (steps * self._ranks + self.options.rank) * self._batch_size + rows
        return positions

    def between(self, begin: int, end: int) -> tuple[Numbers, Numbers]:
        if end <= self.count or not self.remainder:
            return super().between(begin, end)
        last_step = np.empty((2, self.remainder), np.int64)
        for lanes in range(min(self.sets, self.remainder)):  # An order takes the positions of one set at a time.
            positions = np.arange(self.size - self.remainder + lanes, self.size, self.sets)
            last_step[:, lanes :: self.sets] = self.order.at(positions)
        rows = -(-self.remainder // self._ranks)
        ours = last_step.take(self.options.rank * rows + np.arange(rows), axis=1, mode="wrap")
        if begin < self.count:
            ours = np.concatenate([super().between(begin, self.count), ours], axis=1)
        return ours[0], ours[1]


class Job(NamedTuple):
    """One step, or several full ones in a row."""

    plan: Plan
    step: int
    steps: int
    numbers: Numbers
    passes: Numbers  # For each record, how often its group was read through before: the epoch, outside a mixture.
    upcoming: Numbers | None = None  # Records of later steps that the disk should start on.

    def part(self, step: int) -> "Job":
        """The job of one of its steps, counted from 0."""
        rows = slice(step * self.plan.options.batch_size, (step + 1) * self.plan.options.batch_size)
        return Job(self.plan, self.step + step, 1, self.numbers[rows], self.passes[rows], self.upcoming)

    def record_key(self, row: int) -> int:
        """The key of a record's randomness."""
        return self.plan.order.key("augment", int(self.numbers[row]), int(self.passes[row]))

    def batch_key(self, step: int) -> int:
        """The key of the randomness of one of its steps, counted from 0. A resume does not change it."""
        plan = self.plan
        return derive_key(
            "batch", plan.options.seed, plan.epoch, plan.position_after(self.step + step), plan.options.rank
        )

    def stand_in(self, row: int, attempt: int) -> int:
        """A record to try in place of a damaged one."""
        return self.plan.order.stand_in(int(self.numbers[row]), int(self.passes[row]), attempt)
