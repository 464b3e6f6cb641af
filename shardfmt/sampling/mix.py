"""Mixtures: groups of records take turns by their weights. See "Mixtures" in `spec/order.md`.

A *draw* is a position in the endless order that epochs are cut from, and a *turn* is a position within one lane.
`TurnPattern` says which group has each turn, and how many turns it had before. That count is a place in the group's own
passes, and so names a record. All of it is arithmetic, so any draw is reached at once.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from shardfmt.arrays import Numbers, enumerate_runs, starts_of
from shardfmt.sampling.epoch import FEW_PASSES, ContinuedOrder, Draws, Population
from shardfmt.sampling.groups import Groups
from shardfmt.sampling.keys import Keys, derive_key, derive_keys, subkey
from shardfmt.sampling.lanes import BlockUses, GroupPasses, GroupRows
from shardfmt.sampling.order_options import OrderOptions
from shardfmt.sampling.shuffle import Permutations

GroupCounts = dict[str, list[int]]  # For each group, the records that it has given in each lane.

_RUN_BITS = 10
_RUN = 1 << _RUN_BITS  # Turns that are arranged together.
_TIME_BITS = 20
_CELLS = 2**15  # Turns, or pairs of a run and a group, that are worked on at a time. More would leave the CPU's cache.
_SLACK = 8  # Records by which a group can be ahead of its share, or behind it.
_MOST_RUNS = 128  # In one window of a rank.


class Turns(NamedTuple):
    groups: Numbers
    earlier_turns: Numbers  # Of that group, in that lane.


class TurnPattern:
    """The groups' turns in any number of lanes, for positive `weights`."""

    def __init__(self, weights: Sequence[float], key: int) -> None:
        self._group_count = len(weights)
        self._key = np.array([key], np.uint64)
        # The weights are the leaves of a binary tree. For each level, these are the left children's shares of 2^32.
        self._left_shares: list[NDArray[np.uint64]] = []
        node_weights = np.zeros(1 << (len(weights) - 1).bit_length())
        node_weights[: len(weights)] = np.divide(weights, max(weights))
        nodes_with_groups = len(weights)
        while len(node_weights) > 1:
            left_weights = node_weights[::2]
            node_weights = left_weights + node_weights[1::2]
            fractions = left_weights / np.where(node_weights > 0, node_weights, 1)
            shares = np.floor(fractions * 2**32 + 0.5).clip(1, 2**32 - 1)
            shares[nodes_with_groups // 2 :] = 2**32  # These have no right child.
            self._left_shares.insert(0, shares.astype(np.uint64))
            nodes_with_groups = -(-nodes_with_groups // 2)

    def at(self, lanes: Numbers, turns: Numbers) -> Turns:
        """The turns are in rising order."""
        groups = np.empty(len(turns), np.int64)
        earlier_turns = np.empty(len(turns), np.int64)
        runs = turns >> _RUN_BITS
        begins_run = np.diff(runs, prepend=-1) != 0
        first_rows = np.append(np.flatnonzero(begins_run), len(turns))
        run_ranks = begins_run.cumsum() - 1
        used_lanes = np.flatnonzero(np.bincount(lanes))
        lane_ranks = used_lanes.searchsorted(lanes) if len(used_lanes) > 1 else np.zeros_like(lanes)
        run_count = len(first_rows) - 1
        runs_at_once = max(1, _CELLS // (max(_RUN, self._group_count) * max(1, len(used_lanes))))
        for first in range(0, run_count, runs_at_once):
            end = min(first + runs_at_once, run_count)
            rows = slice(first_rows[first], first_rows[end])
            some_runs = runs[first_rows[first:end]]
            groups[rows], earlier_turns[rows] = self._look_up(
                runs=some_runs.repeat(len(used_lanes)),
                lanes=np.tile(used_lanes, len(some_runs)),
                indexes=(run_ranks[rows] - first) * len(used_lanes) + lane_ranks[rows],
                turns_in_run=turns[rows] & (_RUN - 1),
            )
        return Turns(groups, earlier_turns)

    def counts(self, lanes: Numbers, turns: Numbers) -> Numbers:
        """For each of `lanes`, a row with each group's turns before the given one."""
        runs = turns >> _RUN_BITS
        indexes, turns_in_run = np.nonzero(np.arange(_RUN) < (turns & (_RUN - 1))[:, None])
        counts = self._quotas(runs)
        np.add.at(counts, (indexes, self._look_up(runs, lanes, indexes, turns_in_run).groups), 1)
        return counts

    def _quotas(self, runs: Numbers) -> Numbers:
        """For each of `runs`, a row with each group's turns in all the runs before it."""
        word = np.uint64(32)
        counts = (runs.astype(np.uint64) * np.uint64(_RUN))[:, None]
        for shares in self._left_shares:
            # The product has up to 96 bits, so its two halves are made apart.
            from_high_half = (counts >> word) * shares
            from_low_half = ((counts & np.uint64(2**32 - 1)) * shares + np.uint64(2**31)) >> word
            left_counts = from_high_half + from_low_half
            counts = np.stack([left_counts, counts - left_counts], axis=2).reshape(len(runs), -1)
        return counts[:, : self._group_count].astype(np.int64)

    def _look_up(self, runs: Numbers, lanes: Numbers, indexes: Numbers, turns_in_run: Numbers) -> Turns:
        """Arrange run `runs[i]` of lane `lanes[i]` for each `i`, and look up `turns_in_run` in those of `indexes`.

        A group with m turns has one at a random time in each m-th of the run, so any stretch has nearly exact shares.
        The run is then rotated at random, so that no rank meets one group more often than another rank does.
        """
        # A *cell* is one group in one run. Its *entries* are its turns, and all entries are listed cell by cell.
        run_bounds, bound_rows = np.unique(np.append(runs, runs + 1), return_inverse=True)
        turns_before, turns_after = self._quotas(run_bounds)[bound_rows].reshape(2, -1)
        cell_sizes = turns_after - turns_before
        cell_starts = starts_of(cell_sizes)
        entry_cells, entries_in_cell = enumerate_runs(cell_sizes)

        run_keys = subkey(subkey(self._key, runs), lanes)
        entries_in_run = np.arange(_RUN, dtype=np.uint32)
        jitter = (subkey(run_keys[:, None], entries_in_run) >> np.uint64(64 - _TIME_BITS)).ravel().astype(np.uint32)
        times = (entries_in_cell.astype(np.uint32) << _TIME_BITS | jitter) // cell_sizes.astype(np.uint32)[entry_cells]
        sort_keys = times.reshape(-1, _RUN) << _RUN_BITS | entries_in_run
        sorted_keys = np.sort(sort_keys, axis=1)

        # The rotation moves the earliest entries to the end of their run, behind the others of their cell.
        rotations = (subkey(run_keys, np.array([_RUN])) % np.uint64(_RUN)).astype(np.int64)
        is_moved = sort_keys < sorted_keys[np.arange(len(runs)), rotations][:, None]
        moved_so_far = np.concatenate([[0], is_moved.cumsum()])
        moved_in_cell = np.diff(moved_so_far[np.append(cell_starts, len(entry_cells))])

        run_starts = indexes << _RUN_BITS
        sorted_places = run_starts + ((turns_in_run + rotations.take(indexes)) & (_RUN - 1))
        entries = run_starts + (sorted_keys.take(sorted_places) & (_RUN - 1))
        cells = entry_cells.take(entries)
        earlier_turns = entries + (turns_before - cell_starts - moved_in_cell).take(cells)
        earlier_turns += is_moved.take(entries) * cell_sizes.take(cells)
        return Turns(cells - indexes * self._group_count, earlier_turns)


class Mixture:
    """The groups that have a weight, which are numbered from 0 here, and their turns.

    After a resume, `counts` are the records that each group had given by draw `counted_at`, under any weights.
    """

    def __init__(
        self,
        groups: Groups,
        weights: Mapping[str, float],
        options: OrderOptions,
        counts: GroupCounts | None = None,
        counted_at: int = 0,
    ) -> None:
        self.groups = groups
        self.weights = weights
        self.lanes = options.order_lanes
        self.group_numbers = np.array([groups.numbers[name] for name in weights])
        self.sizes = groups.sizes[self.group_numbers]
        self.pattern = TurnPattern(list(weights.values()), derive_key("mixture", options.seed))
        # By name, so that a group's shuffles stay as they are when other groups come and go.
        keys = [derive_key("group", options.seed, xxh3_64_intdigest(name.encode())) for name in weights]
        self.keys = np.array(keys, np.uint64)
        self._saved_counts = counts or {}
        # For each lane and group, what to add to the pattern's count of turns to get the records given.
        self.shift = np.array([self._saved_counts.get(name, [0] * self.lanes) for name in weights], np.int64).T
        if counted_at:
            self.shift -= self.turns_before(counted_at)

    def turns_before(self, draw: int) -> Numbers:
        """For each lane, a row with each group's turns in the pattern."""
        lanes = np.arange(self.lanes)
        return self.pattern.counts(lanes, (draw - lanes + self.lanes - 1) // self.lanes)

    def counts_before(self, draw: int, shift: Numbers) -> GroupCounts:
        """Also of the groups that have no weight now."""
        counts = (self.turns_before(draw) + shift).T.tolist()
        return self._saved_counts | dict(zip(self.weights, counts, strict=True))

    @cached_property
    def block_rows(self) -> GroupRows:
        return GroupRows([self.groups.blocks[number] for number in self.group_numbers], self.keys)


class MixtureOrder(ContinuedOrder):
    """An epoch of a mixture, for a pass that begins at `start`.

    A group's passes are laid end to end, and each lane takes every `lanes`th record of them.
    """

    def __init__(
        self,
        population: Population,
        options: OrderOptions,
        epoch: int,
        first_draw: int,
        size: int,
        mixture: Mixture,
        start: int = 0,
    ) -> None:
        super().__init__(population, options, epoch, first_draw, size)
        self.mixture = mixture
        self.blocks_per_lane = len(mixture.weights)
        self._shift = mixture.shift
        if self._shift.any():  # An epoch from before a change of weights must not count below zero.
            self._shift = np.maximum(self._shift, -mixture.turns_before(first_draw + start))

    def counts_before(self, position: int) -> GroupCounts:
        return self.mixture.counts_before(self.first_draw + position, self._shift)

    def at(self, positions: Numbers) -> Draws:
        mixture = self.mixture
        draws = self.first_draw + positions
        turns, lanes = np.divmod(draws, mixture.lanes) if mixture.lanes > 1 else (draws, np.zeros_like(draws))
        groups, counts = mixture.pattern.at(lanes, turns)
        if self._shift.any():
            counts += self._shift.take(lanes * len(mixture.weights) + groups)
        passes, offsets = np.divmod(counts * mixture.lanes + lanes, mixture.sizes.take(groups))
        numbers_in_group = self._shuffled(groups, passes, offsets) if self.options.shuffle and len(groups) else offsets
        return Draws(mixture.groups.records(mixture.group_numbers.take(groups), numbers_in_group), passes)

    def _shuffled(self, groups: Numbers, passes: Numbers, offsets: Numbers) -> Numbers:
        mixture = self.mixture
        distinct = _distinct_passes(groups, passes)
        if self.options.shuffle == "blocks":
            by_blocks = GroupPasses(mixture.block_rows, distinct.groups, distinct.passes, mixture.lanes)
            return by_blocks(distinct.indexes, offsets)
        keys = subkey(mixture.keys[distinct.groups], distinct.passes)
        return Permutations(mixture.sizes[distinct.groups], keys)(distinct.indexes, offsets)

    def sample(self, positions: Numbers) -> Numbers:
        """Each position that lies alone in its run costs as much as the whole run."""
        step = len(positions) // (4 * _RUN) | 1
        return self.at(positions[::step]).records

    def horizon(self, position: int) -> int:
        return _MOST_RUNS * _RUN * int(np.gcd(self.mixture.lanes, self.options.world_size))

    def block_uses(self, start: int) -> BlockUses:
        mixture = self.mixture
        lane_count = mixture.lanes
        first_counts = mixture.turns_before(self.first_draw + start) + self._shift
        end_counts = mixture.turns_before(self.first_draw + self.size) + self._shift
        first_pass = first_counts.min(axis=0) * lane_count // mixture.sizes
        last_pass = end_counts.max(axis=0) * lane_count // mixture.sizes
        # A group that is read through many times needs all its blocks all the time, so one pass stands for them all.
        always_in_use = last_pass - first_pass >= FEW_PASSES
        pass_groups, later_passes = enumerate_runs(np.where(always_in_use, 1, last_pass - first_pass + 1))
        passes = first_pass[pass_groups] + later_passes

        # From offsets within a pass to the group's count of turns in a lane.
        indexes, uses = self._uses_in_passes(pass_groups, passes)
        groups = pass_groups[indexes]
        earlier_draws = passes[indexes] * mixture.sizes[groups]
        first_turn, lanes = np.divmod(earlier_draws + uses.first_positions, lane_count)
        last_turn = (earlier_draws + uses.last_positions) // lane_count

        # From turns to positions, as if the group's turns were evenly spread.
        first_count = first_counts[lanes, groups]
        end_count = end_counts[lanes, groups]
        positions_per_turn = (self.size - start) / np.maximum(1, end_count - first_count)
        first_positions = start + (first_turn - first_count - _SLACK).clip(0) * positions_per_turn
        last_positions = np.minimum(self.size - 1, start + (last_turn - first_count + _SLACK) * positions_per_turn)
        is_always = always_in_use[groups]
        all_uses = BlockUses(
            mixture.groups.records(mixture.group_numbers[groups], uses.records),
            (lanes - self.first_draw) % lane_count,
            np.where(is_always, start, first_positions).astype(np.int64),
            np.where(is_always, self.size - 1, last_positions).astype(np.int64),
        )
        return all_uses.select(is_always | ((first_turn < end_count) & (last_turn >= first_count)))

    def _uses_in_passes(self, groups: Numbers, passes: Numbers) -> tuple[Numbers, BlockUses]:
        """As `GroupPasses.block_uses`, for any shuffle."""
        mixture = self.mixture
        if self.options.shuffle == "blocks":
            return GroupPasses(mixture.block_rows, groups, passes, mixture.lanes).block_uses()
        is_shuffled = bool(self.options.shuffle)
        parts = [BlockUses.in_one_lane(mixture.groups.blocks[n], is_shuffled) for n in mixture.group_numbers[groups]]
        indexes = enumerate_runs(np.array([len(part.records) for part in parts])).run
        return indexes, BlockUses.joined(parts)

    def record_keys(self, purpose: str, records: Numbers, passes: Numbers, *more: int) -> Keys:
        """They go by the group's name and the record's number there, so other groups do not change them."""
        groups = self.mixture.groups
        places = [groups.find(record) for record in records.tolist()]
        name_hashes = np.array([xxh3_64_intdigest(groups.names[group].encode()) for group, _ in places], np.uint64)
        numbers_in_groups = np.array([number for _, number in places], np.int64)
        return derive_keys(purpose, self.options.seed, name_hashes, passes, numbers_in_groups, *more)

    def stand_in(self, record: int, pass_number: int, attempt: int) -> int:
        """It comes from the damaged record's own group."""
        groups = self.mixture.groups
        group, _ = groups.find(record)
        number_in_group = self._replacing_key(record, pass_number, attempt) % int(groups.sizes[group])
        return int(groups.records(np.array([group]), np.array([number_in_group]))[0])


class _DistinctPasses(NamedTuple):
    """The different pairs of a group and a pass among some rows, and for each row the index of its pair."""

    groups: Numbers
    passes: Numbers
    indexes: Numbers


def _distinct_passes(groups: Numbers, passes: Numbers) -> _DistinctPasses:
    """Rows that are neighbours have few passes of each group. Listing all those in between then saves a sort."""
    first_pass = np.full(groups.max() + 1, passes.max())
    last_pass = np.full(groups.max() + 1, -1)
    np.minimum.at(first_pass, groups, passes)
    np.maximum.at(last_pass, groups, passes)
    pass_counts = (last_pass - first_pass + 1).clip(0)
    if pass_counts.sum() > len(groups):
        pairs, indexes = np.unique(np.stack([groups, passes]), axis=1, return_inverse=True)
        return _DistinctPasses(pairs[0], pairs[1], indexes.ravel())
    pair_groups, later_passes = enumerate_runs(pass_counts)
    indexes = (starts_of(pass_counts) - first_pass).take(groups) + passes
    return _DistinctPasses(pair_groups, first_pass[pair_groups] + later_passes, indexes)
