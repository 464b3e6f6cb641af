"""Reordering a pool of positions, so that each step has records of similar length."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardfmt.order.keys import subkeys


def pool_size(step: int) -> int:
    """The positions in a pool, for steps of this many."""
    return step * min(512, max(8, 2**20 // step))


def bucketed(
    offsets: NDArray[np.int64], lengths: NDArray[Any], size: int, step: int, lanes: int, key: int
) -> NDArray[np.intp]:
    """For the rising `offsets` of some whole lanes in a pool of `size`: the row of `lengths` that each one takes.

    Offsets that do not fill a step keep their records, or `drop_last` would always leave out the longest.
    """
    steps, lane = offsets // step, offsets % lanes
    buckets = np.append(subkeys(key, size // step).argsort(kind="stable"), size // step)
    rows = np.empty(len(offsets), np.intp)
    rows[np.lexsort((buckets[steps], lane))] = np.lexsort((lengths, steps == size // step, lane))
    return rows
