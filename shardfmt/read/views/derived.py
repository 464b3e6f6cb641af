"""The base of views that make their own columns, and do not only renumber records."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from shardfmt.read.columns import Columns
from shardfmt.read.stored import Origin, Stored
from shardfmt.read.views.view import View, stored_in
from shardfmt.storage.shards import Numbers

Portion = tuple[View, Numbers, Sequence[str]]  # Some fields of some records of another view.


class Derived(ABC):
    """It is its own `RecordStore`, so other views choose from it as from a stored data set."""

    layout = None

    def __init__(self, bases: Sequence[View], size: int) -> None:
        self._bases, self.run = bases, range(size)
        self.is_remote = any(base.is_remote for base in bases)

    @cached_property
    def beneath(self) -> tuple[Stored, ...]:
        return tuple(dict.fromkeys(stored for base in self._bases for stored in stored_in(base)))

    def __len__(self) -> int:
        return self.run.stop

    @property
    def storage(self) -> "Derived":
        return self

    @property
    def stores(self) -> tuple["Derived", ...]:
        return (self,)

    def resolve(self, numbers: Numbers) -> Numbers:
        return numbers

    @abstractmethod
    def read(self, numbers: Numbers, names: Sequence[str], verify: bool) -> Columns: ...

    def parts(self, numbers: Numbers, names: Sequence[str]) -> Sequence[Portion]:
        """What `read` takes from other views. The first part says where the records come from."""
        return ()

    def advise(self, numbers: Numbers, names: Sequence[str]) -> None:
        for view, inner, fields in self.parts(numbers, names):
            view.storage.advise(view.resolve(inner), fields)

    def origins(self, numbers: Numbers, names: Sequence[str]) -> Iterator[Origin]:
        for view, inner, fields in self.parts(numbers, names):
            yield from view.storage.origins(view.resolve(inner), fields)

    def record(self, number: int, names: Sequence[str], verify: bool) -> dict[str, Any]:
        record = {}
        for name, column in self.read(np.array([number], np.int64), names, verify).items():
            values, present = column.unpacked()
            if isinstance(values, np.ndarray):
                values.flags.writeable = False
            record[name] = values[0] if present is None or present[0] else None
        return record

    def blocks(self) -> Numbers:
        return np.array([len(self)], np.int64)

    def close(self) -> None:
        for base in self._bases:
            base.close()
