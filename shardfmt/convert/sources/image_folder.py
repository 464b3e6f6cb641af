"""Folders of images or sounds: one for each class, or flat. With a `metadata` table beside them, also of video."""

import os
import posixpath
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from typing import Any

from shardfmt.convert.files import contents, is_clutter, opened, walk
from shardfmt.convert.settings import PackSettings
from shardfmt.convert.sources.class_folders import ClassFolders, class_names
from shardfmt.convert.sources.coco import looks_like_coco
from shardfmt.convert.sources.image_files import MORE_SUFFIXES, SUFFIXES, is_image
from shardfmt.convert.sources.python_column import value_columns
from shardfmt.convert.sources.source import CHUNK_RECORDS, Chunk, Source
from shardfmt.convert.sources.splits import note_clutter
from shardfmt.errors import InputError, listing, quote
from shardfmt.format.field import Field
from shardfmt.media.audio import SOUND_SUFFIXES
from shardfmt.options import option
from shardfmt.storage.location import Location
from shardfmt.write.writer import parse_types

_TABLES = ("metadata.jsonl", "metadata.csv", "metadata.parquet")
_KEY = "file_name"
_KINDS = {
    **dict.fromkeys(SUFFIXES | MORE_SUFFIXES, "image"),
    **dict.fromkeys([*SOUND_SUFFIXES, ".m4a"], "audio"),
    **dict.fromkeys([".mp4", ".mkv", ".webm", ".avi", ".mov"], "video"),
}
_NEVER_IMAGES = re.compile(r"\.(txt|xml|jsonl?|[ct]sv|md|ya?ml|np[yz]|parquet|arrow|tar|gz|zst|tfrec\w*)(-[\w-]+)?")


def media_kind(path: Location) -> str | None:
    """ "image", "audio", "video" or `None`: by the extension, or else by the content."""
    extension = os.path.splitext(path)[1].lower()
    if extension in _KINDS or _NEVER_IMAGES.fullmatch(extension):
        return _KINDS.get(extension)
    with suppress(OSError, InputError), opened(path, decompress=False) as stream:
        return "image" if is_image(stream.read(64)) else None
    return None


def holds_media(folder: Location) -> bool:
    first = list(islice(walk(folder), 200))
    if first and first[0].is_url and _NEVER_IMAGES.fullmatch(os.path.splitext(first[0])[1]) is None:
        first = first[:20]  # Each look inside a file is a request.
    kinds = [kind for kind in map(media_kind, first) if kind]
    most = max(kinds.count("image"), kinds.count("audio"))
    return 3 * most >= max(1, len(first)) or bool(kinds and contents(folder).keys() & set(_TABLES))


def media_folders(
    folders: Mapping[str, list[Location]], options: PackSettings, read_table: Callable[[Location], Source]
) -> dict[str, Source]:
    """A source for each split, which is one or more folders. They share one list of classes."""
    splits = {split: _Media(roots, options, read_table) for split, roots in folders.items()}
    # Beside a table, folders such as "images" only keep the files in order.
    are_classes = {split: media for split, media in splits.items() if not media.tables or media.has_classes}
    classes = class_names({s: media.folders for s, media in are_classes.items()}, options) if are_classes else {}
    return {split: media.source(classes.get(split, [])) for split, media in splits.items()}


class _Media:
    """The files of one split. Those that a table lists come first, in its order."""

    def __init__(self, roots: list[Location], options: PackSettings, read_table: Callable[[Location], Source]) -> None:
        self._roots, self._options, self._read_table = roots, options, read_table
        self.folders, self._field, self._count = ClassFolders(roots[0]), "image", 0
        self.tables: list[tuple[Location, Location, Source]] = []  # Each with its root and its own path.
        self._listed: set[str] = set()
        self._skipped: set[str] = set()
        self._columns: set[str] = set()
        self._loose: Location | None = None
        self._is_decodable = True  # Not a sound or a video that only a table's bytes can hold.
        kinds = [_KINDS.get(os.path.splitext(path)[1].lower()) for path in islice(walk(roots[0]), 200)]
        if 3 * kinds.count("image") < len(kinds) and kinds.count("audio") > kinds.count("image"):
            self._field = "audio"
        for root in roots:
            self._survey(root)
        if not self._count:
            raise InputError(f"{roots[0]}: there is no image in this folder.")

    @property
    def has_classes(self) -> bool:
        return len(self.folders.classes) > 1 and "label" not in self._columns and not self._loose

    def _survey(self, root: Location) -> None:
        clutter: list[str] = []
        others, start = [], len(os.path.join(root, ""))
        for path in (path for path in walk(root) if path.name in _TABLES):
            self._add_table(root, path)
        unlisted = 0
        for path in walk(root, clutter):
            name, inner, *deeper = [*str(path)[start:].split(os.sep), ""]
            if media_kind(path) != self._field and _key(path) not in self._listed:
                self._skipped.add(str(path))
                self.folders.has_text_labels |= name == "labels" and path.name.endswith(".txt")
                others += [] if any(str(path) == str(table) for _, table, _ in self.tables) else [str(path)[start:]]
                continue
            unlisted += _key(path) not in self._listed if self.tables else 1
            if deeper:
                self.folders.classes.setdefault(file_text(name), set()).add(inner if len(deeper) > 1 else "")
            else:
                self._loose = path
        self._count += unlisted
        inside = {file_text(name) for name, is_folder in contents(root).items() if is_folder and not is_clutter(name)}
        self.folders.empty = (self.folders.empty | inside) - self.folders.classes.keys()
        if clutter:
            note_clutter(root, clutter, self._options)
        if coco := next((root / n for n in others[:100] if self._field == "image" and looks_like_coco(root / n)), None):
            self._options.note(
                f"{root}: this is COCO's layout, and the boxes are not read from a folder. To pack them, name "
                f"{quote(coco)}, with the folder of its images as {option('root')}."
            )
        if others:
            self._options.note(
                f"{root}: skipped {len(others):,} not recognised as {self._field} files: {listing(others, 3)}"
            )
        if unlisted and self.tables:
            self._options.note(f"{root}: {unlisted:,} files are not in the metadata, and get missing values for it")

    def _add_table(self, root: Location, path: Location) -> None:
        table = self._read_table(path)
        for chunk in table.chunks():
            if _KEY not in chunk.columns:
                self._options.note(f"{path}: it has no column {quote(_KEY)}, so it cannot be joined with the files")
                return
            names = [name for name in chunk.columns[_KEY].values(Field("str")) if isinstance(name, str)]
            if names and not self._listed:
                self._field = _KINDS.get(os.path.splitext(names[0])[1].lower(), "image")
                self._is_decodable = self._field == "image" or names[0].lower().endswith(SOUND_SUFFIXES)
            self._listed.update(_key(path.parent / name) for name in names)
            self._columns.update(chunk.columns)
            self._count += chunk.length
        self.tables.append((root, path, table))

    def source(self, classes: list[str]) -> Source:
        options = self._options
        wanted = options.declared("label")
        is_refused = options.on_error == "raise" and options.wants("label") and not (wanted and wanted.nullable)
        if classes and self._loose and is_refused:
            raise InputError(
                f"{quote(self._loose)} is in no class's folder, though other images are. "
                f"Move it, or pass {option('types', {'label': 'label?'})} or {option('on_error', 'skip')}."
            )
        has_seconds = self._field == "audio" and self._is_decodable
        own = {self._field: self._field if self._is_decodable else "bytes", "label": "label", "path": "str"}
        own |= {"seconds": "float64"} if has_seconds else {}
        types = parse_types({name: kind for name, kind in own.items() if classes or name != "label"})
        return Source(
            lambda: self._chunks(list(types)),
            types,
            {"label": classes} if classes else {},
            count=self._count,
            files=lambda: (path for root in self._roots for path in walk(root)),
            listed=[self._field, *["seconds"] * has_seconds],
            seconds="seconds" if has_seconds else None,
        )

    def _chunks(self, names: list[str]) -> Iterator[Chunk]:
        def own(inside: Iterable[Any]) -> dict[str, Any]:
            paths = [path and file_text(path).replace(os.sep, "/") for path in inside]
            labels = [path.partition("/")[0] if path and "/" in path else None for path in paths]
            columns = {self._field: inside, "label": labels, "path": paths, "seconds": inside}
            return value_columns({name: columns[name] for name in names})

        for root, path, table in self.tables:
            folder = str(path.parent)[len(os.path.join(root, "")) :]
            for chunk in table.chunks():
                listed = chunk.columns[_KEY].values(Field("str"))
                inside = [_key(os.path.join(folder, name)) if isinstance(name, str) else None for name in listed]
                theirs = {f"metadata.{n}" if n in names else n: c for n, c in chunk.columns.items() if n != _KEY}
                yield Chunk(own(inside) | theirs, chunk.length, chunk.where, root)
        for root in self._roots:
            paths = (path for path in map(str, walk(root)) if path not in self._skipped)
            paths = (path for path in paths if not self.tables or _key(path) not in self._listed)
            while group := list(islice(paths, CHUNK_RECORDS)):
                start = len(os.path.join(root, ""))
                yield Chunk(own([path[start:] for path in group]), len(group), group.__getitem__, root)


def _key(path: Location | str) -> str:
    return posixpath.normpath(str(path).replace("\\", "/"))


def file_text(name: str) -> str:
    """macOS stores accents in file names as separate characters, and old archives may not use UTF-8."""
    return unicodedata.normalize("NFC", os.fsencode(name).decode(errors="backslashreplace"))
