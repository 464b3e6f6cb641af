"""Random keys from a seed, and the mixing function that every order is built on."""

import struct

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def derive_key(purpose: str, *numbers: int) -> int:
    """A 64-bit key for one purpose, so that one seed can serve several without tying them together."""
    return xxh3_64_intdigest(purpose.encode() + struct.pack(f"<x{len(numbers)}Q", *numbers))


def mix(x: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """The finalizer of splitmix64."""
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


def subkeys(key: int, count: int) -> NDArray[np.uint64]:
    return mix(np.uint64(key) + _GOLDEN * np.arange(1, count + 1, dtype=np.uint64))
