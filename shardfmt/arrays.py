"""Small operations on arrays of whole numbers, which every layer uses."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Numbers = NDArray[np.int64]


class RunElements(NamedTuple):
    run: Numbers
    index_in_run: Numbers


def starts_of(sizes: Numbers) -> Numbers:
    """Where each run begins, if runs of these sizes are laid end to end."""
    starts: Numbers = sizes.cumsum() - sizes
    return starts


def bounds_of(sizes: Sequence[int] | Numbers) -> Numbers:
    """`starts_of`, and then the end of the last run."""
    return np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])


def enumerate_runs(sizes: Numbers) -> RunElements:
    """For runs of these sizes laid end to end: the run of each element, and its index there."""
    runs = np.arange(len(sizes)).repeat(sizes)
    return RunElements(runs, np.arange(len(runs)) - starts_of(sizes)[runs])


def rows_by_key(keys: Numbers) -> Iterator[tuple[int, NDArray[np.intp]]]:
    """Each different key, in rising order, and the rows that have it. No key is negative."""
    order = keys.argsort(kind="stable")
    starts = np.flatnonzero(np.diff(keys[order], prepend=-1)).tolist()
    for start, end in zip(starts, [*starts[1:], len(keys)], strict=False):
        yield int(keys[order[start]]), order[start:end]


def evenly_spaced(size: int, count: int) -> Numbers:
    """At most `count` of the numbers below `size`, with the first and the last."""
    return np.linspace(0, size - 1, min(size, count)).astype(np.int64)
