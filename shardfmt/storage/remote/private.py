"""Local folders that only this user can read or fill, for what is on its way to or from a store."""

import os
import stat
from contextlib import suppress

from shardfmt.errors import ForbiddenError, StorageError

_ADVICE = "Choose another folder with cache_dir or SHARDFMT_CACHE_DIR."


def folder(base: str | None, purpose: str) -> str:
    """Make this user's folder in `base`, which others may share, or in the usual place for a cache.

    One that has been opened to a group of the user's, as Kubernetes' `fsGroup` does at each mount, is closed again.
    """
    usual = os.path.join(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "shardfmt")
    base = os.path.abspath(base or os.environ.get("SHARDFMT_CACHE_DIR") or usual)
    user = os.getuid() if hasattr(os, "getuid") else None
    path = os.path.join(base, purpose if user is None else f"{purpose}-{user}")
    try:
        os.makedirs(path, 0o700, exist_ok=True)
        found = os.lstat(path)
    except OSError as error:
        raise StorageError(f"{path}: {error.strerror or error}. {_ADVICE}") from error
    if user is not None and (found.st_uid != user or not stat.S_ISDIR(found.st_mode) or not _close(path, found)):
        raise ForbiddenError(f"{path}: this is a link, another user's, or open to others. {_ADVICE}")
    return path


def _close(path: str, found: os.stat_result) -> bool:
    """Shut others out. Gives `False` if that fails, or if strangers could have put files there."""
    if not found.st_mode & 0o077:
        return True
    if found.st_mode & stat.S_IWOTH or (found.st_mode & stat.S_IWGRP and found.st_gid not in _groups()):
        return False
    with suppress(OSError):  # Some volumes have one mode for all files.
        os.chmod(path, 0o700)
    return not os.lstat(path).st_mode & stat.S_IRWXO


def _groups() -> set[int]:
    return {os.getegid(), *os.getgroups()}
