"""Making batches ahead of the trainer, on threads."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain
from typing import Any

from shardfmt.load.batch import Batcher
from shardfmt.load.options import Options
from shardfmt.load.records import Spread, in_turn

_MOST_AUTOMATIC_THREADS = 16


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def thread_count(batcher: Batcher, options: Options) -> int:
    """Threads help with decoding and transforms. Plain reads hold the GIL, and are fastest in the caller's thread."""
    if options.threads is not None:
        return options.threads
    if not batcher.records.pictures and options.transform is None:
        return 1 if options.prefetch else 0
    ranks_here = os.environ.get("LOCAL_WORLD_SIZE", "")
    return max(1, min(cores() // (int(ranks_here) or 1 if ranks_here.isdigit() else 1), _MOST_AUTOMATIC_THREADS))


def spread_over(pool: ThreadPoolExecutor, threads: int) -> Spread:
    def spread(work: Callable[[int], Any], count: int) -> Iterable[Any]:
        size = max(1, count // (4 * threads))
        runs = [range(count)[start : start + size] for start in range(0, count, size)]
        return chain.from_iterable(pool.map(lambda rows: list(map(work, rows)), runs))

    return spread


def made_ahead(
    make: Callable[[int, Spread], Any], steps: range, threads: int, prefetch: int
) -> Generator[Any, None, None]:
    """`make` for each step, in order. Closing the generator ends its threads, and after a fork it starts new ones."""
    if not threads:
        yield from (make(step, in_turn) for step in steps)
        return
    process = os.getpid()
    rows = ThreadPoolExecutor(threads, "shardfmt-records")
    batches = ThreadPoolExecutor(max(1, min(threads, prefetch)), "shardfmt-batches")
    spread, pending = spread_over(rows, threads), deque[Future[Any]]()
    try:
        for done in range(len(steps)):
            if os.getpid() != process:
                yield from made_ahead(make, steps[done:], threads, prefetch)
                return
            pending.extend(
                batches.submit(make, step, spread) for step in steps[done + len(pending) : done + prefetch + 1]
            )
            yield pending.popleft().result()
    finally:
        if os.getpid() == process:  # In a child the threads are gone, and their locks may be held.
            # Without waiting: the collector may run this on one of these very threads.
            batches.shutdown(wait=False, cancel_futures=True)
            rows.shutdown(wait=False, cancel_futures=True)
