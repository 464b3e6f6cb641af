"""Threads that wait on a store, shared by all data sets of a process and recreated after a fork."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

from shardfmt.ahead import map_ahead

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
    return map_ahead(lambda item: pool(purpose).submit(work, item), items, at_once)
