"""Detecting the format of an input, and choosing its reader."""

import glob
import os
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from shardfmt.arguments import choices_of, option
from shardfmt.convert.archives import InArchive
from shardfmt.convert.input_files import (
    ListedOnce,
    as_folder,
    contents,
    exists,
    expand,
    head_of,
    is_clutter,
    is_folder,
    relative_name,
    relative_names,
    suffix,
)
from shardfmt.convert.pack_options import InputOptions
from shardfmt.convert.settings import PackSettings
from shardfmt.convert.sources import per_file
from shardfmt.convert.sources.arrays import array_files, hdf5
from shardfmt.convert.sources.data_files import data_files, without_descriptions
from shardfmt.convert.sources.media import coco, layouts, paired, yolo
from shardfmt.convert.sources.media.image_files import is_image
from shardfmt.convert.sources.media.image_folder import holds_media, media_folders
from shardfmt.convert.sources.python import datasets, objects
from shardfmt.convert.sources.records import tfrecord, webdataset
from shardfmt.convert.sources.records.tfrecord_file import compression
from shardfmt.convert.sources.source import Source
from shardfmt.convert.sources.splits import beside_splits, by_name, split_folders, split_in
from shardfmt.convert.sources.tables import arff, arrow, csv, jsonl, spreadsheet
from shardfmt.convert.sources.text import megatron, raw_tokens, text_files
from shardfmt.convert.tfrecord_format import is_header
from shardfmt.errors import InputError, UsageError, listing, quote
from shardfmt.format import index
from shardfmt.media.audio import SOUND_SUFFIXES
from shardfmt.media.containers import VIDEO_SUFFIXES
from shardfmt.read.dataset import open
from shardfmt.storage.location import Location, is_url

_READERS: dict[str, Callable[[list[Location], PackSettings], Source]] = {
    "arff": arff.read,
    "arrays": array_files.read,
    "arrow": arrow.read,
    "coco": coco.read,
    "csv": csv.read,
    "hdf5": hdf5.read,
    "jsonl": jsonl.read,
    "megatron": megatron.read,
    "parquet": arrow.read,
    "spreadsheet": spreadsheet.read,
    "text": text_files.read,
    "tfrecord": tfrecord.read,
    "tokens": raw_tokens.read,
    "webdataset": webdataset.read,
}
_ARRAY_FINDERS = {"arrays": array_files.find_arrays, "hdf5": hdf5.find_arrays}
_BY_SUFFIX = {
    **dict.fromkeys([".csv", ".tsv", ".tab", ".psv"], "csv"),
    **dict.fromkeys([".jsonl", ".ndjson", ".json"], "jsonl"),
    **dict.fromkeys([".tfrecord", ".tfrecords", ".tfrec"], "tfrecord"),
    **dict.fromkeys([".h5", ".hdf5"], "hdf5"),
    **dict.fromkeys([".txt", ".text", ".md"], "text"),
    ".arff": "arff",
}
_ZIP = (b"PK\3\4", b"PK\5\6")
# The formats that use each of these options.
_USED_BY = {
    **dict.fromkeys(["delimiter", "quotes"], ("csv",)),
    **dict.fromkeys(["header", "decimal"], ("csv", "spreadsheet")),
    "encoding": ("arff", "coco", "csv", "images", "jsonl", "text"),
    "missing": ("arff", "csv", "jsonl", "spreadsheet"),
    "raw": ("tfrecord",),
}


def sources(given: Any, options: PackSettings) -> dict[str, Source]:
    """A source for each split. An input with no splits gives one source, named ""."""
    names = [given] if isinstance(given, str | os.PathLike) else given
    if not (isinstance(names, list | tuple) and names and all(isinstance(n, str | os.PathLike) for n in names)):
        _note_unused("a Python object", options)
        options.note_unused(["format"], "the input is a Python object")
        return objects.sources(given, options)
    named: list[tuple[str | None, Location]] = []
    has_pattern = False
    for each in names:
        name, pattern = (None, each) if isinstance(each, Location) else _with_name(os.fspath(each))
        place = options.locate(pattern)
        found = expand(place)
        if len(found) > 1 and glob.has_magic(str(place)):
            found = without_descriptions(found, place, options) or found
            has_pattern = True
        named += [(name, path) for path in found]
    if any(name is not None for name, _ in named):
        _note_unused("text" if options.per_file else "paired files", options)
        return paired.read(named, has_pattern, options)

    paths = [path for _, path in named]
    if len(paths) == 1 or suffix(paths[0]) == ".zip" or options.format == "images":
        paths = [_entered(path, options, len(paths) == 1) for path in paths]
    if not all(map(is_folder, paths)):
        return _named_files(paths, options)
    others = [path for path in paths if not _is_dataset(path)]
    if not others:
        return _datasets({"": paths}, options)
    if len(others) < len(paths):
        dataset = next(path for path in paths if path not in others)
        raise InputError(f"{dataset}: this is a data set, but other inputs are not. Pack them, and then join the two.")
    return _folders([path if isinstance(path, InArchive) else ListedOnce(path) for path in paths], options)


def _named_splits(paths: list[Location], options: PackSettings) -> dict[str, list[Location]]:
    by_path = dict(zip(relative_names(paths), paths, strict=True))
    if options.per_file and not all(map(split_in, by_path)):
        return {}
    return by_name(by_path, "The input", options, may_skip=False)


def _named_files(paths: list[Location], options: PackSettings) -> dict[str, Source]:
    """Files that were named or that patterns matched. There may be folders among them."""
    if options.format == "images":
        raise InputError(f"{paths[0]}: {option('format', 'images')} takes folders, zip files and tar files.")
    if len(paths) == 1 and not options.format and yolo.is_description(paths[0]):
        return yolo.read(paths[0], options)
    if len(paths) == 1 and not options.per_file:
        kind = options.format or _format(paths[0], options)
        if kind in _ARRAY_FINDERS:
            _note_unused(kind, options)
            found = array_files.read_splits(paths[0], _ARRAY_FINDERS[kind](paths[0], options), options)
            return {split: replace(source, files=lambda: paths) for split, source in found.items()}
    splits = _named_splits(paths, options)
    return {
        split: _folders_and_files(inside, options, bool(split)) for split, inside in (splits or {"": paths}).items()
    }


def _folders(folders: list[Location], options: PackSettings) -> dict[str, Source]:
    beside: list[Location] = []
    if len(folders) > 1:
        splits = _named_splits(folders, options) or {"": folders}
    else:
        top = _unwrapped(folders[0])
        if annotated := layouts.read_layout(top, options):
            _note_unused("images", options)
            return annotated
        inside = split_folders(top)
        splits = {split: [folder] for split, folder in inside.items()} or {"": folders}
        if inside:
            beside = [top / name for name in beside_splits(top, inside, options)]
    first = next(iter(splits.values()))[0]
    are_datasets = all(_is_dataset(folder) for inside in splits.values() for folder in inside)
    if not are_datasets and (options.format == "images" or (not options.format and holds_media(first))):
        return _media(splits, [path for path in beside if not is_folder(path)], options)
    if beside:
        names = [path.name for path in beside]
        options.note(f"{beside[0].parent}: skipped {len(names):,} beside the split folders: {listing(names, 3)}")
    if are_datasets:
        return _datasets(splits, options)
    if len(folders) == 1 and "" in splits:
        return _folder(first, options)
    if all(len(inside) == 1 for inside in splits.values()):
        files = {split: (inside[0], data_files(inside[0], options)) for split, inside in splits.items()}
        return _files_in_folders(files, options)
    return {split: _folders_and_files(inside, options, False) for split, inside in splits.items()}


def _unwrapped(folder: Location) -> Location:
    """The only thing in `folder`, if that is a folder of splits. Otherwise `folder`."""
    names = [name for name in contents(folder) if not is_clutter(name)]
    if len(names) == 1 and is_folder(folder / names[0]) and len(split_folders(folder / names[0])) > 1:
        return folder / names[0]
    return folder


def _datasets(splits: dict[str, list[Location]], options: PackSettings) -> dict[str, Source]:
    _note_unused("a data set", options)
    return {split: datasets.read([open(path) for path in inside], options) for split, inside in splits.items()}


def _note_unused(kind: str, options: PackSettings) -> None:
    if options.raw and kind in _READERS and kind != "tfrecord":
        raise UsageError(f"{option('raw', True)} is for TFRecord files, but the input is {kind}.")
    if options.per_file and kind not in ("arrays", "images", "text"):
        raise UsageError(f"{option('per_file', True)} is for text files and array files, but the input is {kind}.")
    converts = ("decimal", "missing") if options.types or kind in ("arrow", "parquet") else ()  # Text to other types.
    unused = [name for name, kinds in _USED_BY.items() if kind not in kinds and name not in converts]
    options.note_unused(unused, f"the input is {kind}")


def _is_dataset(folder: Location) -> bool:
    if isinstance(folder, ListedOnce):
        return index.NAME in contents(folder)
    return not isinstance(folder, InArchive) and exists(folder / index.NAME)


def _entered(path: Location, options: PackSettings, is_only_input: bool = False) -> Location:
    """A zip file, or a tar of images, as a folder; any other path as it is."""
    if is_folder(path) or options.format == "tokens" or (options.dtype and suffix(path) == ".bin"):
        return path
    if options.format == "tfrecord" or compression(path) is not None:
        return path
    head = head_of(path)
    is_zip = head.startswith(_ZIP)
    is_images = options.format == "images"
    if is_only_input and not options.format and _is_tar(head):
        is_images = webdataset.holds_class_folders(path)
    if not (is_zip or is_images):
        return path
    folder: Location = (top := as_folder(path, is_zip))
    names = [name for name in top.archive.files if not any(map(is_clutter, name.split("/")))]
    if "[Content_Types].xml" in names or "META-INF/manifest.xml" in names:
        if _is_spreadsheet(path, head):
            return path
        raise InputError(f"{path}: this is an office document. Save a spreadsheet as .xlsx or .ods, and text as .txt.")
    if is_zip and all(name.endswith(".npy") or name == "schema.json" for name in top.archive.files):
        return path
    while len(inside := [name for name in contents(folder) if not is_clutter(name)]) == 1:
        # An archive usually wraps everything in one folder, which is not a class.
        inner = folder / inside[0]
        if not is_folder(inner):
            return folder if is_images or is_image(head_of(inner)) else inner
        folder = inner
    return folder


def _is_tar(head: bytes) -> bool:
    return head[257:262] == b"ustar"


def _is_spreadsheet(path: Location, head: bytes) -> bool:
    return suffix(path) in spreadsheet.SUFFIXES and (not head or head.startswith((*_ZIP, spreadsheet.OLD_EXCEL)))


def _with_name(given: str) -> tuple[str | None, str]:
    """Split NAME=PATH, unless the equals sign is part of a path."""
    name, equals, pattern = given.partition("=")
    is_path = not equals or is_url(given) or os.path.exists(given) or os.path.exists(os.path.dirname(given))
    is_glob = re.search(r"[*?{]", name) or (os.sep in name and "*" in pattern)
    return (None, given) if is_path or is_glob else (name, pattern)


def _media(splits: dict[str, list[Location]], beside: list[Location], options: PackSettings) -> dict[str, Source]:
    kinds = ["images"]

    def read_table(path: Location, options: PackSettings) -> Source:
        kinds.append("csv" if options.format == "csv" else _format(path, options))
        return _READERS[kinds[-1]]([path], options)

    found = media_folders(splits, beside, options, read_table)
    _note_unused(kinds[-1], options)
    return found


def _folder(folder: Location, options: PackSettings) -> dict[str, Source]:
    """A folder with no split folders. The names of its files may show splits."""
    paths = {relative_name(path, folder): path for path in data_files(folder, options)}
    # Among the names of single samples, words such as "train" and "test" come by chance.
    are_samples = options.per_file or _are_texts_in_classes(list(paths.values()), folder, options)
    splits = {} if are_samples and not all(map(split_in, paths)) else by_name(paths, folder, options)
    if splits:
        return {split: _files(inside, options, split=True) for split, inside in splits.items()}
    return _files_in_folders({"": (folder, list(paths.values()))}, options)


def _files_in_folders(splits: dict[str, tuple[Location, list[Location]]], options: PackSettings) -> dict[str, Source]:
    """Each split's folder, with its files."""
    for folder, paths in splits.values():
        if not paths:
            raise InputError(f"{folder}: there is nothing to pack in this folder.")
    if options.per_file or any(_are_texts_in_classes(paths, folder, options) for folder, paths in splits.values()):
        kind = _one_format([path for _, paths in splits.values() for path in paths], options)
        return per_file.read_folders(splits, kind, options)
    return {split: _files(paths, options, folder) for split, (folder, paths) in splits.items()}


def _are_texts_in_classes(paths: list[Location], folder: Location, options: PackSettings) -> bool:
    if options.format or options.delimiter or options.header is not None:
        return False
    are_texts = all(_BY_SUFFIX.get(suffix(path)) == "text" for path in paths)
    return are_texts and per_file.are_in_class_folders(paths, folder)


def _folders_and_files(given: list[Location], options: PackSettings, split: bool) -> Source:
    paths = [file for path in given for file in (data_files(path, options) if is_folder(path) else [path])]
    return _files(paths, options, split=split)


def _files(paths: list[Location], options: PackSettings, folder: Location | None = None, split: bool = False) -> Source:
    """`split` says that each file's name has the name of its split in it."""
    if not paths:
        raise InputError("There is nothing to pack in these folders.")
    if any(suffix(path) == ".zip" for path in paths):
        entered = [_entered(path, options) for path in paths]
        paths = [p for path in entered for p in (data_files(path, options) if is_folder(path) else [path])]
    kind = _one_format(paths, options)
    if options.per_file:
        return per_file.read(paths, kind, options)
    if folder and kind == "arrays" and per_file.are_in_class_folders(paths, folder):
        raise InputError(
            f"{folder}: its arrays are in several folders, which may be classes. Pass {option('per_file', True)} if "
            f"each file is one record. To join the rows of the files, pack {quote(folder / '**/*.np[yz]')}."
        )
    source = array_files.read(paths, options, split) if kind == "arrays" else _READERS[kind](paths, options)
    return replace(source, files=source.files or (lambda: paths))


def _one_format(paths: list[Location], options: PackSettings) -> str:
    kinds = {options.format or _format(path, options): path for path in reversed(paths)}
    if len(kinds) > 1:
        mix = ", ".join(f"{quote(path)} is {kind}" for kind, path in kinds.items())
        raise InputError(f"The inputs are of different formats: {mix}. Name those of one format.")
    (kind,) = kinds
    _note_unused(kind, options)
    return kind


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
    if raw_tokens.llmc_dtype(head):
        return "tokens"
    if head.startswith(b"PAR1"):
        return "parquet"
    if head.startswith((b"ARROW1", b"\xff\xff\xff\xff")):
        return "arrow"
    if _is_spreadsheet(path, head):
        return "spreadsheet"
    if _is_tar(head):
        return "webdataset"
    if head.startswith((b"\x93NUMPY", *_ZIP)) or re.match(rb"\0\0[\x08\x09\x0b-\x0e][\1-\x10]", head):
        return "arrays"
    if is_image(head):
        raise InputError(
            f"{path}: this is one image. Name its folder, with {option('format', 'images')} if it has many other files."
        )
    if suffix(path) in (*SOUND_SUFFIXES, *VIDEO_SUFFIXES) and not options.dtype:
        noun, field = ("video", "video") if suffix(path) in VIDEO_SUFFIXES else ("sound", "audio")
        raise InputError(
            f"{path}: this is one {noun} file. Name its folder, or write '{field}=FOLDER/*{suffix(path)}'."
        )
    if coco.looks_like_coco(path):
        return "coco"
    if kind := _BY_SUFFIX.get(suffix(path)) or (not head and "-of-" in str(path) and "tfrecord"):
        return "csv" if kind == "text" and (options.delimiter or options.header is not None) else kind
    if options.dtype and not options.tokenizer:
        return "tokens"
    if suffix(path) != ".bin" and (head.startswith((b"\xff\xfe", b"\xfe\xff")) or not re.search(rb"[\0-\x08]", head)):
        is_json = re.match(rb'\s*(\[\s*)?\{\s*"', head.replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe"))
        if is_json and not options.per_file:
            return "jsonl"
        if options.delimiter or options.header is not None:
            return "csv"
        if options.per_file:
            return "text"
        raise InputError(
            f"{path}: cannot tell what kind of text this is. For a table, pass {option('header', 1)}, or "
            f"{option('header', 0)} if no line names the columns. For a record from each line, pass "
            f"{option('format', 'text')}, and for one from each file, {option('per_file', True)}."
        )
    raise InputError(
        f"{path}: cannot detect the format. If another library wrote it, give that library's data set, or a generator "
        f"of records, to Python: shardfmt.pack(records, out). Otherwise pass {option('format')} with one of "
        f"{listing(choices_of(InputOptions, 'format'), 20)}; for raw tokens, {option('blocks')} and {option('dtype')}."
    )
