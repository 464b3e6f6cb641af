"""Making batches ahead of the trainer, on threads."""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from typing import Any, NamedTuple, TypeVar

from shardfmt import kernel
from shardfmt.ahead import map_ahead
from shardfmt.errors import UsageError
from shardfmt.load.pipeline import StepPipeline
from shardfmt.load.stages.stage import Batch, MapRows, map_in_turn
from shardfmt.sampling.plan import Job, Plan
from shardfmt.storage.machine import cores

T = TypeVar("T")

MakeBatches = Callable[[Job, MapRows], Iterable[Batch]]

_PREFETCH = 2
_MOST_THREADS = 16
_MOST_PLAIN_THREADS = 4  # More would add memory, and wait for the trainer's thread or the memory bus.
_RUNS_PER_THREAD = 4  # That the rows of a batch are cut into.


class Threads(ThreadPoolExecutor):
    """A pool that says what to do when the system has no thread to give."""

    def __init__(self, count: int, name: str) -> None:
        super().__init__(count, name)
        self._count = count

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        try:
            return super().submit(fn, *args, **kwargs)
        except RuntimeError as error:
            if not threading.main_thread().is_alive():  # Pools take no more work then, which is no fault.
                raise
            raise UsageError(
                f"The loader could not start a thread: {error}. Pass threads=0, or raise the limit on processes or "
                "on memory."
            ) from error

    def map_rows(self, function: Callable[[int], Any], count: int) -> Iterable[Any]:
        size = max(1, count // (_RUNS_PER_THREAD * self._count))
        runs = [range(count)[start : start + size] for start in range(0, count, size)]
        return chain.from_iterable(self.map(lambda rows: list(map(function, rows)), runs))


def thread_count(pipeline: StepPipeline, ranks_here: int) -> int:
    """By default, this process's share of the cores."""
    if pipeline.options.threads is not None:
        return pipeline.options.threads
    if pipeline.is_vectorized and kernel.NAME != "c":  # The twin holds the GIL.
        return 1
    share = cores() // (ranks_here or 1)
    return max(1, min(share, _MOST_PLAIN_THREADS if pipeline.is_vectorized else _MOST_THREADS))


def batches_of(
    pipeline: StepPipeline, plan: Plan, first_step: int, prepare: Callable[[Batch], Batch], ranks_here: int
) -> Generator[Batch, None, None]:
    """The batches of a plan, in order. `prepare` runs on the thread that made each."""
    threads = thread_count(pipeline, ranks_here)
    prefetch = pipeline.options.prefetch
    if prefetch is None:
        prefetch = max(_PREFETCH, threads) if pipeline.is_vectorized else _PREFETCH

    def make(job: Job, map_rows: MapRows) -> Iterator[Batch]:
        for batch in pipeline.batches_of_job(job, map_rows):
            yield prepare(batch)

    jobs = pipeline.jobs(plan, first_step)
    if pipeline.reader.view.is_remote:  # Download the first batch's shards before any others.
        yield from _made_ahead(make, islice(jobs, 1), threads, 0)
    yield from _made_ahead(make, jobs, threads, prefetch)


class _Made(NamedTuple):
    batches: deque[Batch]  # Those of a job that were made before any error.
    error: BaseException | None


class _MainThreadEnded(Exception):
    """Pools take no more work."""


def _collect(batches: Iterable[Batch]) -> _Made:
    made = deque[Batch]()
    try:
        made.extend(batches)
    except BaseException as error:
        return _Made(made, error)
    return _Made(made, None)


def _made_ahead(make: MakeBatches, jobs: Iterator[Job], threads: int, prefetch: int) -> Generator[Batch, None, None]:
    """All that `make` gives for each job, in order. An error comes after what was made before it.

    Closing the generator ends its threads, and after a fork it starts new ones.
    """
    if not threads:
        for job in jobs:
            yield from make(job, map_in_turn)
        return
    is_exiting = sys.is_finalizing  # Modules may be gone by the time this generator is closed.
    process = os.getpid()
    row_threads = Threads(threads, "shardfmt-records")
    job_threads = Threads(max(1, min(threads, prefetch)), "shardfmt-batches")
    undelivered = deque[Job]()

    def start(job: Job) -> Future[_Made]:
        undelivered.append(job)
        try:
            return job_threads.submit(_collect, make(job, row_threads.map_rows))
        except RuntimeError as error:
            raise _MainThreadEnded from error

    try:
        try:
            for batches, error in map_ahead(start, jobs, prefetch + 1):
                undelivered.popleft()
                while batches:
                    yield batches.popleft()
                if error is not None:
                    raise error
                if os.getpid() != process:
                    break
            else:
                return
        except _MainThreadEnded:
            threads = 0
        # Reached only after a fork or the end of the main thread: make the undelivered jobs again.
        yield from _made_ahead(make, chain(undelivered, jobs), threads, prefetch)
    finally:
        if not is_exiting() and os.getpid() == process:  # In a child the threads are gone, and their locks may be held.
            # Without waiting: the collector may run this on one of these very threads.
            job_threads.shutdown(wait=False, cancel_futures=True)
            row_threads.shutdown(wait=False, cancel_futures=True)
