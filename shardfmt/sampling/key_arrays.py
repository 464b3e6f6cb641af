"""Keys and random numbers for all the records of a batch at once."""

import numpy as np
from numpy.typing import NDArray

from shardfmt import kernel
from shardfmt.sampling.keys import subkey

Keys = NDArray[np.uint64]


def derive_keys(purpose: str, *columns: int | NDArray[np.integer]) -> Keys:
    """`derive_key` for each row of the columns. The last is an array, and a number stands for a whole column."""
    prefix = np.frombuffer(purpose.encode() + b"\0", np.uint8)
    count = np.size(columns[-1])
    size = len(prefix) + 8 * len(columns)
    rows = np.empty((count, size), np.uint8)
    rows[:, : len(prefix)] = prefix
    words = rows[:, len(prefix) :].view("<u8")
    for place, column in enumerate(columns):
        words[:, place] = column
    keys = np.empty(count, np.uint64)
    kernel.hash_ranges(rows.reshape(-1), np.arange(0, count * size, size), np.full(count, size), keys)
    return keys


def uniform(keys: Keys, count: int) -> NDArray[np.float64]:
    """For each key, a row of `count` numbers from 0 up to 1: the upper 53 bits of its first subkeys."""
    return (subkey(keys[:, None], np.arange(count)) >> np.uint64(11)) * 2.0**-53
