"""The share of its time that a trainer waits for batches, by a clock of its own and not by `stats()`."""

import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, islice, repeat

from benchmarks.kernel.case import Case
from benchmarks.timing import take_turns, timed

STEP, STEPS, TARGET = 0.01, 100, 0.05


def sleep() -> None:
    """Releases the GIL, as a step on a GPU does."""
    time.sleep(STEP)


def spin() -> None:
    """Gives up the GIL only when another thread has waited for it."""
    end = time.perf_counter() + STEP
    while time.perf_counter() < end:
        pass


def share_waiting(loader: Iterable[object], step: Callable[[], None], steps: int) -> float:
    """All time outside the steps counts, so the first batch and the start of each further epoch do too."""
    batches, training = chain.from_iterable(repeat(loader)), 0.0
    start = time.perf_counter()
    for _ in islice(batches, steps):
        training += timed(step)
    return 1 - training / (time.perf_counter() - start)


def waiting(case: Case) -> Iterator[list[str]]:
    case.check(loader := case.loader())
    steps, kinds = max(3, int(STEPS * case.scale)), {"sleeps": sleep, "is busy in Python": spin}
    trials = {kind: partial(share_waiting, loader, step, steps) for kind, step in kinds.items()}
    for kind, share in take_turns(trials, case.rounds).items():
        what = f"{case.workload.name}: share of time waiting, with a step of {STEP * 1000:g} ms that {kind}"
        yield [what, "", f"{share:.3f}", f"under {TARGET}", "met" if share < TARGET else "missed"]
