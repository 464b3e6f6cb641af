"""Downloaded shards, in a folder that all of a user's processes on a machine share.

A file has its name only once it is whole. Until then it is a `.part` of its full size, whose downloader holds a lock
that dies with it. A file's time is when it was last needed, and the oldest is evicted first.
"""

import errno
import os
import re
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import BinaryIO

from xxhash import xxh3_64_hexdigest, xxh3_128

from shardfmt.errors import NotFoundError, storage_errors
from shardfmt.format.index import Entry
from shardfmt.storage import disk
from shardfmt.storage.folder import Folder
from shardfmt.storage.local_file import File, content_hash
from shardfmt.storage.location import Path
from shardfmt.storage.remote import private
from shardfmt.storage.remote.file import RemoteFile
from shardfmt.storage.remote.remote_folder import RemoteFolder
from shardfmt.storage.size import parse_size

_FILE = re.compile(r"[0-9a-f]{16}-[0-9a-f]{32}\.shard(\.part)?")
_USUAL_SIZE = 100 * 2**30
_DONE_AGE = 3600  # A shard that a reader is done with counts as this many seconds old.


class Cache:
    """The cache as one data set sees it. Nothing is made on disk until it is first used."""

    def __init__(self, source: RemoteFolder, place: Path | None, size: int | str | None) -> None:
        self._source = source
        self.place = None if place is None else os.path.abspath(os.path.expanduser(place))
        size = os.environ.get("SHARDFMT_CACHE_SIZE") or None if size is None else size
        self.given_size = None if size is None else parse_size(size, "cache_size")
        self.has_run_full = False  # Whether its disk has. `size` is then what the cache held at that moment.

    @cached_property
    def _folder(self) -> Folder:
        return Folder(private.folder(self.place, "shards"))

    @cached_property
    def size(self) -> int:
        if self.given_size is not None:
            return self.given_size
        with self._shrinking():
            free = shutil.disk_usage(private.folder(self.place, "shards")).free
            return min(_USUAL_SIZE, (free + sum(found.st_size for found in self._files().values())) // 2)
        return 0

    @contextmanager
    def _shrinking(self) -> Iterator[None]:
        """If the disk is full, leave the block, and from then on take no more space than now."""
        try:
            yield
        except OSError as error:
            if not {error.errno, getattr(error.__cause__, "errno", None)} & {errno.ENOSPC, errno.EDQUOT}:
                raise
            held = 0
            with suppress(OSError):
                held = sum(found.st_size for name, found in self._files().items() if name.endswith(".shard"))
            self.size = min(held, vars(self).get("size", self.given_size or held))
            self.has_run_full = True

    def _name(self, entry: Entry) -> str:
        return f"{self._source.key}-{entry.name}"  # With the source's key: one data set cannot plant another's shard.

    def has(self, entry: Entry) -> bool:
        with self._shrinking():
            return self._folder.has(self._name(entry))
        return False

    def open(self, entry: Entry, io: str) -> File:
        with self._shrinking():
            return self._folder.open_shard(self._name(entry), io)
        raise NotFoundError(f"{entry.name}: there is no room for a cache.")

    def mark(self, entries: Iterable[Entry], done: bool = False) -> None:
        """Make these the last shards to be evicted, or with `done` the first."""
        now = time.time() - _DONE_AGE * done
        for entry in entries:
            with self._shrinking(), suppress(FileNotFoundError):
                os.utime(self._folder.path(self._name(entry)), (now, now))

    def fetch(self, entry: Entry) -> bool:
        """Download a shard, unless it is here or another process is doing so. Gives `False` if there is no room."""
        with self._shrinking():
            private.folder(self.place, "shards")  # It may have been deleted since it was made.
            return self._fetch(entry)
        return False

    def _fetch(self, entry: Entry) -> bool:
        name = self._name(entry)
        path = self._folder.path(name)
        with storage_errors(self._folder.root), disk.lock(self._lock_of(name), wait=True) as stack:
            if self.has(entry):
                return True
            part = f"{path}.part"
            stack.callback(_unlink, part)
            if not self._reserve(part, entry.size):
                return False
            with open(part, "r+b") as file:
                # If the hash is wrong twice, the store's copy is damaged: the records' checksums say which are lost.
                if not entry.name.startswith(self._download(entry, file)):
                    self._download(entry, file)
                # If the cache was deleted meanwhile, locks and all, the name may be that of another download.
                if not os.path.samestat(os.fstat(file.fileno()), os.stat(part)):
                    return False
            with self._folder.lock():  # A count of the files must see it under one name or the other.
                os.replace(part, path)
        return True

    def discard_if_damaged(self, entry: Entry) -> None:
        with suppress(FileNotFoundError):
            if not entry.name.startswith(content_hash(self.open(entry, "pread"))):
                _unlink(self._folder.path(self._name(entry)))

    def _download(self, entry: Entry, file: BinaryIO) -> str:
        hasher = xxh3_128()
        file.seek(0)
        for chunk in RemoteFile(self._source.store, entry.name, entry.size).chunks():
            file.write(chunk)
            hasher.update(chunk)
        return hasher.hexdigest()

    def _reserve(self, part: str, size: int) -> bool:
        with self._folder.lock():
            _unlink(part)
            files = self._files()
            for name in [name for name in files if name.endswith(".part")]:
                with suppress(TimeoutError), disk.lock(self._lock_of(name.removesuffix(".part")), wait=False):
                    _unlink(self._folder.path(name))  # The lock was free, so its downloader is dead.
                    del files[name]
            whole = sorted((name for name in files if name.endswith(".shard")), key=lambda n: files[n].st_mtime_ns)
            excess = sum(found.st_size for found in files.values()) + size - self.size
            if excess > sum(files[name].st_size for name in whole):
                return False
            for name in whole:
                if excess > 0:
                    _unlink(self._folder.path(name))
                    excess -= files[name].st_size
            with open(part, "xb") as file:
                file.truncate(size)
        return True

    def _files(self) -> dict[str, os.stat_result]:
        found = {}
        with suppress(FileNotFoundError):
            for name in filter(_FILE.fullmatch, os.listdir(self._folder.root)):
                with suppress(FileNotFoundError):
                    found[name] = os.stat(self._folder.path(name))
        return found

    def _lock_of(self, name: str) -> str:
        # Shards share 4,096 locks, because a lock file cannot safely be deleted, and one each would pile up.
        locks = self._folder.path("locks")
        with suppress(FileExistsError):
            os.mkdir(locks)
        return os.path.join(locks, xxh3_64_hexdigest(name.encode())[:3])


def _unlink(path: str) -> None:
    with suppress(FileNotFoundError, PermissionError):  # Windows will not delete what is mapped.
        os.unlink(path)
