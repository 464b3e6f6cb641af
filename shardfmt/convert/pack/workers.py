"""Running one function over many items, in order and in bounded memory: in this process, or in others."""

import os
import pickle
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Future
from contextlib import contextmanager
from typing import Any, Protocol, TypeVar

from shardfmt.ahead import map_ahead
from shardfmt.arguments import option
from shardfmt.errors import InputError, UsageError

_function: Any = None  # In a worker: the function, or its pickle until the first item comes.


class Placed(Protocol):
    @property
    def where(self) -> Callable[[int], str]: ...


P = TypeVar("P", bound=Placed)
Runner = Callable[[Iterable[tuple[P, Any]]], Iterator[tuple[P, Any]]]


@contextmanager
def running(function: Callable[[Any], Any], workers: int | None) -> Iterator[Runner[Any]]:
    """What turns pairs of a place in the input and an item into pairs of that place and the function's result."""
    if workers is None:
        yield lambda pairs: ((place, function(item)) for place, item in pairs)
        return
    import cloudpickle
    import loky

    try:
        pickled = cloudpickle.dumps(function)
    except Exception as error:
        raise UsageError(
            f"The transform cannot be sent to other processes: {error}. Leave out {option('workers')}."
        ) from error
    # loky starts fresh interpreters, which is safe beside threads, and needs no `if __name__ == "__main__"`.
    pool = loky.ProcessPoolExecutor(workers, initializer=_start, initargs=(pickled, os.getpid()))

    def run(pairs: Iterable[tuple[P, Any]]) -> Iterator[tuple[P, Any]]:
        unfinished: deque[P] = deque()

        def start(pair: tuple[P, Any]) -> Future[Any]:
            place, item = pair
            unfinished.append(place)
            future: Future[Any] = pool.submit(_call, item)
            return future

        try:
            for result in map_ahead(start, pairs, 2 * workers + 1):
                yield unfinished.popleft(), result
        except BrokenExecutor as error:
            raise WorkerDied(
                f"{unfinished[0].where(0)} or soon after: a worker process died. "
                f"It may have run out of memory: try a lower {option('workers')}."
            ) from error

    try:
        yield run
    finally:
        pool.shutdown(kill_workers=True)


class WorkerDied(InputError):
    """Unlike other errors of the input, it leaves the finished shards for a resumed run."""


def _start(pickled: bytes, parent: int) -> None:
    import psutil

    def follow() -> None:
        try:
            psutil.Process(parent).wait()
        finally:
            os._exit(1)

    global _function
    _function = pickled
    threading.Thread(target=follow, daemon=True).start()  # A killed parent must leave no worker behind.


def _call(item: Any) -> Any:
    global _function
    if isinstance(_function, bytes):
        _function = pickle.loads(_function)
    return _function(item)
