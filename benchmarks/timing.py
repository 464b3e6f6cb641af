"""Timing entrants side by side."""

import statistics
import time
from collections.abc import Callable, Iterable, Mapping


def drain(batches: Iterable[object]) -> None:
    for _ in batches:
        pass


def interleave(
    entrants: Mapping[str, Callable[[], object]], rounds: int, before: Callable[[], object] = lambda: None
) -> dict[str, float]:
    """The median seconds of each entrant. They take turns, so that a busy moment costs all alike; round 0 warms up."""
    seconds: dict[str, list[float]] = {name: [] for name in entrants}
    for _ in range(rounds + 1):
        for name, run in entrants.items():
            before()
            start = time.perf_counter()
            run()
            seconds[name].append(time.perf_counter() - start)
    return {name: statistics.median(times[1:]) for name, times in seconds.items()}
