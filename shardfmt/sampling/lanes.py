"""`shuffle="blocks"`, which reads from only a few shards at a time. See "By blocks" in `spec/order.md`.

A *block* is a run of records that lie in one shard. The blocks are put in a shuffled row, and the row is cut into
*lanes*, which take turns. A *piece* is the part of one block in one lane.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardfmt.arrays import Numbers, bounds_of, enumerate_runs, starts_of
from shardfmt.sampling.keys import derive_key, subkey
from shardfmt.sampling.shuffle import Permutation, Permutations

LANES = 8  # By default.
EVERY_LANE = -1


class BlockUses(NamedTuple):
    """When an order reads each block, so that its shard can be fetched before. A block can have several uses."""

    records: Numbers  # One of the block's records.
    lanes: Numbers  # Equal to the positions of its lane, modulo the number of lanes, or `EVERY_LANE`.
    first_positions: Numbers  # These two may be somewhat too early and too late.
    last_positions: Numbers

    @classmethod
    def in_one_lane(cls, block_sizes: Numbers, is_shuffled: bool) -> "BlockUses":
        """Of a pass in stored order, or of a global shuffle, which needs every block from start to end."""
        sizes = block_sizes[block_sizes > 0]
        starts = starts_of(sizes)
        zeros = np.zeros_like(sizes)
        if is_shuffled:
            return cls(starts, zeros, zeros, zeros + sizes.sum() - 1)
        return cls(starts, zeros, starts, starts + sizes - 1)

    @classmethod
    def joined(cls, parts: Sequence["BlockUses"]) -> "BlockUses":
        return cls(*np.concatenate(parts, axis=1))

    def select(self, rows: NDArray[np.bool_] | Numbers) -> "BlockUses":
        return BlockUses(*(column[rows] for column in self))


class BlockShuffle:
    """One pass over all the records: a bijection from positions to records."""

    def __init__(self, block_sizes: Numbers, key: int, lanes: int = LANES) -> None:
        sizes = block_sizes[block_sizes > 0]
        self._key = key
        self._lanes = lanes
        # These go by a block's place in the row.
        self._blocks = Permutation(len(sizes), key)(np.arange(len(sizes), dtype=np.int64))
        self._first_records = starts_of(sizes)[self._blocks]
        self._sizes = sizes[self._blocks]
        self._bounds = bounds_of(self._sizes)
        lane_size, longer_lanes = divmod(int(self._bounds[-1]), lanes)
        self._lane_starts = np.arange(lanes) * lane_size + np.minimum(np.arange(lanes), longer_lanes)

    def __call__(self, positions: Numbers) -> Numbers:
        offsets_in_row = self._lane_starts[positions % self._lanes] + positions // self._lanes
        places = self._bounds[1:].searchsorted(offsets_in_row, "right")
        is_used = np.bincount(places, minlength=len(self._blocks)) > 0
        keys = [derive_key("block", self._key, block) for block in self._blocks[is_used].tolist()]
        within_blocks = Permutations(self._sizes[is_used], np.array(keys, np.uint64))
        permutations = (is_used.cumsum() - 1)[places]
        return self._first_records[places] + within_blocks(permutations, offsets_in_row - self._bounds[places])

    def block_uses(self) -> BlockUses:
        """One for each piece."""
        cuts = np.union1d(self._bounds, self._lane_starts)
        piece_starts = cuts[:-1]
        lanes = self._lane_starts.searchsorted(piece_starts, "right") - 1
        records = self._first_records[self._bounds[1:].searchsorted(piece_starts, "right")]
        first_positions = (piece_starts - self._lane_starts[lanes]) * self._lanes + lanes
        last_positions = first_positions + (np.diff(cuts) - 1) * self._lanes
        return BlockUses(records, first_positions, first_positions, last_positions)


class GroupRows:
    """The row of blocks of each group of a mixture, with the rows laid end to end. No block is empty.

    A row is the same in every pass, so a lane keeps its blocks, and a machine its downloads.
    """

    def __init__(self, block_sizes: Sequence[Numbers], keys: NDArray[np.uint64]) -> None:
        # By group.
        self.keys = keys
        self.block_counts = np.array([len(sizes) for sizes in block_sizes], np.int64)
        self.first_places = starts_of(self.block_counts)
        self.group_sizes = np.array([sizes.sum() for sizes in block_sizes], np.int64)
        self.group_starts = starts_of(self.group_sizes)
        # By place. Blocks and records are numbered within their group.
        groups, places_in_row = enumerate_runs(self.block_counts)
        self.blocks = Permutations(self.block_counts, keys)(groups, places_in_row)
        all_sizes = np.concatenate(block_sizes)
        stored_places = self.first_places[groups] + self.blocks
        self.first_records = starts_of(all_sizes)[stored_places] - self.group_starts[groups]
        self.bounds = bounds_of(all_sizes[stored_places])


class GroupPasses:
    """Some passes of a mixture by blocks: pass `passes[i]` over group `groups[i]` has the *index* `i` here.

    The lanes of all these passes are laid end to end, each with its pieces in their shuffled order.
    """

    def __init__(self, rows: GroupRows, groups: Numbers, passes: Numbers, lanes: int) -> None:
        self._lanes = lanes
        sizes = rows.group_sizes[groups]
        self._earlier_draws = passes * sizes
        self._first_offsets = (np.arange(lanes) - self._earlier_draws[:, None]) % lanes  # Of each lane in each pass.
        lane_sizes = (sizes[:, None] - self._first_offsets + lanes - 1) // lanes
        self._lane_starts = starts_of(lane_sizes.ravel())

        # A piece begins wherever a block or a lane does.
        shifts_from_rows = self._lane_starts[::lanes] - rows.group_starts[groups]
        indexes, places_in_row = enumerate_runs(rows.block_counts[groups])
        block_starts = rows.bounds[rows.first_places[groups][indexes] + places_in_row] + shifts_from_rows[indexes]
        cuts = np.union1d(np.append(block_starts, sizes.sum()), self._lane_starts)
        piece_lanes = self._lane_starts.searchsorted(cuts[:-1], "right") - 1
        piece_indexes = piece_lanes // lanes
        starts_in_rows = cuts[:-1] - shifts_from_rows[piece_indexes]
        places = rows.bounds.searchsorted(starts_in_rows, "right") - 1
        first_records = rows.first_records[places] + starts_in_rows - rows.bounds[places]

        pass_keys = subkey(rows.keys[groups], passes)
        keys = subkey(pass_keys[piece_indexes], rows.blocks[places] * lanes + piece_lanes % lanes)
        order = np.lexsort((keys, piece_lanes))
        self._piece_lanes = piece_lanes[order]
        self._piece_keys = keys[order]
        self._piece_sizes = np.diff(cuts)[order]
        self._piece_starts = starts_of(self._piece_sizes)
        self._first_records = first_records[order]

    def __call__(self, indexes: Numbers, offsets: Numbers) -> Numbers:
        """The record at each offset in the pass of that index, by its number within its group."""
        lanes = (self._earlier_draws[indexes] + offsets) % self._lanes
        places = self._lane_starts[indexes * self._lanes + lanes] + offsets // self._lanes
        pieces = self._piece_starts.searchsorted(places, "right") - 1
        is_used = np.bincount(pieces, minlength=len(self._piece_sizes)) > 0
        within_pieces = Permutations(self._piece_sizes[is_used], self._piece_keys[is_used])
        permutations = (is_used.cumsum() - 1)[pieces]
        first_records: Numbers = self._first_records[pieces]
        return first_records + within_pieces(permutations, places - self._piece_starts[pieces])

    def block_uses(self) -> tuple[Numbers, BlockUses]:
        """For each piece, the index of its pass, and its use. Records and positions count within that pass."""
        starts_in_lanes = self._piece_starts - self._lane_starts[self._piece_lanes]
        first_offsets = self._first_offsets.ravel()[self._piece_lanes] + starts_in_lanes * self._lanes
        last_offsets = first_offsets + (self._piece_sizes - 1) * self._lanes
        uses = BlockUses(self._first_records, first_offsets, first_offsets, last_offsets)
        return self._piece_lanes // self._lanes, uses
