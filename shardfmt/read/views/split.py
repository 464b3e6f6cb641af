"""The views of `Dataset.split`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardfmt.order.keys import derive_key
from shardfmt.order.lanes import counted
from shardfmt.order.splits import key_points, split_points
from shardfmt.read.views.selected import Selected
from shardfmt.read.views.view import View, read_from, whole_column
from shardfmt.storage.shards import Numbers, grouped
from shardfmt.storage.shared import Shared

_PIECE = 2**16

Points = Iterator[tuple[slice | Numbers, NDArray[np.uint64]]]  # Some records, and the point of each.


@dataclass
class Split:
    """The recipe of a split. `classes` are those of the field `key`, if that is a label."""

    base: View
    fractions: list[float]
    seed: int
    stratify: str | None
    key: str | None
    classes: Sequence[str]
    verify: bool

    def parts(self, only: int | None = None) -> list[Selected]:
        homes = np.empty(len(self.base), np.min_scalar_type(len(self.fractions)))
        limits = np.array([int(total * 2**53) for total in accumulate(self.fractions[:-1])], np.uint64)
        for records, points in self._by_number() if self.key is None else self._by_key(self.key):
            homes[records] = limits.searchsorted(points, "right")
        wanted = range(len(self.fractions)) if only is None else [only]
        return [_SplitPart(self, number, Shared(np.flatnonzero(homes == number))) for number in wanted]

    def _by_number(self) -> Points:
        members, sizes = (None, np.array([len(self.base)])) if self.stratify is None else self._strata(self.stratify)
        strata, pieces = counted(-(-sizes // _PIECE))
        counts = np.minimum(_PIECE, sizes[strata] - pieces * _PIECE)
        keys = np.array([derive_key("split", self.seed, stratum) for stratum in strata.tolist()], np.uint64)
        firsts = counts.cumsum() - counts
        for _, some in grouped(firsts // _PIECE):
            rows = slice(firsts[some[0]], firsts[some[-1]] + counts[some[-1]])
            points = split_points(pieces[some] * _PIECE, counts[some], keys[some])
            yield rows if members is None else members[rows], points

    def _strata(self, name: str) -> tuple[Numbers, Numbers]:
        """The records of each value end to end, and their counts, in the order in which the values first appear."""
        values, present = whole_column(self.base, name, self.verify)
        if isinstance(values, list):
            seen: dict[Any, int] = {}
            values = np.array([seen.setdefault(value, len(seen)) for value in values], np.int64)
        codes = np.unique(values.view(f"u{values.itemsize}"), return_inverse=True)[1]
        if present is not None:
            codes[~present] = -1
        _, firsts, codes, sizes = np.unique(codes, return_index=True, return_inverse=True, return_counts=True)
        return firsts[codes].argsort(kind="stable"), sizes[firsts.argsort()]

    def _by_key(self, name: str) -> Points:
        for start in range(0, len(self.base), _PIECE):
            numbers = np.arange(start, min(start + _PIECE, len(self.base)))
            values, present = read_from(self.base, numbers, [name], self.verify)[name].unpacked()
            if not isinstance(values, list):
                values = [self.classes[value] if self.classes else str(value) for value in values.tolist()]
            for row in () if present is None else np.flatnonzero(~present):
                values[row] = ""
            yield numbers, key_points((key.encode() if isinstance(key, str) else key for key in values), self.seed)


class _SplitPart(Selected):
    """Pickles as its recipe, which is followed again only where the shared indices are gone."""

    def __init__(self, split: Split, number: int, chosen: Shared) -> None:
        super().__init__(split.base, chosen.array)
        self._recipe = split, number, chosen

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, self._recipe


def _restored(split: Split, number: int, chosen: Shared | None) -> Selected:
    return _SplitPart(split, number, chosen) if chosen else split.parts(only=number)[0]
