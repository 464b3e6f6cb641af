"""Memory for batches, used again once no array refers to it.

malloc returns large blocks to the system, and the next batch then pays a page fault for each page. Tuning malloc
instead would change it for the whole program.
"""

import math
import weakref
from typing import Any

import numpy as np
from numpy.typing import NDArray

_ALIGNMENT = 64  # TensorFlow and JAX take an array on this boundary without copying it.
_LEAST_KEPT = 2**17  # malloc itself reuses smaller blocks.
_MOST_IDLE = 2**26  # Bytes that wait to be used again, in the whole process.

# Oldest first. It has no lock, because the garbage collector may add to it on any thread and at any moment.
_idle: dict[int, NDArray[np.uint8]] = {}


def empty(size: int) -> NDArray[np.uint8]:
    """`size` aligned bytes that nothing else refers to."""
    if not _LEAST_KEPT <= size <= _MOST_IDLE // 2:
        return _aligned(size)
    for key, block in reversed(_idle.copy().items()):
        if size <= len(block) <= 2 * size and _idle.pop(key, None) is not None:
            break
    else:
        block = _aligned(size + size // 8)  # With room for the next batch, if sizes vary.
    # NumPy makes this the base of all its views, because its own base is not an array. So it dies with the last one.
    lease = np.frombuffer(block.data, np.uint8, size)
    weakref.finalize(lease, _release, block).atexit = False
    return lease


def array(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    """`empty`, as an array."""
    return np.ndarray(shape, dtype, empty(math.prod(shape) * dtype.itemsize))


def _aligned(size: int) -> NDArray[np.uint8]:
    spare = np.empty(size + _ALIGNMENT, np.uint8)
    start = -spare.ctypes.data % _ALIGNMENT
    return spare[start : start + size]


def _release(block: NDArray[np.uint8]) -> None:
    _idle[id(block)] = block
    idle = _idle.copy()
    excess = sum(map(len, idle.values())) - _MOST_IDLE
    for key, oldest in idle.items():
        if excess <= 0:
            break
        _idle.pop(key, None)
        excess -= len(oldest)
