"""A disk that fails on demand, and knows what it would forget if the power went."""

import io
import os
import stat
from pathlib import Path

from shardfmt.storage import disk


class FaultyDisk:
    """Calls `before(kind)` ahead of every write, sync, link, rename and deletion. It may raise, or take `images`."""

    def __init__(self, monkeypatch, root, before):
        self._root, self._before = Path(root), before
        self._synced = {}  # By inode: a file's bytes, or a folder's names.
        self._pins = {}  # An open descriptor for each inode, so that none is used twice.
        for path in (self._root, *self._root.rglob("*")):
            self._remember(path)
        for name in ("replace", "link", "unlink"):
            monkeypatch.setattr(os, name, self._announced(name, getattr(os, name)))
        monkeypatch.setattr(os, "fsync", self._announced("sync", self._sync))

        class File(io.BufferedWriter):
            write = self._announced("write", io.BufferedWriter.write)

        monkeypatch.setattr(disk, "create", self._announced("create", lambda path: File(io.FileIO(path, "x"))))

    def _announced(self, kind, action):
        def act(*arguments, **options):
            self._before(kind)
            return action(*arguments, **options)

        return act

    def _pin(self, path):
        if (inode := os.stat(path).st_ino) not in self._pins:
            self._pins[inode] = os.open(path, os.O_RDONLY)
        return inode

    def _now(self, inode):
        descriptor = self._pins[inode]
        if not stat.S_ISDIR((found := os.fstat(descriptor)).st_mode):
            return os.pread(descriptor, found.st_size, 0)
        folder = next((p for p in (self._root, *self._root.rglob("*")) if p.stat().st_ino == inode), None)
        return {path.name: self._pin(path) for path in folder.iterdir()} if folder else {}

    def _remember(self, path):
        inode = self._pin(path)
        self._synced[inode] = self._now(inode)

    def _sync(self, descriptor):
        inode = os.fstat(descriptor).st_ino
        self._remember(next(path for path in (self._root, *self._root.rglob("*")) if path.stat().st_ino == inode))

    def _durable(self, inode):
        return self._synced.get(inode, {} if stat.S_ISDIR(os.fstat(self._pins[inode]).st_mode) else b"")

    def _tree(self, inode, names, data):
        if not stat.S_ISDIR(os.fstat(self._pins[inode]).st_mode):
            return data(inode)
        return tuple(sorted((name, self._tree(child, names, data)) for name, child in names(inode).items()))

    def after_power_loss(self):
        """The files if everything unsynced is forgotten, as nested pairs of name and content."""
        return self._tree(self._pin(self._root), self._durable, self._durable)

    def images(self):
        """What a crash now could leave: all, only what is synced, all names, or the index's name ahead of the rest."""

        def index_first(inode):
            return self._durable(inode) | {k: v for k, v in self._now(inode).items() if k == "index.msgpack"}

        root, now, durable = self._pin(self._root), self._now, self._durable
        ways = [(now, now), (durable, durable), (now, durable), (index_first, durable)]
        return [self._tree(root, names, data) for names, data in ways]

    def close(self):
        for descriptor in self._pins.values():
            os.close(descriptor)


def restore(image, path):
    if isinstance(image, bytes):
        path.write_bytes(image)
    else:
        path.mkdir()
        for name, child in image:
            restore(child, path / name)
    return path
