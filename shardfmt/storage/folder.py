"""A data set's folder on a local file system."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from shardfmt.errors import NotFoundError, UsageError, storage_errors
from shardfmt.format import index
from shardfmt.storage.files import File, MappedFile, PreadFile

Path = str | os.PathLike[str]

LOCK_NAME = ".lock"
STAGE_PREFIX = ".stage-"


class Folder:
    """The files of one data set. It stays on its folder if the process changes directory."""

    def __init__(self, path: Path) -> None:
        if not isinstance(path, str | os.PathLike) or not os.fspath(path):
            raise UsageError(f"Expected the path of a data set, found {path!r:.80}.")
        self.name = os.fspath(path)  # As the user wrote it, for messages.
        self.root = os.path.abspath(os.path.expanduser(self.name))

    def where(self, name: str) -> str:
        """How a message names a file of this folder."""
        return os.path.join(self.name, name)

    def path(self, name: str) -> str:
        return os.path.join(self.root, name)

    def has(self, name: str) -> bool:
        return os.path.exists(self.path(name))

    def read_index(self, name: str = index.NAME) -> bytes | None:
        """The bytes of the index or its backup, or `None` if it is not there."""
        absent = suppress(FileNotFoundError, NotADirectoryError)
        with storage_errors(self.name), absent, open(self.path(name), "rb") as file:
            return file.read(min(os.fstat(file.fileno()).st_size, index.MAX_SIZE) + 1)
        return None

    def require_index(self) -> bytes:
        """The bytes of the index, or an error that says what is there in its place."""
        if (data := self.read_index()) is not None:
            return data
        if not os.path.exists(self.root):
            reason = "there is no such folder."
        elif not os.path.isdir(self.root):
            reason = 'this is a file, and a data set is a folder. Make one with "shardfmt pack".'
        elif self.has(index.BACKUP_NAME):
            reason = f"{index.NAME} is missing. Restore it from {index.BACKUP_NAME}."
        elif inner := sorted(name for name in os.listdir(self.root) if self.has(os.path.join(name, index.NAME))):
            reason = f"this folder is not a data set, but {self.where(inner[0])} is."
        else:
            reason = f'this folder has no {index.NAME}, so it is not a data set. Make one with "shardfmt pack".'
        raise NotFoundError(f"{self.name}: {reason}")

    def open_shard(self, name: str, io: str) -> File:
        with storage_errors(self.where(name)):
            try:
                return PreadFile(self.path(name)) if io == "pread" else MappedFile(self.path(name))
            except FileNotFoundError as error:
                raise NotFoundError(
                    f"{self.where(name)}: the index lists this shard, but it is missing. Copy the shard again."
                ) from error

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Hold the lock that every change to the folder is made under. It dies with its process."""
        from filelock import FileLock  # Slow to import, and only writers need it.

        with FileLock(self.path(LOCK_NAME)):
            yield


class Stage:
    """A writer's private folder inside the data set's, where files are made whole before they are published."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._root = folder.path(STAGE_PREFIX + uuid.uuid4().hex)
        self._new_folders = []
        parent = folder.root
        while not os.path.exists(parent):
            self._new_folders.append(parent)
            parent = os.path.dirname(parent)
        os.makedirs(self._root)
        self._unfinished: set[BinaryIO] = set()

    def create(self) -> BinaryIO:
        """A new file to write to. Pass it to `keep` when it is whole."""
        file = open(os.path.join(self._root, uuid.uuid4().hex), "xb")  # noqa: SIM115
        self._unfinished.add(file)
        return file

    def keep(self, file: BinaryIO, name: str) -> None:
        """Make a file from `create` durable, close it and name it."""
        with file:
            file.flush()
            os.fsync(file.fileno())
        self._unfinished.remove(file)
        os.replace(file.name, os.path.join(self._root, name))

    def publish(self, shard_names: set[str], index_bytes: bytes) -> None:
        """Move the shards in and then replace the index, which commits. The caller holds the folder's lock."""
        for name in (index.NAME, index.BACKUP_NAME):  # Written first: a full disk must not strike after the commit.
            file = self.create()
            file.write(index_bytes)
            self.keep(file, name)
        for folder in self._new_folders:
            _sync_folder(os.path.dirname(folder))
        for names in (sorted(shard_names), [index.NAME], [index.BACKUP_NAME]):
            for name in names:
                os.replace(os.path.join(self._root, name), self._folder.path(name))
            _sync_folder(self._folder.root)

    def remove(self) -> None:
        """Delete what was not published, and the folders that were made for nothing."""
        for file in self._unfinished:
            with suppress(OSError):
                file.close()
        shutil.rmtree(self._root, ignore_errors=True)
        with suppress(OSError):
            for folder in self._new_folders:
                os.rmdir(folder)


def _sync_folder(path: str) -> None:
    if os.name != "nt":  # Windows cannot open a folder.
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
