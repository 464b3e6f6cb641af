"""The view of `Dataset.windows`: runs of consecutive records."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from xxhash import xxh3_64_hexdigest

from shardfmt.errors import UsageError, quote, whole
from shardfmt.format.field import Field
from shardfmt.read.columns import PRESENT, Column, Columns, companion, filled
from shardfmt.read.reader import Reader
from shardfmt.read.views.derived import Derived, Portion
from shardfmt.read.views.view import read_from
from shardfmt.storage.shards import Numbers

_MOST_RECORDS = 2**24
_PIECE = 2**16


class Windows(Derived):
    """It holds two numbers for each run of equal `within` values, and nothing for a window."""

    def __init__(self, reader: Reader, size: int, stride: int, within: str | None) -> None:
        self._base, self._within = reader.view, within
        self._size, self._stride = whole("size", size, 1, _MOST_RECORDS), whole("stride", stride, 1)
        self._fields = {name: field for name, field in reader.schema.items() if field.placement == "record"}
        self.schema: dict[str, Field] = {}
        self._owners: dict[str, str] = {}  # The stored field behind each of ours.
        for name, field in reader.schema.items():
            if name in self._fields:
                self.schema[name], self._owners[name] = Field(field.dtype, (self._size, *field.shape)), name
                if field.nullable:
                    flags = companion(name, PRESENT, reader.schema)
                    self.schema[flags], self._owners[flags] = Field("bool", (self._size,)), name
            elif name == within:
                self.schema[name] = field
        if not self._fields:
            raise UsageError(f"{self._base!r}: windows needs a field of numbers with a fixed shape, and there is none.")
        bounds = np.array([0, len(self._base)], np.int64) if within is None else _runs(reader, within)
        counts = np.maximum(0, (np.diff(bounds) - self._size) // self._stride + 1)
        self._starts, counts = bounds[:-1][counts > 0], counts[counts > 0]
        self._bounds = np.concatenate([[0], counts.cumsum()])
        super().__init__([self._base], int(self._bounds[-1]))

    def __repr__(self) -> str:
        return f"{self._base!r}.windows({self._size})"

    @cached_property
    def fingerprint(self) -> str:
        recipe = ascii([self._size, self._stride, self._within])
        return xxh3_64_hexdigest(f"{self._base.fingerprint} windows {recipe}".encode())

    def _firsts(self, numbers: Numbers) -> Numbers:
        runs = self._bounds[1:].searchsorted(numbers, "right")
        firsts: Numbers = self._starts[runs] + (numbers - self._bounds[runs]) * self._stride
        return firsts

    def parts(self, numbers: Numbers, names: Sequence[str]) -> Sequence[Portion]:
        firsts = self._firsts(numbers)
        stacked = list(dict.fromkeys(self._owners[name] for name in names if name in self._owners))
        single = [name for name in names if name not in self._owners]
        parts: list[Portion] = [(self._base, firsts, single)] if single or not stacked else []
        return [*parts, (self._base, (firsts[:, None] + np.arange(self._size)).ravel(), stacked)] if stacked else parts

    def read(self, numbers: Numbers, names: Sequence[str], verify: bool) -> Columns:
        found = {name: c for part in self.parts(numbers, names) for name, c in read_from(*part, verify).items()}
        columns = {}
        for name in names:
            if (owner := self._owners.get(name)) is None:
                columns[name] = found[name]
            else:
                values: Any = filled(found[owner], self._fields[owner]) if owner == name else found[owner].present
                columns[name] = Column(np.reshape(values, (len(numbers), self._size, *np.shape(values)[1:])), None)
        return columns

    def blocks(self) -> Numbers:
        """A window belongs to the block of its first record."""
        if not len(self):
            return np.zeros(0, np.int64)
        ends = self._base.blocks().cumsum()
        runs = np.maximum(0, self._starts.searchsorted(ends) - 1)
        inside = (-((self._starts[runs] - ends) // self._stride)).clip(0, np.diff(self._bounds)[runs])
        sizes: Numbers = np.diff(self._bounds[runs] + inside, prepend=0)
        return sizes


def _runs(reader: Reader, name: str) -> Numbers:
    """Where each run of equal values starts, and the last one ends. Missing values are equal to each other."""
    if (field := reader.field(name)).shape or field.dtype == "json":
        raise UsageError(f"within needs a field of single labels, numbers or text; {quote(name)} is {field}.")
    size, bounds = len(reader.view), [np.zeros(1, np.int64)]
    for start in range(0, size - 1, _PIECE):
        numbers = np.arange(start, min(start + _PIECE + 1, size))
        values, present = read_from(reader.view, numbers, [name], reader.verify)[name].unpacked()
        values = np.array(values, object) if isinstance(values, list) else values.view(f"u{values.itemsize}")
        differs = values[1:] != values[:-1]
        bounds.append(numbers[1:][differs if present is None else differs | (present[1:] != present[:-1])])
    return np.concatenate([*bounds, [size]])
