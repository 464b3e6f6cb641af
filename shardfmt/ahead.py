"""Mapping a function over items ahead of their use: in order, and with a bounded number under way."""

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from itertools import repeat
from typing import Protocol, TypeVar

A = TypeVar("A")
T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


class Started(Protocol[T_co]):
    """Work that is under way, such as a `Future`."""

    def result(self) -> T_co: ...

    def cancel(self) -> object: ...


def map_ahead(start: Callable[[A], Started[T]], items: Iterable[A], at_once: int) -> Generator[T, None, None]:
    """The result of each item, in order. Closing the generator cancels the work that has not begun."""
    this_process = os.getpid  # Modules may be gone by the time the generator is closed.
    process = this_process()
    under_way: deque[Started[T]] = deque()
    try:
        for item in items:
            under_way.append(start(item))
            if len(under_way) == at_once:
                yield under_way.popleft().result()
        while under_way:
            yield under_way.popleft().result()
    finally:
        if this_process() == process:  # After a fork, a thread that is gone may hold a future's lock.
            for started in under_way:
                started.cancel()


def made_ahead(items: Iterator[T], thread: ThreadPoolExecutor, count: int = 1) -> Iterator[T]:
    """`items`, with the next `count` made while one is in use. The pool has one thread, and no item is `None`."""
    with closing(map_ahead(lambda _: thread.submit(next, items, None), repeat(None), count + 1)) as made:
        for item in made:
            if item is None:
                return
            yield item


def map_on_threads(function: Callable[[A], T], items: Iterable[A]) -> Iterator[T]:
    """`map` on two threads, for work that spends much of its time outside the GIL."""

    def start(item: A) -> Future[T]:
        try:
            return threads.submit(function, item)
        except RuntimeError:
            if threading.main_thread().is_alive():
                raise
        # Pools take no work once the main thread has ended, but a writer may be closed later than that.
        done = Future[T]()
        done.set_result(function(item))
        return done

    with ThreadPoolExecutor(2) as threads:
        yield from map_ahead(start, items, 3)
