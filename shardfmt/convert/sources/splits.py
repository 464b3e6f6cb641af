"""Splits: finding "train", "test" and the like in the names of folders, files and arrays."""

import json
import logging
import ntpath
import re
from collections.abc import Iterable, Mapping
from typing import TypeVar

from shardfmt.convert.files import contents, is_clutter, read_file
from shardfmt.convert.settings import PackSettings
from shardfmt.errors import InputError, listing, quote
from shardfmt.format.canonical import is_unicode
from shardfmt.storage.location import Location
from shardfmt.write.labels import natural

T = TypeVar("T")

_NAMES = ("training", "train", "validation", "valid", "val", "dev", "testing", "test", "eval")
_SPLIT_FOLDERS = set(_NAMES) - {"eval"}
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


def split_in(name: str) -> str:
    """The last word of `name` that names a split, or ""."""
    return str(words[-1]).lower() if (words := _WORD.findall(name)) else ""


def without_split(name: str) -> str:
    """`x_train` and `train.x` both give `x`."""
    last = list(_WORD.finditer(name))[-1]
    before, after = name[: last.start()].rstrip("_-. "), name[last.end() :]
    return (before + after if before else after.lstrip("_-. ")) or "x"


def are_splits(names: Iterable[str]) -> bool:
    """Whether the names speak of a training split and another."""
    found = set(map(split_in, names)) - {""}
    return len(found) > 1 and any(name.startswith("train") for name in found)


def by_name(items: Mapping[str, T], where: object, options: PackSettings) -> dict[str, list[T]]:
    """The items of each split, or nothing if their names show no splits. Items of no split are skipped."""
    if not are_splits(items):
        return {}
    splits: dict[str, list[T]] = {}
    for name, item in items.items():
        splits.setdefault(split_in(name), []).append(item)
        if len({word.lower() for word in _WORD.findall(name.rpartition("/")[2])}) > 1:
            options.note(f"{where}: {quote(name)} names several splits, and was put in {quote(split_in(name))}")
    if splits.pop("", None):
        others = [name for name in items if not split_in(name)]
        options.note(f"{where}: skipped {len(others):,} whose names have no split: {listing(others, 3)}")
    options.note(f"{where}: the names show the splits {listing(splits)}, which are packed apart", logging.INFO)
    return dict(sorted(splits.items(), key=lambda item: not item[0].startswith("train")))


def note_if_joined(names: Iterable[str], options: PackSettings) -> None:
    if are_splits(names := list(names)):
        examples = {split_in(name): name for name in reversed(names) if split_in(name)}
        options.note(
            f"{listing(reversed(examples.values()))} look like different splits, but are joined in one data set. "
            "To keep them apart, pack each alone, or pack their folder into a new data set."
        )


def split_folders(folder: Location, options: PackSettings) -> dict[str, list[Location]]:
    """The subfolders, if they are splits: by Hugging Face's manifest, or else by their names."""
    inside = contents(folder)
    visible = sorted((name for name in inside if not name.startswith((".", "__"))), key=natural)
    names = [name for name in visible if inside[name]]
    splits = [name for name in names if name.lower() in _SPLIT_FOLDERS]
    if listed := "dataset_dict.json" in inside and manifest(folder / "dataset_dict.json", "splits"):
        if absent := [name for name in listed if name not in names]:
            raise InputError(f"{folder}: dataset_dict.json lists the split {quote(absent[0])}, which is not there.")
        splits = listed
    elif not any(name.lower().startswith("train") for name in splits) and (splits != names or len(names) < 2):
        return {}
    elif others := [name for name in names if name not in splits]:
        if len(splits) == 1:
            return {}  # "train" is one class among others.
        raise InputError(f"{folder}: {listing(splits)} look like splits, but not {listing(others)}. Pack each alone.")
    if loose := [name for name in visible if name not in splits and name != "dataset_dict.json"]:
        options.note(f"{folder}: skipped {len(loose):,} beside the split folders: {listing(loose, 3)}")
    if hidden := [name for name in inside if is_clutter(name)]:
        note_clutter(folder, hidden, options)
    return {name: [folder / name] for name in splits}


def note_clutter(folder: Location, names: list[str], options: PackSettings) -> None:
    options.note(f"{folder}: skipped {len(names):,} hidden or system files and folders", logging.INFO)


def manifest(path: Location, key: str) -> list[str]:
    """The names that a Hugging Face manifest lists under `key`. Empty for any other file."""
    try:
        return [str(item["filename"] if isinstance(item, dict) else item) for item in json.loads(read_file(path))[key]]
    except (ValueError, KeyError, TypeError, RecursionError):
        return []
