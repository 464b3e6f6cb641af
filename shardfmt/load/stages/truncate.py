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
from shardfmt.load.stages.tokens import ATTENTION_MASK, INPUT_IDS, followers, holds_tokens
from shardfmt.read.ragged import Ragged, listed
from shardfmt.read.reader import Reader
from shardfmt.read.views.sequence_recipe import CHAT_TEMPLATE_HASH
from shardfmt.storage import buffers

_EXAMPLES = 16
_TYPE_IDS = "token_type_ids"
_USUAL_PADDING = (0, 1, -100)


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
        # Pairs that a tokenizer made. With a stored attention mask they are padded, and were cut when they were made.
        self._has_pairs = (
            self._followers.get(_TYPE_IDS) == INPUT_IDS
            and "vocab_size" in setup.metadata
            and ATTENTION_MASK not in setup.types
            and not setup.options.transform
        )
        first_limits = {name: limits[0] for name, limits in self._limits.items()}
        if CHAT_TEMPLATE_HASH in setup.metadata:  # An end token would close a turn that was cut, and be learned.
            first_limits = {}
        self._eos = setup.metadata.get("eos")
        self._end_tokens = _EndTokens(first_limits, self._eos, examples)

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
        self._drop_leading_padding(batch)
        if self._has_pairs:
            self._shorten_pairs(batch)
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

    def _drop_leading_padding(self, batch: Batch) -> None:
        """Rows that were stored with padding on the left lose that before any token. It is moved to their end."""
        mask = batch.get(ATTENTION_MASK)
        limits = self._limits.get(ATTENTION_MASK)
        if limits is None or not isinstance(mask, np.ndarray) or mask.ndim != 2:
            return
        width = mask.shape[1]
        if width <= limits[0] or mask[:, 0].all():
            return
        shifts = np.minimum((mask != 0).argmax(axis=1), width - limits[0])
        columns = (np.arange(width) + shifts[:, None]) % width
        for name in self._limits:
            values = batch.get(name)
            if self._limits[name] == limits and isinstance(values, np.ndarray) and values.shape == mask.shape:
                batch[name] = np.take_along_axis(values, columns, axis=1)

    def _shorten_pairs(self, batch: Batch) -> None:
        """Cutting at the end alone could remove all of the second text."""
        limit = self._limits[INPUT_IDS][0]
        type_ids = _flat_rows(batch[_TYPE_IDS])
        too_long = np.flatnonzero(type_ids.lengths > limit).tolist() if type_ids is not None else []
        if not too_long or isinstance(batch[_TYPE_IDS], np.ndarray):
            return
        names = [INPUT_IDS, *(name for name, leader in self._followers.items() if leader == INPUT_IDS)]
        batch |= {name: listed(batch[name]) for name in names}
        for row in too_long:
            tokens = batch[INPUT_IDS][row]
            pair = _pair_in(tokens, batch[_TYPE_IDS][row], self._eos)
            if pair is None:
                continue
            kept = _kept_of_pair(pair, len(tokens), limit)
            for name in names:
                batch[name][row] = batch[name][row][kept]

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


class _Pair(NamedTuple):
    """The places of two texts among their tokens. The others are special tokens."""

    first: range
    second: range


def _pair_in(tokens: NDArray[Any], type_ids: NDArray[Any], eos: Any) -> _Pair | None:
    """A start token is assumed where there are separators. If there is none, the first text keeps one more token."""
    last = len(tokens) - 1
    second_start = int(np.count_nonzero(type_ids == 0))
    if type_ids[:second_start].any() or not second_start:
        return None
    if second_start <= last:
        if tokens[second_start - 1] != tokens[last]:  # There is no separator.
            return _Pair(range(second_start), range(second_start, last + 1))
        return _Pair(range(1, second_start - 1), range(second_start, last))
    # The type ids are all 0, so only the separator shows the place. RoBERTa writes it twice.
    separators = np.flatnonzero(tokens[:last] == eos)
    if tokens[last] != eos or not len(separators):
        return None
    doubled = separators[:-1][np.diff(separators) == 1]
    first_end, width = (int(doubled[0]), 2) if len(doubled) else (int(separators[0]), 1)
    return _Pair(range(1, first_end), range(first_end + width, last))


def _kept_of_pair(pair: _Pair, length: int, limit: int) -> NDArray[np.bool_]:
    """As a tokenizer's "longest_first"."""
    kept = np.ones(length, bool)
    first, second = pair
    room = limit - (length - len(first) - len(second))
    if room < 0:
        return kept
    of_shorter = min(len(first), len(second), room // 2)
    of_first = of_shorter if len(first) <= len(second) else room - of_shorter
    kept[first.start + of_first : first.stop] = False
    kept[second.start + room - of_first : second.stop] = False
    return kept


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
    names = [name for name in reader.schema if holds_tokens(name) or name == ATTENTION_MASK]
    for number in evenly_spaced(len(reader.view), _EXAMPLES).tolist():
        with suppress(CorruptError):  # Damage is reported when its record is delivered.
            yield reader.view.record(number, names, reader.verify)


class _Rows(NamedTuple):
    """The flat arrays of one field, laid end to end."""

    elements: NDArray[Any]
    bounds: NDArray[np.int64]

    @property
    def lengths(self) -> NDArray[np.int64]:
        return np.diff(self.bounds)

    def at(self, rows: NDArray[np.intp], places: NDArray[np.int64]) -> NDArray[Any]:
        values: NDArray[Any] = self.elements[self.bounds[rows] + places]
        return values

    def lengths_through_last(self, flags: NDArray[np.bool_]) -> NDArray[np.int64]:
        """Each row's length up to its last element whose flag is set."""
        ends = np.append(0, np.flatnonzero(flags) + 1)
        last_ends = ends[np.searchsorted(ends, self.bounds[1:], side="right") - 1]
        lengths: NDArray[np.int64] = np.maximum(last_ends - self.bounds[:-1], 0)
        return lengths


class _Endings(NamedTuple):
    """The rows of a field that lose their end token, and the value at its place."""

    rows: NDArray[np.intp]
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

    def find(self, batch: Batch) -> list[tuple[str, _Endings]]:
        """What `restore` must put back after the batch is cut."""
        if not any(map(holds_tokens, self._limits)):
            return []
        flat = {name: _flat_rows(batch.get(name)) for name in self._limits}
        fields = {name: rows for name, rows in flat.items() if rows is not None}
        mask = _flat_rows(batch.get(ATTENTION_MASK))
        kept = []
        for name in filter(holds_tokens, fields):
            tokens = fields[name]
            limit = self._limits[name]
            if not (tokens.lengths > limit).any():
                continue
            ends = self._unpadded_lengths(name, tokens, mask, has_one_width=isinstance(batch[name], np.ndarray))
            rows = np.flatnonzero(ends > limit)
            rows = rows[np.isin(tokens.at(rows, ends[rows] - 1), self._end_tokens[name])]
            for other, values in fields.items():
                if self._limits[other] == limit:
                    alike = rows[values.lengths[rows] == tokens.lengths[rows]]
                    kept.append((other, _Endings(alike, values.at(alike, ends[alike] - 1))))
        return kept

    def _unpadded_lengths(self, name: str, tokens: _Rows, mask: _Rows | None, has_one_width: bool) -> NDArray[np.int64]:
        if mask is not None and np.array_equal(mask.bounds, tokens.bounds):
            return mask.lengths_through_last(mask.elements != 0)
        lengths = tokens.lengths
        if not has_one_width:
            return lengths
        # With no mask, padding is a run of one value at the end of a row. That may be the end token itself.
        last_values = tokens.elements[tokens.bounds[1:] - 1]
        before_run = tokens.lengths_through_last(tokens.elements != last_values.repeat(lengths))
        is_padding = (lengths - before_run > 1) | np.isin(last_values, _USUAL_PADDING)
        return np.where(
            np.isin(last_values, self._end_tokens[name]), before_run + 1, np.where(is_padding, before_run, lengths)
        )

    def restore(self, batch: Batch, kept: Iterable[tuple[str, _Endings]]) -> None:
        for name, endings in kept:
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
            values = [_unpadded(example, name) for example in examples if is_numeric(example.get(name))]
            values = [value for value in values if value.ndim == 1 and len(value)]
            last_tokens = {value[-1] for value in values}
            is_evident = len(last_tokens) == 1 and len({len(value) for value in values}) > 1
            end_tokens[name] = self._eos + (list(last_tokens) if is_evident else [])
        return end_tokens


def _unpadded(record: Mapping[str, Any], name: str) -> NDArray[Any]:
    tokens: NDArray[Any] = to_numpy(record[name])
    mask = to_numpy(record[ATTENTION_MASK]) if is_numeric(record.get(ATTENTION_MASK)) else None
    return tokens[mask != 0] if mask is not None and tokens.ndim == 1 and mask.shape == tokens.shape else tokens


def _flat_rows(values: Any) -> _Rows | None:
    """Only flat arrays have an end."""
    if isinstance(values, Ragged):
        is_flat = values.field.is_array and len(values.field.shape) == 1
        return _Rows(values.elements, values.bounds) if is_flat else None
    if isinstance(values, np.ndarray) and values.ndim == 2:
        return _Rows(values.ravel(), np.arange(len(values) + 1) * values.shape[1])
    if not isinstance(values, list) or not values:
        return None
    if not all(isinstance(row, np.ndarray) and row.ndim == 1 for row in values):
        return None
    return _Rows(np.concatenate(values), bounds_of(np.array([len(row) for row in values], np.int64)))
