"""The groups of a mixture: which records each one has, and its weight."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property

import numpy as np

from shardfmt.arrays import Numbers, starts_of
from shardfmt.errors import UsageError, listing
from shardfmt.sampling.epoch import Population


class Groups(ABC):
    """Within a group, records are numbered from 0 in the order of the data set."""

    def __init__(self, names: Sequence[str], sizes: Numbers) -> None:
        self.names = names
        self.sizes = sizes
        self.numbers = {name: number for number, name in enumerate(names)}
        self._starts = starts_of(sizes)

    @abstractmethod
    def records(self, groups: Numbers, numbers_in_group: Numbers) -> Numbers:
        """The numbers of these records in the whole data set."""

    @abstractmethod
    def find(self, record: int) -> tuple[int, int]:
        """A record's group, and its number there."""

    @property
    @abstractmethod
    def blocks(self) -> list[Numbers]:
        """For each group, the lengths of its runs of records that lie in one block. None is 0."""

    @property
    @abstractmethod
    def fingerprints(self) -> list[str]:
        """Each identifies one group's records, whatever other groups there are."""

    def has_records(self, name: str) -> bool:
        return name in self.numbers and bool(self.sizes[self.numbers[name]])

    def shares(self, weights: Mapping[str, float] | None) -> dict[str, float]:
        """The positive weights, sorted by name. If none are given, each group that has records gets the same."""
        with_records = [name for name, size in zip(self.names, self.sizes, strict=True) if size]
        if not with_records:
            raise UsageError("The data set has no records to mix.")
        if weights is None:
            weights = dict.fromkeys(with_records, 1.0)
        if unknown := [name for name in weights if name not in self.numbers]:
            raise UsageError(f"weights names {listing(unknown)}, but the groups are {listing(self.names)}.")
        if unnamed := [name for name in with_records if name not in weights]:
            raise UsageError(
                f"weights has no share for {listing(unnamed)}. Give every group a weight; 0 leaves one out."
            )
        shares = {name: weight for name, weight in sorted(weights.items()) if weight}
        if empty := [name for name in shares if not self.has_records(name)]:
            raise UsageError(f"weights gives a share to {listing(empty)}, which has no records. Give it weight 0.")
        return shares


class PartGroups(Groups):
    """The parts of a named `concat`. They are ranges, which need no scan and no memory."""

    def __init__(self, parts: Mapping[str, Population]) -> None:
        super().__init__(list(parts), np.array([len(part) for part in parts.values()], np.int64))
        self._parts = list(parts.values())

    def records(self, groups: Numbers, numbers_in_group: Numbers) -> Numbers:
        records: Numbers = self._starts.take(groups) + numbers_in_group
        return records

    def find(self, record: int) -> tuple[int, int]:
        group = int(self._starts.searchsorted(record, "right")) - 1
        return group, record - int(self._starts[group])

    @cached_property
    def blocks(self) -> list[Numbers]:
        all_sizes = [part.blocks() for part in self._parts]
        return [sizes[sizes > 0] for sizes in all_sizes]

    @cached_property
    def fingerprints(self) -> list[str]:
        return [part.fingerprint for part in self._parts]


class LabelGroups(Groups):
    """The classes of a label field. `identify` gives the fingerprint of some records, by where they are stored."""

    def __init__(
        self, names: Sequence[str], labels: Numbers, population: Population, identify: Callable[[Numbers], str]
    ) -> None:
        super().__init__(names, np.bincount(labels, minlength=len(names)))
        self._population = population
        self._identify = identify
        self._labels = labels.astype(np.min_scalar_type(len(names)))
        self._members = self._labels.argsort(kind="stable")  # The records, group by group.

    def records(self, groups: Numbers, numbers_in_group: Numbers) -> Numbers:
        records: Numbers = self._members.take(self._starts.take(groups) + numbers_in_group)
        return records

    def find(self, record: int) -> tuple[int, int]:
        group = int(self._labels[record])
        return group, int(self._members_of(group).searchsorted(record))

    def _members_of(self, group: int) -> Numbers:
        return self._members[self._starts[group] :][: self.sizes[group]]

    @cached_property
    def blocks(self) -> list[Numbers]:
        # A run begins wherever the block or the group changes.
        block_numbers = self._population.blocks().cumsum().searchsorted(self._members, "right")
        begins_run = np.diff(block_numbers, prepend=-1) != 0
        begins_run[self._starts[self.sizes > 0]] = True
        run_starts = np.flatnonzero(begins_run)
        run_lengths = np.diff(run_starts, append=len(self._members))
        return np.split(run_lengths, run_starts.searchsorted(self._starts[1:]))

    @cached_property
    def fingerprints(self) -> list[str]:
        return [self._identify(self._members_of(group)) for group in range(len(self.names))]
