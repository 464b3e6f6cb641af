"""Finding input files, and opening them, whether they lie on this machine or at a URL."""

import glob
import gzip
import io
import os
import re
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from typing import IO, Any

from shardfmt.errors import Error, InputError, NotFoundError, StorageError, storage_errors
from shardfmt.storage.remote import RemoteStream
from shardfmt.storage.store import Store
from shardfmt.storage.url import hide, is_url

_BUFFER_SIZE = 2**22
_CLUTTER = {"__macosx", "thumbs.db", "desktop.ini", "_success"}
_DAMAGE = (EOFError, gzip.BadGzipFile, zipfile.BadZipFile, tarfile.TarError, zlib.error, struct.error)


def open_file(path: str) -> IO[bytes]:
    """Every input is opened here."""
    return io.BufferedReader(RemoteStream(Store(path)), _BUFFER_SIZE) if is_url(path) else open(path, "rb")


def read_file(path: str) -> bytes:
    """A whole file, which takes one request."""
    if is_url(path):
        return Store(path).read_all()
    with open_file(path) as file:
        return file.read()


def exists(path: str) -> bool:
    return Store(path).info() is not None if is_url(path) else os.path.exists(path)


def is_folder(path: str) -> bool:
    return bool((info := Store(path).info()) and info.is_folder) if is_url(path) else os.path.isdir(path)


def contents(folder: str) -> dict[str, bool]:
    """The names in a folder, and whether each is a folder."""
    if is_url(folder):
        return {name: info.is_folder for name, info in Store(folder).list().items()}
    with storage_errors(folder), os.scandir(folder) as entries:
        return {entry.name: entry.is_dir() for entry in entries}


def stamps(paths: Iterable[str]) -> Iterator[tuple[object, ...]]:
    """For each file, what changes if it does. A dead link is passed over: it is for the reader to refuse."""
    here, listed = os.getcwd(), lru_cache(16)(lambda folder: Store(folder).list())
    for path in paths:
        if is_url(path):
            folder, _, name = path.rpartition("/")
            try:
                info = listed(folder).get(name)
            except StorageError:  # One may be allowed to read a file, and not to list its neighbours.
                info = None
            yield path, info or Store(path).info()
        else:
            with suppress(FileNotFoundError), storage_errors(path):
                status = os.stat(path)
                yield os.path.join(here, path), status.st_size, status.st_mtime_ns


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
    if exists(pattern := hide(pattern)):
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
        found = _matches(name) or _matches(glob.escape(name) + "-[0-9]*-of-[0-9]*")
        if not found:
            raise NotFoundError(f"{name}: No such file or folder.")
        paths += sorted(found, key=natural)
    return paths


def _matches(pattern: str) -> list[str]:
    if not is_url(pattern):
        return glob.glob(pattern, recursive=True)
    return list(Store(pattern).glob()) if re.search(r"[*?\[]", pattern) else [pattern] * exists(pattern)


def walk(folder: str, clutter: list[str] | None = None, _above: tuple[str, ...] = ()) -> Iterator[str]:
    """The files under `folder` in natural order, following links. What is passed over is added to `clutter`."""
    if (real := os.path.realpath(folder)) in _above:
        raise InputError(f"{folder}: this link leads back to a folder above it. Remove it.")
    inside = contents(folder)
    for name in sorted(inside, key=natural):
        if is_clutter(name):
            if clutter is not None:
                clutter.append(name)
        elif inside[name]:
            yield from walk(os.path.join(folder, name), clutter, (*_above, real))
        else:
            yield os.path.join(folder, name)
