"""Telling whether an input's files have changed, between a run and its resume, or between two parts of a job."""

import os
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from xxhash import xxh3_128

from shardfmt.convert.archives import InArchive
from shardfmt.convert.input_files import contents, opened, stamps, suffix
from shardfmt.convert.settings import PackSettings
from shardfmt.convert.sources.media.image_files import listed_path
from shardfmt.convert.sources.media.media_tables import may_be_table
from shardfmt.convert.sources.source import Source
from shardfmt.errors import StorageError
from shardfmt.format.field import Field
from shardfmt.storage.location import Location, is_url
from shardfmt.storage.remote.store import Info, Store

_MOST_HASHED = 2**28  # Bytes of input that each part of a job reads only to compare them.


def input_version(source: Source, options: PackSettings) -> str:
    """Changes with the name, size or time of an input file, or of a file that a table lists."""
    hasher = xxh3_128()
    for stamp in stamps(source.files() if source.files else ()):
        hasher.update(ascii(stamp).encode())
    listings = _Listings()
    for path in _listed_files(source, options):
        hasher.update(ascii(listings.stamps(path)).encode())
    return hasher.hexdigest()


def shared_version(source: Source) -> str:
    """Changes with the content of the files that parts cut into ranges of records.

    A file that belongs to one part does not count, so that a bad one can be mended and its part packed again.
    """
    if source.count is None or source.files is None:
        return ""
    paths = list(source.files())
    if set(source.listed) & set(source.types):  # A folder of media, in which each record has its own file.
        paths = [path for path in paths if isinstance(path, InArchive) or _is_shared_table(path)]
    elif len(paths) == source.count:
        return ""
    files = {str(file): file for file in (path.archive.path if isinstance(path, InArchive) else path for path in paths)}
    # Copies on several machines have different times, so small files are compared by content.
    is_local = not any(file.is_url for file in files.values())
    hasher = xxh3_128()
    if is_local and sum(map(os.path.getsize, files)) <= _MOST_HASHED:
        for file in files.values():
            with opened(file, decompress=False) as stream:
                while piece := stream.read(2**20):
                    hasher.update(piece)
    else:
        for _, *size_and_time in stamps(files.values()):
            hasher.update(ascii(size_and_time).encode())
    return hasher.hexdigest()


def _is_shared_table(path: Location) -> bool:
    """Whether a file among media may describe many of them. A text file is more often one record's caption."""
    return may_be_table(path.name) and suffix(path) not in ("", ".txt")


def _listed_files(source: Source, options: PackSettings) -> Iterator[Location]:
    """The files that cells name. Those of a media folder are among the source's own."""
    if not (set(source.listed) - set(source.types)) and not any(_is_read(f, options) for f in options.types.values()):
        return
    for chunk in source.chunks():
        names = [name for name in chunk.columns if options.wants(name) and _may_list(name, source, options)]
        cells = [cell for name in names for cell in chunk.columns[name].values(_as_files(name, options))]
        items = [item for cell in cells for item in (cell if isinstance(cell, list) else [cell])]
        if not names and options.transform:
            return  # The declared types are those of its output.
        if items and all(isinstance(item, bytes) for item in items):
            return  # The table holds the files themselves, and need not be read once more.
        for item in items:
            if isinstance(item, Location):
                yield item
            elif isinstance(item, str) and not is_url(item.replace("\\", "/")):
                yield listed_path(item, chunk.folder, options.root_folder)


def _is_read(field: Field, options: PackSettings) -> bool:
    return field.meaning in ("image", "mask", "map", "audio", "video") or (
        field.dtype == "bytes" and options.root_folder is not None
    )


def _may_list(name: str, source: Source, options: PackSettings) -> bool:
    if name in source.listed:
        return name not in source.types
    field = options.declared(name)
    return field is not None and _is_read(field, options)


def _as_files(name: str, options: PackSettings) -> Field:
    declared = options.declared(name)
    return declared if declared and declared.dtype == "bytes" else Field.parse("image?")


class _Listings:
    """Sizes and times of files in any order, with one listing for each folder of a store."""

    def __init__(self) -> None:
        self._remote: dict[str, dict[str, Info] | None] = {}
        self._similar: dict[str, dict[str, list[str]]] = {}

    def stamps(self, path: Location) -> list[Any]:
        """Of the file, or else of those that a cell may mean: with other separators or accents, or an extension."""
        if isinstance(path, InArchive):
            return list(stamps([path]))
        if stamp := self._stamp(path):
            return [stamp]
        path = path.with_text(str(path).replace("\\", "/"))
        names = self._names_like(path.parent).get(_composed(path.name), [])
        return [(name, self._stamp(path.parent / name)) for name in names]

    def _stamp(self, path: Location) -> Any:
        with suppress(OSError, ValueError):  # The reader reports a file that it cannot read.
            if not path.is_url:
                status = os.stat(path)
                return status.st_size, status.st_mtime_ns
            folder = str(path.parent)
            if folder not in self._remote:
                self._remote[folder] = None
                with suppress(StorageError):  # A user may be allowed to read a file, but not to list its folder.
                    self._remote[folder] = Store(path.parent).list() or None
            listing = self._remote[folder]
            return Store(path).info() if listing is None else listing.get(path.name)
        return None

    def _names_like(self, folder: Location) -> dict[str, list[str]]:
        if str(folder) not in self._similar:
            by_spelling: dict[str, list[str]] = {}
            with suppress(OSError, ValueError):
                for name in sorted(contents(folder if str(folder) else Location("."))):
                    for spelling in {name, os.path.splitext(name)[0]}:
                        by_spelling.setdefault(_composed(spelling), []).append(name)
            self._similar[str(folder)] = by_spelling
        return self._similar[str(folder)]


def _composed(name: str) -> str:
    return unicodedata.normalize("NFC", name)
