"""The view of `Dataset.mix`: the first draws of a mixture."""

from functools import cached_property

import numpy as np
from xxhash import xxh3_64_hexdigest

from shardfmt.arrays import Numbers
from shardfmt.read.view import Renumbered, View
from shardfmt.sampling.groups import Groups
from shardfmt.sampling.mix import Mixture, MixtureOrder
from shardfmt.sampling.order_options import OrderOptions

_PIECE = 2**16


class Mix(Renumbered):
    """Each record is found by arithmetic, so the view holds nothing for one. It is one block, as it has no others."""

    def __init__(self, base: View, groups: Groups, options: OrderOptions, size: int) -> None:
        super().__init__(base, size)
        mixture = Mixture(groups, groups.shares(options.weights), options)
        self._recipe = (options.mix_by, dict(mixture.weights), size, options.seed)
        self._order = MixtureOrder(base, options, epoch=0, first_draw=0, size=size, mixture=mixture)

    def __repr__(self) -> str:
        return f"{self.base!r}[mixture {self.fingerprint}]"

    @cached_property
    def fingerprint(self) -> str:
        return xxh3_64_hexdigest(f"{self.base.fingerprint} mixed {self._recipe!a}".encode())

    def in_base(self, numbers: Numbers) -> Numbers:
        rising = numbers.argsort()
        records = np.empty(len(numbers), np.int64)
        for start in range(0, len(numbers), _PIECE):
            rows = rising[start : start + _PIECE]
            records[rows] = self._order.at(numbers[rows]).records
        return records
