"""An array that took work to make, and that worker processes map instead of making it again."""

import os
import stat
import tempfile
import weakref
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_hexdigest

_MOST_INLINE = 2**10  # Bytes.
_PREFIX = "shardfmt-plan-"


class Shared:
    """A flat array that pickles as the path of a temporary file. Where that is gone, it unpickles as `None`."""

    def __init__(self, array: NDArray[Any], path: str | None = None) -> None:
        self.array = array
        self._path = path

    def __reduce__(self) -> tuple[Any, ...]:
        if self.array.nbytes <= _MOST_INLINE:
            return Shared, (self.array,)
        if self._path is None:
            with suppress(OSError):
                file, path = _nameless_file() or _named_file()
                weakref.finalize(self, file.close)
                self.array.tofile(file)
                file.flush()
                self._path = path
        digest = xxh3_64_hexdigest(self.array.data)
        return _attach, (self._path or "", self.array.dtype.str, self.array.nbytes, digest)


def _nameless_file() -> tuple[IO[bytes], str] | None:
    """A file that ends with this process, however that ends. Linux lets other processes open it through /proc."""
    file = tempfile.TemporaryFile()  # noqa: SIM115
    with suppress(OSError):
        path = f"/proc/{os.readlink('/proc/self')}/fd/{file.fileno()}"
        os.close(os.open(path, os.O_RDONLY))
        return file, path
    file.close()
    return None


def _named_file() -> tuple[IO[bytes], str]:
    """A process that is killed cannot delete its file, so the next one does."""
    for left in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        owner = left.name.removeprefix(_PREFIX).partition("-")[0]
        if owner.isdecimal() and _has_ended(int(owner)):
            with suppress(OSError):
                left.unlink()
    file = tempfile.NamedTemporaryFile(prefix=f"{_PREFIX}{os.getpid()}-")  # noqa: SIM115
    return file, file.name


def _has_ended(process: int) -> bool:
    try:
        os.kill(process, 0)  # This sends no signal.
    except (OSError, OverflowError) as error:
        return isinstance(error, ProcessLookupError)
    return False


def _attach(path: str, dtype: str, size: int, digest: str) -> Shared | None:
    try:
        # By now, or on another machine, the path may lead to anything, such as a pipe that would block.
        found = os.stat(path)
        if not stat.S_ISREG(found.st_mode) or found.st_size != size:
            return None
        array = np.asarray(np.memmap(path, dtype, "r"))
    except (OSError, ValueError):
        return None
    return Shared(array, path) if xxh3_64_hexdigest(array.data) == digest else None
