"""The class lists of the other splits: `data/test` numbers its classes as `data/train` does, and the reverse."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from shardfmt.errors import StorageError
from shardfmt.storage.factory import folder_at
from shardfmt.storage.folder import Folder

_SPLITS = ("train", "training", "validation", "valid", "val", "dev", "test", "testing", "eval")
_SPLIT_WORD = re.compile(rf"(?<![a-z])({'|'.join(_SPLITS)})(?![a-z])", re.IGNORECASE)

ClassLists = dict[str, tuple[str, ...]]


def classes_beside(folder: Folder, stored: Mapping[str, Sequence[str]], excluded: Sequence[Folder] = ()) -> ClassLists:
    """For each label field of the splits beside `folder`, the list that a writer to `folder` should begin with.

    `stored` are the lists in `folder` that the writer must keep. Where the splits disagree, the training split wins.
    """
    lists = {name: tuple(names) for name, names in stored.items() if names}
    for sibling in _siblings(folder):
        if any(map(sibling.is_same, excluded)):
            continue
        with suppress(StorageError):  # A bucket that may not be listed also answers so for a missing file.
            index = sibling.load_index()
            for name, names in (index.classes if index else {}).items():
                known = lists.get(name, ())
                if len(names) > len(known) and names[: len(known)] == known:
                    lists[name] = names
    return lists


def _siblings(folder: Folder) -> Iterator[Folder]:
    """The folders whose names differ from this one's in the word for the split alone."""
    location = folder.locate("").parent
    words = list(_SPLIT_WORD.finditer(location.name))
    if not words:
        return
    word = words[-1]
    for split in _SPLITS:
        if split == word[0].lower():
            continue
        if word[0].isupper():
            split = split.upper()
        elif word[0].istitle():
            split = split.title()
        name = location.name[: word.start()] + split + location.name[word.end() :]
        yield folder_at(location.parent / name)
