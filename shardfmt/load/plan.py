"""Which records each step of an epoch delivers."""

import numpy as np
from numpy.typing import NDArray

from shardfmt.load.options import Options
from shardfmt.order import Permutation, derive_key

_WINDOW = 16_384  # Positions mapped at a time: for one batch alone, each would cost ten times as much.


class Plan:
    """The steps of one epoch. Threads may share it."""

    def __init__(self, size: int, options: Options, epoch: int) -> None:
        self.epoch, self._size, self._batch_size = epoch, size, options.batch_size
        self._order = Permutation(size, derive_key("shuffle", options.seed, epoch)) if options.shuffle else None
        self.steps = size // self._batch_size if options.drop_last else -(-size // self._batch_size)
        self._window: tuple[int, NDArray[np.int64]] = (0, np.empty(0, np.int64))

    def records(self, step: int) -> NDArray[np.int64]:
        begin = step * self._batch_size
        end = min(begin + self._batch_size, self._size)
        first, window = self._window
        if begin < first or end > first + len(window):
            first, window = begin, np.arange(begin, min(max(end, begin + _WINDOW), self._size), dtype=np.int64)
            self._window = first, window = first, self._order(window) if self._order else window
        return window[begin - first : end - first]
