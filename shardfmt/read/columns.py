"""The values of one field for many records, and what stands in for the missing ones."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardfmt.errors import UsageError, quote
from shardfmt.format.field import Field

PRESENT = "__present"


class Column(NamedTuple):
    values: Any  # A stacked array for a field stored in the record, else a list with None for a missing value.
    present: NDArray[np.bool_] | None  # Only for a nullable field.


Columns = dict[str, Column]


def blank(field: Field) -> Any:
    """What stands in for a missing value unless the caller says: NaN, NaT, zero or empty."""
    if not field.is_array:
        return [] if field.shape else {"str": "", "bytes": b"", "json": None}[field.dtype]
    filler = "NaT" if field.dtype.startswith("datetime") else np.nan if "float" in field.dtype else 0
    return np.full([n or 0 for n in field.shape], filler, field.numpy_dtype)


def filled(column: Column, field: Field, filler: Any) -> Any:
    """The column's values, with `filler` written over the missing ones."""
    if column.present is not None and not column.present.all():
        if field.placement == "record":
            column.values[~column.present] = filler
        else:
            for row in np.flatnonzero(~column.present):
                column.values[row] = filler.copy() if hasattr(filler, "copy") else filler
    return column.values


def companion(name: str, suffix: str, taken: Any) -> str:
    """The name of the array that goes beside a field in a batch."""
    if name + suffix in taken:
        raise UsageError(
            f"Field {quote(name)} needs {quote(name + suffix)} beside it in a batch, but a field has that name. "
            "Select only one of the two."
        )
    return name + suffix


def interleave(parts: Sequence[Column], order: NDArray[np.intp]) -> Column:
    """Join columns end to end, and take their rows in `order`."""
    present = None if parts[0].present is None else np.concatenate([np.asarray(p.present) for p in parts])[order]
    if isinstance(parts[0].values, list):
        values = [value for part in parts for value in part.values]
        return Column([values[row] for row in order], present)
    return Column(np.concatenate([part.values for part in parts])[order], present)
