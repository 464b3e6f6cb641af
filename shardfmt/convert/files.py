"""Finding input files, and opening them."""

import glob
import gzip
import os
import re
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, Any

from shardfmt.errors import Error, InputError, NotFoundError, storage_errors

_CLUTTER = {"__macosx", "thumbs.db", "desktop.ini", "_success"}
_DAMAGE = (EOFError, gzip.BadGzipFile, zipfile.BadZipFile, tarfile.TarError, zlib.error, struct.error)


def open_file(path: str) -> IO[bytes]:
    """Every input is opened here."""
    return open(path, "rb")


@contextmanager
def opened(path: str, *damage: type[Exception], gunzip: bool = True) -> Iterator[IO[bytes]]:
    """A file's bytes, gunzipped if need be. `damage` adds to the exceptions that mean the file is damaged."""
    damage += _DAMAGE
    with storage_errors(path), ExitStack() as stack:
        stream: Any = stack.enter_context(open_file(path))
        try:
            if not stream.seekable():
                raise InputError(f"{path}: this is a pipe, and inputs are read more than once. Save it to a file.")
            is_gzip = stream.read(3) == b"\x1f\x8b\x08"
            stream.seek(0)
            if is_gzip and gunzip:
                stream = stack.enter_context(gzip.open(stream))
            yield stream
        except Error:
            raise
        except damage as error:
            raise InputError(f"{path}: the file is damaged or cut short ({error}).") from error


def natural(name: str) -> tuple[list[Any], str]:
    """A sort key that puts 2 before 10, and is the same on every system."""
    parts = re.split(r"([0-9]+)", name.casefold())
    return [int(part) if place % 2 else part for place, part in enumerate(parts)], name


def is_clutter(name: str) -> bool:
    """Whether a file or folder is one that systems and tools leave among data."""
    return (name.startswith(".") and name not in (".", "..")) or name.lower() in _CLUTTER


def suffix(path: str) -> str:
    """The extension in lower case, not counting `.gz`."""
    return os.path.splitext(path.lower().removesuffix(".gz"))[1]


def expand(pattern: str) -> list[str]:
    """The paths that a name, a glob, `train-{00..09}.tar` or `train@10` stands for."""
    if os.path.exists(pattern):
        return [pattern]
    from braceexpand import braceexpand

    pattern = os.path.expanduser(pattern)
    if sharded := re.fullmatch(r"(.*)@([1-9]\d*)(\.[\w.]+)?", pattern):
        stem, count, end = sharded.groups("")
        pattern = f"{stem}-{{00000..{int(count) - 1:05}}}-of-{int(count):05}{end}"
    try:
        names = list(braceexpand(pattern, escape=False))
    except ValueError:  # The braces are not a pattern.
        names = [pattern]
    paths = []
    for name in names:
        found = glob.glob(name, recursive=True) or glob.glob(glob.escape(name) + "-[0-9]*-of-[0-9]*")
        if not found:
            raise NotFoundError(f"{name}: No such file or folder.")
        paths += sorted(found, key=natural)
    return paths


def walk(folder: str, clutter: list[str] | None = None, _above: tuple[str, ...] = ()) -> Iterator[str]:
    """The files under `folder` in natural order, following links. What is passed over is added to `clutter`."""
    if (real := os.path.realpath(folder)) in _above:
        raise InputError(f"{folder}: this link leads back to a folder above it. Remove it.")
    with storage_errors(folder), os.scandir(folder) as entries:
        is_folder = {entry.name: entry.is_dir() for entry in entries}
    for name in sorted(is_folder, key=natural):
        if is_clutter(name):
            if clutter is not None:
                clutter.append(name)
        elif is_folder[name]:
            yield from walk(os.path.join(folder, name), clutter, (*_above, real))
        else:
            yield os.path.join(folder, name)
