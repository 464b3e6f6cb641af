"""Columns that are given as arrays, for `with_columns`."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from xxhash import xxh3_64

from shardfmt.errors import SchemaError, UsageError, quote
from shardfmt.format.field import ELEMENT_SIZES, Field
from shardfmt.format.foreign import to_column
from shardfmt.read.columns import Column, Columns, LengthOf
from shardfmt.read.views.derived import Derived
from shardfmt.storage.shards import Numbers


class InMemory(Derived):
    """It holds copies, so a later change to the caller's arrays changes nothing."""

    def __init__(self, columns: Mapping[str, Any], size: int) -> None:
        super().__init__((), size)
        self.schema: dict[str, Field] = {}
        self._columns: Columns = {}
        for name, given in columns.items():
            if not isinstance(name, str) or not name:
                raise SchemaError(f"A field's name is a text that is not empty, found {name!r}.")
            self.schema[name], self._columns[name] = _column(name, given)
            if (found := len(self._columns[name].values)) != size:
                raise UsageError(f"Column {quote(name)} has {found:,} values, but the data set has {size:,} records.")

    def __repr__(self) -> str:
        return f"arrays {list(self.schema)}"

    @cached_property
    def fingerprint(self) -> str:
        digest = xxh3_64(repr(self.schema).encode())
        for values, present in self._columns.values():
            digest.update(ascii(values.tolist()).encode() if values.dtype == object else values.tobytes())
            digest.update(b"" if present is None else present.tobytes())
        return digest.hexdigest()

    def read(self, numbers: Numbers, names: Sequence[str], verify: bool) -> Columns:
        columns = {}
        for name in names:
            values, present = self._columns[name]
            taken: Any = values.take(numbers, axis=0)
            if isinstance(name, LengthOf):
                taken = np.array([len((value or "").encode()) for value in taken], np.int64)
            elif values.dtype == object:
                taken = taken.tolist()
            columns[name] = Column(taken, None if present is None else present.take(numbers))
        return columns


def _column(name: str, given: Any) -> tuple[Field, Column]:
    """Numbers of one shape, or text. Masked values and `None` are missing."""
    try:
        values = given if isinstance(given, list | np.ma.MaskedArray) else to_column(given)
        present: Any = None
        if isinstance(values, np.ma.MaskedArray):
            present, values = ~np.ma.getmaskarray(values).reshape(len(values), -1).any(axis=1), values.data
        elif isinstance(values, list) or values.dtype.kind in "OUT":
            present = np.array([value is not None for value in values], bool)
            found = [value for value in values if value is not None]
            if found and all(isinstance(value, str) for value in found):
                values = np.array([value if value is None else str(value) for value in values], object)
            else:
                stack = np.array(found)
                values = np.zeros((len(present), *stack.shape[1:]), stack.dtype)
                values[present] = stack
        if present is not None and present.all():
            present = None
        dtype = "str" if values.dtype == object and values.ndim == 1 else values.dtype.name
        if not values.ndim or (dtype not in ELEMENT_SIZES and not set(map(type, values)) <= {str, type(None)}):
            raise ValueError
        field = Field(dtype, values.shape[1:], present is not None)
        return field, Column(np.array(values, field.numpy_dtype if field.is_array else object, order="C"), present)
    except (ValueError, TypeError):
        raise UsageError(
            f"Column {quote(name)} is not an array of numbers or a list of texts. Pack other values with "
            "shardfmt.pack, and give with_columns that data set."
        ) from None
