"""A draft: a writer's private folder inside the data set's, where files are made whole before they are published."""

import os
import re
import uuid
from collections.abc import Iterable
from contextlib import suppress
from typing import BinaryIO

from shardfmt.errors import StorageError
from shardfmt.format import index
from shardfmt.storage import disk
from shardfmt.storage.folder import LOCK_NAME, Folder

_DRAFT_NAME = re.compile(r"\.stage-[0-9a-f]{32}")
_OWN_FILE = re.compile(r"[0-9a-f]{32}(\.shard)?|note-\w+|\.retired-\w+|index\.[\w.-]*msgpack")


class Draft:
    """Its owner holds a lock on it, which is how others tell a running writer from a dead one."""

    def __init__(self, folder: Folder, name: str, wait: bool) -> None:
        self.target = folder
        self._own = Folder(folder.workspace().path(name))
        self._lock = disk.lock(self._own.path(LOCK_NAME), wait)
        self.new_folders: list[str] = []
        self._unfinished: set[BinaryIO] = set()

    @property
    def files(self) -> Folder:
        """Where the drafted shards can be read, as those of any folder are."""
        return self._own

    @staticmethod
    def notes_of_all(folder: Folder, name: str) -> list[bytes]:
        """The note of this name from each draft that has one, whether it is in use or not."""
        found = (Folder(folder.workspace().path(draft)).read_index(f"note-{name}") for draft in draft_names(folder))
        return [note for note in found if note is not None]

    def __enter__(self) -> "Draft":
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()

    def create(self) -> BinaryIO:
        """A new file to write to. Pass it to `keep` when it is whole."""
        file = disk.create(self._own.path(uuid.uuid4().hex))
        self._unfinished.add(file)
        return file

    def keep(self, file: BinaryIO, name: str) -> None:
        """Make a file from `create` durable, close it and name it."""
        with file:
            if index.SHARD_NAME.fullmatch(name):
                disk.make_read_only(file.name)
            disk.sync(file)
        self._unfinished.remove(file)
        os.replace(file.name, self._own.path(name))

    def put(self, name: str, data: bytes) -> None:
        file = self.create()
        file.write(data)
        self.keep(file, name)

    def write_note(self, name: str, data: bytes) -> None:
        """Leave something for whoever takes this draft over. It, and all that was kept before it, is durable."""
        self.put(f"note-{name}", data)
        self._own.sync()

    def read_note(self, name: str) -> bytes | None:
        return self._own.read_index(f"note-{name}")

    def adopt(self, source: Folder, name: str, new_name: str | None = None) -> bool:
        """Take in a file of a data set's folder. Returns whether it takes no new space."""
        if source.is_remote or self.target.is_remote:
            original = source.open_shard(name, "pread")
            copy = self.create()
            copy.writelines(original.chunks())
            self.keep(copy, new_name or name)
            return False
        linked = disk.link_or_copy(source.path(name), temporary := self._own.path(uuid.uuid4().hex))
        if not linked and index.SHARD_NAME.fullmatch(name):
            disk.make_read_only(temporary)
        os.replace(temporary, self._own.path(new_name or name))
        return linked

    def anchor(self) -> None:
        """Make the draft itself, and the folders that were made for it, survive a power loss."""
        for folder in (self._own.root, *self.new_folders):
            disk.sync_path(os.path.dirname(folder))

    def move_out(self, names: Iterable[str]) -> None:
        """Rename drafted files into the data set's folder, durably. The caller holds the folder's lock."""
        for name in names:
            os.replace(self._own.path(name), self.target.path(name))
        self.target.sync()

    def publish(
        self, shard_names: set[str], index_bytes: bytes, replacing: bytes | None = None, single_writer: bool = False
    ) -> bool:
        """Move the shards in and then replace the index, which commits. The caller holds the folder's lock.

        In a store, which has no lock, this gives `False`, and commits nothing, if the index is no longer `replacing`.
        """
        for name in (index.NAME, index.BACKUP_NAME):  # Written first: a full disk must not fail after the commit.
            self.put(name, index_bytes)
        self.anchor()
        self.move_out(sorted(shard_names))
        os.replace(self._own.path(index.NAME), self.target.path(index.NAME))
        try:
            self.target.sync()
            self.move_out([index.BACKUP_NAME])
        except OSError as error:
            raise StorageError(
                f"{self.target.name}: the change is committed, but making it durable failed: "
                f'{error.strerror or error}. Run "shardfmt verify {self.target.name}".'
            ) from error
        return True

    def size(self) -> int:
        """The bytes that `remove` would free."""
        stats = [os.lstat(self._own.path(name)) for name in self._own_files()]
        return sum(stat.st_size for stat in stats if stat.st_nlink == 1)

    def release(self) -> None:
        """Unlock the draft, and change nothing."""
        self._lock.close()

    def leave(self) -> None:
        """Unlock the draft, and keep only its finished files."""
        self._delete(name for name in self._own_files() if "." not in name and "-" not in name)
        self.release()

    def remove(self) -> None:
        """Delete what was not published, and any new folders that stayed empty."""
        # Notes go first, in the order of their names, so that a draft that is half deleted is never resumed.
        self._delete([*sorted(self._own_files(), key=lambda name: (not name.startswith("note-"), name)), LOCK_NAME])
        self._lock.close()
        with suppress(OSError):
            for folder in (self._own.root, *self.new_folders):
                os.rmdir(folder)

    def _own_files(self) -> list[str]:
        with suppress(OSError):
            return [name for name in os.listdir(self._own.root) if _OWN_FILE.fullmatch(name)]
        return []

    def _delete(self, names: Iterable[str]) -> None:
        while self._unfinished:
            with suppress(OSError):
                self._unfinished.pop().close()
        for name in names:
            with suppress(OSError):
                os.unlink(self._own.path(name))


def draft_names(folder: Folder) -> list[str]:
    return [name for name in folder.workspace().subfolders() if _DRAFT_NAME.fullmatch(name)]
