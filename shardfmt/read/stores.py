"""The stored records that lie beneath a view, which may belong to many data sets."""

from collections.abc import Hashable, Iterator, Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from shardfmt.format.layout import Layout
from shardfmt.read.columns import Columns, interleave
from shardfmt.read.gather import Gather
from shardfmt.read.stored import Origin, Stored
from shardfmt.storage.shards import JoinedShards, Numbers, grouped


class Storage(Protocol):
    """The records of one or more data sets, numbered straight through. Callers pass only numbers that exist."""

    def read(self, numbers: Numbers, names: Sequence[str], verify: bool) -> Columns:
        """Every array is fresh and writable."""

    def advise(self, numbers: Numbers, names: Sequence[str]) -> None:
        """Have the disk start on what `read` will need."""

    def origins(self, numbers: Numbers, names: Sequence[str]) -> Iterator[Origin]:
        """What `read` would take from each stored data set."""


class RecordStore(Storage, Protocol):
    """A stored data set, or a view that makes its own columns."""

    @property
    def layout(self) -> Layout | None:
        """Only if it is stored on this machine, and so can be gathered together with others of that layout."""

    @property
    def beneath(self) -> tuple[Stored, ...]: ...

    def __len__(self) -> int: ...


class _InSequence:
    """Data sets, one after another."""

    def __init__(self, stores: Sequence[RecordStore]) -> None:
        self._stores = stores
        self._bounds = np.cumsum([0, *map(len, stores)], dtype=np.int64)

    def origins(self, numbers: Numbers, names: Sequence[str]) -> Iterator[Origin]:
        for home, rows in grouped(self._bounds[1:].searchsorted(numbers, "right")):
            yield from self._stores[home].origins(numbers[rows] - self._bounds[home], names)


class _Alike(_InSequence):
    """Local data sets with one layout. A batch is one gather, however many of them it touches."""

    def __init__(self, stores: Sequence[Stored]) -> None:
        super().__init__(stores)
        self._shards, self._members = JoinedShards([stored.shards for stored in stores]), stores[0].members

    def read(self, numbers: Numbers, names: Sequence[str], verify: bool) -> Columns:
        return Gather(self._shards, numbers, verify).columns(self._members(names))

    def advise(self, numbers: Numbers, names: Sequence[str]) -> None:
        Gather(self._shards, numbers, verify=False).advise(self._members(names))


class _Unlike(_InSequence):
    """Data sets that are read in groups, whose columns are then interleaved."""

    def __init__(self, stores: Sequence[RecordStore], groups: Sequence[list[int]]) -> None:
        super().__init__(stores)
        self._groups = [join([stores[place] for place in group]) for group in groups]
        self._group_of, self._shifts = np.zeros((2, len(stores)), np.int64)
        for number, group in enumerate(groups):
            sizes = np.diff(self._bounds)[group]
            self._group_of[group], self._shifts[group] = number, sizes.cumsum() - sizes - self._bounds[group]

    def _shares(self, numbers: Numbers) -> Iterator[tuple[Storage, NDArray[np.intp], Numbers]]:
        """Each group that has some of `numbers`, their rows, and their numbers in the group."""
        homes = self._bounds[1:].searchsorted(numbers, "right")
        inner = numbers + self._shifts[homes]
        return ((self._groups[group], rows, inner[rows]) for group, rows in grouped(self._group_of[homes]))

    def read(self, numbers: Numbers, names: Sequence[str], verify: bool) -> Columns:
        shares = [(rows, group.read(inner, names, verify)) for group, rows, inner in self._shares(numbers)]
        return interleave(shares) if shares else self._groups[0].read(numbers, names, verify)

    def advise(self, numbers: Numbers, names: Sequence[str]) -> None:
        for group, _, inner in self._shares(numbers):
            group.advise(inner, names)


def join(stores: Sequence[RecordStore]) -> Storage:
    """`stores`, one after another. Each remote one is read on its own, because it manages its own cache."""
    groups: dict[Hashable, list[int]] = {}
    for place, store in enumerate(stores):
        groups.setdefault(store.layout or place, []).append(place)
    if len(groups) > 1:
        return _Unlike(stores, list(groups.values()))
    return _Alike([store.beneath[0] for store in stores]) if len(stores) > 1 else stores[0]
