"""Finding input files, and opening them, whether they are on this machine, at a URL or in an archive."""

import bz2
import glob
import gzip
import io
import lzma
import os
import posixpath
import re
import shutil
import struct
import tarfile
import tempfile
import unicodedata
import weakref
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import takewhile
from typing import IO, Any

from braceexpand import braceexpand

from shardfmt.convert.archives import Archive, InArchive
from shardfmt.convert.limits import check_size
from shardfmt.errors import Error, ForbiddenError, InputError, NotFoundError, StorageError, storage_errors
from shardfmt.format.heap import zstd
from shardfmt.storage.location import Location
from shardfmt.storage.remote.file import RemoteStream
from shardfmt.storage.remote.store import Info, Store
from shardfmt.write.renumber import natural

_BUFFER_SIZE = 2**22
_CLUTTER = {"__macosx", "thumbs.db", "desktop.ini", "_success"}
_DAMAGE = (EOFError, zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, zstd.ZstdError, struct.error)
# What zipfile and tarfile also raise for a header that makes no sense.
HEADER_DAMAGE = (ValueError, OverflowError, NotImplementedError)
_COMPRESSED = re.compile(r"\.(gz|bz2|xz|zst|zstd)$", re.IGNORECASE)
_LONG_WINDOW = {zstd.DecompressionParameter.window_log_max: 31}  # As `zstd --long=31` writes.
_DECOMPRESSORS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    rb"\x1f\x8b\x08": gzip.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P)": bz2.open,
    rb"\xfd7zXZ\0": lzma.open,
    rb"\x28\xb5\x2f\xfd|\x50\x2a\x4d\x18": lambda stream: zstd.open(stream, options=dict(_LONG_WINDOW.items())),
}

_FOLDER = Info(True, 0, None)
_FILE = Info(False, 0, None)

_downloads: weakref.WeakKeyDictionary[Location, str] = weakref.WeakKeyDictionary()


class ListedOnce(Location):
    """A folder, or a path beneath it. Each folder there is listed once, however often it is walked."""

    def __init__(self, folder: Location) -> None:
        vars(self).update(vars(folder))
        self.listings: dict[str, dict[str, Info]] = {}


def _listing(folder: Location) -> dict[str, Info]:
    """Sizes and times are known only at a URL."""
    listings = folder.listings if isinstance(folder, ListedOnce) else {}
    key = str(folder).rstrip("/")
    if key not in listings and folder.is_url:
        listings[key] = Store(folder).list()
    elif key not in listings:
        with storage_errors(folder), os.scandir(folder) as entries:
            listings[key] = {entry.name: _FOLDER if entry.is_dir() else _FILE for entry in entries}
    return listings[key]


def _open(path: Location) -> IO[bytes]:
    if isinstance(path, InArchive):
        return path.archive.open(path.inner)
    if not path.is_url or path in _downloads:
        return open(_downloads.get(path, path), "rb")
    store = Store(path)
    stream = RemoteStream(store)
    if stream.seek(0, os.SEEK_END):
        stream.seek(0)
        return io.BufferedReader(stream, _BUFFER_SIZE)
    # A server that gives no length reports 0, and only reading the whole file shows what it holds.
    descriptor, copy = tempfile.mkstemp(prefix="shardfmt-")
    os.close(descriptor)
    weakref.finalize(path, os.remove, copy)
    store.download(copy)
    _downloads[path] = copy
    return open(copy, "rb")


def read_file(path: Location) -> bytes:
    """A whole file. From a URL, it takes one request."""
    if isinstance(path, InArchive):
        with opened(path, decompress=False) as stream:
            check_size(getattr(path.archive.files[path.inner], "file_size", 0), str(path))
            return stream.read()
    if path.is_url:
        return Store(path).read_all()
    with open(path, "rb") as file:
        return file.read()


def head_of(path: Location, size: int = 4096) -> bytes:
    """The first bytes of a file, after decompression."""
    with opened(path) as stream:
        return stream.read(size)


def exists(path: Location) -> bool:
    if isinstance(path, InArchive):
        return path.inner in path.archive.files or is_folder(path)
    return Store(path).info() is not None if path.is_url else os.path.exists(path)


def is_folder(path: Location) -> bool:
    if isinstance(path, InArchive):
        return path.inner in path.archive.folders
    if isinstance(path, ListedOnce) and path.name in path.listings.get(str(path.parent), {}):
        return path.listings[str(path.parent)][path.name].is_folder
    return bool((info := Store(path).info()) and info.is_folder) if path.is_url else os.path.isdir(path)


def contents(folder: Location) -> dict[str, bool]:
    """The names in a folder, and whether each is a folder."""
    if isinstance(folder, InArchive):
        return folder.archive.folders.get(folder.inner, {})
    return {name: info.is_folder for name, info in _listing(folder).items()}


def as_folder(path: Location, is_zip: bool) -> InArchive:
    """A zip or tar file. A compressed one is decompressed to a temporary file, so that it can be read in any order."""
    with opened(path, *HEADER_DAMAGE) as stream, ExitStack() as resources:
        if isinstance(stream, io.BufferedReader):
            file = resources.enter_context(_open(path))
        else:
            file = resources.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(stream, file)
            file.seek(0)
        archive = Archive(path, file, is_zip)
        weakref.finalize(archive, resources.pop_all().close)
        return InArchive(archive)


def stamps(paths: Iterable[Location]) -> Iterator[tuple[object, ...]]:
    """For each file, values that change when the file does. A broken link is skipped: the reader reports it."""
    here = os.getcwd()
    listings = dict[str, dict[str, Info]]()
    for path in paths:
        if isinstance(path, InArchive):
            if str(path.archive.path) not in listings:
                listings = {str(path.archive.path): {}}
                yield from stamps([path.archive.path])
            yield (path.inner,)
        elif path.is_url:
            folder = str(path.parent)
            if folder not in listings:
                listings = {folder: {}}
                with suppress(StorageError):  # A user may be allowed to read a file, but not to list its folder.
                    listings[folder] = _listing(path.parent)
            yield str(path), listings[folder].get(path.name) or Store(path).info()
        else:
            with suppress(FileNotFoundError), storage_errors(path):
                status = os.stat(path)
                yield os.path.join(here, path), status.st_size, status.st_mtime_ns


@contextmanager
def opened(path: Location, *damage: type[Exception], decompress: bool = True) -> Iterator[IO[bytes]]:
    """A file's bytes, decompressed if need be. `damage` lists more exceptions that mean the file is damaged."""
    damage += _DAMAGE
    caught: tuple[type[Exception], ...] = (OSError, *damage)
    with storage_errors(path), ExitStack() as stack:
        stream: Any = stack.enter_context(_open(path))
        try:
            if not stream.seekable():
                raise InputError(f"{path}: this is a pipe, and inputs are read more than once. Save it to a file.")
            head = stream.read(10)
            stream.seek(0)
            for magic, decompressor in _DECOMPRESSORS.items():
                if decompress and re.match(magic, head):
                    stream = stack.enter_context(decompressor(stream))
            yield stream
        except Error:
            raise
        except MemoryError:
            raise InputError(f"{path}: a part of it is too large for the memory, or the file is damaged.") from None
        except RecursionError:
            raise InputError(f"{path}: it is nested too deeply, or the file is damaged.") from None
        except caught as error:
            if getattr(error, "errno", None) and not isinstance(error, damage):  # A decompressor's has no number.
                raise
            raise InputError(f"{path}: the file is damaged or cut short ({error}).") from error


def is_clutter(name: str) -> bool:
    """Whether a file or folder is hidden, or is one that an operating system or a tool leaves among data."""
    return (name.startswith(".") and name not in (".", "..")) or name.lower() in _CLUTTER


def without_compression(name: str) -> str:
    """A file's name without `.gz` or the like."""
    return _COMPRESSED.sub("", name)


def file_text(name: str) -> str:
    """macOS stores accents in file names as separate characters, and old archives may not use UTF-8."""
    if name.isascii():
        return name
    return unicodedata.normalize("NFC", os.fsencode(name).decode(errors="backslashreplace"))


def _with_slashes(path: Location) -> str:
    return str(path) if path.is_url else str(path).replace(os.sep, "/")


def relative_name(path: Location, folder: Location) -> str:
    """The name of a file under `folder`, with "/" between its parts on every system."""
    return _with_slashes(path)[len(str(folder)) :].lstrip("/")


def is_inside(path: Location, folder: Location) -> bool:
    """By their text alone, so a link in `folder` may lead elsewhere."""
    if folder.is_url or path.is_url:
        return posixpath.normpath(path).startswith(posixpath.normpath(folder) + "/")
    return os.path.normcase(os.path.abspath(path)).startswith(
        os.path.normcase(os.path.join(os.path.abspath(folder), ""))
    )


def shared_length(sequences: list[list[str]]) -> int:
    """How many items all the sequences start with."""
    levels = zip(*sequences, strict=False)
    return sum(1 for _ in takewhile(lambda level: len(set(level)) == 1, levels))


def relative_names(paths: list[Location]) -> list[str]:
    """The names of files from the deepest folder that has them all."""
    parts = [_with_slashes(path).rstrip("/").split("/") for path in paths]
    shared = shared_length([each[:-1] for each in parts])
    return ["/".join(each[shared:]) for each in parts]


def suffix(path: Location) -> str:
    """The extension in lower case, not counting `.gz` or the like."""
    return os.path.splitext(without_compression(str(path)).lower())[1]


def expand(given: Location) -> list[Location]:
    """The paths that a name, a glob, `train-{00..09}.tar` or `train@10` matches."""
    try:
        if exists(given):
            return [given]
    except ForbiddenError:  # What a bucket that cannot be listed says of a missing name, such as a pattern.
        if not re.search(r"\{.*\}|@[1-9]", str(given)):
            raise
    pattern = os.path.expanduser(given)
    if sharded := re.fullmatch(r"(.*)@([1-9]\d*)(\.[\w.]+)?", pattern):
        stem, count, end = sharded.groups("")
        pattern = f"{stem}-{{00000..{int(count) - 1:05}}}-of-{int(count):05}{end}"
    names = [pattern]
    paths = []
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
    real = os.path.realpath(folder)
    if real in _above:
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
