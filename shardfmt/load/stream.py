"""Epochs that are cut from an endless order: passes over all the records, or a mixture of groups."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
from xxhash import xxh3_64_intdigest

from shardfmt.load.epoch import Epoch, Visits, plain_visits
from shardfmt.load.order_options import OrderSettings
from shardfmt.order.keys import derive_key, subkey
from shardfmt.order.lanes import BlockRows, LanePasses, counted
from shardfmt.order.mixture import RUN, Pattern, group_keys
from shardfmt.order.permutation import Permutations
from shardfmt.read.groups import Groups
from shardfmt.read.views.view import View
from shardfmt.storage.shards import Numbers, grouped

Counts = dict[str, list[int]]  # For each group, the records that it has given in each lane.

_FEW_PASSES = 4  # With more in an epoch, a group's blocks count as in use all the time.
_SLACK = 8  # Records by which a group can be ahead of its share, or behind it.
_MOST_RUNS = 128  # Of the pattern, in one window of a rank.


class Passes(Epoch):
    """`epoch_size` without groups: the plain epochs are laid end to end, and cut anew."""

    origin: int

    def __init__(self, view: View, options: OrderSettings, number: int, origin: int, size: int) -> None:
        super().__init__(view, options, number)
        self.origin, self.size = origin, size

    def at(self, positions: Numbers) -> tuple[Numbers, Numbers]:
        passes, records = np.divmod(self.origin + positions, len(self.view))
        if self.options.shuffle is True and len(passes) and passes[-1] > passes[0] + _FEW_PASSES:
            numbers, which = np.unique(passes, return_inverse=True)
            keys = np.array([derive_key("shuffle", self.options.seed, n) for n in numbers.tolist()], np.uint64)
            return Permutations(np.full(len(keys), len(self.view)), keys)(which, records), passes
        for number, rows in grouped(passes) if self.options.shuffle else ():
            records[rows] = self._shuffle(number)(records[rows])
        return records, passes

    def visits(self, start: int) -> Visits:
        size = len(self.view)
        numbers = range((self.origin + start) // size, -(-(self.origin + self.size) // size))
        if not 0 < len(numbers) <= _FEW_PASSES:
            records, lanes, *_ = plain_visits(self.view.blocks(), True)
            return Visits(records, lanes - 1, lanes, lanes + self.size - 1)
        shifts = {number: number * size - self.origin for number in numbers}
        found = [
            np.stack(self._visits_in(number)) + np.array([[0], [1], [1], [1]]) * shift
            for number, shift in shifts.items()
        ]
        records, lanes, firsts, lasts = np.concatenate(found, axis=1)
        return Visits(records, lanes % self.options.order_lanes, firsts, lasts)


class Mixture:
    """The groups that have a weight, and their turns. `counts` are those at position `drawn` of the endless order."""

    def __init__(
        self, groups: Groups, weights: Mapping[str, float], options: OrderSettings, counts: Counts, drawn: int
    ) -> None:
        self.groups, self.weights, self._idle, self.lanes = groups, weights, counts, options.order_lanes
        self.members = np.array([groups.numbers[name] for name in weights])
        self.pattern = Pattern(list(weights.values()), derive_key("mixture", options.seed))
        self.keys = group_keys(options.seed, weights)
        self.sizes = groups.sizes[self.members]
        self.shift = np.array([counts.get(name, [0] * self.lanes) for name in weights], np.int64).T
        self.shift -= self.turns(drawn) if drawn else 0

    def turns(self, drawn: int) -> Numbers:
        """For each lane, a row with each group's turns in the pattern before position `drawn`."""
        lanes = np.arange(self.lanes)
        return self.pattern.counts(lanes, (drawn - lanes + self.lanes - 1) // self.lanes)

    @cached_property
    def rows(self) -> BlockRows:
        return BlockRows([self.groups.blocks[group] for group in self.members], self.keys)

    def counts(self, drawn: int, shift: Numbers) -> Counts:
        """Also of the groups that have no weight now."""
        return self._idle | dict(zip(self.weights, (self.turns(drawn) + shift).T.tolist(), strict=True))


class Mixed(Passes):
    """An epoch of a mixture. A group's passes are laid end to end, and each lane takes every `lanes`th record."""

    def __init__(
        self, view: View, options: OrderSettings, number: int, origin: int, size: int, mixture: Mixture, start: int
    ) -> None:
        super().__init__(view, options, number, origin, size)
        self.mixture, self.width, self._shift = mixture, len(mixture.members), mixture.shift
        if self._shift.any():  # An epoch from before a change of weights must not count below zero.
            self._shift = np.maximum(self._shift, -mixture.turns(origin + start))

    def counts(self, position: int) -> Counts:
        return self.mixture.counts(self.origin + position, self._shift)

    def at(self, positions: Numbers) -> tuple[Numbers, Numbers]:
        mixture, drawn = self.mixture, self.origin + positions
        turns, lanes = np.divmod(drawn, mixture.lanes) if mixture.lanes > 1 else (drawn, np.zeros_like(drawn))
        groups, counts = mixture.pattern(lanes, turns)
        if self._shift.any():
            counts += self._shift.take(lanes * self.width + groups)
        passes, inner = np.divmod(counts * mixture.lanes + lanes, mixture.sizes.take(groups))
        if self.options.shuffle and len(groups):
            owners, numbers, which = _distinct(groups, passes)
            if self.options.shuffle == "blocks":
                inner = LanePasses(mixture.rows, owners, numbers, mixture.lanes)(which, inner)
            else:
                inner = Permutations(mixture.sizes[owners], subkey(mixture.keys[owners], numbers))(which, inner)
        return mixture.groups.records(mixture.members.take(groups), inner), passes

    def sample(self, positions: Numbers) -> Numbers:
        """Each position that lies alone in its run costs as much as the whole run."""
        return self.at(positions[:: len(positions) // (4 * RUN) | 1])[0]

    def horizon(self, position: int) -> int:
        return _MOST_RUNS * RUN * int(np.gcd(self.mixture.lanes, self.options.world_size))

    def visits(self, start: int) -> Visits:
        mixture, lanes = self.mixture, self.mixture.lanes
        begins, ends = (mixture.turns(self.origin + end) + self._shift for end in (start, self.size))
        firsts, lasts = begins.min(axis=0) * lanes // mixture.sizes, ends.max(axis=0) * lanes // mixture.sizes
        groups, places = counted(np.where(is_often := lasts - firsts >= _FEW_PASSES, 1, lasts - firsts + 1))
        which, inner, first, last = self._pieces(groups, passes := firsts[groups] + places)
        groups, begun = groups[which], passes[which] * mixture.sizes[groups[which]]
        first, lane = np.divmod(begun + first, lanes)
        last, begin, end = (begun + last) // lanes, begins[lane, groups], ends[lane, groups]
        pace = (self.size - start) / np.maximum(1, end - begin)  # Positions for each record of the group in the lane.
        always = is_often[groups]
        first_at = np.where(always, start, start + (first - begin - _SLACK).clip(0) * pace)
        last_at = np.where(always, self.size - 1, np.minimum(self.size - 1, start + (last - begin + _SLACK) * pace))
        records = mixture.groups.records(mixture.members[groups], inner)
        found = np.stack([records, (lane - self.origin) % lanes, first_at.astype(np.int64), last_at.astype(np.int64)])
        return Visits(*found[:, always | ((first < end) & (last >= begin))])

    def _pieces(self, groups: Numbers, passes: Numbers) -> Sequence[Numbers]:
        """As `LanePasses.visits`, for any shuffle."""
        mixture = self.mixture
        if self.options.shuffle == "blocks":
            return LanePasses(mixture.rows, groups, passes, mixture.lanes).visits()
        found = [plain_visits(mixture.groups.blocks[g], bool(self.options.shuffle)) for g in mixture.members[groups]]
        inner, _, firsts, lasts = np.concatenate(found, axis=1)
        return counted(np.array([len(each.records) for each in found]))[0], inner, firsts, lasts

    def key(self, purpose: str, record: int, number: int, *more: int) -> int:
        group, inner = self.mixture.groups.find(record)
        name = xxh3_64_intdigest(self.mixture.groups.names[group].encode())
        return derive_key(purpose, self.options.seed, name, number, inner, *more)

    def stand_in(self, record: int, number: int, attempt: int) -> int:
        groups = self.mixture.groups
        group = groups.find(record)[0]
        inner = self.key("replace", record, number, attempt) % int(groups.sizes[group])
        return int(groups.records(np.array([group]), np.array([inner]))[0])


def _distinct(groups: Numbers, passes: Numbers) -> tuple[Numbers, Numbers, Numbers]:
    """The different pairs of a group and a pass, and the number of each row's pair."""
    firsts, lasts = np.full(groups.max() + 1, passes.max()), np.full(groups.max() + 1, -1)
    np.minimum.at(firsts, groups, passes)
    np.maximum.at(lasts, groups, passes)
    counts = (lasts - firsts + 1).clip(0)
    if counts.sum() > len(groups):
        pairs, which = np.unique(np.stack([groups, passes]), axis=1, return_inverse=True)
        return pairs[0], pairs[1], which.ravel()
    owners, places = counted(counts)
    return owners, firsts[owners] + places, (counts.cumsum() - counts - firsts).take(groups) + passes
