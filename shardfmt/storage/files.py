"""The two ways to read a local file: through a memory map, or with a system call for each range."""

import os
from collections.abc import Iterable
from io import FileIO
from typing import Protocol

from shardfmt.errors import CorruptError, storage_errors
from shardfmt.storage.memory import map_file


class File(Protocol):
    """An immutable file. It holds no descriptor, and threads may share it."""

    size: int

    def read(self, offset: int, size: int) -> memoryview:
        """Exactly `size` read-only bytes, from a range that the caller knows to lie inside the file."""

    def read_many(self, ranges: Iterable[tuple[int, int]]) -> list[memoryview]:
        """`read` for each offset and size."""


class MappedFile:
    """Reads are views of the page cache."""

    def __init__(self, path: str) -> None:
        with FileIO(path) as file:
            self.size = os.fstat(file.fileno()).st_size
            self.buffer = map_file(file.fileno(), self.size) if self.size else memoryview(b"")

    def read(self, offset: int, size: int) -> memoryview:
        return self.buffer[offset : offset + size]

    def read_many(self, ranges: Iterable[tuple[int, int]]) -> list[memoryview]:
        buffer = self.buffer
        return [buffer[offset : offset + size] for offset, size in ranges]


class PreadFile:
    """Reads are copies, so a file that shrinks or a disk that fails gives an error and never a signal."""

    def __init__(self, path: str) -> None:
        self._path = path
        self.size = os.stat(path).st_size

    def read(self, offset: int, size: int) -> memoryview:
        return self.read_many([(offset, size)])[0]

    def read_many(self, ranges: Iterable[tuple[int, int]]) -> list[memoryview]:
        with storage_errors(self._path), FileIO(self._path) as file:
            return [self._read(file, offset, size) for offset, size in ranges]

    def _read(self, file: FileIO, offset: int, size: int) -> memoryview:
        data = b""
        while len(data) < size:  # One call gives at most 2 GiB.
            if not (more := _pread(file, size - len(data), offset + len(data))):
                raise CorruptError(f"{self._path}: the file was cut short while it was open. Copy the shard again.")
            data += more
        return memoryview(data)


def _pread(file: FileIO, size: int, offset: int) -> bytes:
    if hasattr(os, "pread"):
        return os.pread(file.fileno(), size, offset)
    file.seek(offset)
    return file.read(size)
