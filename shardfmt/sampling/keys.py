"""Random keys from a seed, and the mixing function that every order is built on."""

import struct
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from shardfmt import kernel

Keys = NDArray[np.uint64]

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def derive_key(purpose: str, *numbers: int) -> int:
    """A 64-bit key for one purpose, so that one seed can serve several without tying them together."""
    return xxh3_64_intdigest(purpose.encode() + struct.pack(f"<x{len(numbers)}Q", *numbers))


def derive_keys(purpose: str, *columns: int | NDArray[np.integer]) -> Keys:
    """`derive_key` for each row of the columns. A number stands for a whole column, and at least one is an array."""
    prefix = np.frombuffer(purpose.encode() + b"\0", np.uint8)
    count = next(len(column) for column in columns if isinstance(column, np.ndarray))
    size = len(prefix) + 8 * len(columns)
    rows = np.empty((count, size), np.uint8)
    rows[:, : len(prefix)] = prefix
    words = rows[:, len(prefix) :].view("<u8")
    for place, column in enumerate(columns):
        words[:, place] = column
    keys = np.empty(count, np.uint64)
    kernel.hash_ranges(rows.reshape(-1), np.arange(0, count * size, size), np.full(count, size), keys)
    return keys


def mix(x: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """The finalizer of splitmix64."""
    x = x ^ (x >> np.uint64(30))
    x *= np.uint64(0xBF58476D1CE4E5B9)
    x ^= x >> np.uint64(27)
    x *= np.uint64(0x94D049BB133111EB)
    x ^= x >> np.uint64(31)
    return x


def subkey(keys: NDArray[np.uint64], numbers: NDArray[np.integer[Any]]) -> NDArray[np.uint64]:
    """Subkey number `numbers[i]` of `keys[i]`, with NumPy's broadcasting."""
    return mix(keys + _GOLDEN * (numbers.astype(np.uint64) + np.uint64(1)))


def subkeys(key: int, count: int) -> NDArray[np.uint64]:
    return subkey(np.array([key], np.uint64), np.arange(count))


def uniform(keys: Keys, count: int) -> NDArray[np.float64]:
    """For each key, a row of `count` numbers from 0 up to 1: the upper 53 bits of its first subkeys."""
    return (subkey(keys[:, None], np.arange(count)) >> np.uint64(11)) * 2.0**-53
