"""Splits: finding "train", "test" and the like in the names of folders, files and arrays."""

import json
import logging
import ntpath
import re
from collections.abc import Iterable, Mapping
from typing import TypeVar

from shardfmt.arguments import option
from shardfmt.convert.input_files import contents, is_clutter, read_file
from shardfmt.convert.settings import PackSettings
from shardfmt.errors import InputError, listing, quote
from shardfmt.format.canonical import is_unicode
from shardfmt.storage.location import Location
from shardfmt.write.renumber import natural

T = TypeVar("T")

_NAMES = ("training", "train", "validation", "valid", "val", "dev", "testing", "test", "eval", "t10k")
_SPLIT_FOLDERS = set(_NAMES) - {"eval", "t10k"}
# A whole word, also in trainData, myTrain and train2017. The value in Hive's split=train stays a column.
_WORD = re.compile(
    rf"(?:(?<![A-Za-z=])|(?<=[a-z])(?=[A-Z][a-z]))(?i:{'|'.join(_NAMES)})(?:(?<![A-Z])(?![a-z])|(?![A-Za-z]))"
)


def split_folder(out: Location, split: str) -> Location:
    """Where a split is written. The input chooses the name, which must not lead out of `out`."""
    parts = re.split(r"[/\\]", split)
    if {"", ".", ".."} & set(parts) or ntpath.splitdrive(split)[0] or "\0" in split or not is_unicode(split):
        raise InputError(f"The split {quote(split)} cannot name a folder inside {out}. Rename it.")
    return out / split


def _words(name: str) -> list[str]:
    """MNIST and its successors call their test split t10k."""
    return [word.lower().replace("t10k", "test") for word in _WORD.findall(name)]


def split_in(name: str) -> str:
    """The last word of `name` that names a split, or ""."""
    words = _words(name)
    return words[-1] if words else ""


def without_split(name: str) -> str:
    """`x_train` and `train.x` both give `x`."""
    last = list(_WORD.finditer(name))[-1]
    before = name[: last.start()].rstrip("_-. ")
    after = name[last.end() :]
    return (before + after if before else after.lstrip("_-. ")) or "x"


def are_splits(names: Iterable[str]) -> bool:
    """Whether the names speak of a training split and another."""
    found = set(map(split_in, names)) - {""}
    return len(found) > 1 and any(name.startswith("train") for name in found)


def lookalike_splits(names: Iterable[str]) -> list[str]:
    """The names that differ only in their split: seg_train and seg_test, but not bullet_train and test_tube."""
    by_rest: dict[str, list[str]] = {}
    for name in filter(split_in, names):
        by_rest.setdefault(without_split(name), []).append(name)
    return [name for alike in by_rest.values() if are_splits(alike) for name in alike]


def by_name(items: Mapping[str, T], where: object, options: PackSettings, may_skip: bool = True) -> dict[str, list[T]]:
    """The items of each split, or nothing if their names show no splits.

    Items of no split are skipped, or refused unless `may_skip`.
    """
    if not are_splits(items):
        return {}
    if options.append:
        examples = {split_in(name): name for name in items if split_in(name)}
        raise InputError(
            f"{where}: {listing(examples.values())} are of different splits, and {option('append', True)} would join "
            "them. Append each alone."
        )
    in_every_name = set.intersection(*(set(_words(name)) for name in items if split_in(name)))
    splits: dict[str, list[T]] = {}
    for name, item in items.items():
        if len(set(_words(name.rpartition("/")[2])) - in_every_name) > 1:
            raise InputError(f"{where}: {quote(name)} names several splits. Rename it, or pack each split alone.")
        splits.setdefault(split_in(name), []).append(item)
    if splits.pop("", None):
        others = [name for name in items if not split_in(name)]
        if not may_skip:
            raise InputError(
                f"{where}: the names show the splits {listing(splits)}, but {quote(others[0])} is in none. Leave it "
                f"out, or pack the files one after another with {option('append', True)} to join them."
            )
        options.note(f"{where}: skipped {len(others):,} whose names have no split: {listing(others, 3)}")
    return dict(sorted(splits.items(), key=lambda item: not item[0].startswith("train")))


def split_folders(folder: Location) -> dict[str, Location]:
    """The subfolders, if they are splits: by Hugging Face's manifest, or else by their names."""
    inside = contents(folder)
    names = [name for name in _visible(folder) if inside[name]]
    listed = manifest(folder / "dataset_dict.json", "splits") if "dataset_dict.json" in inside else []
    if listed:
        absent = [name for name in listed if name not in names]
        if absent:
            raise InputError(f"{folder}: dataset_dict.json lists the split {quote(absent[0])}, which is not there.")
        return {name: folder / name for name in listed}
    splits = [name for name in names if name.lower() in _SPLIT_FOLDERS]
    if not splits and sorted(lookalike_splits(names)) == sorted(names):
        by_split = {split_in(name): folder / name for name in names}
        return by_split if len(by_split) == len(names) else {}
    if not any(name.lower().startswith("train") for name in splits) and (splits != names or len(names) < 2):
        return {}
    others = [name for name in names if name not in splits]
    if others and len(splits) == 1:
        return {}  # "train" is one class among others.
    if others:
        raise InputError(f"{folder}: {listing(splits)} look like splits, but not {listing(others)}. Pack each alone.")
    return {name: folder / name for name in splits}


def beside_splits(folder: Location, splits: Mapping[str, Location], options: PackSettings) -> list[str]:
    """The names in `folder` that are not those of its split folders. Hidden ones are counted in a note."""
    note_clutter(folder, list(filter(is_clutter, contents(folder))), options)
    taken = {"dataset_dict.json", *(path.name for path in splits.values())}
    return [name for name in _visible(folder) if name not in taken and not is_clutter(name)]


def _visible(folder: Location) -> list[str]:
    return sorted((name for name in contents(folder) if not name.startswith((".", "__"))), key=natural)


def note_clutter(folder: Location, names: list[str], options: PackSettings) -> None:
    if names:
        options.note(f"{folder}: skipped {len(names):,} hidden or system files and folders", logging.INFO)


def manifest(path: Location, key: str) -> list[str]:
    """The names that a Hugging Face manifest lists under `key`. Empty for any other file."""
    try:
        return [str(item["filename"] if isinstance(item, dict) else item) for item in json.loads(read_file(path))[key]]
    except (ValueError, KeyError, TypeError, RecursionError):
        return []
