"""The progress bar of long commands."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

T = TypeVar("T")


def progress_bar(wanted: bool, **options: Any) -> Any:
    """A tqdm bar that shows only if it is wanted and standard error is a terminal."""
    from tqdm import tqdm  # Slow to import.

    # tqdm's monitor is a thread that outlives the bar, and a later fork would warn about it.
    unmonitored = type("Bar", (tqdm,), {"monitor_interval": 0})
    return unmonitored(disable=None if wanted else True, leave=False, unit_scale=True, **options)


def counting(items: Iterable[T], advance: Callable[[int], object]) -> Iterator[T]:
    for item in items:
        yield item
        advance(1)
