"""The view of `Dataset.with_columns`: some fields come from other views of the same length."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from xxhash import xxh3_64_hexdigest

from shardfmt.read.columns import Columns
from shardfmt.read.views.derived import Derived, Portion
from shardfmt.read.views.view import View, read_from
from shardfmt.storage.shards import Numbers


class WithColumns(Derived):
    """`added` has the view that each added field comes from. Every other field comes from `base`."""

    base: View
    added: dict[str, View]

    def __init__(self, base: View, added: Mapping[str, View]) -> None:
        self.base, self.added = (
            (base.base, {**base.added, **added}) if isinstance(base, WithColumns) else (base, {**added})
        )
        super().__init__(list(dict.fromkeys([self.base, *self.added.values()])), len(base))

    def __repr__(self) -> str:
        return f"{self.base!r} with {', '.join(map(repr, self._bases[1:]))}"

    @cached_property
    def fingerprint(self) -> str:
        added = sorted((name, view.fingerprint) for name, view in self.added.items())
        return xxh3_64_hexdigest(f"{self.base.fingerprint} with {added!a}".encode())

    def _by_view(self, names: Sequence[str]) -> dict[View, list[str]]:
        found: dict[View, list[str]] = {} if names else {self.base: []}
        for name in names:
            found.setdefault(self.added.get(name, self.base), []).append(name)
        return found

    def parts(self, numbers: Numbers, names: Sequence[str]) -> Sequence[Portion]:
        return [(view, numbers, some) for view, some in self._by_view(names).items()]

    def read(self, numbers: Numbers, names: Sequence[str], verify: bool) -> Columns:
        columns: Any = dict.fromkeys(names)
        for view, some in self._by_view(names).items():
            columns.update(read_from(view, numbers, some, verify))
        return dict(columns)

    def record(self, number: int, names: Sequence[str], verify: bool) -> dict[str, Any]:
        record = dict.fromkeys(names)
        for view, some in self._by_view(names).items():
            record.update(view.record(number, some, verify))
        return record

    def blocks(self) -> Numbers:
        return self.base.blocks()
