"""A data set's folder, and how it is read and locked on a local file system."""

import os
import re
import stat
from contextlib import AbstractContextManager, suppress

from shardfmt.errors import CorruptError, NotFoundError, about, storage_errors
from shardfmt.format import index
from shardfmt.storage import disk
from shardfmt.storage.local_file import File, MappedFile, PreadFile
from shardfmt.storage.location import Location
from shardfmt.storage.map_or_read import may_map

LOCK_NAME = ".lock"

FILE_URL = "file://"


class Folder:
    """The files of one data set. It stays on its folder if the process changes directory."""

    is_remote = False

    def __init__(self, path: str) -> None:
        self.name = path  # As the user wrote it, for messages.
        self.root = os.path.abspath(os.path.expanduser(path.removeprefix(FILE_URL)))

    def where(self, name: str) -> str:
        """How a message names a file of this folder."""
        return os.path.join(self.name, name)

    def path(self, name: str) -> str:
        return os.path.join(self.root, name)

    def locate(self, name: str) -> Location:
        return Location(self.path(name))

    def workspace(self) -> "Folder":
        """The local folder that its writers make their drafts in."""
        return self

    def is_same(self, other: "Folder") -> bool:
        return os.path.realpath(self.root) == os.path.realpath(other.root)

    def has(self, name: str) -> bool:
        return os.path.exists(self.path(name))

    def read_index(self, name: str = index.NAME) -> bytes | None:
        """The bytes of the index or its backup, or `None` if it is not there."""
        with storage_errors(self.name), suppress(FileNotFoundError, NotADirectoryError):
            _require_plain(os.stat(self.path(name)), self.where(name))
            with open(self.path(name), "rb") as file:
                return file.read(min(os.fstat(file.fileno()).st_size, index.MAX_SIZE) + 1)
        return None

    def parse_index(self, data: bytes) -> index.Index:
        return index.Index.decode(data, self.where(index.NAME))

    def load_index(self) -> index.Index | None:
        data = self.read_index()
        return None if data is None else self.parse_index(data)

    def require_index(self) -> bytes:
        """The bytes of the index, or an error that says what is there in its place."""
        data = self.read_index()
        if data is not None:
            return data
        kind = self._kind()
        if kind is None:
            reason = "there is no such folder."
        elif kind == "file":
            reason = 'this is a file, and a data set is a folder. Make one with "shardfmt pack".'
        elif self.has(index.BACKUP_NAME):
            reason = (
                f'{index.NAME} is missing. Run "shardfmt repair {self.name}" to restore it from {index.BACKUP_NAME}.'
            )
        elif self.list_shards():
            reason = f'there are shards, but no {index.NAME}. Write the data set again, or run "shardfmt repair".'
        elif inner := sorted(name for name in self._names() if self.has(f"{name}/{index.NAME}")):
            reason = f"this folder is not a data set, but {self.where(inner[0])} is."
        else:
            reason = f'this folder has no {index.NAME}, so it is not a data set. Make one with "shardfmt pack".'
        raise NotFoundError(f"{self.name}: {reason}")

    def _kind(self) -> str | None:
        return "folder" if os.path.isdir(self.root) else "file" if os.path.exists(self.root) else None

    def _names(self) -> list[str]:
        return os.listdir(self.root)

    def subfolders(self) -> list[str]:
        """Links are left out."""
        with storage_errors(self.name), suppress(FileNotFoundError, NotADirectoryError), os.scandir(self.root) as found:
            return sorted(entry.name for entry in found if entry.is_dir(follow_symlinks=False))
        return []

    def missing(self, name: str) -> NotFoundError:
        return NotFoundError(
            f"{self.where(name)}: the index lists this shard, but it is missing. Copy the shard again; "
            "or, if the data set was overwritten since it was opened, open it again."
        )

    def open_shard(self, name: str, io: str) -> File:
        path = self.path(name)
        with storage_errors(self.where(name)):
            try:
                found = os.stat(path)
            except FileNotFoundError as error:
                raise about(name, self.missing(name)) from error
            _require_plain(found, self.where(name))
            if io == "mmap":
                return MappedFile(path)
            if io == "auto" and may_map(path, found.st_dev):
                with suppress(OSError):  # The system has run out of maps, or this file system has none.
                    return MappedFile(path)
            return PreadFile(path)

    def list_shards(self) -> dict[str, os.stat_result]:
        """The plain files that are named as shards are, whether or not the index lists them."""
        return self.list_files(index.SHARD_NAME)

    def list_files(self, pattern: re.Pattern[str]) -> dict[str, os.stat_result]:
        with storage_errors(self.name), os.scandir(self.root) as entries:
            named = (entry for entry in entries if pattern.fullmatch(entry.name))
            return {entry.name: entry.stat() for entry in named if entry.is_file(follow_symlinks=False)}

    def sync(self) -> None:
        disk.sync_path(self.root)

    def delete(self, name: str) -> None:
        with storage_errors(self.name):
            os.unlink(self.path(name))

    def why_writers_may_collide(self) -> str | None:
        """The reason, for a message, if nothing here keeps two commits apart."""
        return None

    def lock(self) -> AbstractContextManager[object]:
        """Hold the lock that every change to the folder is made under. It is released if the process dies."""
        return disk.lock(self.path(LOCK_NAME), wait=True)


def _require_plain(found: os.stat_result, where: str) -> None:
    if not stat.S_ISREG(found.st_mode):  # Opening a pipe would wait for ever.
        raise CorruptError(f"{where}: expected a file, found a folder, a pipe or a device. Copy the file again.")
