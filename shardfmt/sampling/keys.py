"""Random keys from a seed, and the mixing function that every order is built on."""

import struct
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def derive_key(purpose: str, *numbers: int) -> int:
    """A 64-bit key for one purpose, so that one seed can serve several without tying them together."""
    return xxh3_64_intdigest(purpose.encode() + struct.pack(f"<x{len(numbers)}Q", *numbers))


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
