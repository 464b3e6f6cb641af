"""Which records a data set was made from, so that its columns are never put beside other records."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from xxhash import xxh3_64_hexdigest

from shardfmt.read.stored import Stored
from shardfmt.read.views.joined import Joined
from shardfmt.read.views.selected import Selected
from shardfmt.read.views.view import View
from shardfmt.read.views.with_columns import WithColumns
from shardfmt.storage.shards import Numbers


def rows_fingerprint(view: View) -> str:
    """Identifies the records and their order. Added columns and a row-for-row transform do not change it."""
    if isinstance(view, WithColumns):
        return rows_fingerprint(view.base)
    if isinstance(view, Selected):
        is_all = isinstance(view.chosen, range) and view.chosen == range(len(view.base))
        return rows_fingerprint(view.base) if is_all else view.fingerprint_over(rows_fingerprint(view.base))
    if isinstance(view, Joined):
        return xxh3_64_hexdigest("+".join(map(rows_fingerprint, view.parts)).encode())
    return _made_from(view) or view.fingerprint


def fits_beside(columns: View, records: View) -> bool:
    """False if `pack` made `columns` row for row from records other than these."""
    *_, (root, theirs) = _selections(columns)
    if isinstance(root, Joined) and root is columns and all(map(_made_from, root.parts)):
        return rows_fingerprint(root) == rows_fingerprint(records) or _fits_in_pieces(root, records)
    if (origin := _made_from(root)) is None:
        return True
    return any(rows_fingerprint(view) == origin and _same(ours, theirs) for view, ours in _selections(records))


def _fits_in_pieces(columns: Joined, records: View) -> bool:
    """Whether each part was made from its own slice of the records, as by several jobs."""
    bounds = np.cumsum([0, *map(len, columns.parts)]).tolist()
    pieces = (Selected(records, range(start, stop)) for start, stop in pairwise(bounds))
    return all(rows_fingerprint(piece) == _made_from(part) for piece, part in zip(pieces, columns.parts, strict=True))


def _made_from(view: View) -> str | None:
    ours = view.index.metadata.get("shardfmt") if isinstance(view, Stored) else None
    origin = ours.get("made_from") if isinstance(ours, dict) else None
    return str(origin.get("fingerprint")) if isinstance(origin, dict) and origin.get("records") == len(view) else None


def _selections(view: View) -> Iterator[tuple[View, Numbers | None]]:
    """The view, and each that it was selected from, with its records' numbers there. `None` means all, in order."""
    numbers = None
    while True:
        yield view, numbers
        if isinstance(view, Selected):
            numbers = view.in_base(np.arange(len(view)) if numbers is None else numbers)
        elif not isinstance(view, WithColumns):
            return
        view = view.base


def _same(ours: Numbers | None, theirs: Numbers | None) -> bool:
    if ours is None or theirs is None:
        other = theirs if ours is None else ours
        return other is None or np.array_equal(other, np.arange(len(other)))
    return np.array_equal(ours, theirs)
