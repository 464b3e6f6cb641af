"""The views of `Dataset.split`."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from shardfmt.order.keys import derive_key
from shardfmt.order.splits import split_points
from shardfmt.read.views.selected import Selected
from shardfmt.read.views.view import View, whole_column
from shardfmt.storage.shards import Numbers

_PIECE = 2**16


class Split:
    """The recipe of a split."""

    def __init__(self, base: View, fractions: list[float], seed: int, stratify: str | None, verify: bool) -> None:
        self._base, self._fractions, self._seed, self._stratify, self._verify = base, fractions, seed, stratify, verify

    def parts(self, only: int | None = None) -> list[Selected]:
        homes = np.empty(len(self._base), np.min_scalar_type(len(self._fractions)))
        limits = np.array([int(total * 2**53) for total in accumulate(self._fractions[:-1])], np.uint64)
        for stratum, members in enumerate(self._strata()):
            key = derive_key("split", self._seed, stratum)
            for start in range(0, len(members), _PIECE):
                piece = members[start : start + _PIECE]
                rows = slice(piece.start, piece.stop) if isinstance(piece, range) else piece
                homes[rows] = limits.searchsorted(split_points(start, len(piece), key), "right")
        wanted = range(len(self._fractions)) if only is None else [only]
        return [_SplitPart(self._base, np.flatnonzero(homes == number), self, number) for number in wanted]

    def _strata(self) -> Sequence[range | Numbers]:
        """The records of each value, in the order in which the values first appear."""
        if self._stratify is None:
            return [range(len(self._base))]
        values, present = whole_column(self._base, self._stratify, self._verify)
        if isinstance(values, list):
            seen: dict[Any, int] = {}
            values = np.array([seen.setdefault(value, len(seen)) for value in values], np.int64)
        codes = np.unique(values.view(f"u{values.itemsize}"), return_inverse=True)[1]
        if present is not None:
            codes[~present] = -1
        by_code = np.argsort(codes, kind="stable")
        groups = np.split(by_code, np.flatnonzero(np.diff(codes[by_code])) + 1) if len(codes) else []
        return sorted(groups, key=lambda group: group[0])

    def part(self, number: int) -> Selected:
        return self.parts(only=number)[0]


class _SplitPart(Selected):
    """Pickles as its recipe, and not as its indices."""

    def __init__(self, base: View, chosen: Numbers, split: Split, number: int) -> None:
        super().__init__(base, chosen)
        self._recipe = split, number

    def __reduce__(self) -> tuple[Any, ...]:
        return Split.part, self._recipe
