"""A record for each text file or array file, with its folder as its class."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

from shardfmt.arguments import option
from shardfmt.convert.input_files import file_text, relative_name, relative_names, without_compression
from shardfmt.convert.settings import PackSettings
from shardfmt.convert.sources.arrays.array_files import whole_arrays
from shardfmt.convert.sources.media.class_folders import ClassFolders, class_names
from shardfmt.convert.sources.python.python_column import value_columns
from shardfmt.convert.sources.source import Chunk, Source, in_groups, size_of, transposed
from shardfmt.convert.sources.text.text_files import whole_text
from shardfmt.errors import InputError
from shardfmt.format.field import Field
from shardfmt.storage.location import Location

_LONGEST_SAMPLE = 2**20  # Characters. A longer text in a class's folder may hold a record on each line.


def are_in_class_folders(paths: list[Location], folder: Location) -> bool:
    """Hive's `key=value` folders are not classes."""
    classes = ClassFolders({folder: [relative_name(path, folder) for path in paths]}).classes
    return len(classes) > 1 and not any("=" in name for name in classes)


def read(paths: list[Location], kind: str, options: PackSettings) -> Source:
    """Files that were named or matched by a pattern, which have no classes."""
    return _source(paths, relative_names(paths), kind, None, [], options)


def read_folders(
    splits: Mapping[str, tuple[Location, list[Location]]], kind: str, options: PackSettings
) -> dict[str, Source]:
    """Each split's folder, with its files. The splits share one list of classes."""
    names = {split: [relative_name(path, folder) for path in paths] for split, (folder, paths) in splits.items()}
    folders = {split: ClassFolders({folder: names[split]}) for split, (folder, _) in splits.items()}
    has_classes = any(are_in_class_folders(paths, folder) for folder, paths in splits.values())
    classes = class_names(folders, options) if has_classes else {}
    return {
        split: _source(paths, names[split], kind, folders[split], classes.get(split, []), options)
        for split, (_, paths) in splits.items()
    }


def _source(
    paths: list[Location],
    names: list[str],
    kind: str,
    folders: ClassFolders | None,
    classes: list[str],
    options: PackSettings,
) -> Source:
    def records() -> Iterator[tuple[Location, dict[str, Any]]]:
        for path, name in zip(paths, names, strict=True):
            record: dict[str, Any] = {"text": _document(path, options)} if kind == "text" else whole_arrays(path, "x")
            if folders and classes:
                record.setdefault("label", folders.label(name))
            record.setdefault("path", file_text(name))
            yield path, record

    source = Source(lambda: file_chunks(records()), count=len(paths), files=lambda: paths)
    if classes:
        source.classes = {"label": classes}
        source.types = {"label": Field.parse("label")}
        source.names = ["text"] if kind == "text" else []
    return source


def _document(path: Location, options: PackSettings) -> str:
    """Without the line break that ends its last line."""
    text = whole_text(path, options).removesuffix("\n")
    if len(text) > _LONGEST_SAMPLE and not options.per_file:
        raise InputError(
            f"{path}: it has {len(text):,} characters, so it may not be one record of its folder's class. Pass "
            f"{option('per_file', True)} if it is, or {option('format', 'text')} for a record from each line."
        )
    return text


def file_chunks(records: Iterator[tuple[Location, dict[str, Any]]]) -> Iterator[Chunk]:
    """Each record comes after the file that errors name for it."""
    for group in in_groups(((str(path), record), size_of(record)) for path, record in records):
        places, rows = zip(*group, strict=True)
        yield Chunk(value_columns(transposed(rows)), len(rows), places.__getitem__)


def stem_of(name: str) -> str:
    return file_text(os.path.splitext(without_compression(name))[0])
