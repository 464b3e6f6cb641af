"""The view of `concat`: other views, one after another."""

from collections.abc import Sequence
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
from xxhash import xxh3_64_hexdigest

from shardfmt.read.stored import Stored
from shardfmt.read.stores import Storage, join
from shardfmt.read.views.view import View
from shardfmt.storage.shards import Numbers, grouped


class Joined:
    """Other views, one after another."""

    def __init__(self, parts: Sequence[View]) -> None:
        self._parts, self.is_remote = parts, any(part.is_remote for part in parts)
        self._bounds = np.cumsum([0, *map(len, parts)], dtype=np.int64)
        self._storage: Storage | None = None
        # Parts that choose from the same stores share their place, so joining a view with itself lists no shard twice.
        bases, runs, total = dict[tuple[Stored, ...], int](), [part.run for part in parts], 0
        for part in parts:
            if part.stores not in bases:
                bases[part.stores], total = total, total + sum(map(len, part.stores))
        self.stores = tuple(chain.from_iterable(bases))
        self._bases = np.array([bases[part.stores] for part in parts], np.int64)
        self._is_run = np.array([run is not None for run in runs])
        self._starts = np.array([run.start if run else 0 for run in runs], np.int64)
        self._steps = np.array([run.step if run and len(run) > 1 else 1 for run in runs], np.int64)
        in_place = self._is_run & (self._steps == 1) & (self._bases + self._starts == self._bounds[:-1])
        self.run = range(len(self)) if in_place.all() else None

    def __reduce__(self) -> tuple[Any, ...]:
        return Joined, (self._parts,)

    def __len__(self) -> int:
        return int(self._bounds[-1])

    def __repr__(self) -> str:
        return f"concat({list(self._parts)!r})"

    @cached_property
    def fingerprint(self) -> str:
        return xxh3_64_hexdigest("+".join(part.fingerprint for part in self._parts).encode())

    @property
    def storage(self) -> Storage:
        if (storage := self._storage) is None:
            storage = self._storage = join(self.stores)
        return storage

    def resolve(self, numbers: Numbers) -> Numbers:
        if self.run is not None:
            return numbers
        homes = self._bounds[1:].searchsorted(numbers, "right")
        inner = self._starts[homes] + (numbers - self._bounds[homes]) * self._steps[homes]
        others = np.flatnonzero(~self._is_run[homes])
        for home, rows in grouped(homes[others]):
            inner[others[rows]] = self._parts[home].resolve(inner[others[rows]])
        resolved: Numbers = self._bases[homes] + inner
        return resolved

    def record(self, number: int, names: Sequence[str], verify: bool) -> dict[str, Any]:
        home = int(self._bounds[1:].searchsorted(number, "right"))
        return self._parts[home].record(number - int(self._bounds[home]), names, verify)

    def blocks(self) -> Numbers:
        return np.concatenate([part.blocks() for part in self._parts])

    def close(self) -> None:
        for part in self._parts:
            part.close()
        self._storage = None
