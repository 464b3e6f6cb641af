"""A shuffle that needs no memory: the record at any position, by arithmetic."""

import numpy as np
from numpy.typing import NDArray

from shardfmt import kernel
from shardfmt.order.keys import mix, subkey, subkeys

_ROUNDS = 12  # 8 are the fewest that pass chi-square tests.
_MIN_BITS = 6
_TABLE_BITS = 16  # Up to this width of a half, a round is a look-up, which is several times faster than mixing.


class Permutation:
    """A keyed bijection of `range(size)`: a Feistel network, walked until it lands inside the range."""

    def __init__(self, size: int, key: int) -> None:
        bits = max(_MIN_BITS, (size - 1).bit_length())
        self._size = size
        self._high_bits = bits // 2
        self._low_bits = bits - self._high_bits
        self._keys = subkeys(key, _ROUNDS)
        self._tables = None
        if self._low_bits <= _TABLE_BITS:
            halves = np.arange(1 << self._low_bits, dtype=np.uint64)
            self._tables = mix(halves ^ self._keys[:, None]).view(np.int64)

    def __call__(self, positions: NDArray[np.int64]) -> NDArray[np.int64]:
        """The record at each of `positions`, which must lie in `range(size)`."""
        records = self._encrypt(positions)
        outside = np.flatnonzero(records >= self._size)
        while len(outside):
            records[outside] = again = self._encrypt(records[outside])
            outside = outside[again >= self._size]
        return records

    def _encrypt(self, x: NDArray[np.int64]) -> NDArray[np.int64]:
        high_mask, low_mask = (1 << self._high_bits) - 1, (1 << self._low_bits) - 1
        high, low = x >> self._low_bits, x & low_mask
        for turn in range(0, _ROUNDS, 2):
            high += self._round(turn, low)
            high &= high_mask
            low += self._round(turn + 1, high)
            low &= low_mask
        return high << self._low_bits | low

    def _round(self, turn: int, half: NDArray[np.int64]) -> NDArray[np.int64]:
        if self._tables is None:
            return mix(half.view(np.uint64) ^ self._keys[turn]).view(np.int64)
        looked_up: NDArray[np.int64] = self._tables[turn].take(half, mode="wrap")  # Skips a range check.
        return looked_up


class Permutations:
    """A `Permutation` for each of many sizes and keys, with no loop over them."""

    def __init__(self, sizes: NDArray[np.int64], keys: NDArray[np.uint64]) -> None:
        self._sizes, self._bits = sizes, np.maximum(_MIN_BITS, (1 << np.arange(63)).searchsorted(sizes - 1, "right"))
        self._keys = subkey(keys[:, None], np.arange(_ROUNDS))

    def __call__(self, which: NDArray[np.int64], positions: NDArray[np.int64]) -> NDArray[np.int64]:
        """The record at each of `positions`, in the permutation that `which` names."""
        kernel.feistel(self._keys, self._bits, which := np.ascontiguousarray(which), records := positions.copy())
        outside = np.flatnonzero(records >= self._sizes.take(which))
        while len(outside):
            kernel.feistel(self._keys, self._bits, some := which.take(outside), again := records.take(outside))
            records[outside] = again
            outside = outside[again >= self._sizes.take(some)]
        return records
