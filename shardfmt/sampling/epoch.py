"""The order of one epoch: one pass over all the records, or with `epoch_size`, a stretch of an endless order."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from shardfmt.arrays import Numbers, rows_by_key
from shardfmt.sampling.keys import Keys, derive_key, derive_keys
from shardfmt.sampling.lanes import EVERY_LANE, BlockShuffle, BlockUses
from shardfmt.sampling.order_options import OrderOptions
from shardfmt.sampling.shuffle import Permutation, Permutations

FEW_PASSES = 4  # Records that are read through more often in an epoch count as in use all the time.


class Population(Protocol):
    """What an order must know of the records. Every view of a data set is one."""

    @property
    def fingerprint(self) -> str: ...

    def __len__(self) -> int: ...

    def blocks(self) -> Numbers: ...


class Draws(NamedTuple):
    records: Numbers
    passes: Numbers  # For each record, how often its group was read through before. In a plain order, the epoch.

    def select(self, rows: slice | Numbers) -> "Draws":
        return Draws(self.records[rows], self.passes[rows])


class EpochOrder:
    """The record at each position of an epoch, for all ranks. Threads may share it. Other orders extend it."""

    first_draw: int | None = None  # In an order that continues across epochs, how many positions came before this one.
    blocks_per_lane = 1  # In use at a time.

    def __init__(self, population: Population, options: OrderOptions, epoch: int) -> None:
        self.population = population
        self.options = options
        self.epoch = epoch
        self.size = len(population)
        self._latest_shuffle: tuple[int, Callable[[Numbers], Numbers]] | None = None

    def at(self, positions: Numbers) -> Draws:
        """The positions rise, and are those of one rank."""
        return Draws(self._shuffle(self.epoch)(positions), np.broadcast_to(self.epoch, positions.shape))

    def sample(self, positions: Numbers) -> Numbers:
        """Records like those at these positions, if the exact ones would take long to find."""
        return self.at(positions).records

    def horizon(self, position: int) -> int:
        """How many positions from this one are worth working out together."""
        return self.size

    def block_uses(self, start: int) -> BlockUses:
        """Those from position `start` on, and perhaps some earlier ones."""
        return self._uses_in_pass(self.epoch)

    def record_keys(self, purpose: str, records: Numbers, passes: Numbers, *more: int) -> Keys:
        """See "Other keys" in `spec/order.md`."""
        return derive_keys(purpose, self.options.seed, passes, records, *more)

    def _replacing_key(self, record: int, pass_number: int, attempt: int) -> int:
        return int(self.record_keys("replace", np.array([record]), np.array([pass_number]), attempt)[0])

    def stand_in(self, record: int, pass_number: int, attempt: int) -> int:
        """A record to try in place of a damaged one."""
        return self._replacing_key(record, pass_number, attempt) % len(self.population)

    def _shuffle(self, pass_number: int) -> Callable[[Numbers], Numbers]:
        """The order of one pass over all the records."""
        latest = self._latest_shuffle
        if latest is not None and latest[0] == pass_number:
            return latest[1]
        seed = self.options.seed
        shuffle: Callable[[Numbers], Numbers] = np.asarray
        if self.options.shuffle == "blocks":
            key = derive_key("blocks", seed, pass_number)
            shuffle = BlockShuffle(self.population.blocks(), key, self.options.lanes)
        elif self.options.shuffle:
            shuffle = Permutation(len(self.population), derive_key("shuffle", seed, pass_number))
        self._latest_shuffle = (pass_number, shuffle)
        return shuffle

    def _uses_in_pass(self, pass_number: int) -> BlockUses:
        shuffle = self._shuffle(pass_number)
        if isinstance(shuffle, BlockShuffle):
            return shuffle.block_uses()
        return BlockUses.in_one_lane(self.population.blocks(), bool(self.options.shuffle))


class ContinuedOrder(EpochOrder):
    """The plain epochs are laid end to end, and cut anew. See "Epochs of another size" in `spec/order.md`."""

    first_draw: int

    def __init__(self, population: Population, options: OrderOptions, epoch: int, first_draw: int, size: int) -> None:
        super().__init__(population, options, epoch)
        self.first_draw = first_draw
        self.size = size

    def at(self, positions: Numbers) -> Draws:
        passes, offsets = np.divmod(self.first_draw + positions, len(self.population))
        if not self.options.shuffle:
            return Draws(offsets, passes)
        if self.options.shuffle is True and len(passes) and passes[-1] > passes[0] + FEW_PASSES:
            # A small data set is read through many times, so all its passes are shuffled in one call.
            pass_numbers, permutations = np.unique(passes, return_inverse=True)
            keys = [derive_key("shuffle", self.options.seed, number) for number in pass_numbers.tolist()]
            shuffles = Permutations(np.full(len(keys), len(self.population)), np.array(keys, np.uint64))
            return Draws(shuffles(permutations, offsets), passes)
        records = np.empty_like(offsets)
        for pass_number, rows in rows_by_key(passes):
            records[rows] = self._shuffle(pass_number)(offsets[rows])
        return Draws(records, passes)

    def block_uses(self, start: int) -> BlockUses:
        pass_size = len(self.population)
        first_pass = (self.first_draw + start) // pass_size
        end_pass = -(-(self.first_draw + self.size) // pass_size)
        if not 0 < end_pass - first_pass <= FEW_PASSES:
            records = BlockUses.in_one_lane(self.population.blocks(), is_shuffled=True).records
            zeros = np.zeros_like(records)
            return BlockUses(records, zeros + EVERY_LANE, zeros, zeros + self.size - 1)
        parts = []
        for pass_number in range(first_pass, end_pass):
            uses = self._uses_in_pass(pass_number)
            shift = pass_number * pass_size - self.first_draw
            lanes = (uses.lanes + shift) % self.options.order_lanes
            parts.append(BlockUses(uses.records, lanes, uses.first_positions + shift, uses.last_positions + shift))
        return BlockUses.joined(parts)
