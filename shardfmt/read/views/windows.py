"""The view of `Dataset.windows`: runs of consecutive records."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from xxhash import xxh3_64

from shardfmt.arrays import Numbers
from shardfmt.errors import UsageError, quote, whole
from shardfmt.format.field import Field
from shardfmt.read.columns import PRESENT, Column, Columns, companion, filled
from shardfmt.read.reader import Reader
from shardfmt.read.view import Portion, View
from shardfmt.read.views.concat import Concat
from shardfmt.read.views.select import Selected
from shardfmt.read.views.with_columns import WithColumns

_MOST_RECORDS = 2**24
_PIECE = 2**16
_LEAST_USABLE = 0.1  # Series count as interleaved if a smaller share of their records lies in any window.


class Windows(View):
    """A *run* is a longest row of records with no gap and no change of `within`. A window lies in one run.

    The view holds two numbers for each run, and nothing for a window.
    """

    def __init__(self, reader: Reader, size: int, stride: int, within: str | None) -> None:
        self.base = reader.view
        self.size = whole("size", size, 1, _MOST_RECORDS)
        self.stride = whole("stride", stride, 1)
        self.within = within
        changes = np.zeros(0, np.int64)
        if within is not None:
            field = reader.field(within)
            if field.shape or field.dtype == "json":
                raise UsageError(f"within needs a field of single labels, numbers or text; {quote(within)} is {field}.")
            changes = value_changes(self.base, within, reader.verify)
        self.within_classes = reader.classes.get(within or "", ())
        self._choose_fields(reader)

        self._gaps = np.setdiff1d(_gaps_in(self.base), changes)
        run_bounds = np.concatenate([[0], np.union1d(changes, self._gaps), [len(self.base)]])
        self._check_runs(run_bounds, changes, reader.verify)
        counts = np.maximum(0, (np.diff(run_bounds) - self.size) // self.stride + 1)
        self.run_starts: Numbers = run_bounds[:-1][counts > 0]  # Only of the runs that have a window.
        self._bounds = np.concatenate([[0], counts[counts > 0].cumsum()])
        super().__init__([self.base], int(self._bounds[-1]))

    def _choose_fields(self, reader: Reader) -> None:
        self.schema: dict[str, Field] = {}
        self._fields: dict[str, Field] = {}  # The stored fields that gain an axis.
        self._owners: dict[str, str] = {}  # The stored field behind each of ours that has that axis.
        for name, field in reader.schema.items():
            if field.placement == "record":
                self._fields[name] = field
                self.schema[name] = Field(field.dtype, (self.size, *field.shape))
                self._owners[name] = name
                if field.nullable:
                    flags = companion(name, PRESENT, reader.schema)
                    self.schema[flags] = Field("bool", (self.size,))
                    self._owners[flags] = name
            elif name == self.within:
                self.schema[name] = field
            elif name in reader.asked_for:
                raise UsageError(
                    f"{self.base!r}: windows stacks numbers of a fixed shape, but field {quote(name)} is {field}. "
                    "Leave it out of fields, or pack it as a label, a time or an array of one shape."
                )
        if not self._fields:
            raise UsageError(f"{self.base!r}: windows needs a field of numbers with a fixed shape, and there is none.")

    def _check_runs(self, run_bounds: Numbers, changes: Numbers, verify: bool) -> None:
        """Refuse records that are enough for a window, but lie so that they give none, or next to none."""
        if len(self.base) < self.size:
            return
        run_lengths = np.diff(run_bounds)
        within = self.within
        if within is not None and len(changes):
            lengths = np.diff(changes, prepend=0, append=len(self.base))
            usable = int(lengths[lengths >= self.size].sum())
            if usable < _LEAST_USABLE * len(self.base) and _values_return(self.base, within, changes, verify):
                raise UsageError(
                    f"{self.base!r}: the series of field {quote(within)} are interleaved, so only {usable:,} of "
                    f"{len(self.base):,} records would lie in a window of {self.size:,}. Bring each series together "
                    f'first: ds.select(np.argsort(ds.column({quote(within)}), kind="stable")).'
                )
        if run_lengths.max() >= self.size:
            return
        problem = f"{self.base!r}: there is no window of {self.size:,}, because the longest run of records"
        if len(self._gaps):
            raise UsageError(
                f"{problem} between the gaps of a filter, a split or a concat has {run_lengths.max():,}. Make the "
                "windows first, and split or filter those. If the records do follow each other, as those of one "
                "sensor among several, say so with ds.select(range(len(ds)))."
            )
        raise UsageError(f"{problem} with one value of {quote(within)} has {run_lengths.max():,}. Use a smaller size.")

    def __repr__(self) -> str:
        return f"{self.base!r}.windows({self.size})"

    @cached_property
    def fingerprint(self) -> str:
        recipe = ascii([self.size, self.stride, self.within])
        digest = xxh3_64(f"{self.base.fingerprint} windows {recipe}".encode())
        digest.update(self._gaps.astype("<i8").tobytes())
        return digest.hexdigest()

    def runs(self, numbers: Numbers) -> Numbers:
        """The run of each of these windows, as an index into `run_starts`."""
        return self._bounds[1:].searchsorted(numbers, "right")

    def firsts(self, numbers: Numbers) -> Numbers:
        """The first record of each of these windows."""
        runs = self.runs(numbers)
        firsts: Numbers = self.run_starts[runs] + (numbers - self._bounds[runs]) * self.stride
        return firsts

    def portions(self, numbers: Numbers, names: Sequence[str]) -> Sequence[Portion]:
        firsts = self.firsts(numbers)
        stacked = list(dict.fromkeys(self._owners[name] for name in names if name in self._owners))
        single = [name for name in names if name not in self._owners]
        portions = []
        if single or not stacked:
            portions.append(Portion(self.base, firsts, single))
        if stacked:
            portions.append(Portion(self.base, (firsts[:, None] + np.arange(self.size)).ravel(), stacked))
        return portions

    def read(self, numbers: Numbers, names: Sequence[str], verify: bool) -> Columns:
        found: Columns = {}
        for portion in self.portions(numbers, names):
            found |= self.base.read(portion.numbers, portion.names, verify)
        columns = {}
        for name in names:
            owner = self._owners.get(name)
            if owner is None:
                columns[name] = found[name]
            else:
                values: Any = filled(found[owner], self._fields[owner]) if owner == name else found[owner].present
                columns[name] = Column(np.reshape(values, (len(numbers), self.size, *np.shape(values)[1:])), None)
        return columns

    def blocks(self) -> Numbers:
        """A window belongs to the block of its first record."""
        if not len(self):
            return np.zeros(0, np.int64)
        ends = self.base.blocks().cumsum()
        runs = np.maximum(0, self.run_starts.searchsorted(ends) - 1)
        inside = (-((self.run_starts[runs] - ends) // self.stride)).clip(0, np.diff(self._bounds)[runs])
        sizes: Numbers = np.diff(self._bounds[runs] + inside, prepend=0)
        return sizes


def value_changes(view: View, name: str, verify: bool) -> Numbers:
    """The records whose value differs from that of the one before. Missing values are equal to each other."""
    changes = [np.zeros(0, np.int64)]
    for start in range(0, len(view) - 1, _PIECE):
        numbers = np.arange(start, min(start + _PIECE + 1, len(view)))
        values, present = _comparable(view, numbers, name, verify)
        differs = values[1:] != values[:-1]
        if present is not None:
            differs |= present[1:] != present[:-1]
        changes.append(numbers[1:][differs])
    return np.concatenate(changes)


def _values_return(view: View, name: str, changes: Numbers, verify: bool) -> bool:
    """Whether a value comes again after another one, judged by a sample of the changes."""
    values, _ = _comparable(view, np.append(0, changes[:_PIECE]), name, verify)
    return len(set(values.tolist())) < len(values)


def _comparable(view: View, numbers: Numbers, name: str, verify: bool) -> Column:
    """Numbers become their bits, so that NaN equals NaN."""
    values, present = view.read(numbers, [name], verify)[name].unpacked()
    if isinstance(values, list):
        return Column(np.array(values, object), present)
    return Column(values.view(f"u{values.itemsize}"), present)


def _gaps_in(view: View) -> Numbers:
    """The records that do not follow the one before them, because a filter, a split or a `concat` came between."""
    if isinstance(view, WithColumns):
        return _gaps_in(view.base)
    if isinstance(view, Concat):
        starts = np.cumsum([0, *map(len, view.parts)], dtype=np.int64)[:-1]
        inside_parts = [start + _gaps_in(part) for start, part in zip(starts, view.parts, strict=True)]
        gaps = np.concatenate([starts, *inside_parts])
    elif isinstance(view, Selected) and isinstance(view.chosen, range):
        rising = view.chosen if view.chosen.step > 0 else view.chosen[::-1]
        gaps = -((rising.start - _gaps_in(view.base)) // rising.step)
        if view.chosen.step < 0:
            gaps = len(view) - gaps
    elif isinstance(view, Selected) and view.leaves_gaps:
        chosen = np.asarray(view.chosen)
        is_after_gap = (np.diff(chosen) > 1) | np.isin(chosen[1:], _gaps_in(view.base))
        gaps = np.flatnonzero(is_after_gap) + 1
    else:  # The order of a `select` is the user's word on which record follows which.
        return np.zeros(0, np.int64)
    return np.unique(gaps[(gaps > 0) & (gaps < len(view))])
