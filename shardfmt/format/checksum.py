"""XXH3-64 of many values at once."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_digest

SHORT = 1536  # Up to here, copying a row into a bytes object is cheaper than making a view of it.


def hashes(values: Iterable[Any]) -> NDArray[np.uint64]:
    """The hash of each buffer, or of each row of a matrix of bytes."""
    if isinstance(values, np.ndarray) and values.shape[1] <= SHORT:
        values = values.view(f"V{values.shape[1]}")[:, 0].tolist()
    # Joining digests is quicker than having NumPy unbox integers.
    return np.frombuffer(b"".join(map(xxh3_64_digest, values)), ">u8").astype(np.uint64)
