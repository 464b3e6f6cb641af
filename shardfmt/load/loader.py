"""The loader of NumPy batches."""

from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from time import perf_counter
from typing import Any

from shardfmt.arguments import method_takes
from shardfmt.load.options import LoaderOptions
from shardfmt.load.order import timeline_of
from shardfmt.load.pipeline import StepPipeline
from shardfmt.load.stages.stage import Batch
from shardfmt.load.threads import batches_of
from shardfmt.read.dataset import PathOrDataset
from shardfmt.read.ragged import listed
from shardfmt.sampling.passes import Cursor, Pass
from shardfmt.sampling.plan import Plan, plan_of
from shardfmt.storage.machine import ranks_here


class Loader:
    """Batches of NumPy arrays, for JAX or for no framework. Each batch is new memory, which the caller may keep.

    A `transform` is `f(record, rng)` and returns a dict. Each pass takes the next epoch, also when the last one was cut
    short. A look at one batch, as by `next(iter(loader))`, does not count as a pass, though in a job of one rank
    repeated looks give new batches.
    """

    @method_takes(LoaderOptions)
    def __init__(self, path: PathOrDataset, *, batch_size: int, **options: Any) -> None:
        self._options = LoaderOptions.parse({"batch_size": batch_size, **options})
        self._pipeline = StepPipeline(path, self._options)
        timeline = timeline_of(self._pipeline.reader, self._options, self._pipeline.split_target.targets)
        self._cursor = Cursor(timeline, self._options)

    def __len__(self) -> int:
        """The steps of a whole epoch, which are the same number on every rank.

        With a `budget`, they are those of the running pass, or else of the next, and counting them reads every length.
        """
        return self._cursor.steps_in_epoch(self._options)

    def __iter__(self) -> Iterator[Any]:
        current = self._cursor.begin(self._options)
        yield from self._steps(current, plan_of(current.order, current.position))

    def _steps(self, current: Pass, plan: Plan, first_step: int = 0) -> Generator[Any, None, None]:
        """The batches of a pass, with the cursor and the statistics kept up to date."""
        cursor = self._cursor
        stats = self._pipeline.stats
        asked_at = perf_counter()
        is_complete = False
        try:
            with closing(batches_of(self._pipeline, plan, first_step, self._prepare, self._ranks_here())) as batches:
                for step, batch in enumerate(self._deliver(batches), first_step):
                    cursor.reach(current, plan.position_after(step))
                    ready_at = perf_counter()
                    totals = stats.count_batches(1, len(next(iter(batch.values()), ())))
                    totals["waiting"] += ready_at - asked_at
                    yield self._pipeline.split_target(batch)
                    asked_at = perf_counter()
                    totals["training"] += asked_at - ready_at
                    cursor.confirm(current)
            is_complete = True
        finally:
            cursor.end(current, is_complete)

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch of the next pass. A position that was just loaded for this same epoch is kept."""
        self._cursor.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """What has been delivered, as a small JSON-able dict. It is the same on every rank after the same step."""
        return self._cursor.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass continue from `state`, which any number of ranks and any batch size may have saved."""
        self._cursor.load_state_dict(state)

    def stats(self) -> dict[str, Any]:
        """The share of time that the trainer waited for a batch, and the seconds in each stage, summed over threads.

        In a mixture, `groups` has each group's `records` and `passes`, over all ranks and since the first run.
        """
        groups = {"groups": self._cursor.group_progress()} if self._options.mix_by else {}
        return self._pipeline.report() | groups

    # What an adapter overrides.

    def _ranks_here(self) -> int:
        """How many ranks share this machine's cores, or 0 if that is not known."""
        return ranks_here()

    def _prepare(self, batch: Batch) -> Batch:
        """Runs on the thread that made the batch, and leaves no `Ragged` in it."""
        return {name: listed(values) for name, values in batch.items()}

    def _deliver(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        """Runs on the trainer's thread."""
        return batches
