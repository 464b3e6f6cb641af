"""Folders of images: one for each class, or flat."""

import logging
import os
import unicodedata
from collections.abc import Iterator, Mapping
from itertools import islice

from shardfmt.convert.files import walk
from shardfmt.convert.settings import PackSettings
from shardfmt.convert.sources.image_files import SUFFIXES
from shardfmt.convert.sources.python_column import value_columns
from shardfmt.convert.sources.source import CHUNK_RECORDS, Chunk, Source
from shardfmt.errors import InputError, listing, quote
from shardfmt.options import option
from shardfmt.storage.location import Location
from shardfmt.write.labels import natural
from shardfmt.write.writer import parse_types


def is_image_name(path: Location) -> bool:
    name = str(path)
    return name[name.rfind(".") :].lower() in SUFFIXES


def image_folders(folders: Mapping[str, list[Location]], options: PackSettings) -> dict[str, Source]:
    """A source for each split, which is one or more folders. They share one list of classes."""
    surveys = {split: _survey(roots, options) for split, roots in folders.items()}
    classes = sorted({name for names, _ in surveys.values() for name in names}, key=natural)
    return {
        split: _source(folders[split], classes if names else [], count) for split, (names, count) in surveys.items()
    }


def _survey(roots: list[Location], options: PackSettings) -> tuple[set[str], int]:
    """The class names, and the number of images."""
    names: set[str] = set()
    count, loose = 0, None
    for root in roots:
        clutter: list[str] = []
        others, start = [], len(os.path.join(root, ""))
        for path in walk(root, clutter):
            if not is_image_name(path):
                others.append(str(path)[start:])
                continue
            count += 1
            if name := _class(str(path)[start:]):
                names.add(name)
            else:
                loose = path
        if clutter:
            options.note(f"{root}: skipped {len(clutter):,} hidden or system files and folders", logging.INFO)
        if others:
            options.note(f"{root}: skipped {len(others):,} files with no image extension: {listing(others, 3)}")
    if not count:
        raise InputError(f"{roots[0]}: there is no image in this folder.")
    if names and loose and options.on_error == "raise" and "label" in (options.fields or ["label"]):
        wanted = options.types.get("label")
        if not (wanted and wanted.nullable):
            raise InputError(
                f"{quote(loose)} is in no class's folder, though other images are. "
                f"Move it, or pass {option('types', {'label': 'label?'})} or {option('on_error', 'skip')}."
            )
    return names, count


def _class(relative: str) -> str | None:
    folder, is_inside, _ = relative.partition(os.sep)
    return _text(folder) if is_inside else None


def _text(name: str) -> str:
    """macOS stores accents in file names as separate characters, and old archives may not use UTF-8."""
    return unicodedata.normalize("NFC", os.fsencode(name).decode(errors="backslashreplace"))


def _source(roots: list[Location], classes: list[str], count: int) -> Source:
    def chunks() -> Iterator[Chunk]:
        for root in roots:
            paths, start = filter(is_image_name, walk(root)), len(os.path.join(root, ""))
            while group := list(map(str, islice(paths, CHUNK_RECORDS))):
                inside = [path[start:] for path in group]
                labels = {"label": [_class(path) for path in inside]} if classes else {}
                columns = {"image": inside, **labels, "path": [_text(path).replace(os.sep, "/") for path in inside]}
                yield Chunk(value_columns(columns), len(group), group.__getitem__, root)

    types = parse_types({"image": "image", **({"label": "label"} if classes else {}), "path": "str"})
    named = {"label": classes} if classes else {}
    return Source(chunks, types, named, count=count, files=lambda: (path for root in roots for path in walk(root)))
