"""The option `truncate`: cutting long values down to a length, as a tokenizer does."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardfmt import kernel
from shardfmt.arrays import bounds_of, evenly_spaced
from shardfmt.errors import CorruptError, UsageError, quote, whole
from shardfmt.format.field import Field
from shardfmt.format.foreign import to_numpy
from shardfmt.load.stages.stage import Batch, BatchContext, Schema, Setup, Stage, is_numeric
from shardfmt.load.stages.tokens import followers, holds_tokens
from shardfmt.read.ragged import Ragged, listed
from shardfmt.read.reader import Reader
from shardfmt.storage import buffers

_EXAMPLES = 16


class Truncate(Stage):
    """The option has a greatest length for each * axis of a field. With no * axis, the first is cut."""

    needs_one_step = True

    def __init__(self, setup: Setup) -> None:
        given = setup.options.truncate or {}
        self.is_needed = bool(given)
        if not self.is_needed:
            return
        self._axes = setup.axes
        self._followers = followers(setup, given)
        self._limits = {name: _checked_limits(name, option) for name, option in given.items()}
        self._limits |= {name: self._limits[leader] for name, leader in self._followers.items()}
        if not setup.options.transform:  # With one, only a batch shows what there is to cut.
            for name in given.keys() - setup.types.keys():
                setup.reader.field(name)
        examples = self._axes.examples if setup.options.transform else partial(_stored_tokens, setup.reader)
        first_limits = {name: limits[0] for name, limits in self._limits.items()}
        self._end_tokens = _EndTokens(first_limits, setup.metadata.get("eos"), examples)

    def types_after(self, types: Schema) -> Schema:
        return types | {name: self._type_after(name, types[name]) for name in self._limits if name in types}

    def _type_after(self, name: str, field: Field) -> Field:
        limits = self._limits[name]
        if not field.is_array or not field.shape or len(limits) != max(1, field.shape.count(None)):
            raise _refusal(name, f"is {field}")
        if None in field.shape:
            return field
        return dataclasses.replace(field, shape=(min(field.shape[0] or 0, limits[0]), *field.shape[1:]))

    def __call__(self, batch: Batch, context: BatchContext) -> Batch:
        endings = self._end_tokens.find(batch)
        for name, limits in self._limits.items():
            if name in self._followers and name not in batch:
                continue
            values = batch.get(name, [None])
            if isinstance(values, Ragged) and values.field.is_array and values.is_stack:
                batch[name] = _cut_in_buffer(values, limits[0])
            else:
                batch[name] = self._cut_rows(name, listed(values), limits)
        self._end_tokens.restore(batch, endings)
        return batch

    def _cut_rows(self, name: str, rows: Any, limits: list[int]) -> Any:
        if not all(isinstance(row, np.ndarray) and row.ndim == rows[0].ndim > 0 for row in rows):
            raise _refusal(name, "is not an array with the same number of axes in every record")
        axes = self._axes.varying(name, [row.shape for row in rows])
        if len(axes) != len(limits):
            raise _refusal(name, f"has {len(axes)} such axes")
        limit_of_axis = dict(zip(axes, limits, strict=True))
        kept = tuple(slice(limit_of_axis.get(axis)) for axis in range(rows[0].ndim))
        return rows[:, *kept].copy() if isinstance(rows, np.ndarray) else [row[kept].copy() for row in rows]


def _checked_limits(name: str, option: Any) -> list[int]:
    limits = option if isinstance(option, tuple | list) and option else [option]
    return [whole(f"truncate: the length of field {quote(name)}", limit, 0) for limit in limits]


def _cut_in_buffer(values: Ragged, limit: int) -> Ragged:
    if values.axes.max() <= limit:
        return values
    inner_shape: Any = values.field.shape[1:]
    lengths = np.minimum(values.axes, limit)
    sizes = lengths[:, 0] * (math.prod(inner_shape) * values.field.numpy_dtype.itemsize)
    offsets = bounds_of(sizes)
    data = buffers.empty(int(offsets[-1]))
    zeros = np.zeros_like(sizes)
    slots = np.stack([values.offsets[:-1], sizes, zeros], axis=1)
    kernel.gather_values([values.data.data], zeros, False, ((slots, offsets, data),))
    return Ragged(values.field, data, offsets, lengths)


def _refusal(name: str, found: str) -> UsageError:
    return UsageError(f"truncate takes arrays of numbers, and one length for each * axis; field {quote(name)} {found}.")


def _stored_tokens(reader: Reader) -> Iterator[Batch]:
    """Those of a few records. They are read one by one, so that no store sends a whole shard."""
    names = [name for name in reader.schema if holds_tokens(name)]
    for number in evenly_spaced(len(reader.view), _EXAMPLES).tolist():
        with suppress(CorruptError):  # Damage is reported when its record is delivered.
            yield reader.view.record(number, names, reader.verify)


class _Endings(NamedTuple):
    """The rows of a field that are too long, with their lengths and last values."""

    rows: NDArray[np.intp]
    lengths: NDArray[np.int64]
    values: NDArray[Any]


class _EndTokens:
    """Keeps a final end token when its field is cut. A field that is cut alike, such as a mask, keeps its last value.

    The end token is `eos`, or the one that every record of `examples` ends with, whatever its length.
    """

    def __init__(
        self, limits: Mapping[str, int], eos: Any, examples: Callable[[], Iterable[Mapping[str, Any]]]
    ) -> None:
        self._limits = {name: limit for name, limit in limits.items() if limit}
        self._eos = [eos] if isinstance(eos, int) else []
        self._examples = examples

    def find(self, batch: Batch) -> dict[str, _Endings]:
        """What `restore` must put back after the batch is cut."""
        if not any(map(holds_tokens, self._limits)):
            return {}
        too_long = {name: _endings(batch.get(name), limit) for name, limit in self._limits.items()}
        too_long = {name: endings for name, endings in too_long.items() if len(endings.rows)}
        ended = {
            name: _Endings(*(part[np.isin(endings.values, self._end_tokens[name])] for part in endings))
            for name, endings in too_long.items()
            if holds_tokens(name)
        }
        kept = {}
        for name, endings in too_long.items():
            is_kept = np.zeros(len(endings.rows), bool)
            for tokens, ends in ended.items():
                if self._limits[tokens] == self._limits[name]:
                    _, ours, theirs = np.intersect1d(endings.rows, ends.rows, return_indices=True)
                    is_kept[ours] |= endings.lengths[ours] == ends.lengths[theirs]
            kept[name] = _Endings(*(part[is_kept] for part in endings))
        return kept

    def restore(self, batch: Batch, kept: Mapping[str, _Endings]) -> None:
        for name, endings in kept.items():
            values = batch[name]
            if isinstance(values, Ragged):
                values.elements[values.bounds[endings.rows + 1] - 1] = endings.values
            else:
                for row, last in zip(endings.rows, endings.values, strict=True):
                    values[row][-1] = last

    @cached_property
    def _end_tokens(self) -> dict[str, list[int]]:
        examples = list(self._examples())
        end_tokens = {}
        for name in filter(holds_tokens, self._limits):
            values = [to_numpy(example[name]) for example in examples if is_numeric(example.get(name))]
            values = [value for value in values if value.ndim == 1 and len(value)]
            last_tokens = {value[-1] for value in values}
            is_evident = len(last_tokens) == 1 and len({len(value) for value in values}) > 1
            end_tokens[name] = self._eos + (list(last_tokens) if is_evident else [])
        return end_tokens


def _endings(values: Any, limit: int) -> _Endings:
    """Only flat arrays of varying length have an end."""
    if isinstance(values, Ragged) and values.field.is_array and len(values.field.shape) == 1:
        lengths = values.axes[:, 0]
        rows = np.flatnonzero(lengths > limit)
        return _Endings(rows, lengths[rows], values.elements[values.bounds[rows + 1] - 1])
    is_flat = isinstance(values, list) and all(isinstance(row, np.ndarray) and row.ndim == 1 for row in values)
    lengths = np.array([len(row) for row in values] if is_flat else [], np.int64)
    rows = np.flatnonzero(lengths > limit)
    return _Endings(rows, lengths[rows], np.array([values[row][-1] for row in rows]))
