"""The user's functions: on each record, stacking what that gives, and on each batch."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from time import perf_counter
from typing import Any

import numpy as np

from shardfmt.errors import UsageError, listing
from shardfmt.format.foreign import to_numpy
from shardfmt.load.records import INDEX, Records
from shardfmt.load.stages.axes import Axes, is_numeric
from shardfmt.load.stages.stage import Batch, Work
from shardfmt.load.stats import Stats
from shardfmt.read.ragged import listed
from shardfmt.read.reader import Reader


class Transform:
    """The fields in `padded` stay lists, for a later stage.

    One that has a * axis, or is in `truncated`, is stacked only if the function gives it one shape in every example.
    """

    def __init__(
        self, function: Callable[..., Any], records: Records, padded: Collection[str], truncated: Collection[str]
    ) -> None:
        self._function, self._records, self._padded = function, records, padded
        self._types, self._reader, self._stats = records.types, records.reader, records.stats
        self._may_vary = {name for name, field in records.types.items() if None in field.shape} | set(truncated)
        self.axes = Axes(records.types, self._examples)

    def _examples(self) -> Iterator[Mapping[str, Any]]:
        for number in self._records.sample()[:, None]:
            with suppress(Exception):  # A record that fails is reported when its batch is made.
                record = {name: listed(values)[0] for name, values in self._records.read(Work(number, int)).items()}
                yield dict(self._function(record, np.random.default_rng(number)))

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
        stacked: Batch = {}
        for name in rows[0]:
            values = [row[name] for row in rows]
            stored = self._types.get(name)
            is_object = stored is not None and not stored.is_array and name in kept
            stacked[name] = values if is_object else _stack(values, keep_list=name in kept or name in self._padded)
            if name in self._may_vary and isinstance(stacked[name], np.ndarray) and self.axes.is_ragged(name):
                stacked[name] = list(stacked[name]) if stacked[name].ndim > 1 else stacked[name]
        return {**stacked, INDEX: batch[INDEX]} if self._records.has_index and INDEX not in stacked else stacked


class BatchTransform:
    """The function gets arrays and lists, never a `Ragged`. What it gives is made fit for any framework."""

    def __init__(self, function: Callable[..., Any], stats: Stats) -> None:
        self._function, self._stats = function, stats

    def __call__(self, batch: Batch, key: int) -> Batch:
        start = perf_counter()
        made = self._function({name: listed(values) for name, values in batch.items()}, np.random.default_rng(key))
        if not isinstance(made, Mapping):
            raise UsageError(f"A batch_transform returns the batch as a dict, found {type(made).__name__}.")
        batch = {name: _entry(values) for name, values in made.items()}
        self._stats.mine()["transforming"] += perf_counter() - start
        # Single numbers go last, because the first entry gives the number of records.
        return dict(sorted(batch.items(), key=lambda item: getattr(item[1], "ndim", 1) == 0))


def _entry(values: Any) -> Any:
    if isinstance(values, list | tuple):
        return [_entry(value) if hasattr(value, "__array__") and np.ndim(value) else value for value in values]
    if not is_numeric(values):
        raise UsageError(f"A batch_transform gives arrays, lists and numbers, found {type(values).__name__}.")
    array = to_numpy(values)
    return array.tolist() if array.dtype.kind in "USO" else np.require(array, requirements=["C", "W"])


def blame(error: Exception, reader: Reader, number: int) -> None:
    """Add the record to an error that the user's transform raised, keeping its type."""
    note = f"Raised by the transform, on {reader.where(number)}."
    if hasattr(error, "add_note"):
        error.add_note(note)
    else:
        error.args = (*error.args, note)


def _stack(values: list[Any], keep_list: bool) -> Any:
    """What a transform made of one field: a stack if these are numbers or arrays of one shape, else a list."""
    if not all(map(is_numeric, values)) or (not keep_list and all(type(v) is list and not v for v in values)):
        return values
    arrays = [to_numpy(value) for value in values]
    if kinds := {array.dtype for array in arrays if array.size}:  # An empty list makes floats.
        arrays = [array if array.size else array.astype(min(kinds, key=str)) for array in arrays]
    if arrays[0].dtype.kind in "USO":
        return [array.tolist() for array in arrays]
    if keep_list or len({array.shape for array in arrays}) > 1:
        return [np.require(array, requirements=["C", "W"]) for array in arrays]
    return np.stack(arrays)
