"""Writing a large file in whole blocks, on a thread of its own, while the caller makes the next block."""

import threading
from collections import deque
from typing import BinaryIO

from xxhash import xxh3_128

from shardfmt.storage import buffers
from shardfmt.storage.memory import start_writeback

# Linux caches an aligned write of this size as one huge page, which makes shuffled reads of it quicker.
BLOCK = 2**21


class BlockWriter:
    """It also hashes what it writes. If a block cannot be written, a later call raises the error."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._hasher = file, xxh3_128()
        self._block, self._filled = buffers.empty(BLOCK).data, 0
        self._threads: deque[threading.Thread] = deque()  # One for each block on its way, oldest first.
        self._error: BaseException | None = None
        self.size = 0

    def write(self, data: bytes | memoryview) -> None:
        while len(data) >= (room := BLOCK - self._filled):
            data = memoryview(data)
            self._block[self._filled :], data, self.size = data[:room], data[room:], self.size + room
            self._hasher.update(self._block)
            self._wait(1)
            arguments = self._block, self.size, list(self._threads)
            self._threads.append(threading.Thread(target=self._store, args=arguments, name="shardfmt-write"))
            self._threads[-1].start()
            self._block, self._filled = buffers.empty(BLOCK).data, 0
        self._block[self._filled : self._filled + len(data)] = data
        self._filled += len(data)
        self.size += len(data)

    def flush(self) -> str:
        """Pass everything to the file, and give the hash of all that was written."""
        self._wait(0)
        self._hasher.update(rest := self._block[: self._filled])
        self._file.write(rest)
        self._filled = 0
        return self._hasher.hexdigest()

    def _store(self, block: memoryview, end: int, earlier: list[threading.Thread]) -> None:
        try:
            for thread in earlier:
                thread.join()
            if not self._error:
                self._file.write(block)
                start_writeback(self._file.fileno(), end - BLOCK, BLOCK)
        except BaseException as error:
            self._error = error

    def _wait(self, most: int) -> None:
        while len(self._threads) > most:
            self._threads[0].join()
            self._threads.popleft()
        if self._error:
            raise self._error
