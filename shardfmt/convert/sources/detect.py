"""Detecting the format of an input, and choosing its reader."""

import glob
import os
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from shardfmt.convert.archives import InArchive
from shardfmt.convert.files import as_folder, contents, exists, expand, head_of, is_clutter, is_folder, suffix
from shardfmt.convert.settings import PackSettings
from shardfmt.convert.sources import (
    arrays,
    arrow,
    coco,
    csv,
    datasets,
    hdf5,
    jsonl,
    megatron,
    paired,
    python,
    text,
    tfrecord,
    tokens,
    webdataset,
)
from shardfmt.convert.sources.folder import data_files, note_if_classes, without_descriptions
from shardfmt.convert.sources.image_files import is_image
from shardfmt.convert.sources.image_folder import holds_media, media_folders
from shardfmt.convert.sources.source import Source
from shardfmt.convert.sources.splits import by_name, note_if_joined, split_folders
from shardfmt.convert.sources.tfrecord_file import compression
from shardfmt.convert.tfrecord_format import is_header
from shardfmt.errors import InputError, UsageError, listing, quote
from shardfmt.format import index
from shardfmt.media.audio import SOUND_SUFFIXES
from shardfmt.options import option
from shardfmt.read.dataset import open
from shardfmt.storage.location import Location, is_url

_READERS: dict[str, Callable[[list[Location], PackSettings], Source]] = {
    "arrays": arrays.read,
    "arrow": arrow.read,
    "coco": coco.read,
    "csv": csv.read,
    "hdf5": hdf5.read,
    "jsonl": jsonl.read,
    "megatron": megatron.read,
    "parquet": arrow.read,
    "text": text.read,
    "tfrecord": tfrecord.read,
    "tokens": tokens.read,
    "webdataset": webdataset.read,
}
_ARRAY_FINDERS = {"arrays": arrays.find_arrays, "hdf5": hdf5.find_arrays}
_BY_SUFFIX = {
    **dict.fromkeys([".csv", ".tsv", ".tab", ".psv"], "csv"),
    **dict.fromkeys([".jsonl", ".ndjson", ".json"], "jsonl"),
    **dict.fromkeys([".tfrecord", ".tfrecords", ".tfrec"], "tfrecord"),
    **dict.fromkeys([".h5", ".hdf5"], "hdf5"),
    ".txt": "text",
}
_ZIP = (b"PK\3\4", b"PK\5\6")
# The formats that use each of these options.
_USED_BY = {
    **dict.fromkeys(["delimiter", "header", "quotes", "decimal"], ("csv",)),
    "encoding": ("coco", "csv", "jsonl", "text"),
    "missing": ("csv", "jsonl"),
    "raw": ("tfrecord",),
}


def sources(given: Any, options: PackSettings) -> dict[str, Source]:
    """A source for each split. An input with no splits gives one source, named ""."""
    names = [given] if isinstance(given, str | os.PathLike) else given
    if not (isinstance(names, list | tuple) and names and all(isinstance(n, str | os.PathLike) for n in names)):
        _note_unused("a Python object", options)
        options.note_unused(["format"], "the input is a Python object")
        return python.sources(given, options)
    named: list[tuple[str | None, Location]] = []
    for each in names:
        name, pattern = (None, each) if isinstance(each, Location) else _with_name(os.fspath(each))
        found = expand(place := options.locate(pattern))
        if len(found) > 1 and glob.has_magic(str(place)):
            found = without_descriptions(found, place, options) or found
        named += [(name, path) for path in found]
    paths = [path for _, path in named]
    if any(name is not None for name, _ in named):
        if paired.is_media(paths[0]):
            _note_unused("images", options)
            return {"": paired.read(named, options)}
        _note_unused("arrays", options)
        return {"": replace(arrays.read_named(named, options), files=lambda: paths)}
    if len(paths) == 1 or suffix(paths[0]) == ".zip" or options.format == "images":
        paths = [_entered(path, options) for path in paths]
    is_one_folder = len(paths) == 1 and is_folder(paths[0]) and not _is_dataset(paths[0])
    splits = (is_one_folder and split_folders(paths[0], options)) or {"": paths}
    are_folders = all(map(is_folder, paths))
    if are_folders and all(_is_dataset(path) for inside in splits.values() for path in inside):
        _note_unused("a data set", options)
        return {split: datasets.read([open(path) for path in inside], options) for split, inside in splits.items()}
    if other := next((path for path in paths if are_folders and _is_dataset(path)), None):
        raise InputError(f"{other}: this is a data set, but other inputs are not. Pack them, and then join the two.")
    if len(paths) > 1:
        note_if_joined((path.name for path in paths), options)
    if options.format == "images" or (
        not options.format and are_folders and holds_media(next(iter(splits.values()))[0])
    ):
        return _media(splits, options)
    if is_one_folder and "" in splits:
        return _folder(paths[0], options)
    if len(paths) == 1 and "" in splits and (kind := options.format or _format(paths[0], options)) in _ARRAY_FINDERS:
        _note_unused(kind, options)
        found_in = arrays.read_splits(paths[0], _ARRAY_FINDERS[kind](paths[0], options), options)
        return {split: replace(source, files=lambda: paths) for split, source in found_in.items()}
    return {split: _folders_and_files(inside, options) for split, inside in splits.items()}


def _note_unused(kind: str, options: PackSettings) -> None:
    if options.raw and kind in _READERS and kind != "tfrecord":
        raise UsageError(f"{option('raw', True)} is for TFRecord files, but the input is {kind}.")
    converts = ("decimal", "missing") if options.types or kind in ("arrow", "parquet") else ()  # Text to other types.
    unused = [name for name, kinds in _USED_BY.items() if kind not in kinds and name not in converts]
    options.note_unused(unused, f"the input is {kind}")


def _is_dataset(folder: Location) -> bool:
    return not isinstance(folder, InArchive) and exists(folder / index.NAME)


def _entered(path: Location, options: PackSettings) -> Location:
    """A zip file, or a tar of images, as a folder; any other path as it is."""
    if is_folder(path) or options.format == "tokens" or (options.dtype and suffix(path) == ".bin"):
        return path
    if options.format == "tfrecord" or compression(path) is not None:
        return path
    if not (is_zip := head_of(path, 4) in _ZIP) and options.format != "images":
        return path
    folder: Location = (top := as_folder(path, is_zip))
    names = [name for name in top.archive.files if not any(map(is_clutter, name.split("/")))]
    if "[Content_Types].xml" in names or "META-INF/manifest.xml" in names:
        raise InputError(f"{path}: this is a spreadsheet or a document. Save it as CSV.")
    if is_zip and all(name.endswith(".npy") or name == "schema.json" for name in top.archive.files):
        return path
    while len(inside := [name for name in contents(folder) if not is_clutter(name)]) == 1:
        # An archive usually wraps everything in one folder, which is not a class.
        if not is_folder(inner := folder / inside[0]):
            return folder if options.format == "images" or is_image(head_of(inner)) else inner
        folder = inner
    return folder


def _with_name(given: str) -> tuple[str | None, str]:
    """Split NAME=PATH, unless the equals sign is part of a path."""
    name, equals, pattern = given.partition("=")
    is_path = not equals or is_url(given) or os.path.exists(given) or os.path.exists(os.path.dirname(given))
    is_glob = re.search(r"[*?{]", name) or (os.sep in name and "*" in pattern)
    return (None, given) if is_path or is_glob else (name, pattern)


def _media(splits: dict[str, list[Location]], options: PackSettings) -> dict[str, Source]:
    tables: list[Location] = []

    def read_table(path: Location) -> Source:
        tables.append(path)
        return _READERS[_BY_SUFFIX.get(suffix(path), "parquet")]([path], options)

    found = media_folders(splits, options, read_table)
    _note_unused(_BY_SUFFIX.get(suffix(tables[0]), "parquet") if tables else "images", options)
    return found


def _folder(folder: Location, options: PackSettings) -> dict[str, Source]:
    """A folder with no split folders. The names of its files may show splits."""
    paths = {str(path)[len(os.path.join(folder, "")) :]: path for path in data_files(folder, options)}
    if not options.append and (splits := by_name(paths, folder, options)):
        return {split: _files(inside, options, split=True) for split, inside in splits.items()}
    note_if_joined(paths, options)
    return {"": _files(list(paths.values()), options, folder)}


def _folders_and_files(given: list[Location], options: PackSettings) -> Source:
    if len(given) == 1 and is_folder(given[0]):
        return _files(data_files(given[0], options), options, given[0])
    return _files([p for path in given for p in (data_files(path, options) if is_folder(path) else [path])], options)


def _files(paths: list[Location], options: PackSettings, folder: Location | None = None, split: bool = False) -> Source:
    """`split` says that each file's name has the name of its split in it."""
    if not paths:
        raise InputError(f"{folder or 'The input'}: there is nothing to pack in this folder.")
    if any(suffix(path) == ".zip" for path in paths):
        entered = [_entered(path, options) for path in paths]
        paths = [p for path in entered for p in (data_files(path, options) if is_folder(path) else [path])]
    kinds = {options.format or _format(path, options): path for path in reversed(paths)}
    if len(kinds) > 1:
        mix = ", ".join(f"{quote(path)} is {kind}" for kind, path in kinds.items())
        raise InputError(f"The inputs are of different formats: {mix}. Name those of one format.")
    (kind,) = kinds
    _note_unused(kind, options)
    if folder:
        note_if_classes(folder, paths, kind, options)
    source = arrays.read(paths, options, split) if kind == "arrays" else _READERS[kind](paths, options)
    return replace(source, files=source.files or (lambda: paths))


def _format(path: Location, options: PackSettings) -> str:
    """From the content where a format has a signature, else from the name, else from the first character."""
    if megatron.is_megatron(path):
        return "megatron"
    if suffix(path) == ".bin" and options.blocks:
        return "tokens"
    if compression(path) is not None:
        return "tfrecord"
    head = head_of(path)
    if is_header(head):  # Compressed with something that TensorFlow does not write.
        return "tfrecord"
    if head.startswith(b"\x89HDF\r\n"):
        return "hdf5"
    if tokens.llmc_dtype(head):
        return "tokens"
    if head.startswith(b"PAR1"):
        return "parquet"
    if head.startswith((b"ARROW1", b"\xff\xff\xff\xff")):
        return "arrow"
    if head[257:262] == b"ustar":
        return "webdataset"
    if head.startswith((b"\x93NUMPY", *_ZIP)) or re.match(rb"\0\0[\x08\x09\x0b-\x0e][\1-\x10]", head):
        return "arrays"
    if is_image(head):
        raise InputError(
            f"{path}: this is one image. Name its folder, with {option('format', 'images')} if it has many other files."
        )
    if suffix(path) in SOUND_SUFFIXES and not options.dtype:
        raise InputError(f"{path}: this is one sound file. Name its folder, or write 'audio=FOLDER/*{suffix(path)}'.")
    if coco.looks_like_coco(path):
        return "coco"
    if kind := _BY_SUFFIX.get(suffix(path)) or (not head and "-of-" in str(path) and "tfrecord"):
        return "csv" if kind == "text" and (options.delimiter or options.header is not None) else kind
    if options.dtype and not options.tokenizer:
        return "tokens"
    if suffix(path) != ".bin" and (head.startswith((b"\xff\xfe", b"\xfe\xff")) or not re.search(rb"[\0-\x08]", head)):
        is_json = re.match(rb'\s*(\[\s*)?\{\s*"', head.replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe"))
        return "jsonl" if is_json else "csv" if options.delimiter or options.header is not None else "text"
    raise InputError(
        f"{path}: cannot detect the format. Pass {option('format')} with one of {listing(_READERS)}; "
        f"for raw tokens, pass {option('blocks')} and {option('dtype')}."
    )
