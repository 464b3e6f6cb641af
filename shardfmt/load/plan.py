"""Which records each step of an epoch delivers to one rank, as `spec/order.md` defines it."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from shardfmt.errors import UsageError
from shardfmt.load.order_options import OrderSettings
from shardfmt.order.blocks import LANES, BlockShuffle
from shardfmt.order.keys import derive_key
from shardfmt.order.permutation import Permutation
from shardfmt.read.views.view import View
from shardfmt.storage.shards import Numbers

_FIRST_WINDOW, _WINDOW = 2**13, 2**16  # Positions mapped at a time. For one batch alone, each would cost far more.


class Share:
    """The records that one rank gets from position `start` of an epoch: every `world_size`th. Threads may share it."""

    def __init__(self, view: View, options: OrderSettings, epoch: int, start: int = 0) -> None:
        self.epoch, self.start, self.size, self._ranks = epoch, start, len(view), options.world_size
        self._order: Callable[[Numbers], Numbers] | None = None
        self._view, self._seat, self.options = view, options.rank, options
        self.lanes = 1  # Shards that it reads from at a time, unless the shuffle is global.
        if options.shuffle == "blocks":
            self._order = BlockShuffle(view.blocks(), derive_key("blocks", options.seed, epoch))
            groups = math.gcd(LANES, self._ranks)  # Neighbouring ranks, which share a machine, get the same lanes.
            group, member = divmod(options.rank, self._ranks // groups)
            self._seat, self.lanes = member * groups + group, LANES // groups
        elif options.shuffle:
            self._order = Permutation(self.size, derive_key("shuffle", options.seed, epoch))
        self.count = len(range(start + self._seat, self.size, self._ranks))
        self._window: tuple[int, Numbers] = (0, np.empty(0, np.int64))

    def between(self, begin: int, end: int) -> Numbers:
        """The rank's records from its `begin`th to its `end`th, or to its last."""
        end = min(end, self.count)
        first, window = self._window
        if begin < first or end > first + len(window):
            length = max(end - begin, _WINDOW if begin else _FIRST_WINDOW)
            turns = np.arange(begin, min(begin + length, self.count), dtype=np.int64)
            self._window = first, window = begin, self._at(turns)
        return window[begin - first : end - first]

    def sample(self, count: int) -> Numbers:
        """About `count` of the rank's records, from all through the pass and in its order."""
        return self._at(np.arange(0, self.count, self.count // count | 1, dtype=np.int64))  # Odd, to meet every lane.

    def _at(self, turns: Numbers) -> Numbers:
        positions = self.start + self._seat + turns * self._ranks
        return self._order(positions) if self._order else positions

    @property
    def records_in_shards(self) -> int:
        """How many records all ranks together take from the shards that this rank reads."""
        return self.count * self._ranks * self.lanes // (LANES if isinstance(self._order, BlockShuffle) else 1)

    def visits(self) -> tuple[Numbers, Numbers, Numbers]:
        """For each block that the rank reads, earliest first: one of its records, and its first and last position."""
        if isinstance(self._order, BlockShuffle):
            records, firsts, lasts = self._order.visits()
            ours = np.flatnonzero((firsts - self.start - self._seat) % (LANES // self.lanes) == 0)
            ours = ours[np.argsort(firsts[ours])]
            return records[ours], firsts[ours], lasts[ours]
        sizes = self._view.blocks()
        sizes = sizes[sizes > 0]
        records = np.cumsum(sizes) - sizes
        if self._order:
            return records, np.zeros_like(records), np.full_like(records, self.size - 1)
        return records, records, records + sizes - 1


class Plan(Share):
    """A share cut into steps. Every rank has the same number, and none is empty."""

    def __init__(self, view: View, options: OrderSettings, epoch: int, start: int = 0) -> None:
        super().__init__(view, options, epoch, start)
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
        return self.between(self._begin(step), self._begin(step + count))

    def position_after(self, step: int) -> int:
        """The position that all ranks have reached once each has taken this step."""
        return self.size if step == self.steps - 1 else self.start + self._begin(step + 1) * self._ranks

    def job(self, step: int, count: int = 1, upcoming: Numbers | None = None) -> "Job":
        numbers = self.records(step, count)
        return Job(self, step, count, numbers, np.broadcast_to(self.epoch, numbers.shape), upcoming)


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
        return derive_key("augment", self.plan.options.seed, int(self.passes[row]), int(self.numbers[row]))

    def batch_key(self, step: int) -> int:
        """The key of the randomness of one of its steps, counted from 0. A resume does not change it."""
        plan = self.plan
        return derive_key(
            "batch", plan.options.seed, plan.epoch, plan.position_after(self.step + step), plan.options.rank
        )

    def stand_in(self, row: int, attempt: int) -> int:
        """A record to try in place of a damaged one."""
        key = derive_key("replace", self.plan.options.seed, int(self.passes[row]), int(self.numbers[row]), attempt)
        return key % self.plan.size
