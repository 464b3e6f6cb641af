"""The view of a slice, or of `Dataset.select`."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from xxhash import xxh3_64_hexdigest

from shardfmt.arrays import Numbers
from shardfmt.read.view import Renumbered, View


class Selected(Renumbered):
    """The `chosen` records of another view, in that order."""

    leaves_gaps = False  # Whether it only drops records, so that its neighbours need not have been neighbours before.

    def __init__(self, base: View, chosen: range | Numbers) -> None:
        super().__init__(base, len(chosen))
        self.chosen = chosen

    def __repr__(self) -> str:
        return f"{self.base!r}[{self.chosen if isinstance(self.chosen, range) else 'selection ' + self.fingerprint}]"

    @cached_property
    def fingerprint(self) -> str:
        return self.fingerprint_over(self.base.fingerprint)

    def fingerprint_over(self, base_fingerprint: str) -> str:
        chosen = self.chosen
        text = repr(chosen) if isinstance(chosen, range) else xxh3_64_hexdigest(chosen.astype("<i8", copy=False).data)
        return xxh3_64_hexdigest(f"{base_fingerprint} {text}".encode())

    def in_base(self, numbers: Numbers) -> Numbers:
        chosen = self.chosen
        return chosen.start + numbers * chosen.step if isinstance(chosen, range) else chosen[numbers]

    def record(self, number: int, names: Sequence[str], verify: bool) -> dict[str, Any]:
        return self.base.record(int(self.chosen[number]), names, verify)

    @property
    def resolved_range(self) -> range | None:
        chosen = self.chosen
        outer = self.base.resolved_range
        if not isinstance(chosen, range) or outer is None:
            return None
        start = outer.start + chosen.start * outer.step
        stop = outer.start + chosen.stop * outer.step
        return range(start, stop, chosen.step * outer.step)

    def blocks(self) -> Numbers:
        chosen = self.chosen
        block_ends = np.cumsum(self.base.blocks())
        if isinstance(chosen, range):  # By arithmetic: a slice may be too long to list.
            rising = chosen if chosen.step > 0 else chosen[::-1]
            chosen_before_end = np.clip(-((rising.start - block_ends) // rising.step), 0, len(rising))
            sizes: Numbers = np.diff(chosen_before_end, prepend=0)
            return sizes if chosen.step > 0 else sizes[::-1]
        changes = np.flatnonzero(np.diff(block_ends.searchsorted(chosen, "right"))) + 1
        return np.diff(changes, prepend=0, append=len(chosen))
