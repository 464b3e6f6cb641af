"""The two ways to read a local file: through a memory map, or with a system call for each range."""

import os
import weakref
from collections.abc import Callable, Iterator
from contextlib import suppress
from io import FileIO
from typing import ClassVar, Protocol

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_128

from shardfmt import kernel
from shardfmt.errors import CorruptError, about, storage_errors
from shardfmt.storage import buffers
from shardfmt.storage.memory import is_backed, map_file

Offsets = NDArray[np.int64]

_CHUNK = 2**18  # Small enough to be still in the CPU's cache when it is hashed.
_SHORT_RANGE = 256  # Ranges of this mean size or less are read together where they lie close.
_GAP = 2048  # Copying this many bytes costs about as much as another system call.


class File(Protocol):
    """An immutable file. It holds no descriptor, and threads may share it. Callers pass only ranges inside it."""

    size: int

    def read(self, offset: int, size: int) -> memoryview:
        """Exactly `size` read-only bytes."""

    def fetch(self, offsets: Offsets, sizes: Offsets) -> tuple[memoryview, Offsets]:
        """A buffer that holds these ranges, and where each starts in it."""

    def chunks(self) -> Iterator[memoryview]:
        """The whole file, in order. Each piece is valid only until the next is asked for."""

    def will_need(self, offsets: Offsets, sizes: Offsets) -> None:
        """Have these ranges fetched in the background, where that can be asked for."""


class MappedFile:
    """Reads are views of the page cache."""

    live: ClassVar["weakref.WeakSet[MappedFile]"] = weakref.WeakSet()

    def __init__(self, path: str) -> None:
        self._path = path
        with FileIO(path) as file:
            self.size = os.fstat(file.fileno()).st_size
            self.buffer = map_file(file.fileno(), self.size) if self.size else memoryview(b"")
        self.live.add(self)

    def read(self, offset: int, size: int) -> memoryview:
        return self.buffer[offset : offset + size]

    def fetch(self, offsets: Offsets, sizes: Offsets) -> tuple[memoryview, Offsets]:
        return self.buffer, offsets

    def chunks(self) -> Iterator[memoryview]:
        return (self.read(start, _CHUNK) for start in range(0, self.size, _CHUNK))

    def will_need(self, offsets: Offsets, sizes: Offsets) -> None:
        kernel.advise([self.buffer], np.zeros_like(offsets), offsets, sizes)

    def is_cut(self) -> bool:
        """Whether the file has shrunk, so that a read could end the process with SIGBUS."""
        backed = is_backed(self.buffer)
        if backed is not None:
            return not backed
        try:
            return os.stat(self._path).st_size < self.size
        except OSError:  # A deleted file lives on in its mapping.
            return False


class PreadFile:
    """Reads are copies, so a file that shrinks or a disk that fails gives an error and never a signal."""

    def __init__(self, path: str) -> None:
        self._path = path
        self.size = os.stat(path).st_size

    def read(self, offset: int, size: int) -> memoryview:
        return self._read(np.array([offset], np.int64), np.array([size], np.int64), size).toreadonly()

    def fetch(self, offsets: Offsets, sizes: Offsets) -> tuple[memoryview, Offsets]:
        ends = sizes.cumsum()
        total = int(ends[-1]) if len(ends) else 0
        if len(sizes) < _SHORT_RANGE or total > _SHORT_RANGE * len(sizes):
            return self._read(offsets, sizes, total), ends - sizes
        order = offsets.argsort()
        starts = offsets[order]
        reached = np.maximum.accumulate(starts + sizes[order])
        begins_run = np.concatenate([[True], starts[1:] - reached[:-1] > _GAP])
        run_starts = starts[begins_run]
        run_sizes = reached[np.roll(begins_run, -1)] - run_starts
        shifts = run_sizes.cumsum() - run_sizes - run_starts
        places = np.empty_like(offsets)
        places[order] = starts + shifts[begins_run.cumsum() - 1]
        return self._read(run_starts, run_sizes, int(run_sizes.sum())), places

    def chunks(self) -> Iterator[memoryview]:
        buffer = memoryview(bytearray(min(self.size, _CHUNK)))
        with storage_errors(self._path), FileIO(self._path) as file:
            while count := file.readinto(buffer):
                yield buffer[:count]

    def will_need(self, offsets: Offsets, sizes: Offsets) -> None:
        with suppress(OSError), FileIO(self._path) as file:
            kernel.advise_file(file.fileno(), offsets, sizes)

    def _read(self, offsets: Offsets, sizes: Offsets, total: int) -> memoryview:
        out = buffers.empty(total)
        with storage_errors(self._path), FileIO(self._path) as file:
            if not kernel.read_ranges(file.fileno(), offsets, sizes, out):
                problem = "the file was cut short while it was open. Copy the shard again."
                raise about(self._path, CorruptError(f"{self._path}: {problem}"))
        return out.data


def content_hash(file: File, progress: Callable[[int], object] = int) -> str:
    hasher = xxh3_128()
    for chunk in file.chunks():
        hasher.update(chunk)
        progress(len(chunk))
    return hasher.hexdigest()
