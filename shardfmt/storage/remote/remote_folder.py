"""A data set's folder in an object store."""

import os
import re
import stat
import time
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import lru_cache
from typing import Any

from xxhash import xxh3_64_hexdigest

from shardfmt.errors import NotFoundError
from shardfmt.format import index
from shardfmt.storage.folder import Folder
from shardfmt.storage.location import Location
from shardfmt.storage.remote import private
from shardfmt.storage.remote.file import PIECE, RemoteFile
from shardfmt.storage.remote.store import Store


class RemoteFolder(Folder):
    is_remote = True

    def __init__(self, location: Location) -> None:
        self.store = store = Store(location)
        self._location = location
        self.name = store.name
        self.root = store.name.rstrip("/")
        self.key = xxh3_64_hexdigest(self.root.encode())  # Identifies it in the names of local files.
        self._piece = lru_cache(4)(lambda name, number: store.read(name, number * PIECE, PIECE))

    def __reduce__(self) -> tuple[Any, ...]:
        return RemoteFolder, (self._location,)

    def where(self, name: str) -> str:
        return self.store.where(name)

    def locate(self, name: str) -> Location:
        return self._location / name

    def workspace(self) -> Folder:
        return Folder(os.path.join(private.folder(None, "stages"), self.key))

    def is_same(self, other: Folder) -> bool:
        return self.root == other.root

    def has(self, name: str) -> bool:
        return self.store.info(name) is not None

    def read_index(self, name: str = index.NAME) -> bytes | None:
        with suppress(NotFoundError):
            return self.store.read(name, 0, index.MAX_SIZE + 1, fresh=True)
        return None

    def _kind(self) -> str | None:
        info = self.store.info()
        return None if info is None else "folder" if info.is_folder else "file"

    def _names(self) -> list[str]:
        return self.subfolders()[:100]

    def subfolders(self) -> list[str]:
        return sorted(name for name, info in self.store.list().items() if info.is_folder)

    def open_shard(self, name: str, io: str) -> "RemoteFile":
        """With "pread", which is used to scan whole shards, many small reads share large requests."""
        info = self.store.info(name)
        if info is None:
            raise self.missing(name)
        return RemoteFile(self.store, name, info.size, self._piece if io == "pread" else None)

    def list_files(self, pattern: re.Pattern[str]) -> dict[str, os.stat_result]:
        found = {}
        for name, info in self.store.list().items():
            if pattern.fullmatch(name) and not info.is_folder:
                changed = time.time() if info.time is None else info.time
                times = {"st_mtime": changed, "st_mtime_ns": int(changed * 1e9)}
                found[name] = os.stat_result((stat.S_IFREG, 0, 0, 1, 0, 0, info.size, 0, int(changed), 0), times)
        return found

    def sync(self) -> None:
        """What a store has accepted is durable."""

    def delete(self, name: str) -> None:
        self.store.delete(name)

    def why_writers_may_collide(self) -> str | None:
        return self.store.why_writers_may_collide

    def lock(self) -> AbstractContextManager[object]:
        """A store has no lock that ends with its holder. `Store.swap` of the index takes its place."""
        return nullcontext()
