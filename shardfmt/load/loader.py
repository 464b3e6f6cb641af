"""The loader of NumPy batches."""

from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from itertools import islice
from time import perf_counter
from typing import Any

from typing_extensions import Unpack

from shardfmt import kernel
from shardfmt.load.batch import Batcher
from shardfmt.load.clustering import refuse_clustered_labels
from shardfmt.load.cursor import Cursor, Pass
from shardfmt.load.options import LoaderOptions, LoaderSettings, as_list
from shardfmt.load.plan import Job, Plan
from shardfmt.load.prefetch import made_ahead, thread_count
from shardfmt.load.stages.stage import Batch, Spread
from shardfmt.options import documents
from shardfmt.read.dataset import PathOrDataset
from shardfmt.read.ragged import listed
from shardfmt.storage.machine import ranks_here

_PREFETCH = 2


@documents(LoaderOptions)
class Loader:
    """Batches of NumPy arrays, for JAX or for no framework. Each batch is new memory, which the caller may keep.

    A `transform` is `f(record, rng)` and returns a dict. Each pass takes the next epoch, also when the last one was cut
    short. A look at one batch, as by `next(iter(loader))`, does not count as a pass.
    """

    def __init__(self, path: PathOrDataset, *, batch_size: int, **options: Unpack[LoaderOptions]) -> None:
        self._options = LoaderSettings(batch_size, options)
        self._batcher = Batcher(path, self._options)
        self._cursor = Cursor(self._batcher.records.reader, self._options)
        refuse_clustered_labels(self._batcher.records.reader, self._options, as_list(self._options.target))

    def __len__(self) -> int:
        """The steps of a whole epoch, which are the same number on every rank."""
        return Plan(self._cursor.order(self._options, self._cursor.epoch)).steps

    def __iter__(self) -> Iterator[Any]:
        current = self._cursor.begin(self._options)
        yield from self._steps(current, Plan(current.order, current.start))

    def _steps(self, current: Pass, plan: Plan, first_step: int = 0) -> Generator[Any, None, None]:
        """The batches of a pass, with the cursor and the statistics kept up to date."""
        cursor = self._cursor
        stats = self._batcher.records.stats
        asked_at = perf_counter()
        is_complete = False
        try:
            with closing(self._batches(plan, first_step)) as batches:
                for step, batch in enumerate(self._deliver(batches), first_step):
                    cursor.reach(current, plan.position_after(step))
                    ready_at = perf_counter()
                    totals = stats.mine()
                    totals["waiting"] += ready_at - asked_at
                    totals["batches"] += 1
                    totals["records"] += len(next(iter(batch.values()), ()))
                    yield self._batcher.form(batch)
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
        facts = {"replaced": len(self._batcher.stand_ins.replaced), "kernel": kernel.NAME}
        groups = {"groups": self._cursor.groups()} if self._options.mix_by else {}
        return self._batcher.records.stats.report() | facts | groups

    def _batches(self, plan: Plan, first_step: int) -> Generator[Batch, None, None]:
        threads = thread_count(self._batcher, self._options, self._ranks_here())
        prefetch = self._options.prefetch
        if prefetch is None:
            prefetch = max(_PREFETCH, threads) if self._batcher.is_plain else _PREFETCH
        jobs = self._batcher.schedule.jobs(plan, first_step)
        if self._batcher.view.is_remote:  # Download the first batch's shards before any others.
            for job in islice(jobs, 1):
                yield from made_ahead(self._make, iter([job]), threads, 0)
        yield from made_ahead(self._make, jobs, threads, prefetch)

    def _make(self, job: Job, spread: Spread) -> Iterator[Batch]:
        for batch in self._batcher.batches(job, spread):
            yield self._prepare(batch)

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
