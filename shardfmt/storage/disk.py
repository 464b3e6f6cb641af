"""The steps that make a change to a local folder durable, and the locks that it is made under."""

import errno
import os
import shutil
import stat
import sys
from contextlib import ExitStack, suppress
from typing import BinaryIO


def create(path: str) -> BinaryIO:
    return open(path, "xb")


def sync(file: BinaryIO) -> None:
    file.flush()
    _flush_to_disk(file.fileno())


def sync_path(path: str) -> None:
    """Make a file's content durable, or the names in a folder."""
    if os.name != "nt":  # Windows syncs only what is open for writing, and cannot open a folder.
        descriptor = os.open(path, os.O_RDONLY)
        try:
            _flush_to_disk(descriptor)
        finally:
            os.close(descriptor)


def _flush_to_disk(descriptor: int) -> None:
    """On macOS, `fsync` leaves the data in the drive's own cache."""
    if sys.platform == "darwin":
        import fcntl

        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
        except OSError as error:
            if error.errno not in (errno.ENOTSUP, errno.ENOTTY, errno.EINVAL):  # Some file systems lack it.
                raise
    os.fsync(descriptor)


def make_read_only(path: str) -> None:
    """So that `cp` onto a shard fails, where it would end a process that has the shard mapped."""
    if os.name != "nt":  # Windows guards a mapped file itself, and could not delete a read-only one.
        with suppress(OSError):  # The file system may have no modes.
            os.chmod(path, stat.S_IMODE(os.stat(path).st_mode) & ~0o222)


def link_or_copy(source: str, target: str) -> bool:
    """Give `target` the content of `source`, durably. Returns whether the two are one file."""
    try:
        os.link(os.path.realpath(source), target)
    except (OSError, AttributeError):  # Another device, or a file system without hard links.
        pass
    else:
        sync_path(target)  # Whoever put the source there may not have.
        return True
    with open(source, "rb") as original, create(target) as copy:
        shutil.copyfileobj(original, copy)
        sync(copy)
    return False


def lock(path: str, wait: bool) -> ExitStack:
    """Lock until the result is closed or the process dies. Without `wait`, raises `TimeoutError` if it is taken."""
    import filelock  # Slow to import, and only writers need it.

    while True:
        with ExitStack() as held:
            held.enter_context(filelock.FileLock(path, thread_local=False).acquire(-1 if wait else 0, 0.01))
            if os.path.exists(path):  # Otherwise the last holder deleted it, and this lock excludes no one.
                return held.pop_all()
