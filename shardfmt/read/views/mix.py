"""The view of `Dataset.mix`: the first draws of a mixture, as "Mixtures" in `spec/order.md` defines them."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from xxhash import xxh3_64_hexdigest

from shardfmt.order.keys import derive_key, subkey
from shardfmt.order.mixture import Pattern, group_keys
from shardfmt.order.permutation import Permutations
from shardfmt.read.groups import Groups
from shardfmt.read.stores import RecordStore, Storage
from shardfmt.read.views.view import View
from shardfmt.storage.shards import Numbers

_PIECE = 2**16


class Mix:
    """Each record is found by arithmetic, so the view holds nothing for one."""

    run = None

    def __init__(self, base: View, by: str, groups: Groups, weights: Mapping[str, float], size: int, seed: int) -> None:
        self.base = base
        self.is_remote = base.is_remote
        self._recipe = (by, dict(weights), size, seed)
        self._size = size
        self._groups = groups
        self._group_numbers = np.array([groups.numbers[name] for name in weights])
        self._keys = group_keys(seed, weights)
        self._pattern = Pattern(list(weights.values()), derive_key("mixture", seed))

    def __len__(self) -> int:
        return self._size

    def __repr__(self) -> str:
        return f"{self.base!r}[mixture {self.fingerprint}]"

    @cached_property
    def fingerprint(self) -> str:
        return xxh3_64_hexdigest(f"{self.base.fingerprint} mixed {self._recipe!a}".encode())

    @property
    def stores(self) -> tuple[RecordStore, ...]:
        return self.base.stores

    @property
    def storage(self) -> Storage:
        return self.base.storage

    def _in_base(self, numbers: Numbers) -> Numbers:
        rising = numbers.argsort()
        records = np.empty(len(numbers), np.int64)
        for start in range(0, len(numbers), _PIECE):
            rows = rising[start : start + _PIECE]
            groups, earlier_turns = self._pattern(np.zeros(len(rows), np.int64), numbers[rows])
            sizes = self._groups.sizes[self._group_numbers[groups]]
            passes, offsets = np.divmod(earlier_turns, sizes)
            shuffled = Permutations(sizes, subkey(self._keys[groups], passes))(np.arange(len(rows)), offsets)
            records[rows] = self._groups.records(self._group_numbers[groups], shuffled)
        return records

    def resolve(self, numbers: Numbers) -> Numbers:
        return self.base.resolve(self._in_base(numbers))

    def record(self, number: int, names: Sequence[str], verify: bool) -> dict[str, Any]:
        return self.base.record(int(self._in_base(np.array([number], np.int64))[0]), names, verify)

    def blocks(self) -> Numbers:
        """Neighbours lie in any shards, so there are no blocks to tell apart."""
        return np.array([self._size], np.int64)

    def close(self) -> None:
        self.base.close()
