"""Signs in the values themselves that columns are in another order than the records they are given for."""

import json
import sys
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_hexdigest, xxh3_64_intdigest

from shardfmt.errors import UsageError, quote
from shardfmt.format.checksum import row_hashes
from shardfmt.format.field import Field
from shardfmt.read.columns import Column
from shardfmt.read.lineage import packed_frames
from shardfmt.read.reader import Reader
from shardfmt.read.views.with_columns import InMemory

Digests = NDArray[np.uint64]  # A hash of each record's value.

# In records.
_FIRST_PIECE = 16
_LARGEST_PIECE = 2**16
_PIECE_SIZE = 2**24  # In bytes, as are the next two.
_ENOUGH_IF_EQUAL = 2**25  # Fields that agree for this long are taken to agree throughout.
_MOST_COMPARED = 2**30  # A larger field that differs is taken to be replaced.
_MOST_REMOTE_RECORDS = 2**16  # Reading a field of a remote data set downloads all the others too.
_LEAST_SIZE = 32  # What a small value counts as, because it costs time too.


class _Comparison(NamedTuple):
    first_difference: int | None
    is_reordered: bool = False  # The same values, in another order.
    proves_order: bool = False  # Equal throughout, and no value comes twice.


def check_shared_fields(records: Reader, columns: Reader) -> None:
    """Refuse `columns` if a field that both sides have holds the same values in another order.

    Fields that are stored but not selected count too. A field that is given alone is a replacement, in any order.
    """
    reordered = None
    shared = [name for name in columns.known if name in records.known and columns.schema.keys() != {name}]
    for name in sorted(shared, key=lambda name: (bool(columns.known[name].shape), columns.known[name].is_file)):
        comparison = _compare(records, columns, name)
        if comparison.proves_order:
            return
        if comparison.is_reordered and reordered is None:
            reordered = name, comparison.first_difference
    if reordered is not None:
        name, number = reordered
        raise UsageError(
            f"{columns.view!r} is in another order than {records.view!r}: field {quote(name)} has the same values on "
            f"both sides, but they differ at record {number:,}. Bring the columns into the records' order. To replace "
            f"{quote(name)} by these values, give it alone in a call of with_columns."
        )


def check_pandas_index(given: Any, subject: str, records: Reader | None = None) -> None:
    """pandas matches by the index, and shardfmt by position. Refuse a `Series` or `DataFrame` where the two differ.

    An index that is named as a field of `records` must equal that field. If the records were packed from a reordered
    frame, its row numbers must come in that frame's order.
    """
    pandas = sys.modules.get("pandas")
    if pandas is None or not isinstance(given, pandas.Series | pandas.DataFrame):
        return
    index = given.index
    for level, name in enumerate(index.names):
        labels = index.get_level_values(level)
        if records is not None and name in records.known and len(labels) == len(records.view):
            comparison = _compare_index(records, name, labels)
            if comparison.proves_order:
                return
            if comparison.is_reordered:
                raise UsageError(
                    f"{subject} has an index {quote(name)} in another order than that field of {records.view!r}: they "
                    f"differ at record {comparison.first_difference:,}. Bring it into the records' order with .loc[], "
                    "or pass .to_numpy() to match by position."
                )
            if comparison.first_difference is None:
                continue
        is_row_numbers = level == index.nlevels - 1 and labels.dtype.kind in "iu" and not labels.hasnans
        if not is_row_numbers:
            continue
        # A new series, or one from `to_pandas`, is numbered from 0 whatever its records are.
        is_default = isinstance(index, pandas.RangeIndex) and index.step == 1
        numbers = np.asarray(labels, np.int64)
        if records is not None and not is_default and _follows_packed_frames(numbers, subject, records):
            return
        if _is_permuted(numbers, is_named=name is not None):
            raise UsageError(
                f"{subject} has a pandas index that is out of order: it starts with {labels[:5].tolist()}. If it was "
                "reordered after the records were packed, pass .sort_index(). If the records have this order too, as "
                "when they were packed from the same shuffled frame, pass .to_numpy() to match by position."
            )


def frame_order(index: Any) -> dict[str, str] | None:
    """What `pack` stores of a pandas index whose row numbers were reordered. `None` for any other index."""
    labels = index.get_level_values(-1)
    if labels.dtype.kind not in "iu" or labels.hasnans:
        return None
    numbers = np.asarray(labels, np.int64)
    return _order_hashes(numbers) if _is_permuted(numbers, is_named=labels.name is not None) else None


def _order_hashes(numbers: NDArray[np.int64]) -> dict[str, str]:
    stored = numbers.astype("<i8")
    return {"as_packed": xxh3_64_hexdigest(stored.tobytes()), "sorted": xxh3_64_hexdigest(np.sort(stored).tobytes())}


def _follows_packed_frames(numbers: NDArray[np.int64], subject: str, records: Reader) -> bool:
    """Whether these are the row numbers of the frames that were packed. The same in another order are refused."""
    matched = 0
    for rows, packed in packed_frames(records.view):
        given = _order_hashes(numbers[rows])
        if given == packed:
            matched += len(numbers[rows])
        elif given["sorted"] == packed.get("sorted"):
            raise UsageError(
                f"{subject} has a pandas index in another order than the frame that {records.view!r} was packed from. "
                "Bring it into that order with .loc[frame.index], or pass .to_numpy() to match by position."
            )
    return matched == len(numbers)


def _is_permuted(labels: NDArray[np.int64], is_named: bool) -> bool:
    """Whether the row numbers of a frame were reordered. Those that a filter or `pd.concat` left are still in order."""
    falls = np.flatnonzero(labels[1:] < labels[:-1]) + 1
    if not len(falls):
        return False
    if is_named:  # It may hold ids of any kind, unless they are exactly the row numbers.
        return np.array_equal(np.sort(labels), np.arange(len(labels)))
    if len(np.unique(labels)) == len(labels):
        return True
    # Numbers repeat, so frames were joined. Each starts low and rises, while a shuffle falls at every other row.
    starts_at_zero = not labels[falls].any()
    return not starts_at_zero and len(falls) > len(labels) // 10


def _compare_index(records: Reader, name: str, labels: Any) -> _Comparison:
    try:
        arrays = InMemory({name: labels.to_series()}, len(labels))
    except UsageError:  # No field can hold such labels.
        return _Comparison(0)
    return _compare(records, Reader(arrays, arrays.schema, False, {}), name)


def _compare(ours: Reader, theirs: Reader, name: str) -> _Comparison:
    """Read the field on both sides, for as long as that may show something and costs little."""
    count = len(ours.view)
    if ours.known[name].shape != theirs.known[name].shape:
        return _Comparison(0)
    is_remote = any(side.view.is_remote for side in (ours, theirs))
    names_on_both_sides = all(side.classes.get(name) or side.known[name].dtype == "str" for side in (ours, theirs))
    class_digests = [
        _text_digests(side.classes.get(name, ()) if names_on_both_sides else ()) for side in (ours, theirs)
    ]
    our_pieces = [np.zeros(0, np.uint64)]
    their_pieces = [np.zeros(0, np.uint64)]
    first_difference = None
    done = size = 0
    while done < count:
        per_record = max(_LEAST_SIZE, size // max(1, done))
        if first_difference is None and done * per_record > _ENOUGH_IF_EQUAL:
            return _Comparison(None)
        if first_difference is not None and count * per_record > _MOST_COMPARED:
            return _Comparison(first_difference)
        if is_remote and count > _MOST_REMOTE_RECORDS and done >= _FIRST_PIECE**3:
            return _Comparison(first_difference)
        piece = min(_LARGEST_PIECE, _FIRST_PIECE + 8 * done, _PIECE_SIZE // per_record + 1)
        numbers = np.arange(done, min(done + piece, count))
        for side, classes, pieces in zip((ours, theirs), class_digests, (our_pieces, their_pieces), strict=True):
            column = side.view.read(numbers, [name], side.verify)[name]
            size += column.nbytes // 2
            pieces.append(_digests(column, side.known[name], classes))
        differences = np.flatnonzero(our_pieces[-1] != their_pieces[-1])
        if first_difference is None and len(differences):
            first_difference = done + int(differences[0])
        done += len(numbers)
    our_digests = np.sort(np.concatenate(our_pieces))
    if first_difference is None:
        return _Comparison(None, proves_order=bool((our_digests[1:] != our_digests[:-1]).all()))
    return _Comparison(first_difference, np.array_equal(our_digests, np.sort(np.concatenate(their_pieces))))


def _digests(column: Column, field: Field, class_digests: Digests) -> Digests:
    """Equal values have equal digests, also if their dtypes differ in width, or their labels in numbering."""
    values, present = column.unpacked()
    if isinstance(values, np.ndarray):
        if len(class_digests):
            digests = class_digests.take(values, mode="clip")
        else:
            rows = _widened(values).reshape(len(values), -1).view(np.uint8)
            digests = row_hashes(rows, 0, rows.shape[1])
    elif field.is_array:
        arrays = (np.zeros(0, np.int64) if value is None else value for value in values)
        if len(class_digests):
            arrays = (class_digests.take(array, mode="clip") for array in arrays)
        digests = _byte_digests(_widened(array).tobytes() for array in arrays)
    elif field.dtype == "json" or field.shape:
        digests = _text_digests([json.dumps(value, sort_keys=True, default=repr) for value in values])
    elif field.dtype == "str":
        digests = _text_digests([value or "" for value in values])
    else:
        digests = _byte_digests(value or b"" for value in values)
    return digests if present is None else np.where(present, digests, np.uint64(0))


def _widened(values: NDArray[Any]) -> NDArray[Any]:
    widest = {"b": "int64", "i": "int64", "u": "int64", "M": "datetime64[us]"}.get(values.dtype.kind, "float64")
    return np.ascontiguousarray(values.astype(widest, copy=False))


def _text_digests(texts: Sequence[str]) -> Digests:
    return _byte_digests(text.encode(errors="surrogatepass") for text in texts)


def _byte_digests(values: Iterable[bytes]) -> Digests:
    return np.fromiter(map(xxh3_64_intdigest, values), np.uint64)
