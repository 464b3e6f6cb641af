"""`bucket_by`: an epoch's order, sorted by length within pools of consecutive positions."""

import math
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardfmt.errors import CorruptError, UsageError, quote
from shardfmt.load.epoch import Epoch, Visits
from shardfmt.order.buckets import bucketed, pool_size
from shardfmt.order.keys import derive_key
from shardfmt.read.columns import LengthOf
from shardfmt.read.reader import Reader
from shardfmt.read.sounds import durations
from shardfmt.read.views.view import read_from
from shardfmt.storage.shards import Numbers


class Pool(NamedTuple):
    start: int
    end: int
    step: int  # The positions in a step of all ranks, when the pool was opened.
    beneath: Epoch
    by_duration: bool = True  # For audio. A pool that release 0.2 opened was sorted by the files' sizes.


def length_field(reader: Reader, name: str) -> str:
    """The name to read for what `bucket_by` sorts by."""
    field = reader.known.get(name) or reader.field(name)
    if field.placement == "heap" and field.dtype != "json":
        return LengthOf(name)
    if field.is_array and not field.shape:
        return name
    raise UsageError(f"bucket_by needs a field whose length varies, or a single number; {quote(name)} is {field}.")


class Bucketed(Epoch):
    """For a pass that begins at `start`. A pool that was `opened` before a resume is finished as it was made."""

    def __init__(self, beneath: Epoch, reader: Reader, start: int, opened: Pool | None) -> None:
        super().__init__(beneath.view, options := beneath.options, beneath.number)
        self.beneath, self.size, self.origin, self.width = beneath, beneath.size, beneath.origin, beneath.width
        self._name, self._opened = length_field(reader, options.bucket_by), opened
        field = reader.schema.get(options.bucket_by) or reader.known[options.bucket_by]
        self.is_audio = field.meaning == "audio"
        self._step = options.batch_size * options.world_size
        self._first = opened.end if opened else start
        self._aligned = self._first + (start - self._first) % self._step  # Pools must begin where steps do.
        self._sorted: dict[tuple[int, int], tuple[Numbers, Numbers]] = {}

    def pool(self, position: int) -> Pool:
        if self._opened and position < self._first:
            return self._opened
        if position < self._aligned:
            return Pool(self._first, min(self._aligned, self.size), self._step, self.beneath)
        start = position - (position - self._aligned) % (span := pool_size(self._step))
        return Pool(start, min(start + span, self.size), self._step, self.beneath)

    def at(self, positions: Numbers) -> tuple[Numbers, Numbers]:
        """The positions are those of one rank, so only its lanes are read."""
        found, done = np.empty((2, len(positions)), np.int64), 0
        stride = math.gcd(self.options.order_lanes, self.options.world_size)
        while done < len(positions):
            pool = self.pool(int(positions[done]))
            some = positions[done : positions.searchsorted(pool.end)] - pool.start
            rows = slice(done, done := done + len(some))
            found[0, rows], found[1, rows] = (
                each[some // stride] for each in self._sort(pool, int(some[0]) % stride, stride)
            )
        return found[0], found[1]

    def _sort(self, pool: Pool, first: int, stride: int) -> tuple[Numbers, Numbers]:
        if (found := self._sorted.get((pool.start, first))) is None:
            offsets = np.arange(first, pool.end - pool.start, stride)
            records, passes = pool.beneath.at(pool.start + offsets)
            key = derive_key("buckets", self.options.seed, self.number, pool.start)
            if self.is_audio and pool.by_duration:
                lengths = durations(self.view, self.options.bucket_by, records)
            else:
                lengths = self._lengths(records)
            rows = bucketed(offsets, lengths, pool.end - pool.start, pool.step, self.options.order_lanes, key)
            found = records[rows], passes[rows]
            self._sorted = dict([*self._sorted.items()][-1:]) | {(pool.start, first): found}
        return found

    def _lengths(self, records: Numbers) -> NDArray[Any]:
        """Unchecked, so that every rank sorts a damaged record alike. It is checked at its own step."""
        with suppress(CorruptError):
            values, present = read_from(self.view, records, [self._name], False)[self._name]
            values = values.astype(np.float32) if values.dtype.kind == "V" else values
            lengths: NDArray[Any] = values if present is None else np.where(present, values, np.zeros_like(values))
            return lengths
        if len(records) == 1:
            return np.zeros(1, bool)
        return np.concatenate([self._lengths(half) for half in np.array_split(records, 2)])

    def sample(self, positions: Numbers) -> Numbers:
        return self.beneath.sample(positions[positions >= self._first] if self._opened else positions)

    def horizon(self, position: int) -> int:
        return self.pool(position).end - position

    def visits(self, start: int) -> Visits:
        """A pool's lengths are read at its first step, and its records come at any of its steps."""
        found = [self.beneath.visits(max(start, self._first))]
        if self._opened:
            earlier = np.stack(self._opened.beneath.visits(self._opened.start))
            found.append(Visits(*np.minimum(earlier[:, earlier[2] < self._first], [[2**62]] * 3 + [[self._first - 1]])))
        records, lanes, firsts, lasts = np.concatenate(found, axis=1)
        starts = [self.pool(max(start, first)).start for first in firsts.tolist()]
        ends = [self.pool(last).end - 1 if last >= start else last for last in lasts.tolist()]
        return Visits(records, lanes, np.array(starts, np.int64), np.array(ends, np.int64))

    def key(self, purpose: str, record: int, number: int, *more: int) -> int:
        return self.beneath.key(purpose, record, number, *more)

    def stand_in(self, record: int, number: int, attempt: int) -> int:
        return self.beneath.stand_in(record, number, attempt)
