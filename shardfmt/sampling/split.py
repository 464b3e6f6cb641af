"""Which part of a split each record belongs to. See "Splits" in `spec/order.md`."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from shardfmt.arrays import enumerate_runs
from shardfmt.sampling.keys import derive_key, mix, subkey

_DIGITS = 16
_RUN = 64
_GROWING_ROUNDS = 8  # Of a split by stretches. Later rounds are as long as the last of these.


def split_points(starts: NDArray[np.int64], counts: NDArray[np.int64], keys: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """For each key, a random point below 2^53 for `counts` numbers from `starts`, which are multiples of 64.

    The points of the numbers from 0 to any n lie evenly. This is van der Corput's sequence with Owen's scrambling: bit
    k of a number, flipped by a hash of its lower bits, is digit k of its point. The numbers are first shuffled in short
    runs, or a part would get every eighth.
    """
    # Whole runs are shuffled, so each key's numbers are first filled up to the end of a run.
    is_short = starts + counts < _RUN
    next_powers_of_two = 1 << np.frexp(counts - 1)[1].astype(int)
    owners, offsets = enumerate_runs(np.where(is_short, next_powers_of_two, counts + -counts % _RUN))
    numbers = (starts[owners] + offsets).view(np.uint64)
    subkeys = subkey(keys, np.arange(_DIGITS + 2)[:, None])

    def key(index: int) -> NDArray[np.uint64]:
        return subkeys[index] if len(keys) == 1 else subkeys[index].take(owners)  # type: ignore[no-any-return]

    one = np.uint64(1)
    is_power_of_two = numbers & (numbers - one) == 0
    runs = np.where(numbers < _RUN, is_power_of_two, offsets % _RUN == 0).cumsum()
    shuffled = np.empty_like(numbers)
    shuffled[np.lexsort((mix(numbers ^ key(_DIGITS + 1)), runs))] = numbers
    points = np.zeros(len(numbers), np.uint64)
    for digit in range(_DIGITS):
        lower_bits = shuffled & np.uint64((1 << digit) - 1)
        flip = mix(lower_bits ^ key(digit))
        points = points << one | ((shuffled >> np.uint64(digit)) ^ flip) & one
    points = points << np.uint64(53 - _DIGITS) | mix(shuffled ^ key(_DIGITS)) >> np.uint64(11 + _DIGITS)
    return points[offsets < counts[owners]]


def key_points(keys: Iterable[bytes], seed: int) -> NDArray[np.uint64]:
    """A random point below 2^53 for each key, which depends on nothing else but the seed."""
    hashes = np.fromiter(map(xxh3_64_intdigest, keys), np.uint64)
    return mix(hashes ^ np.uint64(derive_key("split by key", seed))) >> np.uint64(11)


def stretch_parts(count: int, size: int, fractions: Sequence[float], seed: int) -> NDArray[Any]:
    """The part of a window of `size` records at each of `count` places, or `len(fractions)` where it is left out.

    Places less than `size` apart are never in two parts, and no place depends on `count`. See "Windows" in
    `spec/order.md`: each round has a stretch of every other part, somewhere inside one of the largest part.
    """
    left_out = len(fractions)
    dtype = np.min_scalar_type(left_out)
    largest = int(np.argmax(fractions))
    others = [part for part, fraction in enumerate(fractions) if fraction and part != largest]
    if not others:
        return np.full(count, largest, dtype)

    # The first rounds are short, so that a short series has all the parts. Later ones lose less to the margins.
    rounds = np.arange(count // (4 * size * _GROWING_ROUNDS) + _GROWING_ROUNDS)
    kept = 4 * size * np.minimum(rounds + 1, _GROWING_ROUNDS)
    so_far = np.floor(kept.cumsum()[:, None] * np.take(fractions, others) + 0.5).astype(np.int64)
    stretches = np.diff(so_far, axis=0, prepend=0)
    rest = np.maximum(0, kept - stretches.sum(axis=1))
    draws = subkey(np.array([derive_key("split by stretches", seed)], np.uint64), rounds)
    before = (draws % (rest + 1).astype(np.uint64)).astype(np.int64)

    parts = np.full(2 * len(others) + 3, left_out, dtype)
    parts[::2] = [largest, *others, largest]
    lengths = np.full((len(rounds), len(parts)), size - 1)
    lengths[:, ::2] = np.column_stack([before, stretches, rest - before])
    bounds = np.minimum(lengths.ravel().cumsum(), count)
    return np.tile(parts, len(rounds)).repeat(np.diff(bounds, prepend=0))
