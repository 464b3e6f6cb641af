"""The loader of NumPy batches."""

from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from itertools import islice
from time import perf_counter
from typing import Any

from typing_extensions import Unpack

from shardfmt import kernel
from shardfmt.load.batch import Batcher
from shardfmt.load.cursor import Cursor
from shardfmt.load.options import LoaderOptions, LoaderSettings
from shardfmt.load.order_options import OrderSettings
from shardfmt.load.plan import Job, Plan
from shardfmt.load.prefetch import made_ahead, thread_count
from shardfmt.load.stages.stage import Batch, Spread
from shardfmt.options import documents
from shardfmt.read.dataset import PathOrDataset
from shardfmt.read.ragged import listed

_PREFETCH = 2


@documents(LoaderOptions)
class Loader:
    """Batches of NumPy arrays, for JAX or for no framework. Each batch is new memory, which the caller may keep.

    A `transform` is `f(record, rng)` and returns a dict. After a complete pass, the loader moves on to the next epoch.
    """

    def __init__(self, path: PathOrDataset, *, batch_size: int, **options: Unpack[LoaderOptions]) -> None:
        self._options = LoaderSettings(batch_size, options)
        self._batcher = Batcher(path, self._options)
        self._cursor = Cursor(self._batcher.records.reader, self._options)
        self._threads = thread_count(self._batcher, self._options)
        usual = max(_PREFETCH, self._threads) if self._batcher.is_plain else _PREFETCH
        self._prefetch = usual if self._options.prefetch is None else self._options.prefetch

    def __len__(self) -> int:
        """The steps of a whole epoch, which are the same number on every rank."""
        return Plan(self._cursor.order(self._order(), self._cursor.epoch)).steps

    def __iter__(self) -> Iterator[Any]:
        cursor, stats, mark = self._cursor, self._batcher.records.stats, perf_counter()
        plan = Plan(*cursor.begin(self._order()))
        with closing(self._batches(plan)) as batches:
            for step, batch in enumerate(self._deliver(batches)):
                cursor.reach(plan.order, plan.position_after(step))
                totals, ready = stats.mine(), perf_counter()
                totals["waiting"] += ready - mark
                totals["batches"] += 1
                totals["records"] += len(next(iter(batch.values()), ()))
                yield self._batcher.form(batch)
                totals["training"] += (mark := perf_counter()) - ready
        if cursor.epoch == plan.epoch and not cursor.loaded:  # Unless the caller has moved it meanwhile.
            cursor.set_epoch(plan.epoch + 1)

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

    def _batches(self, plan: Plan) -> Generator[Batch, None, None]:
        jobs = self._batcher.schedule.jobs(plan)
        if self._batcher.view.is_remote:  # Download the first batch's shards before any others.
            for job in islice(jobs, 1):
                yield from made_ahead(self._make, iter([job]), self._threads, 0)
        yield from made_ahead(self._make, jobs, self._threads, self._prefetch)

    def _make(self, job: Job, spread: Spread) -> Iterator[Batch]:
        for batch in self._batcher.batches(job, spread):
            yield self._prepare(batch)

    # What an adapter overrides.

    def _order(self) -> OrderSettings:
        return self._options

    def _prepare(self, batch: Batch) -> Batch:
        """Runs on the thread that made the batch, and leaves no `Ragged` in it."""
        return {name: listed(values) for name, values in batch.items()}

    def _deliver(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        """Runs on the trainer's thread."""
        return batches
