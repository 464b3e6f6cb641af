"""The view of `concat`: other views, one after another."""

from collections.abc import Sequence
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_hexdigest

from shardfmt.read.stores import RecordStore, Storage, join
from shardfmt.read.views.view import View
from shardfmt.storage.shards import Numbers, grouped


class _Places(NamedTuple):
    """For each part: where its stores begin in ours and, if it is a range of their records, its start and step."""

    stores: tuple[RecordStore, ...]
    bounds: Numbers
    bases: Numbers
    is_run: NDArray[np.bool_]
    starts: Numbers
    steps: Numbers


class Joined:
    """A part that is itself joined is replaced by its parts, so `concat` in a loop does not nest."""

    parts: list[View]

    def __init__(self, parts: Sequence[View], fingerprint: str | None = None) -> None:
        self.parts = list(chain.from_iterable(part.parts if isinstance(part, Joined) else [part] for part in parts))
        self.is_remote, self._size = any(part.is_remote for part in parts), sum(map(len, parts))
        self.fingerprint = fingerprint or xxh3_64_hexdigest("+".join(part.fingerprint for part in parts).encode())
        self._storage: Storage | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Joined, (self.parts, self.fingerprint)

    def __len__(self) -> int:
        return self._size

    def __repr__(self) -> str:
        return f"concat({self.parts!r})"

    @cached_property
    def _places(self) -> _Places:
        # Parts that choose from the same stores share their place, so joining a view with itself lists no shard twice.
        bases, runs, total = dict[tuple[RecordStore, ...], int](), [part.run for part in self.parts], 0
        for part in self.parts:
            if part.stores not in bases:
                bases[part.stores], total = total, total + sum(map(len, part.stores))
        return _Places(
            tuple(chain.from_iterable(bases)),
            np.cumsum([0, *map(len, self.parts)], dtype=np.int64),
            np.array([bases[part.stores] for part in self.parts], np.int64),
            np.array([run is not None for run in runs]),
            np.array([run.start if run else 0 for run in runs], np.int64),
            np.array([run.step if run and len(run) > 1 else 1 for run in runs], np.int64),
        )

    @property
    def stores(self) -> tuple[RecordStore, ...]:
        return self._places.stores

    @cached_property
    def run(self) -> range | None:
        _, bounds, bases, is_run, starts, steps = self._places
        return range(len(self)) if (is_run & (steps == 1) & (bases + starts == bounds[:-1])).all() else None

    @property
    def storage(self) -> Storage:
        if (storage := self._storage) is None:
            storage = self._storage = join(self.stores)
        return storage

    def resolve(self, numbers: Numbers) -> Numbers:
        if self.run is not None:
            return numbers
        _, bounds, bases, is_run, starts, steps = self._places
        homes = bounds[1:].searchsorted(numbers, "right")
        inner = starts[homes] + (numbers - bounds[homes]) * steps[homes]
        others = np.flatnonzero(~is_run[homes])
        for home, rows in grouped(homes[others]):
            inner[others[rows]] = self.parts[home].resolve(inner[others[rows]])
        resolved: Numbers = bases[homes] + inner
        return resolved

    def record(self, number: int, names: Sequence[str], verify: bool) -> dict[str, Any]:
        bounds = self._places.bounds
        home = int(bounds[1:].searchsorted(number, "right"))
        return self.parts[home].record(number - int(bounds[home]), names, verify)

    def blocks(self) -> Numbers:
        return np.concatenate([part.blocks() for part in self.parts])

    def close(self) -> None:
        for part in self.parts:
            part.close()
        self._storage = None
