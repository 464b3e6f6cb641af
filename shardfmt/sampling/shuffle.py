"""A shuffle that needs no memory: the record at any position, by arithmetic."""

import numpy as np
from numpy.typing import NDArray

from shardfmt import kernel
from shardfmt.arrays import Numbers
from shardfmt.sampling.keys import mix, subkey, subkeys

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

    def __call__(self, positions: Numbers) -> Numbers:
        """The record at each of `positions`, which must lie in `range(size)`."""
        records = self._encrypt(positions)
        outside = np.flatnonzero(records >= self._size)
        while len(outside):
            again = self._encrypt(records[outside])
            records[outside] = again
            outside = outside[again >= self._size]
        return records

    def _encrypt(self, numbers: Numbers) -> Numbers:
        high_mask = (1 << self._high_bits) - 1
        low_mask = (1 << self._low_bits) - 1
        high = numbers >> self._low_bits
        low = numbers & low_mask
        for turn in range(0, _ROUNDS, 2):
            high += self._round(turn, low)
            high &= high_mask
            low += self._round(turn + 1, high)
            low &= low_mask
        return high << self._low_bits | low

    def _round(self, turn: int, half: Numbers) -> Numbers:
        if self._tables is None:
            return mix(half.view(np.uint64) ^ self._keys[turn]).view(np.int64)
        looked_up: Numbers = self._tables[turn].take(half, mode="wrap")  # Skips a range check.
        return looked_up


class Permutations:
    """A `Permutation` for each of many sizes and keys, with no loop over them."""

    def __init__(self, sizes: Numbers, keys: NDArray[np.uint64]) -> None:
        self._sizes = sizes
        bit_lengths = (1 << np.arange(63)).searchsorted(sizes - 1, "right")
        self._bits = np.maximum(_MIN_BITS, bit_lengths)
        self._keys = subkey(keys[:, None], np.arange(_ROUNDS))

    def __call__(self, permutations: Numbers, positions: Numbers) -> Numbers:
        """The record at each of `positions`, in the permutation whose number stands beside it."""
        permutations = np.ascontiguousarray(permutations)
        records = positions.copy()
        kernel.feistel(self._keys, self._bits, permutations, records)
        outside = np.flatnonzero(records >= self._sizes.take(permutations))
        while len(outside):
            their_permutations = permutations.take(outside)
            again = records.take(outside)
            kernel.feistel(self._keys, self._bits, their_permutations, again)
            records[outside] = again
            outside = outside[again >= self._sizes.take(their_permutations)]
        return records
