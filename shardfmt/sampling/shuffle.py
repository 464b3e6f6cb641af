"""A shuffle that needs no memory: the record at any position, by arithmetic."""

import numpy as np
from numpy.typing import NDArray

from shardfmt import kernel
from shardfmt.arrays import Numbers
from shardfmt.sampling.keys import subkey, subkeys

_ROUNDS = 12  # 8 are the fewest that pass chi-square tests.
_MIN_BITS = 6


class Permutation:
    """A keyed bijection of `range(size)`: a Feistel network, walked until it lands inside the range."""

    def __init__(self, size: int, key: int) -> None:
        self._size = size
        self._keys = subkeys(key, _ROUNDS)

    def __call__(self, positions: Numbers) -> Numbers:
        """The record at each of `positions`, which must lie in `range(size)`."""
        records = np.array(positions, np.int64, order="C")
        kernel.permute(self._keys, int(self._size), records.reshape(-1))
        return records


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
