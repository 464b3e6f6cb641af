"""Which part of a split each record belongs to."""

import numpy as np
from numpy.typing import NDArray

from shardfmt.order.keys import mix, subkeys

_SPLIT_DIGITS = 16
_SPLIT_RUN = 64


def split_points(start: int, count: int, key: int) -> NDArray[np.uint64]:
    """A random point below 2^53 for `count` numbers from `start`, a multiple of 64. Those of 0 to any n lie evenly.

    This is van der Corput's sequence with Owen's scrambling: bit k of a number, flipped by a hash of its lower
    bits, is digit k of its point. The numbers are first shuffled in short runs, or a part would get every eighth.
    """
    numbers = np.arange(start, start + count + -count % _SPLIT_RUN, dtype=np.uint64)
    runs = np.where(numbers < _SPLIT_RUN, np.frexp(numbers)[1], 6 + numbers // _SPLIT_RUN)
    x, points = np.empty_like(numbers), np.zeros(len(numbers), np.uint64)
    x[np.lexsort((mix(numbers ^ subkeys(key, _SPLIT_DIGITS + 2)[-1]), runs))] = numbers
    keys, one = subkeys(key, _SPLIT_DIGITS + 1), np.uint64(1)
    for k in range(_SPLIT_DIGITS):
        lower, shift = np.uint64((1 << k) - 1), np.uint64(k)
        points = points << one | (x >> shift ^ mix(x & lower ^ keys[k])) & one
    return (points << np.uint64(53 - _SPLIT_DIGITS) | mix(x ^ keys[-1]) >> np.uint64(11 + _SPLIT_DIGITS))[:count]
