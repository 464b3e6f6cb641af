"""The view of `Dataset.with_columns`: some fields come from other views of the same length."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from xxhash import xxh3_64, xxh3_64_hexdigest

from shardfmt.arrays import Numbers
from shardfmt.errors import SchemaError, UsageError, quote
from shardfmt.format.field import ELEMENT_SIZES, Field
from shardfmt.format.foreign import to_column
from shardfmt.read.columns import Column, Columns, LengthOf
from shardfmt.read.view import Portion, View


class WithColumns(View):
    """`added` has the view that each added field comes from. Every other field comes from `base`."""

    base: View
    added: dict[str, View]

    def __init__(self, base: View, added: Mapping[str, View]) -> None:
        self.base = base.base if isinstance(base, WithColumns) else base
        self.added = {**base.added, **added} if isinstance(base, WithColumns) else dict(added)
        super().__init__(list(dict.fromkeys([self.base, *self.added.values()])), len(base))

    def __repr__(self) -> str:
        return f"{self.base!r} with {', '.join(map(repr, self.bases[1:]))}"

    @cached_property
    def fingerprint(self) -> str:
        added = sorted((name, view.fingerprint) for name, view in self.added.items())
        return xxh3_64_hexdigest(f"{self.base.fingerprint} with {added!a}".encode())

    def _names_by_view(self, names: Sequence[str]) -> dict[View, list[str]]:
        by_view: dict[View, list[str]] = {} if names else {self.base: []}
        for name in names:
            by_view.setdefault(self.added.get(name, self.base), []).append(name)
        return by_view

    def portions(self, numbers: Numbers, names: Sequence[str]) -> Sequence[Portion]:
        return [Portion(view, numbers, its_names) for view, its_names in self._names_by_view(names).items()]

    def read(self, numbers: Numbers, names: Sequence[str], verify: bool) -> Columns:
        columns: Columns = {}
        for view, its_names in self._names_by_view(names).items():
            columns |= view.read(numbers, its_names, verify)
        return {name: columns[name] for name in names}

    def record(self, number: int, names: Sequence[str], verify: bool) -> dict[str, Any]:
        record = dict.fromkeys(names)
        for view, its_names in self._names_by_view(names).items():
            record.update(view.record(number, its_names, verify))
        return record

    def blocks(self) -> Numbers:
        return self.base.blocks()


class InMemory(View):
    """Columns that were given as arrays. It holds copies, which a later change to those does not reach."""

    def __init__(self, columns: Mapping[str, Any], size: int) -> None:
        super().__init__((), size)
        self.schema: dict[str, Field] = {}
        self._columns: Columns = {}
        for name, given in columns.items():
            if not isinstance(name, str) or not name:
                raise SchemaError(f"A field's name is a text that is not empty, found {name!r}.")
            self.schema[name], self._columns[name] = _column(name, given)
            found = len(self._columns[name].values)
            if found != size:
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
            present = ~np.ma.getmaskarray(values).reshape(len(values), -1).any(axis=1)
            values = values.data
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
