"""The groups of a mixture: which records each one has."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from xxhash import xxh3_64_hexdigest

from shardfmt.errors import UsageError, listing, quote
from shardfmt.load.order_options import OrderSettings
from shardfmt.read.reader import Reader
from shardfmt.read.views.source import SOURCE, SourceColumn
from shardfmt.read.views.view import whole_column
from shardfmt.read.views.with_columns import WithColumns
from shardfmt.storage.shards import Numbers


class Groups:
    """The classes of a label field. Within a group, records are numbered from 0 in the view's order.

    The parts of a named `concat` are ranges, which need no scan and no memory. Any other field is read once.
    """

    def __init__(self, reader: Reader, name: str) -> None:
        self._view = view = reader.view
        field = reader.known.get(name)
        if field is None and name == SOURCE:
            raise UsageError(
                'weights needs groups. Name them with shardfmt.concat({"web": ..., "code": ...}), or mix_by=.'
            )
        if (field := field or reader.field(name)).meaning != "label" or field.shape:
            raise UsageError(f"mix_by needs a field of single labels, but {quote(name)} is {field}. Pack it as label.")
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
                    f"mix_by: {np.count_nonzero(~present):,} records have no {quote(name)}. Filter them out."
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
        if self._parts:
            found = [part.blocks() for part in self._parts]
        else:
            ends = self._view.blocks().cumsum()
            found = [np.diff(self._of(group).searchsorted(ends), prepend=0) for group in range(len(self.names))]
        return [sizes[sizes > 0] for sizes in found]

    @cached_property
    def fingerprints(self) -> list[str]:
        """Each identifies one group's records, whatever other groups there are."""
        if self._parts:
            return [part.fingerprint for part in self._parts]
        view = self._view.base if isinstance(self._view, WithColumns) else self._view
        stores = " ".join(getattr(store, "fingerprint", "") for store in view.stores).encode()
        members = (view.resolve(self._of(group)).astype("<i8") for group in range(len(self.names)))
        return [xxh3_64_hexdigest(stores + each.tobytes()) for each in members]

    def weights(self, options: OrderSettings) -> dict[str, float]:
        """The positive weights, by name. Without the option, each group that has records gets the same."""
        if options.weights is None:
            weights = {name: 1.0 for name, size in zip(self.names, self.sizes, strict=True) if size}
        else:
            if unknown := [name for name in options.weights if name not in self.numbers]:
                raise UsageError(f"weights names {listing(unknown)}, but the groups are {listing(self.names)}.")
            weights = {name: weight for name, weight in options.weights.items() if weight}
        if empty := [name for name in weights if not self.sizes[self.numbers[name]]]:
            raise UsageError(f"weights gives a share to {listing(empty)}, which has no records. Give it weight 0.")
        if not weights:
            raise UsageError(f"{self._view!r} has no records to mix.")
        return dict(sorted(weights.items()))
