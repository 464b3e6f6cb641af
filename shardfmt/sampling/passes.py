"""Which epoch each pass takes, and how far it has got.

Each new pass takes the next epoch, also when the last one was cut short. A *peek*, which is a pass that is dropped
after one batch, is the exception: it changes nothing, so ranks still agree when only one of them looks at a batch.
A pass cannot know at its first batch that it is a peek. So it is on trial until it is asked for its second.

`Cursor` is for a loader that runs its own passes. `PassHistory` is for TensorFlow and Keras, which run the passes
themselves, read ahead, and never say when one is dropped.
"""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from shardfmt.errors import UsageError, whole
from shardfmt.sampling.epoch import EpochOrder
from shardfmt.sampling.order_options import OrderOptions
from shardfmt.sampling.plan import Plan, plan_of
from shardfmt.sampling.state import Start, Timeline, group_progress


def _epochs_after_peeks(options: OrderOptions, peeks: int, is_fixed: bool) -> int:
    """By how many epochs a pass is moved on that follows `peeks` peeks in a row.

    A loop that calls `next(iter(loader))` for each step must get new batches. The pass after a single peek has to
    begin with the same batch, for it may be the training run. A chosen epoch must stay, and so must that
    of several ranks, because only one of them may have peeked.
    """
    may_move = options.shuffle and not is_fixed and options.world_size == 1
    return max(0, peeks - 1) if may_move else 0


@dataclass(eq=False)
class Pass:
    """One iteration over a loader. It has delivered the positions from that of `start` up to `position`."""

    order: EpochOrder
    start: Start
    position: int
    is_confirmed: bool = False  # Whether it is known not to be a peek.


class Cursor:
    """A loader calls `begin` for each pass, `reach` for each batch, `confirm` when asked for a second, and `end`."""

    def __init__(self, timeline: Timeline, options: OrderOptions) -> None:
        self.timeline = timeline
        self._options = options
        self._asked_epoch: int | None = None
        self._move_to(Start(options.epoch) if options.state is None else timeline.load(options.state))

    def _move_to(self, start: Start) -> None:
        self._latest = Pass(self.timeline.order(self._options, start), start, start.position)
        self.next_start = start
        self._is_running = False  # Whether `_latest` may deliver more.
        self._on_trial: Pass | None = None
        self._peeks = 0

    @property
    def _shown(self) -> Pass:
        """The pass that a state describes. One on trial does not hide one that is in progress."""
        is_in_progress = self._is_running and self._latest.position < self._latest.order.size
        return self._latest if self._on_trial is None or is_in_progress else self._on_trial

    @property
    def epoch(self) -> int:
        return self._shown.order.epoch

    @property
    def is_in_pass(self) -> bool:
        """Whether the pass that a state describes may deliver more."""
        return (self._is_running or self._on_trial is not None) and self._shown.position < self._shown.order.size

    def whole_epoch(self, options: OrderOptions) -> EpochOrder:
        """The order of the current epoch from its start, with the ranks of `options`."""
        return self.timeline.order(options, Start(self.epoch))

    def steps_in_epoch(self, options: OrderOptions, is_filled: bool = False, leaves_finished: bool = False) -> int:
        """What `len()` gives. With a budget, it is for the epoch of the running pass, or else of the next.

        `leaves_finished` is for a loader that calls `leave_finished_epoch` before a pass.
        """
        epoch = self.epoch
        if options.budget is not None and not self._is_running and self._on_trial is None:
            epoch = self.next_start.epoch + self._skipped_epochs(options)
            epoch += leaves_finished and self._is_at_finished_epoch
        return self.timeline.steps_in_epoch(options, epoch, is_filled)

    def _skipped_epochs(self, options: OrderOptions) -> int:
        start = self.next_start
        return _epochs_after_peeks(options, self._peeks, is_fixed=start.is_chosen or start.position > 0)

    @property
    def _is_at_finished_epoch(self) -> bool:
        return self.next_start.position == self._latest.order.size > 0 and self._asked_epoch != self.next_start.epoch

    def set_epoch(self, epoch: int) -> None:
        """A position that was loaded for this same epoch is kept."""
        self._asked_epoch = whole("epoch", epoch, 0)
        if not (self.next_start.position and epoch == self.next_start.epoch):
            self._move_to(Start(self._asked_epoch, is_chosen=True))

    def leave_finished_epoch(self) -> None:
        """If a state was loaded that has nothing left of its epoch, go on to the next, unless `set_epoch` named it."""
        if self._is_at_finished_epoch:
            self._move_to(Start(self.next_start.epoch + 1, is_chosen=True))

    def begin(self, options: OrderOptions) -> Pass:
        """A new pass, with the ranks of `options`."""
        if self._on_trial is not None:  # Its iterator was kept, but a new one is asked for.
            self.end(self._on_trial)
        start = self.next_start
        skipped = self._skipped_epochs(options)
        order = self.timeline.order(options, Start(start.epoch + skipped) if skipped else start)
        return Pass(order, start, start.position)

    def reach(self, current: Pass, position: int) -> None:
        """Note that the positions before this one were delivered."""
        current.position = position
        if not current.is_confirmed:
            self._on_trial = current
            return
        self._latest = current
        if position == current.order.size:  # Peeks during a pass must not move the one after it.
            self._peeks = 0

    def confirm(self, current: Pass) -> None:
        """Note that a pass is no peek, so that the next one takes another epoch."""
        if current.is_confirmed:
            return
        current.is_confirmed = True
        if self._on_trial is current:
            self._on_trial = None
        if self.next_start is current.start:  # Unless the caller has chosen another meanwhile.
            self.next_start = Start(current.order.epoch + 1)
        self._latest = current
        self._is_running = True
        self._peeks = 0

    def end(self, current: Pass, is_complete: bool = False) -> None:
        """Note that a pass delivers no more. After a complete one, a state is that of the next pass's start."""
        if is_complete:
            self.confirm(current)
            self._move_to(self.next_start)
        elif current is self._on_trial:
            self._on_trial = None
            self._peeks += 1
        elif current is self._latest and self._is_running:
            self._is_running = False
            self._peeks = 0

    def state_dict(self) -> dict[str, Any]:
        return self.timeline.save(self._shown.order, self._shown.position)

    def state_of_next_pass(self) -> dict[str, Any]:
        return self.timeline.save(self.timeline.order(self._options, self.next_start), self.next_start.position)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._move_to(self.timeline.load(state))

    def group_progress(self) -> dict[str, dict[str, float]]:
        return group_progress(self._shown.order, self._shown.position)


class PassHistory:
    """The framework keeps the number of the next epoch, and this says how each pass changes it.

    `first` is the plan of the first pass, which a state can make short, and `steps` the length of the others.
    If `steps_vary`, which only a budget causes, that is the length of one of them.
    """

    def __init__(self, timeline: Timeline, options: OrderOptions, start: Start) -> None:
        self._timeline = timeline
        self._options = options
        first = plan_of(timeline.order(options, start), start.position)
        self.first = first
        self.plan: Callable[[int], Plan] = functools.lru_cache(4)(self._new_plan)
        self.steps_vary = timeline.steps_vary(options)
        self.steps = self.plan(first.epoch + (first.start > 0 or not self.steps_vary)).steps
        self.steps_vary |= options.budget is not None and first.steps > self.steps
        self._resumed_epoch = first.epoch if first.start else None
        self._has_tried_resumed_pass = False
        self._chosen_epoch: int | None = None
        self._peeked_epoch = first.epoch
        self._peeks = 0
        self._is_running = False  # Whether a pass has got beyond its first step, and not to its last.
        self._was_cut_short = False
        self._counted_from: int | None = None  # The first epoch since a pass was last cut short.
        self._first_counted_epoch = first.epoch  # Until a pass has got beyond its first step.
        self._has_begun_training = False
        self._evaluated_epochs: set[int] = set()
        self._steps_read: dict[int, int] = {}  # By epoch.
        self._latest_read = (first.order, first.start)

    def _new_plan(self, epoch: int) -> Plan:
        return self.first if epoch == self.first.epoch else plan_of(self._timeline.order(self._options, Start(epoch)))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "plan"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.plan = functools.lru_cache(4)(self._new_plan)

    def count_from(self, epoch: int) -> None:
        """Have `state_after` count from the pass that is about to take this epoch."""
        self._first_counted_epoch = epoch
        self._counted_from = None
        self._is_running = False
        self._was_cut_short = False
        self._peeks = 0

    def note_training(self, next_epoch: int) -> None:
        """Call it before each pass of `fit`. The passes before the first of them were no steps of training."""
        if not self._has_begun_training:
            self._has_begun_training = True
            self.count_from(next_epoch)

    def note_use(self, epoch: int, is_evaluation: bool) -> None:
        """An epoch that an evaluation takes has no steps for `state_after`."""
        if is_evaluation:
            self._evaluated_epochs.add(epoch)
        else:
            self._evaluated_epochs.discard(epoch)

    def _counted_plan(self, epoch: int, later_passes: int = 0) -> Plan:
        """That of the first pass from `epoch` on that counts, or of a later one."""
        target = epoch + later_passes
        for evaluated in sorted(self._evaluated_epochs):
            if self._has_begun_training and epoch <= evaluated <= target:
                target += 1
        return self.plan(target)

    def choose(self, epoch: int) -> None:
        self._chosen_epoch = epoch
        self._peeks = 0

    def begin(self, next_epoch: int) -> int:
        """The epoch of a pass that is asked for its first step. It counts as a peek until it delivers a second."""
        epoch = self.coming_epoch(next_epoch)
        self._peeks = 1 + (self._peeks if next_epoch == self._peeked_epoch else 0)
        self._peeked_epoch = next_epoch
        return epoch

    def coming_epoch(self, next_epoch: int) -> int:
        """What `begin` would give."""
        peeks = self._peeks if next_epoch == self._peeked_epoch else 0
        is_fixed = next_epoch in (self._resumed_epoch, self._chosen_epoch)
        return next_epoch + _epochs_after_peeks(self._options, peeks, is_fixed)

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
        """For `group_progress` and `state_after`. Steps may be read out of order."""
        latest_order, latest_position = self._latest_read
        if not step or plan.epoch != latest_order.epoch or plan.position_after(step) > latest_position:
            self._latest_read = (plan.order, plan.position_after(step))
        self._steps_read[plan.epoch] = max(self._steps_read.get(plan.epoch, 0), step + 1)

    def group_progress(self) -> dict[str, dict[str, float]]:
        return group_progress(*self._latest_read)

    def state_after(self, steps: int, *, ends_epochs: bool = False) -> dict[str, Any]:
        """What a loader's `state_dict()` would give after this many steps from the start, counted across epochs.

        With `ends_epochs`, the state after an epoch's last step is that of the next epoch's start.
        """
        steps = whole("steps", steps, 0)
        plan = self._counted_plan(self._first_counted_epoch if self._counted_from is None else self._counted_from)
        while self.steps_vary and self.steps and steps > plan.steps:
            steps -= plan.steps
            plan = self._counted_plan(plan.epoch + 1)
        if steps > plan.steps and self.steps:
            whole_epochs, step = divmod(steps - plan.steps - 1, self.steps)
            plan = self._counted_plan(plan.epoch + 1, whole_epochs)
            steps = step + 1
        if self._was_cut_short and steps > self._steps_read.get(plan.epoch, 0):
            raise UsageError(
                "state_after counts the steps of whole passes, but passes over this data set were cut short, as by "
                "take(). For shorter epochs that resume, give the data set an epoch_size."
            )
        if ends_epochs and steps == plan.steps:
            plan = self.plan(plan.epoch + 1)
            steps = 0
        return self._timeline.save(plan.order, plan.position_after(steps - 1) if steps and plan.steps else plan.start)
