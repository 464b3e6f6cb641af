"""Folders of images, sounds or videos, with what class folders, tables and text files say about them."""

import logging
import os
import posixpath
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import groupby, islice
from typing import Any

from shardfmt.arguments import is_in_command, option
from shardfmt.convert.input_files import contents, file_text, opened, relative_name, suffix, walk
from shardfmt.convert.settings import PackSettings
from shardfmt.convert.sources.data_files import check_same_columns, is_description
from shardfmt.convert.sources.media.class_folders import ClassFolders, class_names
from shardfmt.convert.sources.media.coco import looks_like_coco
from shardfmt.convert.sources.media.image_files import MORE_SUFFIXES, SUFFIXES, is_image
from shardfmt.convert.sources.media.media_tables import (
    METADATA_NAMES,
    TEXT_SUFFIXES,
    FolderFile,
    Listing,
    MediaIndex,
    MediaTable,
    ReadTable,
    SomeRows,
    find_table,
    list_files,
    may_be_table,
    metadata_table,
)
from shardfmt.convert.sources.python.python_column import value_columns
from shardfmt.convert.sources.source import CHUNK_RECORDS, Chunk, InputColumn, Source
from shardfmt.convert.sources.splits import by_name, note_clutter
from shardfmt.convert.sources.text.text_files import whole_text
from shardfmt.errors import InputError, listing, quote
from shardfmt.format.field import Field
from shardfmt.media.audio import SOUND_SUFFIXES
from shardfmt.media.containers import VIDEO_SUFFIXES
from shardfmt.storage.location import Location
from shardfmt.write.writer import parse_types

_KINDS = {
    **dict.fromkeys(SUFFIXES | MORE_SUFFIXES, "image"),
    **dict.fromkeys([*SOUND_SUFFIXES, ".m4a"], "audio"),
    **dict.fromkeys(VIDEO_SUFFIXES, "video"),
}
_NEVER_IMAGES = re.compile(
    r"\.(txt|caption|lab|xml|jsonl?|[ct]sv|md|ya?ml|np[yz]|parquet|arrow|tar|gz|zst|tfrec\w*)(-[\w-]+)?"
)
_YOLO_BOX = re.compile(r"\d+( +[01](\.\d+)?(e-\d+)?){4,}\s*(\n|$)")


def kind_by_name(name: str) -> str | None:
    return _KINDS.get(os.path.splitext(name)[1].lower())


def media_kind(path: Location) -> str | None:
    """ "image", "audio", "video" or `None`: by the extension, or else by the content."""
    extension = os.path.splitext(path)[1].lower()
    if extension in _KINDS or _NEVER_IMAGES.fullmatch(extension):
        return _KINDS.get(extension)
    with suppress(OSError, InputError), opened(path, decompress=False) as stream:
        return "image" if is_image(stream.read(64)) else None
    return None


def holds_media(folder: Location) -> bool:
    """Whether there is a media file for every two other files, not counting those named as one of them is."""
    paths = list(walk(folder))
    kinds = Counter(kind_by_name(str(path)) for path in paths)
    if not kinds.keys() - {None}:
        paths = paths[: 20 if folder.is_url else 200]  # Each look inside a file at a URL is a request.
        kinds = Counter(map(media_kind, paths))
    most = max(kinds["image"], kinds["audio"], kinds["video"])
    stems = {path.name.partition(".")[0] for path in paths if kind_by_name(str(path))}
    others = sum(not is_description(path.name) and path.name.partition(".")[0] not in stems for path in paths)
    has_metadata = not contents(folder).keys().isdisjoint(METADATA_NAMES)
    return 2 * most >= max(1, others) or bool(has_metadata and kinds.keys() - {None})


def media_folders(
    folders: Mapping[str, list[Location]], beside: Sequence[Location], options: PackSettings, read_table: ReadTable
) -> dict[str, Source]:
    """A source for each split, which is one or more folders. `beside` are the files next to the split folders."""
    return _MediaInput(folders, beside, options, read_table).sources()


class _MediaInput:
    """All the files of the input, sorted into media, the tables and texts that describe them, and the rest."""

    def __init__(
        self,
        folders: Mapping[str, list[Location]],
        beside: Sequence[Location],
        options: PackSettings,
        read_table: ReadTable,
    ) -> None:
        self._folders = folders
        self._options = options
        self._where = beside[0].parent if beside else next(iter(folders.values()))[0]
        files = [
            FolderFile(root, name, split) for split in folders for root in folders[split] for name in self._names(root)
        ]
        outside = [FolderFile(path.parent, path.name, "") for path in beside]

        found = (metadata_table(file, options, read_table) for file in [*files, *outside])
        tables = [table for table in found if table]
        self._field, self._is_decodable = _kind_of_media(files, tables)
        self._media = [file for file in files if (kind_by_name(file.name) or media_kind(file.path)) == self._field]
        taken = {*self._media, *(table.file for table in tables)}
        others = [file for file in [*files, *outside] if file not in taken]
        self._refuse_coco(others)

        self._texts: dict[FolderFile, FolderFile] = {}  # The text file of a media file.
        self._listings: list[Listing] = []
        if tables:
            index = MediaIndex(files)
            self._listings = [list_files(table, index) for table in tables]
        elif others:
            self._match(others, read_table)
        self._listed = {file for each in self._listings for file in each.files if file}
        used = {*self._listed, *self._texts.values(), *(each.table.file for each in self._listings)}
        skipped = [file.name for file in others if file not in used]
        data = [name for name in skipped if not is_description(posixpath.basename(name))]
        tables_left = [name for name in data if suffix(Location(name)) in (".csv", ".tsv", ".jsonl", ".parquet")]
        if not (self._listings or options.format or options.fields) and len(tables_left) >= max(1, len(self._media)):
            raise InputError(
                f"{self._where}: it has as many tables as {self._field} files, and no table names them. Name the "
                f"tables to pack, such as {quote(tables_left[0])}. {self._only_the_files()}"
            )
        if skipped:
            options.note(
                f"{self._where}: skipped {len(skipped):,} that are not {self._field} files, and do not describe them: "
                f"{listing(skipped, 3)}",
                logging.WARNING if data else logging.INFO,
            )

    def _names(self, root: Location) -> list[str]:
        clutter: list[str] = []
        names = [relative_name(path, root) for path in walk(root, clutter)]
        note_clutter(root, clutter, self._options)
        return names

    def _only_the_files(self) -> str:
        names = [self._field, "path"]
        return f"To pack only the files, pass {option('fields', ','.join(names) if is_in_command() else names)}."

    def _refuse_coco(self, others: list[FolderFile]) -> None:
        if self._field != "image" or self._options.fields:
            return
        for file in islice((file for file in others if file.name.lower().endswith(".json")), 100):
            if looks_like_coco(file.path):
                raise InputError(
                    f"{self._where}: it has COCO's annotations, in a layout that is not known. Pack "
                    f"{quote(file.path)}, with the folder of its images as {option('root')}. {self._only_the_files()}"
                )

    def _match(self, others: list[FolderFile], read_table: ReadTable) -> None:
        """Find the text files that are named as media files are, and the tables that name media files."""
        options = self._options
        if options.fields and set(options.fields) <= {self._field, "path", "seconds"}:
            return
        index = MediaIndex(self._media)
        for file in others:
            stem, extension = posixpath.splitext(posixpath.basename(file.name))
            partner = index.find(stem, file)
            if partner and extension.lower() in TEXT_SUFFIXES:
                if options.wants("text"):
                    self._texts.setdefault(partner, file)
            elif not partner and may_be_table(file.name) and not is_description(posixpath.basename(file.name)):
                table = find_table(file, index, options, read_table)
                if table:
                    self._listings.append(list_files(table, index))
        # A few ids or names may match by chance, such as the numbers in a table of classes.
        numbered = {file for each in self._listings if each.are_numbers for file in each.files if file}
        sizes = Counter(file.split for file in self._media)
        if 2 * len(numbered) < sum(sizes[split] for split in {file.split for file in numbered}):
            self._listings = [each for each in self._listings if not each.are_numbers]
        if 10 * len(self._texts) < len(self._media):
            self._texts = {}
        for file in islice(self._texts.values(), 20):
            text = whole_text(file.path, options)
            is_yolo = _YOLO_BOX.match(text) or (not text and "labels" in file.name.split("/"))
            if is_yolo and not options.declared("text"):
                raise InputError(
                    f"{file.path}: these are YOLO's boxes, but no data.yaml names their classes and splits. Write one, "
                    f"such as {{train: images, names: [cat, dog]}}, and pack that. {self._only_the_files()}"
                )

    def sources(self) -> dict[str, Source]:
        """Tables named train and test make splits too, if no folders do."""
        by_table = {}
        if list(self._folders) == [""]:
            by_table = by_name({each.table.file.name: each for each in self._listings}, self._where, self._options)
        if by_table:
            used = {file for listings in by_table.values() for each in listings for file in each.files}
            left = [file.name for file in self._media if file not in used]
            if left:
                self._options.note(f"{self._where}: skipped {len(left):,} that are in no split: {listing(left, 3)}")
            splits = {split: self._split("", listings, []) for split, listings in by_table.items()}
        else:
            splits = {}
            for split in self._folders:
                listings = [each for each in self._listings if split in {each.split, *_splits_of(each)}]
                unlisted = [file for file in self._media if file.split == split and file not in self._listed]
                splits[split] = self._split(split, listings, unlisted)
        labelled = {name: split.folders for name, split in splits.items() if split.has_class_folders()}
        classes = class_names(labelled, self._options) if labelled else {}
        every_class = next(filter(None, classes.values()), [])
        return {name: split.source(classes.get(name, []), every_class) for name, split in splits.items()}

    def _split(self, split: str, listings: list[Listing], unlisted: list[FolderFile]) -> "_MediaSplit":
        if not listings and not unlisted:
            raise InputError(f"{self._folders[split][0]}: there is no {self._field} in this folder.")
        roots = self._folders[split]
        return _MediaSplit(
            split, roots, self._field, self._is_decodable, listings, unlisted, self._texts, self._options
        )


def _splits_of(listing: Listing) -> set[str]:
    return {file.split for file in listing.files if file}


def _kind_of_media(files: list[FolderFile], tables: list[MediaTable]) -> tuple[str, bool]:
    """The media's field, and whether they can be decoded. A table may list sounds that cannot."""
    for table in tables:
        first = next((key for key in table.keys(next(table.source.chunks())) if isinstance(key, str)), None)
        if first:
            kind = kind_by_name(first) or "image"
            return kind, kind != "audio" or first.lower().endswith(SOUND_SUFFIXES)
    kinds = Counter(kind_by_name(file.name) for file in files)
    if kinds["video"] and kinds["video"] >= max(kinds["image"], kinds["audio"]):  # Each may have a thumbnail.
        return "video", True
    is_audio = 3 * kinds["image"] < len(files) and kinds["audio"] > kinds["image"]
    return "audio" if is_audio else "image", True


class _MediaSplit:
    """The records of one split: the rows of its tables in order, and then the files that no table lists."""

    def __init__(
        self,
        folder_name: str,
        roots: list[Location],
        field: str,
        is_decodable: bool,
        listings: list[Listing],
        unlisted: list[FolderFile],
        texts: Mapping[FolderFile, FolderFile],
        options: PackSettings,
    ) -> None:
        self._folder_name = folder_name
        self._field = field
        self._is_decodable = is_decodable
        self._listings = listings
        self._unlisted = unlisted
        self._options = options
        listed = [file for each in listings for file in each.files if file and file.split == folder_name]
        self._files = list(dict.fromkeys([*listed, *unlisted]))
        self._texts = {file: texts[file] for file in self._files if file in texts} if texts else {}
        self._check_tables()
        self._leave_out_incomplete()
        names: dict[Location, list[str]] = {root: [] for root in roots}
        for file in self._files:
            names[file.root].append(file.name)
        self.folders = ClassFolders(names)

    def _check_tables(self) -> None:
        """Tables follow one another, so they must have the same columns and list different files."""
        tables: dict[FolderFile, FolderFile] = {}
        for each in self._listings:
            table = each.table.file
            for file in filter(None, each.files):
                if tables.setdefault(file, table) != table:
                    raise InputError(
                        f"{quote(tables[file].path)} and {quote(table.path)} both list {quote(file.name)}. Move one "
                        f"out of the folder, or pack it with {option('types', {each.table.key: self._field})} and "
                        f"{option('root')}."
                    )
            first = self._listings[0]
            check_same_columns(table.path, each.columns, first.table.file.path, first.columns, self._options)

    def _leave_out_incomplete(self) -> None:
        """Refuse each file that lacks the row or the text that others have, unless that may be missing."""
        options = self._options
        columns = [name for each in self._listings[:1] for name in each.columns] or ["text"] * bool(self._texts)
        columns = list(filter(options.wants, columns))
        if not columns or any(field and field.nullable for field in map(options.declared, columns)):
            return
        lack = f"it is not in {quote(self._listings[0].table.file.path)}" if self._listings else "it has no text file"
        complete = []
        for file in self._unlisted:
            if not self._listings and file in self._texts:
                complete.append(file)
                continue
            options.refuse(
                f"{file.path}: {lack}, unlike other files. To keep it, declare a field that may be missing, as in "
                f"{option('types', {columns[0]: 'str?'})}, or leave such fields out with {option('fields')}."
            )
        self._unlisted = complete

    def has_class_folders(self) -> bool:
        """Beside tables and texts, folders may only keep the files in order, as those of speakers and folds do."""
        if not self._listings and not self._texts:
            return True
        if any("label" in each.columns for each in self._listings) or self.folders.loose:
            return False
        if self._options.declared("label"):
            return True
        classes = self.folders.classes
        if len(classes) < 2:
            return False
        if any(posixpath.basename(each.table.file.name) in METADATA_NAMES for each in self._listings):
            return True
        inner = set().union(*classes.values())
        are_numbered = len({re.sub(r"\d+", "0", name) for name in classes}) == 1
        return len(inner) == 1 and (not are_numbered or inner == {"images"})

    def source(self, classes: list[str], every_class: list[str]) -> Source:
        """`classes` is empty unless this split has class folders. A table may then name those of the other splits."""
        renamed = self._column_names(set() if classes else set(every_class))
        has_seconds = self._field in ("audio", "video") and self._is_decodable
        types = {self._field: self._field if self._is_decodable else "bytes"}
        if classes or "label" in renamed.values():
            types["label"] = "label"
        types["path"] = "str"
        if has_seconds:
            types["seconds"] = "float64"
        own = [name for name in types if classes or name != "label"] + ["text"] * bool(self._texts)
        used = [*self._files, *self._texts.values(), *(each.table.file for each in self._listings)]
        return Source(
            lambda: self._chunks(own, renamed),
            parse_types(types),
            {"label": classes or every_class} if "label" in types else {},
            count=len(self._unlisted) + sum(len(self._own_rows(each, each.files)) for each in self._listings),
            files=lambda: (file.path for file in used),
            listed=[self._field, *["seconds"] * has_seconds],
            seconds="seconds" if has_seconds else None,
        )

    def _column_names(self, classes: set[str]) -> dict[str, str]:
        """New names: `label` for a column that has only class names, and `text` for a lone one with no name."""
        if not self._listings:
            return {}
        first = self._listings[0]
        if classes:
            candidates = set(first.columns)
            for chunk in first.table.source.chunks():
                for name in candidates & chunk.columns.keys():
                    cells = chunk.columns[name].values(Field("str"))
                    if not all(isinstance(cell, str) and cell in classes for cell in cells):
                        candidates.remove(name)
            if "label" in candidates or (len(candidates) == 1 and "label" not in first.columns):
                return {"label" if "label" in candidates else candidates.pop(): "label"}
        if not first.table.has_header and first.columns == ["column_2"] and not self._options.declared("column_2"):
            return {"column_2": "text"}
        return {}

    def _own_rows(self, listing: Listing, files: list[FolderFile | None]) -> list[int]:
        """One table may list the files of several split folders."""
        default = listing.split if None in files else ""
        return [row for row, file in enumerate(files) if (file.split if file else default) == self._folder_name]

    def _chunks(self, own: list[str], renamed: dict[str, str]) -> Iterator[Chunk]:
        for each in self._listings:
            done = 0
            for chunk in each.table.source.chunks():
                listed = each.files[done : done + chunk.length]
                done += chunk.length
                yield self._joined(chunk, listed, each, own, renamed)
        for root, files in groupby(self._unlisted, lambda file: file.root):
            while group := list(islice(files, CHUNK_RECORDS)):
                records = [self._record(file, file.name) for file in group]
                places = [str(file.path) for file in group]
                yield Chunk(_columns(records, own), len(group), places.__getitem__, root)

    def _joined(
        self, chunk: Chunk, files: list[FolderFile | None], listing: Listing, own: list[str], renamed: dict[str, str]
    ) -> Chunk:
        rows = self._own_rows(listing, files)
        keys = listing.table.keys(chunk)
        records = []
        for row in rows:
            file = files[row]
            if file:
                records.append(self._record(file, file.path))
            elif keys[row] is None:
                records.append({})
            else:  # Reading it will say what is wrong.
                records.append(dict.fromkeys([self._field, "path", "seconds"], str(keys[row])))
        columns = _columns(records, own)
        for name, column in chunk.columns.items():
            if name != listing.table.key:
                name = renamed.get(name, name)
                some = column if len(rows) == chunk.length else SomeRows(column, rows)
                columns[f"metadata.{name}" if name in own else name] = some
        return Chunk(columns, len(rows), lambda row: chunk.where(rows[row]), listing.table.file.path.parent)

    def _record(self, file: FolderFile, to_read: Location | str) -> dict[str, Any]:
        record = {"label": self.folders.label(file.name), "path": file_text(file.name)}
        if file in self._texts:
            record["text"] = whole_text(self._texts[file].path, self._options).strip()
        return record | {self._field: to_read, "seconds": to_read}


def _columns(records: list[dict[str, Any]], names: list[str]) -> dict[str, InputColumn]:
    return value_columns({name: [record.get(name) for record in records] for name in names})
