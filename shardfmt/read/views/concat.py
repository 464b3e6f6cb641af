"""The view of `concat`: other views, one after another."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_hexdigest

from shardfmt.arrays import Numbers, bounds_of, rows_by_key, starts_of
from shardfmt.read.columns import Column, Columns, interleave
from shardfmt.read.stored import Stored, StoredTogether
from shardfmt.read.view import Portion, View


class _PartPlaces(NamedTuple):
    """Where each part's records lie among those of all the roots."""

    roots: tuple[View, ...]
    first_of_roots: Numbers  # Where the part's own roots begin.
    is_range: NDArray[np.bool_]
    starts: Numbers  # These two are 0 and 1 for a part that is no range of its roots.
    steps: Numbers


class _RootGroups(NamedTuple):
    """The roots, in groups that are each read at once."""

    groups: list[View]
    root_bounds: Numbers
    group_of_root: Numbers
    shifts: Numbers  # For each root, from a resolved number to that in its group.


class Concat(View):
    """A part that is itself a `Concat` is replaced by its parts, so `concat` in a loop does not nest."""

    parts: list[View]

    def __init__(self, parts: Sequence[View], fingerprint: str | None = None) -> None:
        self.parts = list(chain.from_iterable(part.parts if isinstance(part, Concat) else [part] for part in parts))
        super().__init__(self.parts, sum(map(len, parts)))
        self._fingerprint = fingerprint or xxh3_64_hexdigest("+".join(part.fingerprint for part in parts).encode())

    @property
    def fingerprint(self) -> str:
        return self._fingerprint

    def __reduce__(self) -> tuple[Any, ...]:
        return Concat, (self.parts, self.fingerprint)

    def __repr__(self) -> str:
        return f"concat({self.parts!r})"

    @cached_property
    def bounds(self) -> Numbers:
        return bounds_of([len(part) for part in self.parts])

    @cached_property
    def _places(self) -> _PartPlaces:
        # Parts with the same roots share them, so joining a view with itself lists no shard twice.
        first_of_roots: dict[tuple[View, ...], int] = {}
        total = 0
        for part in self.parts:
            if part.roots not in first_of_roots:
                first_of_roots[part.roots] = total
                total += sum(map(len, part.roots))
        ranges = [part.resolved_range for part in self.parts]
        return _PartPlaces(
            roots=tuple(chain.from_iterable(first_of_roots)),
            first_of_roots=np.array([first_of_roots[part.roots] for part in self.parts], np.int64),
            is_range=np.array([each is not None for each in ranges]),
            starts=np.array([each.start if each else 0 for each in ranges], np.int64),
            steps=np.array([each.step if each and len(each) > 1 else 1 for each in ranges], np.int64),
        )

    @property
    def roots(self) -> tuple[View, ...]:
        return self._places.roots

    @cached_property
    def resolved_range(self) -> range | None:
        places = self._places
        is_in_place = places.first_of_roots + places.starts == self.bounds[:-1]
        return range(len(self)) if (places.is_range & (places.steps == 1) & is_in_place).all() else None

    def resolve(self, numbers: Numbers) -> Numbers:
        if self.resolved_range is not None:
            return numbers
        places = self._places
        parts = self.bounds[1:].searchsorted(numbers, "right")
        in_roots = places.starts[parts] + (numbers - self.bounds[parts]) * places.steps[parts]
        unresolved = np.flatnonzero(~places.is_range[parts])
        for part, rows in rows_by_key(parts[unresolved]):
            in_roots[unresolved[rows]] = self.parts[part].resolve(in_roots[unresolved[rows]])
        resolved: Numbers = places.first_of_roots[parts] + in_roots
        return resolved

    @cached_property
    def _root_groups(self) -> _RootGroups:
        """Local data sets of one layout make one group. A remote one is alone, because it manages its own cache."""
        roots = self.roots
        members: dict[Hashable, list[int]] = {}
        for number, root in enumerate(roots):
            kind = root.index.layout if isinstance(root, Stored) and not root.is_remote else number
            members.setdefault(kind, []).append(number)
        root_bounds = bounds_of([len(root) for root in roots])
        groups: list[View] = []
        group_of_root = np.zeros(len(roots), np.int64)
        shifts = np.zeros(len(roots), np.int64)
        for numbers in members.values():
            group_of_root[numbers] = len(groups)
            shifts[numbers] = starts_of(np.diff(root_bounds)[numbers]) - root_bounds[numbers]
            group = [roots[number] for number in numbers]
            stored = [root for root in group if isinstance(root, Stored)]
            groups.append(StoredTogether(stored) if len(group) > 1 else group[0])
        return _RootGroups(groups, root_bounds, group_of_root, shifts)

    def _by_group(self, numbers: Numbers) -> Iterator[tuple[View, NDArray[np.intp], Numbers]]:
        """Each group that has some of these records, their rows, and their numbers in the group."""
        groups, root_bounds, group_of_root, shifts = self._root_groups
        resolved = self.resolve(numbers)
        roots = root_bounds[1:].searchsorted(resolved, "right")
        in_groups = resolved + shifts[roots]
        for group, rows in rows_by_key(group_of_root[roots]):
            yield groups[group], rows, in_groups[rows]

    def read(self, numbers: Numbers, names: Sequence[str], verify: bool) -> Columns:
        groups = self._root_groups.groups
        if len(groups) == 1 or not len(numbers):
            return groups[0].read(self.resolve(numbers), names, verify)
        return interleave([(rows, group.read(ours, names, verify)) for group, rows, ours in self._by_group(numbers)])

    def portions(self, numbers: Numbers, names: Sequence[str]) -> Sequence[Portion]:
        return [Portion(group, ours, names) for group, _, ours in self._by_group(numbers)]

    def record(self, number: int, names: Sequence[str], verify: bool) -> dict[str, Any]:
        part = int(self.bounds[1:].searchsorted(number, "right"))
        return self.parts[part].record(number - int(self.bounds[part]), names, verify)

    def blocks(self) -> Numbers:
        return np.concatenate([part.blocks() for part in self.parts])

    def close(self) -> None:
        super().close()
        vars(self).pop("_root_groups", None)  # They hold the parts' open shards.


class SourceColumn(View):
    """The field `__source__` of a `concat` with named parts: the number of each record's part, by arithmetic."""

    def __init__(self, named_parts: Mapping[str, View]) -> None:
        self.named_parts = named_parts
        self.bounds = bounds_of([len(part) for part in named_parts.values()])
        self._fingerprint = xxh3_64_hexdigest(ascii([list(named_parts), self.bounds.tolist()]).encode())
        super().__init__((), int(self.bounds[-1]))

    @property
    def fingerprint(self) -> str:
        return self._fingerprint

    def __repr__(self) -> str:
        return f"names {list(self.named_parts)}"

    def read(self, numbers: Numbers, names: Sequence[str], verify: bool) -> Columns:
        return {name: Column(self.bounds[1:].searchsorted(numbers, "right"), None) for name in names}

    def record(self, number: int, names: Sequence[str], verify: bool) -> dict[str, Any]:
        return dict.fromkeys(names, int(self.bounds[1:].searchsorted(number, "right")))
