"""Detecting the format of an input, and choosing its reader."""

import os
import re
from collections.abc import Callable
from dataclasses import replace
from itertools import islice
from typing import Any

from shardfmt.convert.files import contents, exists, expand, is_folder, opened, suffix, walk
from shardfmt.convert.settings import PackSettings
from shardfmt.convert.sources import arrays, arrow, csv, jsonl, python, text, tfrecord, tokens, webdataset
from shardfmt.convert.sources.image_files import is_image
from shardfmt.convert.sources.image_folder import image_folders, is_image_name
from shardfmt.convert.sources.source import Source
from shardfmt.convert.sources.tfrecord_file import compression
from shardfmt.errors import InputError, UsageError, listing, quote
from shardfmt.format import index
from shardfmt.options import option
from shardfmt.read.dataset import open
from shardfmt.storage.location import Location, is_url
from shardfmt.write.labels import natural

_SPLITS = {"train", "training", "val", "valid", "validation", "dev", "test", "testing"}
_READERS: dict[str, Callable[[list[Location], PackSettings], Source]] = {
    "arrays": arrays.read,
    "arrow": arrow.read,
    "csv": csv.read,
    "jsonl": jsonl.read,
    "parquet": arrow.read,
    "text": text.read,
    "tfrecord": tfrecord.read,
    "tokens": tokens.read,
    "webdataset": webdataset.read,
}
_BY_SUFFIX = {
    **dict.fromkeys([".csv", ".tsv", ".tab", ".psv"], "csv"),
    **dict.fromkeys([".jsonl", ".ndjson", ".json"], "jsonl"),
    **dict.fromkeys([".tfrecord", ".tfrecords", ".tfrec"], "tfrecord"),
    ".txt": "text",
}
_BESIDE_DATA = re.compile(r"(readme|license).*|dataset_\w+\.json|(state|features|schema)\.json|_\w*metadata", re.I)
_UNPACK = {b"\x28\xb5\x2f\xfd": "zstd", b"\xfd7zXZ": "xz", b"BZh91AY": "bzip2"}


def sources(given: Any, options: PackSettings) -> dict[str, Source]:
    """A source for each split. An input with no splits gives one source, named ""."""
    names = [given] if isinstance(given, str | os.PathLike) else given
    if not (isinstance(names, list | tuple) and names and all(isinstance(n, str | os.PathLike) for n in names)):
        return python.sources(given, options)
    named: list[tuple[str | None, Location]] = []
    for each in names:
        name, pattern = (None, each) if isinstance(each, Location) else _with_name(os.fspath(each))
        named += [(name, path) for path in expand(options.locate(pattern))]
    paths = [path for _, path in named]
    if any(name is not None for name, _ in named):
        return {"": replace(arrays.read_named(named), files=lambda: paths)}
    if len(paths) == 1 and is_folder(paths[0]) and exists(paths[0] / index.NAME):
        return python.sources(open(paths[0]), options)
    splits = (len(paths) == 1 and _splits(paths[0], options)) or {"": paths}
    is_guessed = not options.format and all(map(is_folder, paths))
    if options.format == "images" or (is_guessed and _holds_images(next(iter(splits.values()))[0])):
        return image_folders(splits, options)
    return {split: _files(inside, options) for split, inside in splits.items()}


def _with_name(given: str) -> tuple[str | None, str]:
    """Split NAME=PATH, unless the equals sign is part of a path."""
    name, equals, pattern = given.partition("=")
    is_path = not equals or is_url(given) or os.path.exists(given) or os.path.exists(os.path.dirname(given))
    is_glob = re.search(r"[*?{]", name) or (os.sep in name and "*" in pattern)
    return (None, given) if is_path or is_glob else (name, pattern)


def _splits(folder: Location, options: PackSettings) -> dict[str, list[Location]]:
    if not is_folder(folder):
        return {}
    inside = contents(folder)
    names = sorted((name for name in inside if inside[name]), key=natural)
    names = [name for name in names if not name.startswith((".", "__"))]
    splits = [name for name in names if name.lower() in _SPLITS]
    if not any(name.lower().startswith("train") for name in splits) and (splits != names or len(names) < 2):
        return {}
    if others := [name for name in names if name not in splits]:
        if len(splits) == 1:
            return {}  # "train" is one class among others.
        raise InputError(f"{folder}: {listing(splits)} look like splits, but not {listing(others)}. Pack each alone.")
    if loose := [name for name in sorted(inside) if name not in names and not name.startswith((".", "__"))]:
        options.note(f"{folder}: skipped the files beside the split folders: {listing(loose, 3)}")
    return {name: [folder / name] for name in splits}


def _holds_images(folder: Location) -> bool:
    first = list(islice(walk(folder), 200))
    return 3 * sum(map(is_image_name, first)) >= max(1, len(first))


def _files(given: list[Location], options: PackSettings) -> Source:
    paths: list[Location] = []
    for path in given:
        found = walk(path) if (is_many := is_folder(path)) else [path]
        is_part = len(given) > 1 or is_many
        paths += [p for p in found if not (is_part and _BESIDE_DATA.fullmatch(p.name))]
    if not paths:
        raise InputError(f"{given[0]}: there is nothing to pack in this folder.")
    kinds = {options.format or _format(path, options): path for path in reversed(paths)}
    if len(kinds) > 1:
        mix = ", ".join(f"{quote(path)} is {kind}" for kind, path in kinds.items())
        raise InputError(f"The inputs are of different formats: {mix}. Name those of one format.")
    (kind,) = kinds
    if options.raw and kind != "tfrecord":
        raise UsageError(f"{option('raw', True)} is for TFRecord files, but {quote(paths[0])} is {kind}.")
    return replace(_READERS[kind](paths, options), files=lambda: paths)


def _format(path: Location, options: PackSettings) -> str:
    """From the content where a format has a signature, else from the name, else from the first character."""
    if suffix(path) == ".bin" and options.blocks:
        return "tokens"
    if compression(path) is not None:
        return "tfrecord"
    with opened(path) as stream:
        head = stream.read(4096)
    if head.startswith(b"PAR1"):
        return "parquet"
    if head.startswith((b"ARROW1", b"\xff\xff\xff\xff")):
        return "arrow"
    if head[257:262] == b"ustar":
        return "webdataset"
    if head.startswith((b"\x93NUMPY", b"PK\3\4", b"PK\5\6")) or re.match(rb"\0\0[\x08\x09\x0b-\x0e][\1-\x10]", head):
        return "arrays"
    for magic, tool in _UNPACK.items():
        if head.startswith(magic):
            raise InputError(
                f"{path}: the file is compressed with {tool}. Unpack it first; only gzip is read as it is."
            )
    if is_image(head):
        raise InputError(
            f"{path}: this is one image. Name its folder, with {option('format', 'images')} if it has many other files."
        )
    if kind := _BY_SUFFIX.get(suffix(path)) or (not head and "-of-" in str(path) and "tfrecord"):
        return "csv" if kind == "text" and (options.delimiter or options.header is not None) else kind
    if options.dtype:
        return "tokens"
    if suffix(path) != ".bin" and (head.startswith((b"\xff\xfe", b"\xfe\xff")) or not re.search(rb"[\0-\x08]", head)):
        is_json = re.match(rb'\s*\{\s*"', head.replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe"))
        return "jsonl" if is_json else "csv" if options.delimiter or options.header is not None else "text"
    raise InputError(
        f"{path}: cannot detect the format. Pass {option('format')} with one of {listing(_READERS)}; "
        f"for raw tokens, pass {option('blocks')} and {option('dtype')}."
    )
