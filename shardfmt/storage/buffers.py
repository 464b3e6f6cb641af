"""Memory for batches, used again once no array refers to it.

malloc returns large blocks to the system, and the next batch then pays a page fault for each page. Tuning malloc
instead would change it for the whole program.

No Python code runs when an array is freed, because an exception there, such as that of Ctrl-C, would be lost. The
block is handed back by a weak reference whose callback is the `append` of a bounded queue. That also needs no lock,
though it may happen on any thread and at any moment.
"""

import math
import weakref
from collections import deque
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

_ALIGNMENT = 64  # TensorFlow and JAX take an array on this boundary without copying it.
_LEAST_KEPT = 2**17  # malloc itself reuses smaller blocks.
_MOST_IDLE = 2**26  # Bytes that wait to be used again: of each size, and of all sizes whenever a new block is made.


class _Claim(weakref.ref[Any]):
    """A weak reference to the array that uses `block`."""

    block: NDArray[np.uint8]


class _Lender(np.ndarray[Any, np.dtype[np.uint8]]):
    """Lies between an array and its block. It outlives the array, and so keeps the claim until that is handed back."""

    claim: _Claim


_idle: dict[int, deque[_Claim]] = {}  # By the size of the blocks, with the newest last.


def empty(size: int) -> NDArray[np.uint8]:
    """`size` aligned bytes that nothing else refers to."""
    if not _LEAST_KEPT <= size <= _MOST_IDLE // 2:
        return _aligned(size)
    # Sizes go up in steps of a quarter at most, so that batches whose sizes vary share their blocks.
    step = 1 << (size.bit_length() - 3)
    block_size = -(-size // step) * step
    block, queue = _idle_block(block_size) or _new_block(block_size)
    lender = block.view(_Lender)
    # NumPy makes this the base of all its views, because its own base is not an array. So it dies with the last one.
    lease = np.frombuffer(lender.data, np.uint8, size)
    lender.claim = _Claim(lease, queue.append)
    lender.claim.block = block
    return lease


def scratch(size: int) -> NDArray[np.uint8]:
    """`empty` for bytes that no framework gets. They are aligned only for words, which takes less time."""
    return np.empty(size, np.uint8) if size < _LEAST_KEPT else empty(size)


def array(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    """`empty`, as an array."""
    return np.ndarray(shape, dtype, empty(math.prod(shape) * dtype.itemsize))


def _idle_block(least: int) -> tuple[NDArray[np.uint8], deque[_Claim]] | None:
    for size, queue in sorted(_idle.copy().items()):
        if least <= size <= 2 * least:
            with suppress(IndexError):
                return queue.pop().block, queue
    return None


def _new_block(size: int) -> tuple[NDArray[np.uint8], deque[_Claim]]:
    queues = _idle.copy()
    excess = sum(each * len(queue) for each, queue in queues.items()) + size - _MOST_IDLE
    for each, queue in queues.items():
        with suppress(IndexError):
            while excess > 0:
                queue.popleft()
                excess -= each
    return _aligned(size), _idle.setdefault(size, deque(maxlen=_MOST_IDLE // size))


def _aligned(size: int) -> NDArray[np.uint8]:
    spare = np.empty(size + _ALIGNMENT, np.uint8)
    start = -spare.ctypes.data % _ALIGNMENT
    return spare[start : start + size]
