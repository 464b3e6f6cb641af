"""Writing a large file in whole blocks."""

from typing import BinaryIO

from xxhash import xxh3_128

from shardfmt.storage import buffers
from shardfmt.storage.memory import start_writeback

# Linux caches an aligned write of this size as one huge page, which makes shuffled reads of it quicker.
BLOCK = 2**21


class BlockWriter:
    """It also hashes what it writes. A second thread would be slower, because the block is in this core's cache."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._hasher = xxh3_128()
        self._block = buffers.empty(BLOCK).data
        self._filled = 0
        self.size = 0

    def write(self, data: bytes | memoryview) -> None:
        while len(data) >= (room := BLOCK - self._filled):
            data = memoryview(data)
            self._block[self._filled :] = data[:room]
            data = data[room:]
            self.size = self.size + room
            self._hasher.update(self._block)
            self._file.write(self._block)
            start_writeback(self._file.fileno(), self.size - BLOCK, BLOCK)
            self._filled = 0
        self._block[self._filled : self._filled + len(data)] = data
        self._filled += len(data)
        self.size += len(data)

    def flush(self) -> str:
        """Pass everything to the file, and give the hash of all that was written."""
        rest = self._block[: self._filled]
        self._hasher.update(rest)
        self._file.write(rest)
        self._filled = 0
        return self._hasher.hexdigest()
