"""The order of one epoch, and its plain form: one pass over all the records."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from shardfmt.load.order_options import OrderSettings
from shardfmt.order.blocks import BlockShuffle
from shardfmt.order.keys import derive_key
from shardfmt.order.permutation import Permutation
from shardfmt.read.views.view import View
from shardfmt.storage.shards import Numbers


class Visits(NamedTuple):
    """For each time that a lane reads a block: one of the block's records, and about its first and last position."""

    records: Numbers
    lanes: Numbers  # The lane's positions, modulo the number of lanes, or -1 for every lane.
    firsts: Numbers
    lasts: Numbers


class Epoch:
    """The record at each position of an epoch, for all ranks. Threads may share it. Other orders extend it."""

    origin: int | None = None  # In an order that continues across epochs, how many positions came before this epoch.
    width = 1  # Blocks that each lane reads at a time.

    def __init__(self, view: View, options: OrderSettings, number: int) -> None:
        self.view, self.options, self.number, self.size = view, options, number, len(view)
        self._pass: tuple[int, Callable[[Numbers], Numbers]] | None = None

    def at(self, positions: Numbers) -> tuple[Numbers, Numbers]:
        """The records at rising positions, and for each, how many passes over its group came before."""
        return self._shuffle(self.number)(positions), np.broadcast_to(self.number, positions.shape)

    def sample(self, positions: Numbers) -> Numbers:
        """Records like those at these positions, if the exact ones would take long to find."""
        return self.at(positions)[0]

    def horizon(self, position: int) -> int:
        """How many positions from this one are worth working out together."""
        return self.size

    def visits(self, start: int) -> Visits:
        """Those from position `start` on, and perhaps some earlier ones."""
        return self._visits_in(self.number)

    def key(self, purpose: str, record: int, number: int, *more: int) -> int:
        """A key for a record in pass `number`."""
        return derive_key(purpose, self.options.seed, number, record, *more)

    def stand_in(self, record: int, number: int, attempt: int) -> int:
        """A record to try in place of a damaged one."""
        return self.key("replace", record, number, attempt) % len(self.view)

    def _shuffle(self, number: int) -> Callable[[Numbers], Numbers]:
        """The order of one pass over all the records."""
        if (kept := self._pass) is None or kept[0] != number:
            options = self.options
            shuffle: Callable[[Numbers], Numbers] = np.asarray
            if options.shuffle == "blocks":
                shuffle = BlockShuffle(self.view.blocks(), derive_key("blocks", options.seed, number), options.lanes)
            elif options.shuffle:
                shuffle = Permutation(len(self.view), derive_key("shuffle", options.seed, number))
            self._pass = kept = number, shuffle
        return kept[1]

    def _visits_in(self, number: int) -> Visits:
        if isinstance(shuffle := self._shuffle(number), BlockShuffle):
            records, firsts, lasts = shuffle.visits()
            return Visits(records, firsts, firsts, lasts)
        return plain_visits(self.view.blocks(), bool(self.options.shuffle))


def plain_visits(blocks: Numbers, is_shuffled: bool) -> Visits:
    """Of a pass with one lane."""
    sizes = blocks[blocks > 0]
    records, zeros = sizes.cumsum() - sizes, np.zeros_like(sizes)
    return Visits(
        records, zeros, *((zeros, zeros + sizes.sum() - 1) if is_shuffled else (records, records + sizes - 1))
    )
