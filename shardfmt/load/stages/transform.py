"""The user's function on each record, and stacking what it gives."""

from collections.abc import Callable, Collection, Mapping
from time import perf_counter
from typing import Any

import numpy as np

from shardfmt.errors import UsageError, listing
from shardfmt.format.foreign import to_numpy
from shardfmt.load.stages.stage import Batch, Schema, Work
from shardfmt.load.stats import Stats
from shardfmt.read.ragged import listed
from shardfmt.read.reader import Reader


class Transform:
    """The fields in `padded` stay lists, for the next stage."""

    def __init__(
        self, function: Callable[..., Any], types: Schema, padded: Collection[str], reader: Reader, stats: Stats
    ) -> None:
        self._function, self._types, self._padded, self._reader, self._stats = function, types, padded, reader, stats

    def __call__(self, batch: Batch, work: Work) -> Batch:
        batch, numbers = {name: listed(values) for name, values in batch.items()}, work.numbers.tolist()

        def transform(row: int) -> tuple[Mapping[str, Any], set[str]]:
            start = perf_counter()
            given = {name: values[row] for name, values in batch.items()}
            try:
                made = self._function(dict(given), np.random.default_rng(work.key(row)))
            except Exception as error:
                blame(error, self._reader, numbers[row])
                raise
            if not isinstance(made, Mapping):
                raise UsageError(f"A transform returns the record as a dict, found {type(made).__name__}.")
            self._stats.mine()["transforming"] += perf_counter() - start
            return made, {name for name in given if made.get(name) is given[name] and isinstance(batch[name], list)}

        rows, untouched = zip(*work.spread(transform, len(numbers)), strict=True)
        for number, row in zip(numbers, rows, strict=True):
            if row.keys() != rows[0].keys():
                raise UsageError(
                    f"{self._reader.where(number)}: the transform gave {listing(row)}, but earlier {listing(rows[0])}."
                )
        kept = set[str]().union(*untouched)
        stacked = {}
        for name in rows[0]:
            values = [row[name] for row in rows]
            stored = self._types.get(name)
            is_object = stored is not None and not stored.is_array and name in kept
            stacked[name] = values if is_object else _stack(values, keep_list=name in kept or name in self._padded)
        return stacked


def blame(error: Exception, reader: Reader, number: int) -> None:
    """Add the record to an error that the user's transform raised, keeping its type."""
    note = f"Raised by the transform, on {reader.where(number)}."
    if hasattr(error, "add_note"):
        error.add_note(note)
    else:
        error.args = (*error.args, note)


def _is_numeric(value: Any) -> bool:
    """A number, an array, or a flat list of numbers such as a tokenizer gives."""
    if isinstance(value, list):
        return all(isinstance(item, int | float | np.number) for item in value)
    return isinstance(value, int | float) or hasattr(value, "__array__")


def _stack(values: list[Any], keep_list: bool) -> Any:
    """What a transform made of one field: a stack if these are numbers or arrays of one shape, else a list."""
    if not all(map(_is_numeric, values)) or (not keep_list and all(type(v) is list and not v for v in values)):
        return values
    arrays = [to_numpy(value) for value in values]
    if kinds := {array.dtype for array in arrays if array.size}:  # An empty list makes floats.
        arrays = [array if array.size else array.astype(min(kinds, key=str)) for array in arrays]
    if arrays[0].dtype.kind in "USO":
        return [array.tolist() for array in arrays]
    if keep_list or len({array.shape for array in arrays}) > 1:
        return [np.require(array, requirements=["C", "W"]) for array in arrays]
    return np.stack(arrays)
