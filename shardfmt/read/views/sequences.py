"""The view of `Dataset.sequences`: documents as rows of one length."""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64

from shardfmt import kernel
from shardfmt.arrays import Numbers
from shardfmt.errors import UsageError, quote
from shardfmt.read.columns import Column, Columns, LastOf, LengthOf
from shardfmt.read.ragged import Ragged
from shardfmt.read.view import Portion, View
from shardfmt.read.views.sequence_recipe import IGNORED, INPUTS, LABELS, POSITIONS, SEGMENTS, Recipe
from shardfmt.read.views.sequence_rows import BestFit, Concatenated, OverBlocks, Stretches, pool_size
from shardfmt.storage import buffers
from shardfmt.storage.shared import Shared

_MASKED_TOKENS_AT_ONCE = 2**20


class Sequences(View):
    """`index` and `overflows` are what an earlier copy planned. Without them, the lengths of all documents are read.

    `overflows` counts the documents that were "truncated" or "dropped".
    """

    def __init__(
        self,
        base: View,
        recipe: Recipe,
        verify: bool,
        index: Sequence[Shared | None] = (None,),
        overflows: Mapping[str, int] | None = None,
    ) -> None:
        self._overflows = Counter(overflows)
        self._base = base
        self._recipe = recipe
        self._verify = verify
        self._rows: OverBlocks | Concatenated | BestFit
        self._index = [each for each in index if each]
        if recipe.width is not None:
            self._rows = OverBlocks(recipe.length, recipe.width, len(base))
        else:
            kind = BestFit if recipe.is_whole else Concatenated
            if not all(index):
                self._index = list(map(Shared, kind.plan(recipe.length, self._lengths(), len(base))))
            self._rows = kind(recipe.length, [each.array for each in self._index])
        super().__init__([base], self._rows.size)
        if overflows is None and self._overflows.total():
            self._tell_overflows()

    def _tell_overflows(self) -> None:
        recipe = self._recipe
        truncated = self._overflows["truncated"]
        dropped = self._overflows["dropped"]
        outcome = f"{truncated:,} were truncated"
        if recipe.overflow == "drop":
            outcome = "they were dropped"
        elif dropped:
            outcome += f", and {dropped:,} were dropped because no token to learn from was left"
        message = (
            f"{self._base!r}: {truncated + dropped:,} of {len(self._base):,} documents are longer than a row of "
            f"{recipe.length:,} tokens: {outcome}"
        )
        if not len(self):
            raise UsageError(f"{message}. That leaves no row. Pass a greater length.")
        logging.getLogger("shardfmt").warning("%s", message)

    def __reduce__(self) -> tuple[Any, ...]:
        return Sequences, (self._base, self._recipe, self._verify, self._index, dict(self._overflows))

    def __repr__(self) -> str:
        counts = ", ".join(f"{count:,} {outcome}" for outcome, count in self._overflows.items() if count)
        return f"{self._base!r}.sequences({self._recipe.length})" + (f" ({counts})" if counts else "")

    @cached_property
    def fingerprint(self) -> str:
        digest = xxh3_64(f"{self._base.fingerprint} sequences {self._recipe!r}".encode())
        for each in self._index:
            digest.update(each.array.astype(each.array.dtype.newbyteorder("<"), copy=False).data)
        return digest.hexdigest()

    def _lengths(self) -> Iterator[Numbers]:
        """Of the documents, a pool at a time, counting the end tokens that will be appended."""
        recipe = self._recipe
        size = pool_size(self._recipe.length)
        tokens = recipe.tokens
        names = list(map(LengthOf, dict.fromkeys([*recipe.fields, *recipe.masks])))
        for start in range(0, len(self._base), size):
            numbers = np.arange(start, min(start + size, len(self._base)))
            found = {name: c.values for name, c in self._base.read(numbers, names, self._verify).items()}
            lengths = found[tokens]
            for name, others in found.items():
                wrong = np.flatnonzero(others != lengths)
                if len(wrong):
                    raise UsageError(
                        f"{self._base!r}: in record {start + wrong[0]:,}, {quote(tokens)} has "
                        f"{lengths[wrong[0]]:,} values but {quote(name)} has {others[wrong[0]]:,}. Choose some with "
                        "shardfmt.open(..., fields=)."
                    )
            if recipe.eos:  # A checksum covers a whole document, so it is checked when a row is read.
                last = self._base.read(numbers, [LastOf(tokens)], False)[tokens].values
                is_open = np.ones(len(numbers), bool)
                is_open[lengths > 0] = _flat(last)[0] != recipe.eos[tokens]
                lengths = lengths + is_open
            yield lengths if recipe.overflow == "split" else self._fitted(numbers, lengths)

    def _fitted(self, numbers: Numbers, lengths: Numbers) -> Numbers:
        """The lengths after `overflow`. A document that is dropped has none."""
        length = self._recipe.length
        too_long = np.flatnonzero(lengths > length)
        is_kept = np.zeros(len(too_long), bool)
        if self._recipe.overflow == "truncate":
            count = max(1, _MASKED_TOKENS_AT_ONCE // length)
            for start in range(0, len(too_long), count):
                rows = slice(start, start + count)
                is_kept[rows] = self._learns_within_a_row(numbers[too_long[rows]])
        self._overflows.update(truncated=int(is_kept.sum()), dropped=int((~is_kept).sum()))
        fitted = lengths.copy()
        fitted[too_long] = np.where(is_kept, length, 0)
        return fitted

    def _learns_within_a_row(self, documents: Numbers) -> NDArray[np.bool_]:
        """For documents that fill a row. The first token is never learned, as nothing comes before it."""
        if not self._recipe.loss_masks:
            return np.ones(len(documents), bool)
        learns = np.ones((len(documents), self._recipe.length - 1), bool)
        for values, _ in self._base.read(documents, self._recipe.loss_masks, self._verify).values():
            elements, bounds = _flat(values)
            learns &= elements[bounds[:-1, None] + np.arange(1, self._recipe.length)] != 0
        return np.asarray(learns.any(axis=1))

    def _needs_segments(self, names: Sequence[str]) -> bool:
        return POSITIONS in names or SEGMENTS in names or (self._recipe.labels and LABELS in names)

    def _stored(self, names: Sequence[str]) -> list[str]:
        recipe = self._recipe
        stored = [recipe.sources[name] for name in names if name in recipe.sources]
        if LABELS in names:
            stored += recipe.masks
        if recipe.has_positions and self._needs_segments(names):
            return list(dict.fromkeys([*stored, POSITIONS]))
        has_ends = recipe.width is not None and recipe.eos and self._needs_segments(names)
        return list(dict.fromkeys([*stored, recipe.tokens] if has_ends else stored))

    def portions(self, numbers: Numbers, names: Sequence[str]) -> Sequence[Portion]:
        return [Portion(self._base, self._rows.stretches(numbers).documents, self._stored(names))]

    def read(self, numbers: Numbers, names: Sequence[str], verify: bool) -> Columns:
        recipe = self._recipe
        stretches = self._rows.stretches(numbers)
        shape = (len(numbers), recipe.length)
        sizes = stretches.sizes
        places = sizes.cumsum() - sizes  # Where each stretch starts in the flat batch.
        if recipe.is_whole:
            places += stretches.rows * recipe.length - places[stretches.rows.searchsorted(stretches.rows)]
        cut = self._cut(stretches, places, self._stored(names), shape, verify)
        if recipe.width is not None and self._needs_segments(names):
            places, sizes = self._segments_in_blocks(cut, len(numbers))
        columns = {}
        for name in names:
            dtype = recipe.schema[name].numpy_dtype
            if name in (POSITIONS, SEGMENTS):
                values = self._ids(name, places, sizes, shape, dtype)
            elif recipe.labels and name in (INPUTS, LABELS):
                values = buffers.array(shape, dtype)
                values[:] = cut[recipe.sources[name]]
                if name == LABELS:
                    values.reshape(-1)[places] = IGNORED
                    self._pad(values, places, sizes, IGNORED)
                    for mask in recipe.masks:
                        np.putmask(values, cut[mask] == 0, IGNORED)
            else:
                values = cut[name]
            columns[name] = Column(values, None)
        return columns

    def _segments_in_blocks(self, cut: Mapping[str, NDArray[Any]], rows: int) -> tuple[Numbers, Numbers]:
        """Where each starts in the flat batch, and its size. In blocks, an end token ends all but a chat."""
        recipe = self._recipe
        bounds = np.arange(rows + 1) * recipe.length
        if recipe.has_positions and cut:
            bounds = np.union1d(bounds, np.flatnonzero(cut[POSITIONS] == 0))
        elif recipe.eos and cut:
            ends = np.flatnonzero(cut[recipe.tokens] == recipe.eos[recipe.tokens]) + 1
            bounds = np.sort(np.append(ends[ends % recipe.length > 0], bounds))
        return bounds[:-1], np.diff(bounds)

    def _cut(
        self, stretches: Stretches, places: Numbers, names: Sequence[str], shape: tuple[int, int], verify: bool
    ) -> dict[str, NDArray[Any]]:
        """The rows of each stored field."""
        recipe = self._recipe
        _, documents, starts, sizes = stretches
        if not names:
            return {}
        if recipe.width and recipe.length % recipe.width == 0:
            return {name: c.values.reshape(shape) for name, c in self._base.read(documents, names, verify).items()}
        # Many rows can lie in one long document, which is read once. Only a row's first and last one can come again.
        is_edge = (places % recipe.length == 0) | ((places + sizes) % recipe.length == 0)
        edges, inverse = np.unique(documents[is_edge], return_inverse=True)
        document_rows = len(edges) - 1 + (~is_edge).cumsum()
        document_rows[is_edge] = inverse
        documents = np.append(edges, documents[~is_edge])
        rows = {}
        for name, (values, _) in self._base.read(documents, names, verify).items():
            elements, bounds = _flat(values)
            firsts = bounds[document_rows] + starts
            stored = np.minimum(sizes, bounds[document_rows + 1] - firsts)
            rows[name] = out = buffers.array(shape, elements.dtype)
            _copy(elements, firsts, stored, out, places)
            is_ended = stored < sizes
            end_places = (places + stored)[is_ended]
            if name in recipe.eos:
                out.reshape(-1)[end_places] = recipe.eos[name]
            else:
                out.reshape(-1)[end_places] = _last_values(elements, bounds, document_rows[is_ended])
            self._pad(out, places, sizes, recipe.pad.get(name, 0))
        return rows

    def _ids(self, name: str, places: Numbers, sizes: Numbers, shape: tuple[int, int], dtype: Any) -> NDArray[Any]:
        out = buffers.array(shape, dtype)
        length = self._recipe.length
        if name == POSITIONS:
            firsts = np.zeros_like(places)
        else:
            ranks = np.arange(1, len(places) + 1)
            firsts = ranks - np.maximum.accumulate(np.where(places % length, 0, ranks - 1))
        kernel.count_up(places, sizes, firsts, name == POSITIONS, out.itemsize, out.reshape(-1).view(np.uint8))
        self._pad(out, places, sizes, 0)
        return out

    def _pad(self, out: NDArray[Any], places: Numbers, sizes: Numbers, value: Any) -> None:
        if self._recipe.is_whole:
            ends = places + sizes
            gaps = np.append(places[1:], out.size)[: len(ends)] - ends
            _copy(np.full(gaps.max(initial=0), value, out.dtype), np.zeros_like(gaps), gaps, out, ends)

    def blocks(self) -> Numbers:
        return np.diff(self._rows.rows_before(self._base.blocks().cumsum()), prepend=0)


def _flat(values: Any) -> tuple[NDArray[Any], Numbers]:
    """The elements of all the values, and where each value starts among them."""
    if isinstance(values, Ragged):
        return values.elements, values.bounds
    return values.reshape(-1), np.arange(len(values) + 1) * values.shape[1]


def _last_values(elements: NDArray[Any], bounds: Numbers, documents: Numbers) -> NDArray[Any]:
    """The last element of each of these documents, or 0 for an empty one."""
    ends = bounds[documents + 1]
    has_any = ends > bounds[documents]
    values = np.zeros(len(documents), elements.dtype)
    values[has_any] = elements[ends[has_any] - 1]
    return values


def _copy(source: NDArray[Any], starts: Numbers, sizes: Numbers, out: NDArray[Any], places: Numbers) -> None:
    """Copy runs of elements from `starts` in `source` to `places` in the flat `out`."""
    slots = np.zeros((len(starts), 3), np.int64)
    slots[:, 0] = starts * out.itemsize
    slots[:, 1] = sizes * out.itemsize
    column = slots, np.append(places, 0) * out.itemsize, out.reshape(-1).view(np.uint8)
    kernel.gather_values([source.view(np.uint8).data], np.zeros_like(starts), False, (column,))
