"""`Dataset.origin`: from a record of any view back to the stored records that it is made of."""

import os
from collections.abc import Iterator, Sequence

import numpy as np

from shardfmt.arrays import Numbers
from shardfmt.read.stored import Stored
from shardfmt.read.view import View
from shardfmt.read.views.with_columns import WithColumns
from shardfmt.storage.folder import Folder


def stored_records(view: View, numbers: Numbers, names: Sequence[str]) -> Iterator[tuple[str, int]]:
    """The path and the number of each, in the order in which the records use them."""
    if isinstance(view, Stored):
        path = _path_of(view.folder)
        yield from ((path, number) for number in numbers.tolist())
        return
    for number in numbers.tolist():  # One by one, because a `concat` sorts many by their parts.
        one = np.array([number])
        portions = view.portions(one, names)
        if isinstance(view, WithColumns):  # Its base comes first, also if no field is read from it.
            of_base = [portion for portion in portions if portion.view is view.base] or view.portions(one, ())
            portions = [*of_base, *(portion for portion in portions if portion.view is not view.base)]
        for portion in portions:
            yield from stored_records(*portion)


def _path_of(folder: Folder) -> str:
    """As the user wrote it, unless that now leads elsewhere."""
    is_as_written = folder.is_remote or os.path.abspath(folder.name) == folder.root
    return str(folder.name if is_as_written else folder.root)
