"""A file in an object store, read by range."""

import errno
import io
import os
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from shardfmt.errors import CorruptError, NotFoundError
from shardfmt.storage.local_file import Offsets
from shardfmt.storage.remote.pools import in_order
from shardfmt.storage.remote.store import Store

PIECE = 2**23  # The most that one request asks for, unless a single value is longer.
_GAP = 2**15  # Ranges that lie closer than this are fetched as one.
_FEW_READS = 8  # More than opening a shard takes.


class RemoteStream(io.RawIOBase):
    """A file of any format, for a reader that wants a stream. Give it a large buffer: each read is a request."""

    def __init__(self, store: Store) -> None:
        info = store.info()
        if info is None or info.is_folder:
            raise NotFoundError(f"{store.name}: there is no such file. Check the URL.")
        self._file = RemoteFile(store, "", info.size)
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        position = offset + (0, self._position, self._file.size)[whence]
        if position < 0:
            raise OSError(errno.EINVAL, "the file is too short")
        self._position = position
        return position

    def readinto(self, buffer: Any, /) -> int:
        target = memoryview(buffer).cast("B")
        count = max(0, min(len(target), self._file.size - self._position))
        target[:count] = self._file.read(self._position, count)
        self._position += count
        return count

    def readall(self) -> bytes:
        rest = bytearray(max(0, self._file.size - self._position))
        self.readinto(rest)
        return bytes(rest)


class RemoteFile:
    """Each read is a request."""

    def __init__(self, store: Store, name: str, size: int, piece: Callable[[str, int], bytes] | None = None) -> None:
        self._store = store
        self._name = name
        self.size = size
        self._piece = piece
        self._reads = 0

    def read(self, offset: int, size: int) -> memoryview:
        self._reads += 1
        number, start = divmod(offset, PIECE)
        if self._piece and self._reads > _FEW_READS and start + size <= len(piece := self._piece(self._name, number)):
            return memoryview(piece)[start : start + size]
        return self._fetch((offset, offset + size))

    def fetch(self, offsets: Offsets, sizes: Offsets) -> tuple[memoryview, Offsets]:
        spans: list[tuple[int, int]] = []
        # The bytes of the spans before the last.
        places = np.zeros_like(offsets)
        before = 0
        for offset, size, row in sorted(zip(offsets.tolist(), sizes.tolist(), range(len(offsets)), strict=True)):
            if not size:
                continue
            if spans and offset - spans[-1][1] < _GAP and offset + size - spans[-1][0] <= PIECE:
                spans[-1] = spans[-1][0], max(spans[-1][1], offset + size)
            else:
                before += spans[-1][1] - spans[-1][0] if spans else 0
                spans.append((offset, offset + size))
            places[row] = before + offset - spans[-1][0]
        return memoryview(b"".join(in_order("requests", self._fetch, spans, 32))), places

    def chunks(self) -> Iterator[memoryview]:
        spans = ((start, min(start + PIECE, self.size)) for start in range(0, self.size, PIECE))
        return in_order("requests", self._fetch, spans, 4)

    def will_need(self, offsets: Offsets, sizes: Offsets) -> None:
        pass

    def _fetch(self, span: tuple[int, int]) -> memoryview:
        data = self._store.read(self._name, span[0], span[1] - span[0])
        if len(data) < span[1] - span[0]:
            raise CorruptError(
                f"{self._store.where(self._name)}: the file is shorter than {self.size:,} bytes. Copy it again."
            )
        return memoryview(data)
