"""Views: data sets that renumber the records of others."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_hexdigest

from shardfmt.order import derive_key, split_points
from shardfmt.read.columns import Columns, interleave
from shardfmt.read.stored import Stored

Numbers = NDArray[np.int64]

_PIECE = 2**16


class View(Protocol):
    """Records numbered from 0. Callers pass only numbers that exist."""

    @property
    def fingerprint(self) -> str:
        """Stands for the records and their order."""

    @property
    def is_remote(self) -> bool:
        """Whether any of them may lie in an object store."""

    def __len__(self) -> int: ...

    def record(self, number: int, names: Sequence[str], verify: bool) -> dict[str, Any]: ...

    def read(self, numbers: Numbers, names: Sequence[str], verify: bool) -> Columns: ...

    def origins(self, numbers: Numbers) -> Iterator[tuple[Stored, Numbers]]:
        """Where these records are stored, in no particular order."""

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

    def _inner(self, numbers: Numbers) -> Numbers:
        chosen = self._chosen
        return chosen.start + numbers * chosen.step if isinstance(chosen, range) else chosen[numbers]

    def record(self, number: int, names: Sequence[str], verify: bool) -> dict[str, Any]:
        return self._base.record(int(self._chosen[number]), names, verify)

    def read(self, numbers: Numbers, names: Sequence[str], verify: bool) -> Columns:
        return self._base.read(self._inner(numbers), names, verify)

    def origins(self, numbers: Numbers) -> Iterator[tuple[Stored, Numbers]]:
        return self._base.origins(self._inner(numbers))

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
        everything = np.arange(len(self._base), dtype=np.int64)
        values, present = self._base.read(everything, [self._stratify], self._verify)[self._stratify]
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

    def __len__(self) -> int:
        return int(self._bounds[-1])

    def __repr__(self) -> str:
        return f"concat({list(self._parts)!r})"

    @cached_property
    def fingerprint(self) -> str:
        return xxh3_64_hexdigest("+".join(part.fingerprint for part in self._parts).encode())

    def _shares(self, numbers: Numbers) -> Iterator[tuple[View, NDArray[np.intp], Numbers]]:
        """Each part that has some of `numbers`, their rows, and their numbers in the part."""
        homes = self._bounds[1:].searchsorted(numbers, "right")
        for home in np.unique(homes).tolist() or [0]:
            rows = np.flatnonzero(homes == home)
            yield self._parts[home], rows, numbers[rows] - self._bounds[home]

    def record(self, number: int, names: Sequence[str], verify: bool) -> dict[str, Any]:
        home = int(self._bounds[1:].searchsorted(number, "right"))
        return self._parts[home].record(number - int(self._bounds[home]), names, verify)

    def read(self, numbers: Numbers, names: Sequence[str], verify: bool) -> Columns:
        shares = list(self._shares(numbers))
        found = [part.read(inner, names, verify) for part, _, inner in shares]
        if len(found) == 1:
            return found[0]
        order = np.argsort(np.concatenate([rows for _, rows, _ in shares]))
        return {name: interleave([columns[name] for columns in found], order) for name in names}

    def origins(self, numbers: Numbers) -> Iterator[tuple[Stored, Numbers]]:
        for part, _, inner in self._shares(numbers):
            yield from part.origins(inner)

    def blocks(self) -> Numbers:
        return np.concatenate([part.blocks() for part in self._parts])

    def close(self) -> None:
        for part in self._parts:
            part.close()
