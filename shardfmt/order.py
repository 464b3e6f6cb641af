"""The order of an epoch as a pure function of seed, epoch and position, as `spec/order.md` defines it."""

import functools
import struct

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

VERSION = 1
LANES = 8  # Blocks that a shuffle by blocks reads at a time.

_ROUNDS = 12  # 8 are the fewest that pass chi-square tests.
_MIN_BITS = 6
_TABLE_BITS = 16  # Up to this width of a half, a round is a look-up, which is several times faster than mixing.
_SPLIT_DIGITS = 16
_SPLIT_RUN = 64
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def derive_key(purpose: str, *numbers: int) -> int:
    """A 64-bit key for one purpose, so that one seed can serve several without tying them together."""
    return xxh3_64_intdigest(purpose.encode() + struct.pack(f"<x{len(numbers)}Q", *numbers))


def _mix(x: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """The finalizer of splitmix64."""
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


def _subkeys(key: int, count: int) -> NDArray[np.uint64]:
    return _mix(np.uint64(key) + _GOLDEN * np.arange(1, count + 1, dtype=np.uint64))


class Permutation:
    """A keyed bijection of `range(size)`: a Feistel network, walked until it lands inside the range."""

    def __init__(self, size: int, key: int) -> None:
        bits = max(_MIN_BITS, (size - 1).bit_length())
        self._size = size
        self._high_bits = bits // 2
        self._low_bits = bits - self._high_bits
        self._keys = _subkeys(key, _ROUNDS)
        self._tables = None
        if self._low_bits <= _TABLE_BITS:
            halves = np.arange(1 << self._low_bits, dtype=np.uint64)
            self._tables = _mix(halves ^ self._keys[:, None]).view(np.int64)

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
            return _mix(half.view(np.uint64) ^ self._keys[turn]).view(np.int64)
        looked_up: NDArray[np.int64] = self._tables[turn].take(half, mode="wrap")  # Skips a range check.
        return looked_up


class BlockShuffle:
    """A bijection that shuffles the blocks and each one's records, and reads them in `LANES` interleaved lanes."""

    def __init__(self, sizes: NDArray[np.int64], key: int) -> None:
        sizes = sizes[sizes > 0]
        self._blocks = Permutation(len(sizes), key)(np.arange(len(sizes), dtype=np.int64))
        self._firsts = (np.cumsum(sizes) - sizes)[self._blocks]
        self._bounds = np.concatenate([[0], np.cumsum(sizes[self._blocks])])
        self._within = functools.lru_cache(4 * LANES)(
            lambda block: Permutation(int(sizes[block]), derive_key("block", key, block))
        )

    def __call__(self, positions: NDArray[np.int64]) -> NDArray[np.int64]:
        short, longer = divmod(int(self._bounds[-1]), LANES)
        lanes = positions % LANES
        places = lanes * short + np.minimum(lanes, longer) + positions // LANES
        turns = self._bounds[1:].searchsorted(places, "right")
        records = np.empty_like(positions)
        by_turn = np.argsort(turns, kind="stable")
        for rows in np.split(by_turn, np.flatnonzero(np.diff(turns[by_turn])) + 1) if len(turns) else ():
            turn = turns[rows[0]]
            records[rows] = self._firsts[turn] + self._within(int(self._blocks[turn]))(
                places[rows] - self._bounds[turn]
            )
        return records

    def visits(self) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.int64]]:
        """For each stay of a lane in a block: one record of the block, and the stay's first and last position."""
        short, longer = divmod(int(self._bounds[-1]), LANES)
        starts = np.arange(LANES) * short + np.minimum(np.arange(LANES), longer)
        cuts = np.union1d(self._bounds, starts)
        lanes = starts.searchsorted(cuts[:-1], "right") - 1
        records = self._firsts[self._bounds[1:].searchsorted(cuts[:-1], "right")]
        return records, (cuts[:-1] - starts[lanes]) * LANES + lanes, (cuts[1:] - 1 - starts[lanes]) * LANES + lanes


def split_points(start: int, count: int, key: int) -> NDArray[np.uint64]:
    """A random point below 2^53 for `count` numbers from `start`, a multiple of 64. Those of 0 to any n lie evenly.

    This is van der Corput's sequence with Owen's scrambling: bit k of a number, flipped by a hash of its lower
    bits, is digit k of its point. The numbers are first shuffled in short runs, or a part would get every eighth.
    """
    numbers = np.arange(start, start + count + -count % _SPLIT_RUN, dtype=np.uint64)
    runs = np.where(numbers < _SPLIT_RUN, np.frexp(numbers)[1], 6 + numbers // _SPLIT_RUN)
    x, points = np.empty_like(numbers), np.zeros(len(numbers), np.uint64)
    x[np.lexsort((_mix(numbers ^ _subkeys(key, _SPLIT_DIGITS + 2)[-1]), runs))] = numbers
    keys, one = _subkeys(key, _SPLIT_DIGITS + 1), np.uint64(1)
    for k in range(_SPLIT_DIGITS):
        lower, shift = np.uint64((1 << k) - 1), np.uint64(k)
        points = points << one | (x >> shift ^ _mix(x & lower ^ keys[k])) & one
    return (points << np.uint64(53 - _SPLIT_DIGITS) | _mix(x ^ keys[-1]) >> np.uint64(11 + _SPLIT_DIGITS))[:count]
