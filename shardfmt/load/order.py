"""What an order must read of a data set: its groups, its records' lengths, and whether it is stored in class order.

`shuffle="blocks"` reads a few shards at a time. If each shard holds only a few of the classes, so does each batch, and
the model learns less than from a full shuffle, with no other sign of it. So that is refused.
"""

import math
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardfmt.arrays import Numbers, starts_of
from shardfmt.errors import CorruptError, UsageError, quote, whole
from shardfmt.load.options import RecordOptions
from shardfmt.load.threads import Threads
from shardfmt.read.columns import Column, Columns, LengthOf
from shardfmt.read.groups import groups_of, source_column
from shardfmt.read.reader import Reader
from shardfmt.read.sounds import durations, sampled_rates
from shardfmt.read.view import View
from shardfmt.read.views.select import Selected
from shardfmt.sampling.keys import derive_key, subkeys
from shardfmt.sampling.order_options import SOURCE, OrderOptions
from shardfmt.sampling.state import Timeline

_FEWEST_BLOCKS = 16
_REQUESTS_AT_ONCE = 16
_RECORDS = 512  # Whose labels are read. From an object store, each is a request.


def timeline_of(
    reader: Reader, options: OrderOptions, targets: Collection[str], form: RecordOptions | None = None
) -> Timeline:
    """`form` is what becomes of the records, if `options` does not say that too."""
    form = options if isinstance(options, RecordOptions) else form
    groups = None if options.mix_by is None else groups_of(reader, options.mix_by, "mix_by")
    lengths = None if options.bucket_by is None else _FieldLengths(reader, options.bucket_by)
    if lengths is not None and options.budget is not None:
        lengths.count_as_costs(form)
    timeline = Timeline(reader.view, options, groups, lengths)
    _refuse_clustered_labels(reader, options, targets)
    return timeline


class _FieldLengths:
    """What `bucket_by` sorts by: a number, a duration, or the length of a value, which is then not read."""

    def __init__(self, reader: Reader, name: str) -> None:
        field = reader.schema.get(name) or reader.known.get(name) or reader.field(name)
        has_length = field.placement == "heap" and field.dtype != "json"
        if not has_length and (not field.is_array or field.shape):
            raise UsageError(
                f"bucket_by needs a field whose length varies, or a single number; {quote(name)} is {field}."
            )
        self._reader = reader
        self._field = field
        self._view = reader.view
        self._name = name
        self._name_to_read = LengthOf(name) if has_length else name
        self.is_audio = field.meaning == "audio"
        self.greatest_cost: float | None = None
        self._is_cut_by_truncate = has_length and (field.is_array or self.is_audio)

    def count_as_costs(self, form: RecordOptions | None) -> None:
        """A record costs what `truncate` leaves of it."""
        if self._field.dtype.startswith("datetime"):
            raise UsageError(f"budget counts lengths or numbers, but {quote(self._name)} is {self._field}.")
        if form is None:
            return
        # After a transform, the length of a sound may count anything, such as the frames of a spectrogram.
        self._is_cut_by_truncate &= not (self.is_audio and form.transform)
        limits = (form.truncate or {}).get(self._name)
        if limits is None or not self._is_cut_by_truncate:
            return
        limit = whole("truncate", limits[0] if isinstance(limits, tuple | list) and limits else limits, 0)
        rate = (form.sample_rate or min(sampled_rates(self._view, self._name), default=1)) if self.is_audio else 1
        self.greatest_cost = limit / rate

    def refuse_over_budget(self, record: int, cost: float, budget: float) -> None:
        try:
            self._view.record(record, [self._name], True)
        except CorruptError:
            return
        advice = "truncate does not change what this field costs, so leave such records out with filter"
        if self._is_cut_by_truncate:
            limit = f"{budget:.10g} * sample_rate" if self.is_audio else int(budget)
            advice = f"Cut such records with truncate={{{quote(self._name)}: {limit}}}, leave them out with filter"
        unit = " seconds" if self.is_audio else ""
        raise UsageError(
            f"{self._reader.where(record)}, field {quote(self._name)}: it costs {cost:,.10g}{unit}, and the budget of "
            f"a whole batch is {budget:,.10g}. {advice}, or pass a greater budget."
        )

    def __call__(self, records: Numbers, by_duration: bool) -> NDArray[Any]:
        """Unchecked, so that every rank sorts a damaged record alike. It is checked at its own step."""
        if self.is_audio and by_duration:
            return durations(self._view, self._name, records)
        with suppress(CorruptError):
            values, present = self._view.read(records, [self._name_to_read], False)[self._name_to_read]
            values = values.astype(np.float32) if values.dtype.kind == "V" else values
            lengths: NDArray[Any] = values if present is None else np.where(present, values, np.zeros_like(values))
            return lengths
        if len(records) == 1:
            return np.zeros(1, bool)
        return np.concatenate([self(half, by_duration) for half in np.array_split(records, 2)])


def _refuse_clustered_labels(reader: Reader, options: OrderOptions, targets: Collection[str]) -> None:
    """Reads the selected labels of a sample of the records. A run that resumes must keep its shuffle, and is let be."""
    if options.shuffle != "blocks" or options.state is not None:
        return
    names = [name for name in _labels(reader, targets) if name not in (SOURCE, options.mix_by)]
    if not names:
        return
    for view in _shuffled_apart(reader, options):
        sizes = view.blocks()
        sizes = sizes[sizes > 0]
        if len(sizes) <= options.lanes:  # All of them are read at once.
            continue
        records, blocks = _sample(sizes)
        columns: Columns = {}
        with suppress(CorruptError):  # Damage is reported when its record is delivered.
            columns = _read(view, records, names)
        for name, (labels, present) in columns.items():
            kept = slice(None) if present is None else present
            if _is_clustered(labels[kept], blocks[kept]):
                raise UsageError(
                    f'{view!r}: each shard has only some of the classes of {quote(name)}, so with shuffle="blocks" '
                    "each batch would too. Pass shuffle=True, or store the records in a random order: "
                    "shardfmt pack OLD --shuffle -o NEW. If the model does not use that field, leave it out of fields."
                )


def _labels(reader: Reader, targets: Collection[str]) -> Iterator[str]:
    """Fields of single labels, and of whole numbers that are used or named as labels."""
    for name, field in reader.schema.items():
        is_class_number = field.dtype.startswith(("int", "uint", "bool")) and name in (*targets, "label", "labels")
        if not field.shape and (field.meaning == "label" or is_class_number):
            yield name


def _shuffled_apart(reader: Reader, options: OrderOptions) -> list[View]:
    """In a mixture of named parts, each part has lanes of its own."""
    sources = source_column(reader.view, options.mix_by)
    if sources is None:
        return [reader.view]
    parts = zip(sources.named_parts, pairwise(sources.bounds.tolist()), strict=True)
    weights = options.weights
    return [Selected(reader.view, range(*bounds)) for name, bounds in parts if weights is None or weights.get(name)]


def _sample(sizes: Numbers) -> tuple[Numbers, Numbers]:
    """Random records of evenly spaced blocks, the same on every rank, and the block of each."""
    count = min(len(sizes), max(_FEWEST_BLOCKS, _RECORDS * len(sizes) // int(sizes.sum())))
    blocks = np.linspace(0, len(sizes) - 1, count).astype(np.int64).repeat(_RECORDS // count)
    offsets = subkeys(derive_key("clustering"), len(blocks)) % sizes[blocks].astype(np.uint64)
    records, rows = np.unique(starts_of(sizes)[blocks] + offsets.astype(np.int64), return_index=True)
    return records, blocks[rows]


def _read(view: View, records: Numbers, names: list[str]) -> Columns:
    if not view.is_remote:
        return view.read(records, names, False)
    # One by one, because a read of many records would download their whole shards.
    with Threads(_REQUESTS_AT_ONCE, "shardfmt-labels") as threads:
        rows = list(threads.map(lambda number: view.record(number, names, False), records.tolist()))
    return {
        name: Column(np.array([row[name] or 0 for row in rows]), np.array([row[name] is not None for row in rows]))
        for name in names
    }


def _is_clustered(labels: NDArray[Any], blocks: Numbers) -> bool:
    """Whether two records of one block share their label far more often than two records of different blocks do."""
    pairs_within = _equal_pairs(blocks)
    pairs_across = math.comb(len(labels), 2) - pairs_within
    if not pairs_within or not pairs_across:
        return False
    class_numbers = np.unique(labels, return_inverse=True)[1]
    matches = _equal_pairs(blocks * len(labels) + class_numbers)
    expected = pairs_within * (_equal_pairs(class_numbers) - matches) / pairs_across
    excess = matches - expected
    # With many classes, matches are rare, and it is their ratio that shows. With few, it is the mismatches that do.
    mismatches = pairs_within - expected
    is_large = excess > min(expected, mismatches / 4)
    is_beyond_chance = excess > 10 + 6 * math.sqrt(min(expected, mismatches))
    return is_large and is_beyond_chance


def _equal_pairs(values: NDArray[Any]) -> int:
    counts = np.unique(values, return_counts=True)[1]
    return int((counts * (counts - 1) // 2).sum())
