"""XXH3-64 of many ranges at once."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardfmt import kernel


def hashes(source: Any, offsets: NDArray[np.int64], sizes: NDArray[np.int64]) -> NDArray[np.uint64]:
    out = np.empty(len(offsets), np.uint64)
    kernel.hash_ranges(source, offsets, sizes, out)
    return out


def row_hashes(rows: NDArray[np.uint8], offset: int, size: int) -> NDArray[np.uint64]:
    """The hash of the same range of each row."""
    count, width = rows.shape
    return hashes(rows.reshape(-1), np.arange(count, dtype=np.int64) * width + offset, np.full(count, size, np.int64))
