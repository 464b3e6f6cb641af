"""A shuffle that needs no memory: the record at any position, by arithmetic."""

import numpy as np
from numpy.typing import NDArray

from shardfmt.order.keys import mix, subkey, subkeys

_ROUNDS = 12  # 8 are the fewest that pass chi-square tests.
_MIN_BITS = 6
_PIECE = 2**14  # Positions at a time, so that the arrays stay in the CPU's cache.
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
        bits = np.maximum(_MIN_BITS, (1 << np.arange(63)).searchsorted(sizes - 1, "right"))
        self._sizes, self._high_bits, self._low_bits = sizes, bits // 2, bits - bits // 2
        self._keys = subkey(keys, np.arange(_ROUNDS)[:, None])

    def __call__(self, which: NDArray[np.int64], positions: NDArray[np.int64]) -> NDArray[np.int64]:
        """The record at each of `positions`, in the permutation that `which` names."""
        widths, tables = 1 << self._low_bits, None
        starts = widths.cumsum() - widths
        if widths.sum() < len(positions):
            halves = (np.arange(widths.sum()) - starts.repeat(widths)).view(np.uint64)
            tables = [mix(halves ^ keys.repeat(widths)).view(np.int64) for keys in self._keys]

        def encrypt(which: NDArray[np.int64], x: NDArray[np.int64]) -> NDArray[np.int64]:
            low_bits, places = self._low_bits.take(which), starts.take(which)
            masks = ((1 << self._high_bits) - 1).take(which), (widths - 1).take(which)
            parts = [x >> low_bits, x & masks[1]]
            for turn in range(_ROUNDS):
                side, other = turn % 2, parts[1 - turn % 2]
                if tables is None:
                    parts[side] += mix(other.view(np.uint64) ^ self._keys[turn].take(which)).view(np.int64)
                else:
                    parts[side] += tables[turn].take(other + places, mode="wrap")
                parts[side] &= masks[side]
            return parts[0] << low_bits | parts[1]

        records, outside = positions.copy(), np.arange(len(positions))
        while len(outside):
            pieces = []
            for start in range(0, len(outside), _PIECE):
                some = which.take(rows := outside[start : start + _PIECE])
                records[rows] = again = encrypt(some, records.take(rows))
                pieces.append(rows[again >= self._sizes.take(some)])
            outside = np.concatenate(pieces)
        return records
