"""Copying stored records into a writer, under its types and in any order."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from shardfmt.arrays import Numbers
from shardfmt.read.columns import Column
from shardfmt.read.stored import Stored
from shardfmt.write.writer import Writer

_MOST_RECORDS = 2**14
_BATCH_SIZE = 2**23

RecordAt = Callable[[Numbers], Numbers]  # From positions in the copy to record numbers in the original.


def copy_records(stored: Stored, writer: Writer, names: Sequence[str], record_at: RecordAt | None = None) -> None:
    """Write the fields `names` of the records that the writer does not have yet. Labels keep their numbers."""
    stored_types = stored.index.layout.schema(stored.folder.name)
    wanted_types = writer.schema
    for columns in stored_batches(stored, names, writer.records, record_at):
        for name, values in columns.items():
            is_list = stored_types[name].shape[:1] == (None,)
            if is_list and name in wanted_types and stored_types[name].dtype != wanted_types[name].dtype:
                # An empty list fits any type, but an empty array has one.
                columns[name] = [value if value is None or len(value) else [] for value in values]
        writer.write_batch(columns)


def stored_batches(
    stored: Stored, names: Sequence[str], start: int = 0, record_at: RecordAt | None = None
) -> Iterator[dict[str, Any]]:
    """Columns as a writer takes them, a few megabytes at a time."""
    step = 1  # The size of the shards says little: a compact one has each distinct text only once.
    while start < len(stored):
        numbers = np.arange(start, min(start + step, len(stored)))
        start += step
        if record_at:
            numbers = record_at(numbers)
        columns = stored.read(numbers, names, True)
        size = sum(column.nbytes for column in columns.values()) + step * stored.index.layout.head_size
        step = max(1, min(8 * step, _MOST_RECORDS, _BATCH_SIZE * step // size))
        yield {name: with_missing(column) for name, column in columns.items()}


def with_missing(column: Column) -> Any:
    """The values, with the missing ones masked or `None`."""
    values, present = column.unpacked()
    if present is None or present.all():
        return values
    if isinstance(values, np.ndarray) and values.ndim == 1 and values.dtype.kind in "biuf":
        return np.ma.MaskedArray(values, ~present)
    return [value if is_there else None for value, is_there in zip(values, present, strict=True)]
