"""The two ways to read a local file: through a memory map, or with a system call for each range."""

import os
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from io import FileIO
from typing import ClassVar, Protocol

from xxhash import xxh3_128

from shardfmt.errors import CorruptError, storage_errors
from shardfmt.storage.memory import advise, is_backed, map_file

_CHUNK = 2**18  # Small enough to be still in the CPU's cache when it is hashed.


class File(Protocol):
    """An immutable file. It holds no descriptor, and threads may share it."""

    size: int

    def read(self, offset: int, size: int) -> memoryview:
        """Exactly `size` read-only bytes, from a range that the caller knows to lie inside the file."""

    def read_many(self, ranges: Iterable[tuple[int, int]]) -> list[memoryview]:
        """`read` for each offset and size."""

    def chunks(self) -> Iterator[memoryview]:
        """The whole file, in order. Each piece is valid only until the next is asked for."""

    def will_need(self, ranges: Iterable[tuple[int, int]]) -> None:
        """Have these offsets and sizes fetched in the background, where that can be asked for."""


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

    def read_many(self, ranges: Iterable[tuple[int, int]]) -> list[memoryview]:
        buffer = self.buffer
        return [buffer[offset : offset + size] for offset, size in ranges]

    def chunks(self) -> Iterator[memoryview]:
        return (self.read(start, _CHUNK) for start in range(0, self.size, _CHUNK))

    def will_need(self, ranges: Iterable[tuple[int, int]]) -> None:
        advise(self.buffer, "MADV_WILLNEED", ranges)

    def is_cut(self) -> bool:
        """Whether the file has shrunk, so that a read could end the process with SIGBUS."""
        if (backed := is_backed(self.buffer)) is not None:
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
        return self.read_many([(offset, size)])[0]

    def read_many(self, ranges: Iterable[tuple[int, int]]) -> list[memoryview]:
        with storage_errors(self._path), FileIO(self._path) as file:
            return [self._read(file, offset, size) for offset, size in ranges]

    def chunks(self) -> Iterator[memoryview]:
        buffer = memoryview(bytearray(min(self.size, _CHUNK)))
        with storage_errors(self._path), FileIO(self._path) as file:
            while count := file.readinto(buffer):
                yield buffer[:count]

    def will_need(self, ranges: Iterable[tuple[int, int]]) -> None:
        if hasattr(os, "posix_fadvise"):
            with suppress(OSError, OverflowError), FileIO(self._path) as file:
                for offset, size in ranges:
                    os.posix_fadvise(file.fileno(), offset, size, os.POSIX_FADV_WILLNEED)

    def _read(self, file: FileIO, offset: int, size: int) -> memoryview:
        data = b""
        while len(data) < size:  # One call gives at most 2 GiB.
            if not (more := _pread(file, size - len(data), offset + len(data))):
                raise CorruptError(f"{self._path}: the file was cut short while it was open. Copy the shard again.")
            data += more
        return memoryview(data)


def content_hash(file: File, progress: Callable[[int], object] = int) -> str:
    hasher = xxh3_128()
    for chunk in file.chunks():
        hasher.update(chunk)
        progress(len(chunk))
    return hasher.hexdigest()


def _pread(file: FileIO, size: int, offset: int) -> bytes:
    if hasattr(os, "pread"):
        return os.pread(file.fileno(), size, offset)
    file.seek(offset)
    return file.read(size)
