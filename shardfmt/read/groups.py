"""The groups of a mixture: which records each one has."""

import math
import numbers
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
from xxhash import xxh3_64_hexdigest

from shardfmt.errors import UsageError, listing, quote
from shardfmt.read.reader import Reader
from shardfmt.read.views.source import SOURCE, SourceColumn
from shardfmt.read.views.view import whole_column
from shardfmt.read.views.with_columns import WithColumns
from shardfmt.storage.shards import Numbers


def checked_weights(given: object) -> dict[str, float]:
    """A user's `weights`, with names as text."""
    if not isinstance(given, Mapping):
        raise UsageError(f'weights must be a dict such as {{"web": 0.7, "code": 0.3}}, found {given!r}.')
    for name, weight in given.items():
        if not isinstance(weight, numbers.Real) or not 0 <= float(weight) < math.inf:
            raise UsageError(f"The weight of {quote(name)} must be a number of at least 0, found {weight!r}.")
    if not any(given.values()):
        raise UsageError(f"weights must be above 0 for at least one group, found {given!r}.")
    return {str(name): float(weight) for name, weight in given.items()}


class Groups:
    """The classes of a label field. Within a group, records are numbered from 0 in the view's order.

    The parts of a named `concat` are ranges, which need no scan and no memory. Any other field is read once.
    """

    def __init__(self, reader: Reader, name: str, option: str = "mix_by") -> None:
        self._view = view = reader.view
        field = reader.known.get(name)
        if field is None and name == SOURCE:
            raise UsageError(
                f'A mixture needs groups. Name them with concat({{"web": ..., "code": ...}}), or with {option}=.'
            )
        if (field := field or reader.field(name)).meaning != "label" or field.shape:
            raise UsageError(
                f"{option} needs a field of single labels, but {quote(name)} is {field}. Pack it as label."
            )
        column = view.added.get(name) if isinstance(view, WithColumns) else None
        self.names: Sequence[str] = reader.classes.get(name, ())
        self._parts = list(column.named.values()) if isinstance(column, SourceColumn) else []
        self._members: Numbers | None = None
        if self._parts:
            self.sizes = np.array(list(map(len, self._parts)), np.int64)
        else:
            self._labels, present = whole_column(view, name, reader.verify)
            if present is not None and not present.all():
                raise UsageError(
                    f"{option}: {np.count_nonzero(~present):,} records have no {quote(name)}. Filter them out."
                )
            if not self.names:
                found, self._labels = np.unique(self._labels, return_inverse=True)
                self.names = list(map(str, found.tolist()))
            self.sizes = np.bincount(self._labels, minlength=len(self.names))
            self._labels = self._labels.astype(np.min_scalar_type(len(self.names)))
            self._members = self._labels.argsort(kind="stable")
        self._starts = self.sizes.cumsum() - self.sizes
        self.numbers = {name: number for number, name in enumerate(self.names)}

    def records(self, groups: Numbers, inner: Numbers) -> Numbers:
        """The view's numbers of records, from their numbers within their groups."""
        places: Numbers = self._starts.take(groups) + inner
        return places if self._members is None else self._members.take(places)

    def find(self, record: int) -> tuple[int, int]:
        """A record's group, and its number there."""
        if self._members is None:
            group = int(self._starts.searchsorted(record, "right")) - 1
            return group, record - int(self._starts[group])
        return (group := int(self._labels[record])), int(self._of(group).searchsorted(record))

    def _of(self, group: int) -> Numbers:
        assert self._members is not None
        return self._members[self._starts[group] :][: self.sizes[group]]

    @cached_property
    def blocks(self) -> list[Numbers]:
        """For each group, the lengths of its runs of records that lie in one block."""
        if self._members is None:
            all_sizes = [part.blocks() for part in self._parts]
            return [sizes[sizes > 0] for sizes in all_sizes]
        # The members lie group by group, so a run begins wherever the block or the group changes.
        block_numbers = self._view.blocks().cumsum().searchsorted(self._members, "right")
        begins_run = np.diff(block_numbers, prepend=-1) != 0
        begins_run[self._starts[self.sizes > 0]] = True
        run_starts = np.flatnonzero(begins_run)
        run_lengths = np.diff(run_starts, append=len(self._members))
        return np.split(run_lengths, run_starts.searchsorted(self._starts[1:]))

    @cached_property
    def fingerprints(self) -> list[str]:
        """Each identifies one group's records, whatever other groups there are."""
        if self._parts:
            return [part.fingerprint for part in self._parts]
        view = self._view.base if isinstance(self._view, WithColumns) else self._view
        stores = " ".join(getattr(store, "fingerprint", "") for store in view.stores).encode()
        members = (view.resolve(self._of(group)).astype("<i8") for group in range(len(self.names)))
        return [xxh3_64_hexdigest(stores + each.tobytes()) for each in members]

    def weights(self, given: Mapping[str, float] | None) -> dict[str, float]:
        """The positive weights, by name. If none are given, each group that has records gets the same."""
        with_records = [name for name, size in zip(self.names, self.sizes, strict=True) if size]
        if given is None:
            given = dict.fromkeys(with_records, 1.0)
        if unknown := [name for name in given if name not in self.numbers]:
            raise UsageError(f"weights names {listing(unknown)}, but the groups are {listing(self.names)}.")
        if unnamed := [name for name in with_records if name not in given]:
            raise UsageError(
                f"weights has no share for {listing(unnamed)}. Give every group a weight; 0 leaves one out."
            )
        weights = {name: weight for name, weight in given.items() if weight}
        if empty := [name for name in weights if not self.sizes[self.numbers[name]]]:
            raise UsageError(f"weights gives a share to {listing(empty)}, which has no records. Give it weight 0.")
        if not weights:
            raise UsageError(f"{self._view!r} has no records to mix.")
        return dict(sorted(weights.items()))
