"""The reader inside a `Dataset`, which loaders and adapters use."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from shardfmt.arrays import Numbers
from shardfmt.errors import RangeError, UsageError
from shardfmt.format.field import Field
from shardfmt.format.layout import no_such_field
from shardfmt.read.columns import Columns
from shardfmt.read.lineage import rows_fingerprint
from shardfmt.read.stored import origins
from shardfmt.read.view import View

_BATCH_SIZE = 2**24
_MOST_RECORDS = 2**16

# `pack` sets this while a user's generator runs, to learn the types of the records that it passes on.
record_watcher: ContextVar[Callable[["Reader", dict[str, Any]], None] | None] = ContextVar("watcher", default=None)


class Reader:
    """Some fields of a view's records. Threads may share it. Pass it only record numbers that exist.

    `known` also has the view's fields that are not selected, which an order may still depend on. `asked_for` has
    those that the user chose by name, which no view may drop in silence.
    """

    def __init__(
        self,
        view: View,
        schema: Mapping[str, Field],
        verify: bool,
        classes: Mapping[str, Sequence[str]],
        known: Mapping[str, Field] | None = None,
        asked_for: frozenset[str] = frozenset(),
    ) -> None:
        self.view = view
        self.schema = dict(schema)
        self.names = tuple(schema)
        self.verify = verify
        self.classes = classes
        self.known = known or self.schema
        self.asked_for = asked_for

    @property
    def rows_fingerprint(self) -> str:
        """Identifies the records and their order, whatever columns were added to them."""
        return rows_fingerprint(self.view)

    def over(self, view: View) -> "Reader":
        """The same fields of a view that renumbers this one."""
        return Reader(view, self.schema, self.verify, self.classes, self.known, self.asked_for)

    def record(self, number: int) -> dict[str, Any]:
        """One record. Its arrays are read-only views."""
        record = self.view.record(number, self.names, self.verify)
        watcher = record_watcher.get()
        if watcher is not None:
            watcher(self, record)
        return record

    def read(self, numbers: Numbers) -> Columns:
        """Many records. Every array is fresh and writable."""
        return self.view.read(numbers, self.names, self.verify)

    def batches(self) -> Iterator[tuple[Numbers, Columns]]:
        """All the records in order, about 16 MiB at a time."""
        start = 0
        count = 16
        while start < len(self.view):
            numbers = np.arange(start, min(start + count, len(self.view)))
            columns = self.read(numbers)
            size = sum(column.nbytes for column in columns.values())
            yield numbers, columns
            start += count
            count = max(1, min(8 * count, _MOST_RECORDS, _BATCH_SIZE * count // max(1, size)))

    def where(self, number: int) -> str:
        """The file and stored number of a record, for a message."""
        for stored, stored_numbers, _ in origins(self.view, np.array([number]), ()):
            shard, _ = stored.shards.find(stored_numbers[0])
            return f"{stored.shards.where(shard)}: record {stored_numbers[0]:,}"
        return f"record {number:,}"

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
