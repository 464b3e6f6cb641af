"""Local folders that only this user can read or fill, for what is on its way to or from a store."""

import os
import stat

from shardfmt.errors import ForbiddenError, StorageError

_ADVICE = "Choose another folder with cache_dir or SHARDFMT_CACHE_DIR."


def folder(base: str | None, purpose: str) -> str:
    """Make this user's folder in `base`, which others may share, or in the usual place for a cache."""
    usual = os.path.join(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "shardfmt")
    base = os.path.abspath(base or os.environ.get("SHARDFMT_CACHE_DIR") or usual)
    user = os.getuid() if hasattr(os, "getuid") else None
    path = os.path.join(base, purpose if user is None else f"{purpose}-{user}")
    try:
        os.makedirs(path, 0o700, exist_ok=True)
        found = os.lstat(path)
    except OSError as error:
        raise StorageError(f"{path}: {error.strerror or error}. {_ADVICE}") from error
    if user is not None and (found.st_uid != user or not stat.S_ISDIR(found.st_mode) or found.st_mode & 0o077):
        raise ForbiddenError(f"{path}: this is a link, another user's, or open to others. {_ADVICE}")
    return path
