"""The class lists of the other splits: `data/test` numbers its classes as `data/train` does, and the reverse."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress

from shardfmt.arguments import is_in_command, option
from shardfmt.errors import CorruptError, StorageError, UnsupportedError, UsageError, listing, quote
from shardfmt.format.index import NAME as INDEX_NAME
from shardfmt.storage.factory import folder_at
from shardfmt.storage.folder import Folder

_SPLITS = ("train", "training", "validation", "valid", "val", "dev", "test", "testing", "eval")
_SPLIT_WORD = re.compile(rf"(?<![a-z])({'|'.join(_SPLITS)})(?=set(?![a-z])|[^a-z]|$)", re.IGNORECASE)

ClassLists = dict[str, Sequence[str]]


def classes_beside(
    folder: Folder,
    stored: Mapping[str, Sequence[str]],
    new: Mapping[str, Collection[str]],
    excluded: Sequence[Folder] = (),
    is_partial: bool = False,
) -> ClassLists:
    """For each label field of the splits beside `folder`, the list that a writer to `folder` should begin with.

    `stored` are the lists in `folder` that the writer must keep. Where the splits disagree, the training split wins.
    `new` are the names that are being written, or with `is_partial` some of them. They show whether an overwrite brings
    other classes altogether, which do not go on from the old ones.
    """
    lists: ClassLists = {name: tuple(names) for name, names in stored.items() if names}
    replaced = _replaced_classes(folder) if new.keys() - lists.keys() else {}
    for split, sibling in siblings_of(folder):
        if any(map(sibling.is_same, excluded)):
            continue
        with suppress(StorageError):  # A bucket that may not be listed also answers so for a missing file.
            index = sibling.load_index()
            for name, names in (index.classes if index else {}).items():
                known = lists.get(name, ())
                if len(names) > len(known) and names[: len(known)] == known:
                    is_training = split.startswith("train")
                    if known or not _is_outdated(names, replaced.get(name, ()), new.get(name, ()), is_training):
                        lists[name] = names
                    elif is_training and not is_partial:
                        raise UsageError(
                            f"{folder.name}: field {quote(name)} now has the classes {listing(sorted(new[name]))}, "
                            f"but {sibling.name} has {listing(names)}. Nothing was written. If the new classes replace "
                            "those, overwrite the training split first. If they are more classes, give the whole list "
                            f"with {option('classes_from' if is_in_command() else 'classes')}."
                        )
    return lists


def is_held_out(folder: Folder) -> bool:
    """Whether the folder is for validation or test: by its very name, or by a training split that lies beside it."""
    location = folder.locate("").parent
    name = location.name if _SPLIT_WORD.search(location.name) else location.parent.name
    words = _SPLIT_WORD.findall(name)
    if not words or words[-1].lower().startswith("train"):
        return False
    if name == words[-1]:
        return True
    for split, sibling in siblings_of(folder):
        with suppress(StorageError):
            if split.startswith("train") and sibling.has(INDEX_NAME):
                return True
    return False


def _replaced_classes(folder: Folder) -> ClassLists:
    with suppress(StorageError, CorruptError, UnsupportedError):  # An overwrite may replace an unreadable index.
        if index := folder.load_index():
            return dict(index.classes)
    return {}


def _is_outdated(theirs: Sequence[str], replaced: Sequence[str], new: Collection[str], is_training: bool) -> bool:
    """Whether another split's list belongs to an earlier version of the data than the `new` names."""
    if not replaced or not new or not set(theirs).isdisjoint(new):
        return False
    if theirs[: len(replaced)] == replaced[: len(theirs)]:  # The two splits have agreed so far.
        return set(replaced).isdisjoint(new)
    return not is_training  # One of the two has changed already, and the training split changes first.


def siblings_of(folder: Folder) -> Iterator[tuple[str, Folder]]:
    """The folders of the other splits, each after the word for its split.

    Their paths differ from this one's in that word alone, as `train2017` and `val2017` or `train/data` and `test/data`
    do. A folder that has only the word also goes with those that begin with one, as `train` with `test-clean`.
    """
    location = folder.locate("").parent
    inner = ""
    if not _SPLIT_WORD.search(location.name) and _SPLIT_WORD.fullmatch(location.parent.name):
        inner = location.name
        location = location.parent
    words = list(_SPLIT_WORD.finditer(location.name))
    if not words:
        return
    word = words[-1]
    before = location.name[: word.start()]
    after = location.name[word.end() :]
    names: dict[str, str] = {}
    for split in _SPLITS:
        spelled = split.upper() if word[0].isupper() else split.title() if word[0].istitle() else split
        names[before + spelled + after] = split
        if not before:
            names[spelled] = split
    if not before and not after:
        with suppress(StorageError):
            for name in folder_at(location.parent).subfolders():
                if other_word := _SPLIT_WORD.match(name):
                    names[name] = other_word[0].lower()
    for name, split in names.items():
        if split != word[0].lower():
            sibling = location.parent / name
            yield split, folder_at(sibling / inner if inner else sibling)
