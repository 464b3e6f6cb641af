"""The reader inside a `Dataset`, which loaders and adapters use."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from shardfmt.errors import RangeError, UsageError
from shardfmt.format.field import Field
from shardfmt.format.layout import no_such_field
from shardfmt.read.columns import Columns
from shardfmt.read.stored import Stored
from shardfmt.read.views.view import View
from shardfmt.storage.shards import Numbers


class Reader:
    """Some fields of a view's records. Threads may share it. Pass it only record numbers that exist."""

    def __init__(self, view: View, schema: Mapping[str, Field], verify: bool) -> None:
        self.view, self.schema, self.verify = view, dict(schema), verify
        self.names = tuple(schema)

    @property
    def rows_fingerprint(self) -> str:
        """Identifies the records and their order, whatever columns were added to them."""
        return self.view.fingerprint

    def record(self, number: int) -> dict[str, Any]:
        """One record. Its arrays are read-only views."""
        return self.view.record(number, self.names, self.verify)

    def read(self, numbers: Numbers) -> Columns:
        """Many records. Every array is fresh and writable."""
        return self.view.storage.read(self.view.resolve(numbers), self.names, self.verify)

    def advise(self, numbers: Numbers) -> None:
        """Have the disk start on what `read` will need."""
        self.view.storage.advise(self.view.resolve(numbers), self.names)

    def origins(self, numbers: Numbers) -> Iterator[tuple[Stored, Numbers]]:
        """Each data set that stores some of these records, and their numbers in it."""
        return self.view.storage.origins(self.view.resolve(numbers))

    def where(self, number: int) -> str:
        """The file and stored number of a record, for a message."""
        ((stored, (inner,)),) = self.origins(np.array([number]))
        return f"{stored.shards.where(stored.shards.find(inner)[0])}: record {inner:,}"

    def field(self, name: str) -> Field:
        """Raises `FieldError`, which lists the fields."""
        if not isinstance(name, str) or name not in self.schema:
            raise no_such_field(name, self.schema, repr(self.view))
        return self.schema[name]

    def numbers(self, indices: ArrayLike) -> Numbers:
        """A caller's `indices` as record numbers that exist."""
        array = np.asarray(indices)
        if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
            hint = " For a mask, pass np.flatnonzero(mask)." if array.dtype == bool else ""
            raise UsageError(f"Indices are a flat sequence of integers, found {array.dtype}{list(array.shape)}.{hint}")
        low, high, length = (int(array.min()), int(array.max()), len(self.view)) if array.size else (0, -1, 0)
        if low < -length or high >= length:
            raise self.out_of_range(low if low < -length else high)
        numbers = array.astype(np.int64, copy=False)
        return numbers % length if low < 0 else numbers

    def out_of_range(self, index: int) -> RangeError:
        return RangeError(f"{self.view!r}: there is no record {index:,}; the data set has {len(self.view):,}.")
