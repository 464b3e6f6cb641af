"""The view of a slice, or of `Dataset.select`."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from xxhash import xxh3_64_hexdigest

from shardfmt.read.stores import RecordStore, Storage
from shardfmt.read.views.view import View
from shardfmt.storage.shards import Numbers


class Selected:
    """Some records of another view."""

    leaves_gaps = False  # Whether it only drops records, so that its neighbours need not have been neighbours before.

    def __init__(self, base: View, chosen: range | Numbers) -> None:
        self.base, self.chosen, self.is_remote = base, chosen, base.is_remote

    def __len__(self) -> int:
        return len(self.chosen)

    def __repr__(self) -> str:
        return f"{self.base!r}[{self.chosen if isinstance(self.chosen, range) else 'selection ' + self.fingerprint}]"

    @cached_property
    def fingerprint(self) -> str:
        return self.fingerprint_over(self.base.fingerprint)

    def fingerprint_over(self, base: str) -> str:
        chosen = self.chosen
        text = repr(chosen) if isinstance(chosen, range) else xxh3_64_hexdigest(chosen.astype("<i8", copy=False).data)
        return xxh3_64_hexdigest(f"{base} {text}".encode())

    @property
    def stores(self) -> tuple[RecordStore, ...]:
        return self.base.stores

    @property
    def storage(self) -> Storage:
        return self.base.storage

    @property
    def run(self) -> range | None:
        if not isinstance(chosen := self.chosen, range) or (run := self.base.run) is None:
            return None
        return range(run.start + chosen.start * run.step, run.start + chosen.stop * run.step, chosen.step * run.step)

    def in_base(self, numbers: Numbers) -> Numbers:
        chosen = self.chosen
        return chosen.start + numbers * chosen.step if isinstance(chosen, range) else chosen[numbers]

    def resolve(self, numbers: Numbers) -> Numbers:
        return self.base.resolve(self.in_base(numbers))

    def record(self, number: int, names: Sequence[str], verify: bool) -> dict[str, Any]:
        return self.base.record(int(self.chosen[number]), names, verify)

    def blocks(self) -> Numbers:
        chosen, ends = self.chosen, np.cumsum(self.base.blocks())
        if isinstance(chosen, range):  # By arithmetic: a slice may be too long to list.
            rising = chosen if chosen.step > 0 else chosen[::-1]
            below = np.clip(-((rising.start - ends) // rising.step), 0, len(rising))
            sizes: Numbers = np.diff(below, prepend=0)
            return sizes if chosen.step > 0 else sizes[::-1]
        changes = np.flatnonzero(np.diff(ends.searchsorted(chosen, "right"))) + 1
        return np.diff(changes, prepend=0, append=len(chosen))

    def close(self) -> None:
        self.base.close()
