"""Which records a data set was made from, so that its columns are never put beside other records."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from xxhash import xxh3_64_hexdigest

from shardfmt.arrays import Numbers, rows_by_key
from shardfmt.read.stored import Stored, stored_in
from shardfmt.read.view import View
from shardfmt.read.views.concat import Concat
from shardfmt.read.views.select import Selected
from shardfmt.read.views.with_columns import WithColumns

_NOWHERE = -1


class _MadeFrom(NamedTuple):
    """What `pack` stores of the records that it transformed row for row."""

    fingerprint: str
    records: int


class _StoredRows(NamedTuple):
    """The rows of a view that lie in one stored data set, and their numbers there."""

    stored: Stored
    rows: Numbers
    numbers: Numbers


def rows_fingerprint(view: View) -> str:
    """Identifies the records and their order. Added columns and a row-for-row transform do not change it."""
    if isinstance(view, WithColumns):
        return rows_fingerprint(view.base)
    if isinstance(view, Selected):
        is_all = isinstance(view.chosen, range) and view.chosen == range(len(view.base))
        return rows_fingerprint(view.base) if is_all else view.fingerprint_over(rows_fingerprint(view.base))
    if isinstance(view, Concat):
        return xxh3_64_hexdigest("+".join(map(rows_fingerprint, view.parts)).encode())
    origin = _made_from(view)
    return origin.fingerprint if origin and origin.records == len(view) else view.fingerprint


def fits_beside(columns: View, records: View) -> bool:
    """False if what `pack` stored on either side shows that the two have other records, or another order."""
    if rows_fingerprint(columns) == rows_fingerprint(records):
        return True
    if not all(_lies_beside_its_origins(each, records, must_be_found=True) for each in _made_rows(columns)):
        return False
    # The records may have been made from anything, so there only a contradiction counts.
    return all(_lies_beside_its_origins(each, columns, must_be_found=False) for each in _made_rows(records))


def packed_frames(view: View, start: int = 0) -> Iterator[tuple[slice, dict[str, Any]]]:
    """Each run of rows that is a whole reordered pandas frame, and what `pack` stored of that frame's index."""
    if isinstance(view, WithColumns):
        yield from packed_frames(view.base, start)
    elif isinstance(view, Concat):
        for part in view.parts:
            yield from packed_frames(part, start)
            start += len(part)
    elif isinstance(view, Selected) and isinstance(view.chosen, range) and view.chosen == range(len(view.base)):
        yield from packed_frames(view.base, start)
    elif isinstance(order := _own_metadata(view).get("frame_order"), dict):
        yield slice(start, start + len(view)), order


def _own_metadata(view: View) -> dict[str, Any]:
    ours = view.index.metadata.get("shardfmt") if isinstance(view, Stored) else None
    return ours if isinstance(ours, dict) else {}


def _parsed(origin: Any) -> _MadeFrom | None:
    if not isinstance(origin, dict) or not isinstance(origin.get("records"), int):
        return None
    return _MadeFrom(str(origin.get("fingerprint")), origin["records"])


def _made_from(view: View) -> _MadeFrom | None:
    return _parsed(_own_metadata(view).get("made_from"))


def _merged_origins(stored: Stored) -> Iterator[tuple[int, _MadeFrom]]:
    """The first record and the origin of each data set that `merge` joined, where that had one."""
    listed = _own_metadata(stored).get("merged_from")
    pieces = [piece for piece in map(_parsed, listed) if piece] if isinstance(listed, list) else []
    if not pieces or sum(piece.records for piece in pieces) != len(stored):  # An append has moved or outgrown them.
        return
    start = 0
    for piece in pieces:
        if piece.fingerprint:
            yield start, piece
        start += piece.records


def _made_rows(view: View) -> Iterator[_StoredRows]:
    if any(map(_own_metadata, stored_in(view))):
        rows = np.arange(len(view))
        yield from _stored_rows(view, rows, rows)


def _stored_rows(view: View, rows: Numbers, numbers: Numbers) -> Iterator[_StoredRows]:
    if isinstance(view, Stored):
        yield _StoredRows(view, rows, numbers)
    for inner, places, inner_numbers in _beneath(view, numbers):
        yield from _stored_rows(inner, rows[places], inner_numbers)


def _beneath(view: View, numbers: Numbers) -> Iterator[tuple[View, Numbers | slice, Numbers]]:
    """Each view that these records are taken from, which of `numbers` it has, and their numbers there."""
    if isinstance(view, WithColumns):
        yield view.base, slice(None), numbers
    elif isinstance(view, Selected):
        yield view.base, slice(None), view.in_base(numbers)
    elif isinstance(view, Concat):
        bounds = np.cumsum([0, *map(len, view.parts)])
        for part, places in rows_by_key(bounds[1:].searchsorted(numbers, "right")):
            yield view.parts[part], places, numbers[places] - bounds[part]


def _lies_beside_its_origins(made: _StoredRows, other: View, must_be_found: bool) -> bool:
    for start, piece in _merged_origins(made.stored):
        is_inside = (start <= made.numbers) & (made.numbers < start + piece.records)
        in_piece = _StoredRows(made.stored, made.rows[is_inside], made.numbers[is_inside] - start)
        if not _lies_beside(in_piece, piece, other, must_be_found):
            return False
    origin = _made_from(made.stored)
    if origin is None or origin.records > len(made.stored):
        return True
    if origin.records < len(made.stored):
        return _some_shards_lie_beside(made, origin, other)
    return _lies_beside(made, origin, other, must_be_found)


def _lies_beside(made: _StoredRows, origin: _MadeFrom, other: View, must_be_found: bool) -> bool:
    if not len(made.rows):
        return True
    found = _numbers_in_origin(other, made.rows, origin)
    if must_be_found:
        return np.array_equal(found, made.numbers) or _was_made_from_a_slice(made, origin, other)
    return bool(((found == made.numbers) | (found == _NOWHERE)).all())


def _was_made_from_a_slice(made: _StoredRows, origin: _MadeFrom, other: View) -> bool:
    """As when several jobs each transform their own slice of the records."""
    shifts = made.rows - made.numbers
    start = int(shifts[0])
    if not (shifts == start).all() or not 0 <= start <= len(other) - origin.records:
        return False
    return rows_fingerprint(Selected(other, range(start, start + origin.records))) == origin.fingerprint


def _some_shards_lie_beside(made: _StoredRows, origin: _MadeFrom, other: View) -> bool:
    """After an append, or a merge by release 0.2, `origin` holds for some run of whole shards."""
    found = _numbers_in_origin(other, made.rows, origin)
    is_found = found != _NOWHERE
    starts = made.numbers[is_found] - found[is_found]
    if not len(starts):
        return True
    bounds = made.stored.shards.bounds
    return bool(np.isin(starts, bounds).all() and np.isin(starts + origin.records, bounds).all())


def _numbers_in_origin(view: View, numbers: Numbers, origin: _MadeFrom) -> Numbers:
    """Which of the origin's records these records of `view` are, or `_NOWHERE`."""
    if len(view) == origin.records and rows_fingerprint(view) == origin.fingerprint:
        return numbers
    found = np.full(len(numbers), _NOWHERE)
    if isinstance(view, Stored):
        for start in _shard_runs(view, origin):
            is_inside = (start <= numbers) & (numbers < start + origin.records)
            found[is_inside] = numbers[is_inside] - start
    for inner, places, inner_numbers in _beneath(view, numbers):
        found[places] = _numbers_in_origin(inner, inner_numbers, origin)
    return found


def _shard_runs(stored: Stored, origin: _MadeFrom) -> Iterator[int]:
    """The first record of each run of shards that is the origin. A merge or an append keeps the shards' names."""
    bounds = stored.shards.bounds.tolist()
    shard_at = {bound: shard for shard, bound in enumerate(bounds)}
    for first, start in enumerate(bounds):
        end = shard_at.get(start + origin.records)
        if end is not None and stored.fingerprint_of_shards(first, end) == origin.fingerprint:
            yield start
