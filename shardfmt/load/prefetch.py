"""Making batches ahead of the trainer, on threads."""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from typing import Any, TypeVar

from shardfmt import kernel
from shardfmt.errors import UsageError
from shardfmt.load.batch import Batcher
from shardfmt.load.options import LoaderSettings
from shardfmt.load.stages.stage import Spread, in_turn
from shardfmt.storage.machine import cores

J = TypeVar("J")
T = TypeVar("T")

_MOST_THREADS = 16
_MOST_PLAIN_THREADS = 4  # More would add memory, and wait for the trainer's thread or the memory bus.


class Threads(ThreadPoolExecutor):
    """A pool that says what to do when the system has no thread to give."""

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


def thread_count(batcher: Batcher, options: LoaderSettings, ranks_here: int) -> int:
    """By default, this process's share of the cores."""
    if options.threads is not None:
        return options.threads
    share = cores() // (ranks_here or 1)
    if batcher.is_plain and kernel.NAME != "c":  # The twin holds the GIL.
        return 1
    return max(1, min(share, _MOST_PLAIN_THREADS if batcher.is_plain else _MOST_THREADS))


def spread_over(pool: ThreadPoolExecutor, threads: int) -> Spread:
    def spread(work: Callable[[int], Any], count: int) -> Iterable[Any]:
        size = max(1, count // (4 * threads))
        runs = [range(count)[start : start + size] for start in range(0, count, size)]
        return chain.from_iterable(pool.map(lambda rows: list(map(work, rows)), runs))

    return spread


def made_ahead(
    make: Callable[[J, Spread], Iterable[T]], jobs: Iterator[J], threads: int, prefetch: int
) -> Generator[T, None, None]:
    """All that `make` gives for each job, in order. An error comes after what was made before it.

    Closing the generator ends its threads, and after a fork it starts new ones.
    """
    if not threads:
        for job in jobs:
            yield from make(job, in_turn)
        return
    is_exiting = sys.is_finalizing  # Modules may be gone by the time this generator is closed.
    process = os.getpid()
    rows = Threads(threads, "shardfmt-records")
    batches = Threads(max(1, min(threads, prefetch)), "shardfmt-batches")
    spread, pending = spread_over(rows, threads), deque[tuple[J, deque[T], Future[None]]]()
    try:
        while os.getpid() == process:
            new = list(islice(jobs, prefetch + 1 - len(pending)))
            try:
                while new:
                    made = deque[T]()
                    pending.append((new[0], made, batches.submit(made.extend, make(new[0], spread))))
                    del new[0]
            except RuntimeError:  # The main thread has ended, and pools take no more work.
                jobs, threads = chain(new, jobs), 0
                break
            if not pending:
                return
            _, made, future = pending.popleft()
            future.exception()  # Waits.
            while made:
                yield made.popleft()
            future.result()
        yield from made_ahead(make, chain([job for job, *_ in pending], jobs), threads, prefetch)
    finally:
        if not is_exiting() and os.getpid() == process:  # In a child the threads are gone, and their locks may be held.
            # Without waiting: the collector may run this on one of these very threads.
            batches.shutdown(wait=False, cancel_futures=True)
            rows.shutdown(wait=False, cancel_futures=True)
