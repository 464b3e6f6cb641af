"""Timing readers side by side."""

import statistics
import time
from collections.abc import Callable, Iterable, Mapping
from functools import partial


def drain(batches: Iterable[object]) -> None:
    for _ in batches:
        pass


def interleave(
    readers: Mapping[str, Callable[[], object]], rounds: int, before: Callable[[], object] = lambda: None
) -> dict[str, float]:
    """The median seconds of each reader."""
    return take_turns({name: partial(timed, run) for name, run in readers.items()}, rounds, before)


def take_turns(
    trials: Mapping[str, Callable[[], float]], rounds: int, before: Callable[[], object] = lambda: None
) -> dict[str, float]:
    """The median result of each trial. They take turns, so that a busy moment costs all alike; round 0 warms up."""
    results: dict[str, list[float]] = {name: [] for name in trials}
    for _ in range(rounds + 1):
        for name, trial in trials.items():
            before()
            results[name].append(trial())
    return {name: statistics.median(values[1:]) for name, values in results.items()}


def timed(run: Callable[[], object]) -> float:
    start = time.perf_counter()
    run()
    return time.perf_counter() - start
