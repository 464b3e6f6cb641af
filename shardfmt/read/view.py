"""Numbered records: the one thing that a stored data set and every view of it are."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from shardfmt.arrays import Numbers
from shardfmt.read.columns import Column, Columns


class Portion(NamedTuple):
    """Some fields of some records of a view."""

    view: "View"
    numbers: Numbers
    names: Sequence[str]


class View(ABC):
    """Records numbered from 0, made from those of `bases`. Threads may share it. Callers pass only numbers that exist.

    A view that makes its own columns is a *root*. The others only renumber the records of their roots, and `resolve`
    says how. So a batch from any stack of slices and concats is still read from each root at once.
    """

    def __init__(self, bases: Sequence["View"], size: int) -> None:
        self.bases = bases
        self.is_remote: bool = any(base.is_remote for base in bases)  # Whether any record may lie in an object store.
        self._size = size

    def __len__(self) -> int:
        return self._size

    @property
    @abstractmethod
    def fingerprint(self) -> str:
        """Identifies the records and their order. Resume states hold it, so its form never changes."""

    @abstractmethod
    def read(self, numbers: Numbers, names: Sequence[str], verify: bool) -> Columns:
        """Every array is fresh and writable."""

    def record(self, number: int, names: Sequence[str], verify: bool) -> dict[str, Any]:
        """Its arrays are read-only, and a missing value is `None`."""
        record = {}
        for name, column in self.read(np.array([number], np.int64), names, verify).items():
            values, present = column.unpacked()
            if isinstance(values, np.ndarray):
                values.flags.writeable = False
            record[name] = values[0] if present is None or present[0] else None
        return record

    def column(self, name: str, verify: bool) -> Column:
        """One field of every record, as an array or a list."""
        return self.read(np.arange(len(self), dtype=np.int64), [name], verify)[name].unpacked()

    def portions(self, numbers: Numbers, names: Sequence[str]) -> Sequence[Portion]:
        """What `read` takes from the views beneath. The first portion says where the records come from."""
        return ()

    def advise(self, numbers: Numbers, names: Sequence[str]) -> None:
        """Have the disk start on what `read` will need."""
        for portion in self.portions(numbers, names):
            portion.view.advise(portion.numbers, portion.names)

    def blocks(self) -> Numbers:
        """The lengths of the runs of records that lie in one shard."""
        return np.array([len(self)], np.int64)

    def close(self) -> None:
        """Release the mappings. A later read makes them again."""
        for base in self.bases:
            base.close()

    @property
    def roots(self) -> tuple["View", ...]:
        return (self,)

    def resolve(self, numbers: Numbers) -> Numbers:
        """The numbers of these records among those of all the roots, one root after another."""
        return numbers

    @property
    def resolved_range(self) -> range | None:
        """What `resolve` gives for all the records, if that is known to be a range."""
        return range(len(self))


class Renumbered(View):
    """A view that only says which record of `base` each of its own is."""

    def __init__(self, base: View, size: int) -> None:
        super().__init__([base], size)
        self.base = base

    @abstractmethod
    def in_base(self, numbers: Numbers) -> Numbers: ...

    def read(self, numbers: Numbers, names: Sequence[str], verify: bool) -> Columns:
        return self.base.read(self.in_base(numbers), names, verify)

    def record(self, number: int, names: Sequence[str], verify: bool) -> dict[str, Any]:
        return self.base.record(int(self.in_base(np.array([number], np.int64))[0]), names, verify)

    def portions(self, numbers: Numbers, names: Sequence[str]) -> Sequence[Portion]:
        return [Portion(self.base, self.in_base(numbers), names)]

    @property
    def roots(self) -> tuple[View, ...]:
        return self.base.roots

    def resolve(self, numbers: Numbers) -> Numbers:
        return self.base.resolve(self.in_base(numbers))

    @property
    def resolved_range(self) -> range | None:
        return None
