"""The `PyDataset` around the core's batches."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

import keras
from shardfmt.arguments import takes
from shardfmt.errors import RangeError, UsageError, quote
from shardfmt.load.options import LoaderOptions
from shardfmt.load.order import timeline_of
from shardfmt.load.pipeline import StepPipeline, report_without_waiting
from shardfmt.load.stages.stage import Batch
from shardfmt.load.threads import batches_of
from shardfmt.read.dataset import PathOrDataset
from shardfmt.sampling.passes import Cursor, PassHistory
from shardfmt.sampling.plan import Plan
from shardfmt.storage.machine import ranks_here

from . import internals


@takes(LoaderOptions)
def dataset(path: PathOrDataset, *, batch_size: int, **options: Any) -> "ShardPyDataset":
    """The batches of `shardfmt.Loader`, with the same options and in the same order, as a `keras.utils.PyDataset`.

    Each epoch of `fit` takes the next epoch. Under a `keras.distribution` of several processes, each is one rank.
    `state_after(steps)` gives the state for `state=` after that many steps, and `stats()` what has been read.
    """
    return ShardPyDataset(StepPipeline(path, LoaderOptions.parse({"batch_size": batch_size, **options})))


class _Passes:
    """The passes of one use of a data set. Keras asks for their steps one by one, and from several iterators."""

    def __init__(self, pipeline: StepPipeline, history: PassHistory) -> None:
        self._pipeline = pipeline
        self.history = history
        self.next_epoch = history.first.epoch
        self.plan = history.first
        self._steps_done = 0
        self._readers: dict[int, Iterator[Any]] = {}  # By the step that each gives next.
        self._is_pass_due = False  # Keras has begun an epoch. With `steps_per_epoch`, the last pass may go on in it.
        self._is_peeking = False
        self._indexed_steps: set[int] = set()  # Those that were asked for by their index.

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_readers": {}}

    def move_to(self, epoch: int) -> None:
        self.next_epoch = epoch
        self.plan = self.history.plan(epoch)

    def follow(self, fit: internals.Fit) -> None:
        """Go on to the epoch that `fit` starts with. A `state` decides instead, unless a backup has gone beyond it."""
        self.history.note_training(self.next_epoch)
        if self._pipeline.options.state is not None and not fit.is_restored:
            return
        epochs_per_pass = math.ceil(self.history.steps / fit.steps_per_epoch) if fit.steps_per_epoch else 1
        epoch = math.ceil(fit.initial_epoch / max(1, epochs_per_pass))
        if epoch > self.next_epoch:
            self.move_to(epoch)
            self.history.count_from(epoch)

    def begin_epoch(self) -> None:
        self._is_pass_due = True
        self._is_peeking = internals.is_building_model()
        self._indexed_steps = set()

    def end_epoch(self, is_called_by_keras: bool) -> None:
        """Move on if the epoch was read by index: by a wrapper, a user's loop, or a loop that `internals` misses."""
        if self._is_peeking or internals.is_resetting():
            self._is_peeking = False
            self._indexed_steps = set()
            return
        if is_called_by_keras:  # A callback may have looked at some batches.
            was_read = self._is_pass_due and len(self._indexed_steps) >= self.plan.steps > 0
        else:
            was_read = len(self._indexed_steps) >= min(2, self.plan.steps) > 0
        if was_read:
            self._is_pass_due = False
            self._indexed_steps = set()
            self.move_to(max(self.next_epoch, self.plan.epoch + 1))

    def begin_pass_if_due(self) -> None:
        if not self._is_pass_due:
            return
        self._is_pass_due = False
        self._readers = {}
        self._steps_done = 0
        self.plan = self.history.plan(self.next_epoch) if self._is_peeking else self._new_plan()

    def coming_steps(self) -> int:
        return self.history.plan(self.history.coming_epoch(self.next_epoch)).steps

    def _new_plan(self) -> Plan:
        return self.history.plan(self.history.begin(self.next_epoch))

    def batch(self, step: int, is_in_order: bool) -> Any:
        plan = self.plan
        if not is_in_order or self._is_peeking:
            self._indexed_steps.add(step)
            return self._pipeline.split_target(_as_arrays(self._pipeline.one_batch(plan.job(step))))
        reader = self._readers.pop(step, None) or self._batches_from(plan, step)
        batch = next(reader)
        self._readers[step + 1] = reader
        if step == self._steps_done and plan is self.plan:  # Keras's spare iterators may read steps again.
            self._note(plan, step)
            self._steps_done += 1
        return batch

    def whole_pass(self) -> Iterator[Any]:
        plan = self._new_plan()
        for step, batch in enumerate(self._batches_from(plan, 0)):
            self._note(plan, step)
            yield batch

    def _batches_from(self, plan: Plan, first_step: int) -> Iterator[Any]:
        for batch in batches_of(self._pipeline, plan, first_step, _as_arrays, ranks_here()):
            self._pipeline.stats.count_batches(1, len(next(iter(batch.values()), ())))
            yield self._pipeline.split_target(batch)

    def _note(self, plan: Plan, step: int) -> None:
        self.history.note_read(plan, step)
        self.next_epoch = self.history.deliver(plan.epoch, step, self.next_epoch)


class ShardPyDataset(keras.utils.PyDataset):  # type: ignore[misc]
    """Under a distribution, Keras gives process `p` of `n` the indices `p`, `p + n` and so on: these are its steps.

    `evaluate` and `predict` have passes of their own, so that they change nothing for `fit`.
    """

    def __init__(self, pipeline: StepPipeline) -> None:
        super().__init__()
        self._pipeline = pipeline
        self._cursor = Cursor(
            timeline_of(pipeline.reader, pipeline.options, pipeline.split_target.targets), pipeline.options
        )
        self._cursor.leave_finished_epoch()  # On JAX, `fit` fails in an epoch that has no steps.
        self._process_count = 1
        self._start_passes(pipeline.options)
        self._evaluating_adapters: set[int] = set()  # By id.
        self._was_shuffled_by_keras = False

    def _start_passes(self, options: LoaderOptions) -> None:
        self._history = PassHistory(self._cursor.timeline, options, self._cursor.next_start)
        self._training = _Passes(self._pipeline, self._history)
        self._evaluation = _Passes(self._pipeline, PassHistory(self._cursor.timeline, options, self._cursor.next_start))

    def _passes_for(self, request: internals.Request) -> _Passes:
        if request.adapter_id is None:
            return self._evaluation if internals.is_evaluating() else self._training
        # By the adapter, because TensorFlow may read ahead for `fit` during its validation.
        return self._evaluation if request.adapter_id in self._evaluating_adapters else self._training

    def _follow_distribution(self) -> None:
        """A distribution may be set after the data set is made."""
        distribution = keras.distribution.distribution()
        count = getattr(distribution, "num_data_shards", 1)
        if not getattr(distribution, "auto_shard_dataset", False) or count == self._process_count:
            return
        options = self._pipeline.options
        if options.world_size > 1:
            raise UsageError(
                "keras.distribution divides the batches among the processes, and rank and world_size would divide "
                "them again. Leave those out, or pass the distribution auto_shard_dataset=False."
            )
        for plan in (self._history.first, self._history.plan(self._history.first.epoch + 1)):
            if (plan.size - plan.start) % count and not options.drop_last:
                raise UsageError(
                    f"{plan.size - plan.start:,} records cannot give {count} processes batches of one size, as "
                    "keras.distribution needs. Pass drop_last=True."
                )
        self._process_count = count
        self._start_passes(options.with_ranks(distribution.data_shard_id, count))

    def __len__(self) -> int:
        self._follow_distribution()
        plan = self._history.plan(self._training.next_epoch)
        return (
            plan.steps if self._history.steps_vary and not plan.start else self._history.steps
        ) * self._process_count

    @property
    def num_batches(self) -> int:
        """Of a whole epoch. Only the loop that reads a resumed one learns that it is shorter."""
        request = internals.request_to(self)
        if not request.is_in_loop:
            return len(self)
        passes = self._passes_for(request)
        passes.begin_pass_if_due()
        return passes.plan.steps * self._process_count

    def on_epoch_begin(self) -> None:
        if self.workers > 1 or self.use_multiprocessing:  # Keras's queue would carry batches into the next epoch.
            raise UsageError("This data set reads ahead by itself. Pass threads=, and leave its workers as they are.")
        self._follow_distribution()
        request = internals.request_to(self)
        if request.adapter_id is not None:
            self._evaluating_adapters.discard(request.adapter_id)
            if internals.is_evaluating():
                self._evaluating_adapters.add(request.adapter_id)
        passes = self._passes_for(request)
        if passes is self._training:
            self._follow_fit()
        elif passes.history.plan(passes.next_epoch).start and internals.is_inside_fit():
            passes.move_to(passes.next_epoch + 1)  # The rest of a resumed epoch is for training. Validation needs all.
        passes.begin_epoch()
        if self._history.steps_vary and request.adapter_id is not None:
            internals.set_epoch_length(passes.coming_steps() * self._process_count)

    def on_epoch_end(self) -> None:
        request = internals.request_to(self)
        self._passes_for(request).end_epoch(is_called_by_keras=request.adapter_id is not None)

    def _follow_fit(self) -> None:
        fit = internals.running_fit()
        if fit is not None:
            self._training.follow(fit)

    def __getitem__(self, index: int) -> Any:
        request = internals.request_to(self)
        passes = self._passes_for(request)
        if request.is_through_wrapper:
            if passes is self._training:
                self._follow_fit()
                self._was_shuffled_by_keras |= request.is_shuffled
            if self._history.steps_vary:
                raise UsageError(
                    "With a budget, each epoch has another number of steps, which a PyDataset that wraps this one "
                    "cannot tell Keras. Give Keras this data set itself, and change its batches with batch_transform=."
                )
            if passes.plan.steps < self._history.steps:
                raise UsageError(
                    "The state leaves only a part of its epoch, which a PyDataset that wraps this one cannot tell "
                    "Keras. Give Keras this data set itself, and change its batches with batch_transform=."
                )
        step = (index if request.place is None else request.place) // self._process_count
        if not 0 <= step < passes.plan.steps:
            raise RangeError(f"There is no batch {index:,}; this pass has {passes.plan.steps * self._process_count:,}.")
        return passes.batch(step, is_in_order=request.place is not None)

    def __iter__(self) -> Iterator[Any]:
        return self._training.whole_pass()

    def state_after(self, steps: int) -> dict[str, Any]:
        """The state after this many steps of training, across epochs. After an epoch's last, the next has begun."""
        self._follow_distribution()
        state = self._history.state_after(steps, ends_epochs=True)
        if self._was_shuffled_by_keras and state["position"]:
            raise UsageError(
                "Keras has shuffled the batches of a PyDataset that wraps this one, so no state says which of this "
                "epoch's are done. Pass fit shuffle=False, or save at the end of an epoch."
            )
        return state

    def stats(self) -> dict[str, Any]:
        """As a loader's, for what was read, which can be ahead of the trainer. The time spent waiting is not known."""
        has_trained = self._training.next_epoch != self._history.first.epoch or self._history.first.start
        return report_without_waiting(self._pipeline, self._history if has_trained else self._evaluation.history)


def _as_arrays(batch: Batch) -> Batch:
    for name, values in batch.items():
        if not isinstance(values, np.ndarray):
            raise UsageError(
                f"Keras takes arrays of numbers, and {quote(name)} would be a list. Give it one size with pad= or "
                "image_size=, or leave it out of fields."
            )
    return {name: values.view(np.int64) if values.dtype.kind == "M" else values for name, values in batch.items()}
