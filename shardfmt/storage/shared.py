"""An array that took work to make, and that worker processes map instead of making it again."""

import tempfile
import weakref
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_hexdigest

_MOST_INLINE = 2**10  # Bytes.


class Shared:
    """A flat array that pickles as the name of a temporary file. Where that is gone, it unpickles as `None`."""

    def __init__(self, array: NDArray[Any], path: str | None = None) -> None:
        self.array, self._path = array, path

    def __reduce__(self) -> tuple[Any, ...]:
        if self.array.nbytes <= _MOST_INLINE:
            return Shared, (self.array,)
        if self._path is None:
            with suppress(OSError):
                file = tempfile.NamedTemporaryFile(prefix="shardfmt-")  # noqa: SIM115
                weakref.finalize(self, file.close)
                self.array.tofile(file.file)
                file.flush()
                self._path = file.name
        return _attach, (self._path or "", self.array.dtype.str, xxh3_64_hexdigest(self.array.data))


def _attach(path: str, dtype: str, digest: str) -> Shared | None:
    try:
        array = np.asarray(np.memmap(path, dtype, "r"))
    except (OSError, ValueError):
        return None
    return Shared(array, path) if xxh3_64_hexdigest(array.data) == digest else None
