"""The view of a slice, or of `Dataset.select`."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from xxhash import xxh3_64_hexdigest

from shardfmt.read.stored import Stored
from shardfmt.read.stores import Storage
from shardfmt.read.views.view import View
from shardfmt.storage.shards import Numbers


class Selected:
    """Some records of another view."""

    def __init__(self, base: View, chosen: range | Numbers) -> None:
        self._base, self._chosen, self.is_remote = base, chosen, base.is_remote

    def __len__(self) -> int:
        return len(self._chosen)

    def __repr__(self) -> str:
        return f"{self._base!r}[{self._chosen if isinstance(self._chosen, range) else 'selection ' + self.fingerprint}]"

    @cached_property
    def fingerprint(self) -> str:
        chosen = self._chosen
        text = repr(chosen) if isinstance(chosen, range) else xxh3_64_hexdigest(chosen.astype("<i8", copy=False).data)
        return xxh3_64_hexdigest(f"{self._base.fingerprint} {text}".encode())

    @property
    def stores(self) -> tuple[Stored, ...]:
        return self._base.stores

    @property
    def storage(self) -> Storage:
        return self._base.storage

    @property
    def run(self) -> range | None:
        if not isinstance(chosen := self._chosen, range) or (run := self._base.run) is None:
            return None
        return range(run.start + chosen.start * run.step, run.start + chosen.stop * run.step, chosen.step * run.step)

    def resolve(self, numbers: Numbers) -> Numbers:
        chosen = self._chosen
        return self._base.resolve(
            chosen.start + numbers * chosen.step if isinstance(chosen, range) else chosen[numbers]
        )

    def record(self, number: int, names: Sequence[str], verify: bool) -> dict[str, Any]:
        return self._base.record(int(self._chosen[number]), names, verify)

    def blocks(self) -> Numbers:
        chosen, ends = self._chosen, np.cumsum(self._base.blocks())
        if isinstance(chosen, range):  # By arithmetic: a slice may be too long to list.
            rising = chosen if chosen.step > 0 else chosen[::-1]
            below = np.clip(-((rising.start - ends) // rising.step), 0, len(rising))
            sizes: Numbers = np.diff(below, prepend=0)
            return sizes if chosen.step > 0 else sizes[::-1]
        changes = np.flatnonzero(np.diff(ends.searchsorted(chosen, "right"))) + 1
        return np.diff(changes, prepend=0, append=len(chosen))

    def close(self) -> None:
        self._base.close()
