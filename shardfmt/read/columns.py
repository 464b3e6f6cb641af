"""The values of one field for many records, and what replaces the missing ones."""

import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardfmt.errors import UsageError, quote
from shardfmt.format.field import Field
from shardfmt.read.ragged import Ragged, listed

PRESENT = "__present"
MISSING_LABEL = -1
BLANK: Any = ...  # As a filler: what `blank` gives. Unlike a new object, it is the same after pickling.


class LengthOf(str):
    """The name of a variable-length field, to read only its first * axis or its bytes, from its slots."""


class LastOf(str):
    """The name of a variable-length 1-D array, to read only its last element. Read it with `verify=False`."""


class MatrixOf(str):
    """The name of a matrix whose columns are stored scalar fields. Only the views of stored records can read one.

    Its `Column` has a flag for each element, if `with_flags`. A value that `dtype` cannot hold raises `ValueChanged`.
    """

    fields: Sequence[str]
    conversions: Sequence[int]  # For each field, as `kernel.gather_fields` takes them.
    fillers: Sequence[int]  # For each field, the bytes that stand for a missing value.
    dtype: np.dtype[Any]
    with_flags: bool
    filled_columns: list[int]  # For the reader of the flags: those whose filler the user chose.


class ValueChanged(Exception):
    """Whoever asked for the matrix reads its fields one by one, to say which value it was."""


class Column(NamedTuple):
    """`values` is a stacked array for a field stored in the record. Otherwise it is a `Ragged`, or a list."""

    values: Any
    present: NDArray[np.bool_] | None  # Only for a nullable field.

    @property
    def nbytes(self) -> int:
        return sum(map(sys.getsizeof, self.values)) if isinstance(self.values, list) else int(self.values.nbytes)

    def unpacked(self) -> "Column":
        """The column with a list in place of a `Ragged`. In a list, a missing value is `None`."""
        if not isinstance(self.values, Ragged):
            return self
        values = self.values.tolist()
        if self.present is not None:
            for row in np.flatnonzero(~self.present).tolist():
                values[row] = None
        return Column(values, self.present)


Columns = dict[str, Column]


def blank(field: Field) -> Any:
    """The default for a missing value: NaN, NaT, -1 for a label, zero or empty."""
    if not field.is_array:
        return [] if field.shape else {"str": "", "bytes": b"", "json": None}[field.dtype]
    filler = "NaT" if field.dtype.startswith("datetime") else np.nan if "float" in field.dtype else 0
    filler = MISSING_LABEL if field.meaning == "label" else filler
    return np.full([n or 0 for n in field.shape], filler, field.numpy_dtype)


def shows_missing(field: Field) -> bool:
    """Whether `blank` gives what no real value would be, so that it needs no `__present` array."""
    return field.placement == "record" and ("float" in field.dtype or field.meaning == "label")


def filled(column: Column, field: Field, filler: Any = BLANK) -> Any:
    """The column's values, with `filler` written over the missing ones."""
    if column.present is None or column.present.all() or (filler is BLANK and isinstance(column.values, Ragged)):
        return column.values
    values = listed(column.values)
    filler = blank(field) if filler is BLANK else filler
    if field.placement == "record":
        values[~column.present] = filler
    else:
        for row in np.flatnonzero(~column.present):
            values[row] = filler.copy() if hasattr(filler, "copy") else filler
    return values


def companion(name: str, suffix: str, taken: Any) -> str:
    """The name of the array that goes beside a field in a batch."""
    if name + suffix in taken:
        raise UsageError(
            f"Field {quote(name)} needs {quote(name + suffix)} beside it in a batch, but a field has that name. "
            "Select only one of the two."
        )
    return name + suffix


def interleave(shares: Sequence[tuple[NDArray[np.intp], Columns]]) -> Columns:
    """One batch from its shares, each of which has some of the batch's rows and their columns."""
    if len(shares) == 1:
        return shares[0][1]
    order = np.argsort(np.concatenate([rows for rows, _ in shares]))
    return {name: _interleave([columns[name] for _, columns in shares], order) for name in shares[0][1]}


def _interleave(parts: Sequence[Column], order: NDArray[np.intp]) -> Column:
    present = None if parts[0].present is None else np.concatenate([np.asarray(p.present) for p in parts])[order]
    if all(isinstance(part.values, Ragged) for part in parts):
        return Column(Ragged.interleave([part.values for part in parts], order), present)
    if isinstance(parts[0].values, np.ndarray):
        return Column(np.concatenate([part.values for part in parts])[order], present)
    values = [value for part in parts for value in part.unpacked().values]
    return Column([values[row] for row in order], present)
