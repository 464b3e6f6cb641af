"""Threads that wait on a store, shared by all data sets of a process and recreated after a fork."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import TypeVar

A = TypeVar("A")
T = TypeVar("T")

# A task waits only on pools later in this list, so no pool can deadlock.
_THREADS = {"downloads": 8, "reads": 16, "requests": 32}


def pool(purpose: str) -> ThreadPoolExecutor:
    return _pool(purpose, os.getpid())


@cache
def _pool(purpose: str, process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_THREADS[purpose], f"shardfmt-{purpose}")


def in_order(purpose: str, work: Callable[[A], T], items: Iterable[A], at_once: int) -> Iterator[T]:
    """`map`, with a bounded number of results under way. At exit it raises, which ends the download that uses it."""
    pending = deque[Future[T]]()
    try:
        for item in items:
            pending.append(pool(purpose).submit(work, item))
            if len(pending) == at_once:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()
