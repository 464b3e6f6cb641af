"""Refusing `shuffle="blocks"` for data that is stored in class order.

That shuffle reads a few shards at a time. If each shard holds only a few of the classes, so does each batch, and the
model learns less than from a full shuffle, with no other sign of it.
"""

import math
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardfmt.errors import CorruptError, UsageError, quote
from shardfmt.load.order_options import OrderSettings
from shardfmt.load.prefetch import Threads
from shardfmt.order.keys import derive_key, subkeys
from shardfmt.read.columns import Column, Columns
from shardfmt.read.reader import Reader
from shardfmt.read.views.selected import Selected
from shardfmt.read.views.source import SOURCE, SourceColumn
from shardfmt.read.views.view import View, read_from
from shardfmt.read.views.with_columns import WithColumns
from shardfmt.storage.shards import Numbers

_FEWEST_BLOCKS = 16
_REQUESTS_AT_ONCE = 16
_RECORDS = 512  # That are read in all. From an object store, each is a request.


def refuse_clustered_labels(reader: Reader, options: OrderSettings, targets: Collection[str]) -> None:
    """Reads the selected labels of a sample of the records. A run that resumes must keep its shuffle, and is let be."""
    if options.shuffle != "blocks" or options.state is not None:
        return
    names = [name for name in _labels(reader, targets) if name not in (SOURCE, options.mix_by)]
    for view in _shuffled_apart(reader, options) if names else []:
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


def _shuffled_apart(reader: Reader, options: OrderSettings) -> list[View]:
    """In a mixture of named parts, each part has lanes of its own."""
    view = reader.view
    sources = view.added.get(options.mix_by or "") if isinstance(view, WithColumns) else None
    if isinstance(view, WithColumns) and isinstance(sources, SourceColumn):
        parts = zip(sources.named, sources.bounds[:-1].tolist(), sources.bounds[1:].tolist(), strict=True)
        weights = options.weights
        return [Selected(view, range(a, b)) for name, a, b in parts if weights is None or weights.get(name)]
    return [view]


def _sample(sizes: Numbers) -> tuple[Numbers, Numbers]:
    """Random records of evenly spaced blocks, the same on every rank, and the block of each."""
    count = min(len(sizes), max(_FEWEST_BLOCKS, _RECORDS * len(sizes) // int(sizes.sum())))
    blocks = np.linspace(0, len(sizes) - 1, count).astype(np.int64).repeat(_RECORDS // count)
    offsets = subkeys(derive_key("clustering"), len(blocks)) % sizes[blocks].astype(np.uint64)
    firsts = sizes.cumsum() - sizes
    records, rows = np.unique(firsts[blocks] + offsets.astype(np.int64), return_index=True)
    return records, blocks[rows]


def _read(view: View, records: Numbers, names: list[str]) -> Columns:
    if not view.is_remote:
        return read_from(view, records, names, False)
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
