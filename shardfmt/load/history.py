"""The passes of a data set that a framework iterates, and reads ahead, by itself. The rules are those of `cursor`."""

import copy
import functools
from collections.abc import Callable
from typing import Any

from shardfmt.errors import UsageError, whole
from shardfmt.load.cursor import Cursor, epochs_after_peeks
from shardfmt.load.order_options import OrderSettings
from shardfmt.load.plan import Plan


class PassHistory:
    """The framework keeps the number of the next epoch, and this says how each pass changes it.

    `first` is the plan of the first pass, which a state can make short, and `steps` the length of the others.
    """

    def __init__(self, cursor: Cursor, options: OrderSettings) -> None:
        self._cursor = cursor
        self._options = options
        first_pass = cursor.begin(options)
        self.first = first = Plan(first_pass.order, first_pass.start)
        self.plan: Callable[[int], Plan] = functools.lru_cache(4)(
            lambda epoch: first if epoch == first.epoch else Plan(cursor.order(options, epoch))
        )
        self.steps = self.plan(first.epoch + 1).steps
        self._resumed_epoch = first.epoch if first.start else None
        self._has_tried_resumed_pass = False
        self._chosen_epoch: int | None = None
        self._peeked_epoch = first.epoch
        self._peeks = 0
        self._is_running = False  # Whether a pass has got beyond its first step, and not to its last.
        self._was_cut_short = False
        self._counted_from: int | None = None  # The first epoch since a pass was last cut short.
        self._steps_read: dict[int, int] = {}  # By epoch.

    def choose(self, epoch: int) -> None:
        self._chosen_epoch = epoch
        self._peeks = 0

    def begin(self, next_epoch: int) -> int:
        """The epoch of a pass that is asked for its first step. It counts as a peek until it delivers a second."""
        peeks = self._peeks if next_epoch == self._peeked_epoch else 0
        is_fixed = next_epoch in (self._resumed_epoch, self._chosen_epoch)
        epoch = next_epoch + epochs_after_peeks(self._options, peeks, is_fixed)
        self._peeked_epoch = next_epoch
        self._peeks = peeks + 1
        return epoch

    def deliver(self, epoch: int, step: int, next_epoch: int) -> int:
        """Note that a pass delivers a step. Only its second and its last matter. Gives the next epoch from now on."""
        steps = self.plan(epoch).steps
        if step == min(1, steps - 1):
            if self._is_running or self._counted_from is None:
                self._was_cut_short |= self._is_running
                self._counted_from = epoch
            self._is_running = True
            self._peeks = 0
            # Behind a `prefetch`, a peek takes several steps. Keras peeks, and must not use up a resumed epoch.
            is_spared = epoch == self._resumed_epoch and not self._has_tried_resumed_pass
            self._has_tried_resumed_pass |= is_spared
            next_epoch = next_epoch if is_spared else epoch + 1
        if step == steps - 1:
            self._is_running = False
            self._peeks = 0
            next_epoch = epoch + 1
        return next_epoch

    def note_read(self, plan: Plan, step: int) -> None:
        """For the counts of a mixture, and for `state_after`. Steps may be read out of order."""
        position = plan.position_after(step)
        if not step or plan.epoch != self._cursor.epoch or position > self._cursor.position:
            self._cursor.show(plan.order, position)
        self._steps_read[plan.epoch] = max(self._steps_read.get(plan.epoch, 0), step + 1)

    def state_after(self, steps: int, *, ends_epochs: bool = False) -> dict[str, Any]:
        """What a loader's `state_dict()` would give after this many steps from the start, counted across epochs."""
        steps = whole("steps", steps, 0)
        plan = self.first if self._counted_from is None else self.plan(self._counted_from)
        if steps > plan.steps and self.steps:
            epochs, step = divmod(steps - plan.steps - 1, self.steps)
            plan = self.plan(plan.epoch + 1 + epochs)
            steps = step + 1
        if self._was_cut_short and steps > self._steps_read.get(plan.epoch, 0):
            raise UsageError(
                "state_after counts the steps of whole passes, but passes over this data set were cut short, as by "
                "take(). For shorter epochs that resume, give the data set an epoch_size."
            )
        if ends_epochs and steps == plan.steps:
            plan = self.plan(plan.epoch + 1)
            steps = 0
        cursor = copy.copy(self._cursor)
        cursor.show(plan.order, plan.position_after(steps - 1) if steps and plan.steps else plan.start)
        return cursor.state_dict()
