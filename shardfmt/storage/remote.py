"""A data set's folder in an object store, and its files, read by range."""

import errno
import io
import os
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import Any

import numpy as np
from xxhash import xxh3_64_hexdigest

from shardfmt.errors import CorruptError, NotFoundError
from shardfmt.format import index
from shardfmt.storage import private
from shardfmt.storage.files import Offsets
from shardfmt.storage.folder import Folder, Path
from shardfmt.storage.pools import in_order
from shardfmt.storage.store import Store
from shardfmt.storage.url import StorageOptions

_PIECE = 2**23  # The most that one request asks for, unless a single value is longer.
_GAP = 2**15  # Ranges that lie closer than this are fetched as one.
_FEW_READS = 8  # More than opening a shard takes.


class RemoteFolder(Folder):
    """What `Folder` gives for a URL."""

    is_remote = True

    def __init__(self, path: Path, storage_options: StorageOptions | None = None) -> None:
        self._begin(Store(os.fspath(path), storage_options))

    def _begin(self, store: Store) -> None:
        self.store, self.name, self.root = store, store.name, store.name.rstrip("/")
        self.key = xxh3_64_hexdigest(self.root.encode())  # Stands for it in the names of local files.
        self._piece = lru_cache(4)(lambda name, number: store.read(name, number * _PIECE, _PIECE))

    def __getstate__(self) -> Store:
        return self.store

    def __setstate__(self, store: Any) -> None:
        self._begin(store)

    def where(self, name: str) -> str:
        return self.store.where(name)

    def path(self, name: str) -> str:
        return self.store.address(name)

    def workspace(self) -> Folder:
        return Folder(os.path.join(private.folder(None, "stages"), self.key))

    def is_same(self, other: Folder) -> bool:
        return self.root == other.root

    def has(self, name: str) -> bool:
        return self.store.info(name) is not None

    def read_index(self, name: str = index.NAME) -> bytes | None:
        with suppress(NotFoundError):
            return self.store.read(name, 0, index.MAX_SIZE + 1)
        return None

    def _kind(self) -> str | None:
        return None if (info := self.store.info()) is None else "folder" if info.is_folder else "file"

    def _names(self) -> list[str]:
        return self.subfolders()[:100]

    def subfolders(self) -> list[str]:
        return sorted(name for name, info in self.store.list().items() if info.is_folder)

    def open_shard(self, name: str, io: str) -> "RemoteFile":
        """With "pread", which is how whole shards are gone through, many small reads share large requests."""
        if (info := self.store.info(name)) is None:
            raise self.missing(name)
        return RemoteFile(self.store, name, info.size, self._piece if io == "pread" else None)

    def list_shards(self) -> dict[str, os.stat_result]:
        found = {}
        for name, info in self.store.list().items():
            if index.SHARD_NAME.fullmatch(name) and not info.is_folder:
                changed = time.time() if info.time is None else info.time
                times = {"st_mtime": changed, "st_mtime_ns": int(changed * 1e9)}
                found[name] = os.stat_result((stat.S_IFREG, 0, 0, 1, 0, 0, info.size, 0, int(changed), 0), times)
        return found

    def sync(self) -> None:
        """What a store has accepted is durable."""

    def delete(self, name: str) -> None:
        self.store.delete(name)

    @contextmanager
    def lock(self) -> Iterator[None]:
        """A store has no lock. The conditional PUT of the index takes its place."""
        yield


class RemoteStream(io.RawIOBase):
    """A file of any format, for a reader that wants a stream. Give it a large buffer: each read is a request."""

    def __init__(self, store: Store) -> None:
        if (info := store.info()) is None or info.is_folder:
            raise NotFoundError(f"{store.name}: there is no such file. Check the URL.")
        self._file, self._position = RemoteFile(store, "", info.size), 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        if (position := offset + (0, self._position, self._file.size)[whence]) < 0:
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
        self.readinto(rest := bytearray(max(0, self._file.size - self._position)))
        return bytes(rest)


class RemoteFile:
    """Each read is a request."""

    def __init__(self, store: Store, name: str, size: int, piece: Callable[[str, int], bytes] | None = None) -> None:
        self._store, self._name, self.size, self._piece = store, name, size, piece
        self._reads = 0

    def read(self, offset: int, size: int) -> memoryview:
        self._reads += 1
        number, start = divmod(offset, _PIECE)
        if self._piece and self._reads > _FEW_READS and start + size <= len(piece := self._piece(self._name, number)):
            return memoryview(piece)[start : start + size]
        return self._fetch((offset, offset + size))

    def fetch(self, offsets: Offsets, sizes: Offsets) -> tuple[memoryview, Offsets]:
        spans: list[tuple[int, int]] = []
        places, before = np.zeros_like(offsets), 0  # The bytes of the spans before the last.
        for offset, size, row in sorted(zip(offsets.tolist(), sizes.tolist(), range(len(offsets)), strict=True)):
            if not size:
                continue
            if spans and offset - spans[-1][1] < _GAP and offset + size - spans[-1][0] <= _PIECE:
                spans[-1] = spans[-1][0], max(spans[-1][1], offset + size)
            else:
                before += spans[-1][1] - spans[-1][0] if spans else 0
                spans.append((offset, offset + size))
            places[row] = before + offset - spans[-1][0]
        return memoryview(b"".join(in_order("requests", self._fetch, spans, 32))), places

    def chunks(self) -> Iterator[memoryview]:
        spans = ((start, min(start + _PIECE, self.size)) for start in range(0, self.size, _PIECE))
        return in_order("requests", self._fetch, spans, 4)

    def will_need(self, offsets: Offsets, sizes: Offsets) -> None:
        pass

    def _fetch(self, span: tuple[int, int]) -> memoryview:
        if len(data := self._store.read(self._name, span[0], span[1] - span[0])) < span[1] - span[0]:
            raise CorruptError(
                f"{self._store.where(self._name)}: the file is shorter than {self.size:,} bytes. Copy it again."
            )
        return memoryview(data)
