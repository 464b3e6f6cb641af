"""The `PyDataset` around the core's batches."""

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


class ShardPyDataset(keras.utils.PyDataset):  # type: ignore[misc]
    """Under a distribution, Keras gives process `p` of `n` the indices `p`, `p + n` and so on: these are its steps."""

    def __init__(self, pipeline: StepPipeline) -> None:
        super().__init__()
        self._pipeline = pipeline
        self._cursor = Cursor(
            timeline_of(pipeline.reader, pipeline.options, pipeline.arrange.targets), pipeline.options
        )
        self._cursor.leave_finished_epoch()  # On JAX, `fit` fails in an epoch that has no steps.
        self._process_count = 1
        self._start_history(pipeline.options)
        self._is_pass_due = False  # Keras has begun an epoch. With `steps_per_epoch`, the last pass may go on in it.
        self._is_peeking = False
        self._indexed_steps = 0  # In this epoch of Keras's.

    def _start_history(self, options: LoaderOptions) -> None:
        self._history = PassHistory(self._cursor.timeline, options, self._cursor.next_start)
        self._next_epoch = self._history.first.epoch
        self._plan = self._history.first
        self._steps_done = 0
        self._readers: dict[int, Iterator[Any]] = {}  # By the step that each gives next.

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
        self._start_history(options.with_ranks(distribution.data_shard_id, count))

    def __len__(self) -> int:
        self._follow_distribution()
        return self._history.steps * self._process_count

    @property
    def num_batches(self) -> int:
        """Of a whole epoch. Only the loop that reads a resumed one learns that it is shorter."""
        if not internals.is_beginning_pass():
            return len(self)
        self._begin_pass_if_due()
        return self._plan.steps * self._process_count

    def on_epoch_begin(self) -> None:
        self._follow_distribution()
        self._is_pass_due = True
        self._is_peeking = internals.is_building_model()
        self._indexed_steps = 0

    def on_epoch_end(self) -> None:
        if self._is_pass_due and self._indexed_steps >= self._plan.steps > 0:  # By a loop that `internals` misses.
            self._is_pass_due = False
            self._next_epoch = self._plan.epoch + 1
            self._plan = self._history.plan(self._next_epoch)

    def _begin_pass_if_due(self) -> None:
        if not self._is_pass_due:
            return
        self._is_pass_due = False
        self._readers = {}
        self._steps_done = 0
        self._plan = self._history.plan(self._next_epoch) if self._is_peeking else self._new_plan()

    def _new_plan(self) -> Plan:
        return self._history.plan(self._history.begin(self._next_epoch))

    def __getitem__(self, index: int) -> Any:
        place = internals.place_in_pass()
        plan = self._plan
        step = (index if place is None else place) // self._process_count
        if not 0 <= step < plan.steps:
            raise RangeError(f"There is no batch {index:,}; this pass has {plan.steps * self._process_count:,}.")
        if place is None or self._is_peeking:
            batch = self._pipeline.arrange(_as_arrays(self._pipeline.one_batch(plan.job(step))))
            self._indexed_steps += 1
        else:
            reader = self._readers.pop(step, None) or self._batches_from(plan, step)
            batch = next(reader)
            self._readers[step + 1] = reader
            if step == self._steps_done and plan is self._plan:  # Keras's spare iterators may read steps again.
                self._note(plan, step)
                self._steps_done += 1
        return batch

    def __iter__(self) -> Iterator[Any]:
        plan = self._new_plan()
        for step, batch in enumerate(self._batches_from(plan, 0)):
            self._note(plan, step)
            yield batch

    def _batches_from(self, plan: Plan, first_step: int) -> Iterator[Any]:
        for batch in batches_of(self._pipeline, plan, first_step, _as_arrays, ranks_here()):
            self._pipeline.stats.count_batches(1, len(next(iter(batch.values()), ())))
            yield self._pipeline.arrange(batch)

    def _note(self, plan: Plan, step: int) -> None:
        self._history.note_read(plan, step)
        self._next_epoch = self._history.deliver(plan.epoch, step, self._next_epoch)

    def state_after(self, steps: int) -> dict[str, Any]:
        """The state after this many steps from the start, across epochs. After an epoch's last, the next has begun."""
        self._follow_distribution()
        return self._history.state_after(steps, ends_epochs=True)

    def stats(self) -> dict[str, Any]:
        """As a loader's, for what was read, which can be ahead of the trainer. The time spent waiting is not known."""
        return report_without_waiting(self._pipeline, self._history)


def _as_arrays(batch: Batch) -> Batch:
    for name, values in batch.items():
        if not isinstance(values, np.ndarray):
            raise UsageError(
                f"Keras takes arrays of numbers, and {quote(name)} would be a list. Give it one size with pad= or "
                "image_size=, or leave it out of fields."
            )
    return {name: values.view(np.int64) if values.dtype.kind == "M" else values for name, values in batch.items()}
