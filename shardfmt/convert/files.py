"""Finding input files, and opening them, whether they are on this machine or at a URL."""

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
from typing import IO, Any

from braceexpand import braceexpand

from shardfmt.errors import Error, InputError, NotFoundError, StorageError, storage_errors
from shardfmt.storage.location import Location
from shardfmt.storage.remote.file import RemoteStream
from shardfmt.storage.remote.store import Info, Store
from shardfmt.write.labels import natural

_BUFFER_SIZE = 2**22
_CLUTTER = {"__macosx", "thumbs.db", "desktop.ini", "_success"}
_DAMAGE = (EOFError, gzip.BadGzipFile, zipfile.BadZipFile, tarfile.TarError, zlib.error, struct.error)


def _open(path: Location) -> IO[bytes]:
    return io.BufferedReader(RemoteStream(Store(path)), _BUFFER_SIZE) if path.is_url else open(path, "rb")


def read_file(path: Location) -> bytes:
    """A whole file. From a URL, it takes one request."""
    if path.is_url:
        return Store(path).read_all()
    with open(path, "rb") as file:
        return file.read()


def exists(path: Location) -> bool:
    return Store(path).info() is not None if path.is_url else os.path.exists(path)


def is_folder(path: Location) -> bool:
    return bool((info := Store(path).info()) and info.is_folder) if path.is_url else os.path.isdir(path)


def contents(folder: Location) -> dict[str, bool]:
    """The names in a folder, and whether each is a folder."""
    if folder.is_url:
        return {name: info.is_folder for name, info in Store(folder).list().items()}
    with storage_errors(folder), os.scandir(folder) as entries:
        return {entry.name: entry.is_dir() for entry in entries}


def stamps(paths: Iterable[Location]) -> Iterator[tuple[object, ...]]:
    """For each file, values that change when the file does. A broken link is skipped: the reader reports it."""
    here, listings = os.getcwd(), dict[str, dict[str, Info]]()
    for path in paths:
        if path.is_url:
            if (folder := str(path.parent)) not in listings:
                listings = {folder: {}}
                with suppress(StorageError):  # A user may be allowed to read a file, but not to list its folder.
                    listings[folder] = Store(path.parent).list()
            yield str(path), listings[folder].get(path.name) or Store(path).info()
        else:
            with suppress(FileNotFoundError), storage_errors(path):
                status = os.stat(path)
                yield os.path.join(here, path), status.st_size, status.st_mtime_ns


@contextmanager
def opened(path: Location, *damage: type[Exception], gunzip: bool = True) -> Iterator[IO[bytes]]:
    """A file's bytes, decompressed if it is gzip. `damage` lists more exceptions that mean the file is damaged."""
    damage += _DAMAGE
    with storage_errors(path), ExitStack() as stack:
        stream: Any = stack.enter_context(_open(path))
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


def is_clutter(name: str) -> bool:
    """Whether a file or folder is hidden, or is one that an operating system or a tool leaves among data."""
    return (name.startswith(".") and name not in (".", "..")) or name.lower() in _CLUTTER


def suffix(path: Location) -> str:
    """The extension in lower case, not counting `.gz`."""
    return os.path.splitext(str(path).lower().removesuffix(".gz"))[1]


def expand(given: Location) -> list[Location]:
    """The paths that a name, a glob, `train-{00..09}.tar` or `train@10` matches."""
    if exists(given):
        return [given]
    pattern = os.path.expanduser(given)
    if sharded := re.fullmatch(r"(.*)@([1-9]\d*)(\.[\w.]+)?", pattern):
        stem, count, end = sharded.groups("")
        pattern = f"{stem}-{{00000..{int(count) - 1:05}}}-of-{int(count):05}{end}"
    names, paths = [pattern], []
    with suppress(ValueError):  # The braces are not a pattern.
        names = list(braceexpand(pattern, escape=False))
    for name in names:
        found = _matches(given.with_text(name)) or _matches(given.with_text(glob.escape(name) + "-[0-9]*-of-[0-9]*"))
        if not found:
            raise NotFoundError(f"{name}: No such file or folder.")
        paths += sorted(found, key=natural)
    return list(map(given.with_text, paths))


def _matches(pattern: Location) -> list[str]:
    if not pattern.is_url:
        return glob.glob(str(pattern), recursive=True)
    return list(Store(pattern).glob()) if re.search(r"[*?\[]", str(pattern)) else [str(pattern)] * exists(pattern)


def walk(folder: Location, clutter: list[str] | None = None, _above: tuple[str, ...] = ()) -> Iterator[Location]:
    """The files under `folder` in natural order, following links. The names of skipped ones are added to `clutter`."""
    if (real := os.path.realpath(folder)) in _above:
        raise InputError(f"{folder}: this link leads back to a folder above it. Remove it.")
    inside = contents(folder)
    for name in sorted(inside, key=natural):
        if is_clutter(name):
            if clutter is not None:
                clutter.append(name)
        elif inside[name]:
            yield from walk(folder / name, clutter, (*_above, real))
        else:
            yield folder / name
