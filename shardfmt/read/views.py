"""Views: data sets that renumber the records of others."""

from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate, chain
from typing import Any, Protocol

import numpy as np
from xxhash import xxh3_64_hexdigest

from shardfmt.order import derive_key, split_points
from shardfmt.read.columns import Column
from shardfmt.read.stored import Stored
from shardfmt.read.stores import Storage, join
from shardfmt.storage.shards import Numbers, grouped

_PIECE = 2**16


class View(Protocol):
    """Records numbered from 0. Callers pass only numbers that exist."""

    @property
    def fingerprint(self) -> str:
        """Stands for the records and their order."""

    @property
    def is_remote(self) -> bool:
        """Whether any of them may lie in an object store."""

    @property
    def stores(self) -> tuple[Stored, ...]:
        """The data sets that it chooses from."""

    @property
    def storage(self) -> Storage:
        """The records of `stores`, one data set after another."""

    @property
    def run(self) -> range | None:
        """What `resolve` gives for all the records, if that is known to be a range."""

    def __len__(self) -> int: ...

    def resolve(self, numbers: Numbers) -> Numbers:
        """The numbers of these records in `storage`."""

    def record(self, number: int, names: Sequence[str], verify: bool) -> dict[str, Any]: ...

    def blocks(self) -> Numbers:
        """The lengths of the runs of records that lie in one shard."""

    def close(self) -> None: ...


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
                points = split_points(start, len(piece), key)
                homes[slice(piece.start, piece.stop) if isinstance(piece, range) else piece] = limits.searchsorted(
                    points, "right"
                )
        wanted = range(len(self._fractions)) if only is None else [only]
        return [_Part(self._base, np.flatnonzero(homes == number), self, number) for number in wanted]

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


class _Part(Selected):
    """Pickles as its recipe, and not as its indices."""

    def __init__(self, base: View, chosen: Numbers, split: Split, number: int) -> None:
        super().__init__(base, chosen)
        self._recipe = split, number

    def __reduce__(self) -> tuple[Any, ...]:
        return Split.part, self._recipe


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


def whole_column(view: View, name: str, verify: bool) -> Column:
    """One field of every record, as an array or a list."""
    return view.storage.read(view.resolve(np.arange(len(view), dtype=np.int64)), [name], verify)[name].unpacked()
