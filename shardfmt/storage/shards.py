"""The shards of one index, opened as they are first needed, and the bytes of a batch of their records."""

import bisect
import copy
from collections import defaultdict
from collections.abc import Iterable, Sequence
from time import perf_counter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardfmt.errors import CorruptError
from shardfmt.format.canonical import Malformed
from shardfmt.format.index import Index
from shardfmt.format.shard import check_footer
from shardfmt.storage.files import File, MappedFile
from shardfmt.storage.folder import Folder
from shardfmt.storage.memory import MAX_GATHER_SIZE, Regions, keep_freed_batches

_USUAL_FOOTER = 4096
_PROBE_PAUSE = 200  # After looking for shards that were cut short, wait this many times as long as it took.


class OpenShard(NamedTuple):
    file: File
    table: int
    salt: int


class Rows(NamedTuple):
    """Where the records of a batch lie."""

    shards: NDArray[np.intp]  # Places in the index's list.
    offsets: NDArray[np.int64]  # In the shard's file.
    ties: NDArray[np.uint64]  # What each record's checksum adds to its hash: the shard's salt plus its position.

    def part(self, which: slice | NDArray[np.intp]) -> "Rows":
        return Rows(self.shards[which], self.offsets[which], self.ties[which])


class Shards:
    """Safe to share between threads, and across a fork: it takes no lock, and opening a shard twice does no harm."""

    def __init__(self, folder: Folder, index: Index, io: str) -> None:
        self._folder, self._index, self._io = folder, index, io
        self.bounds = np.cumsum([0, *(entry.records for entry in index.shards)], dtype=np.int64)
        self._bounds: list[int] = self.bounds.tolist()
        self._start({})
        keep_freed_batches()

    def _start(self, opened: dict[int, OpenShard]) -> None:
        count = len(self._index.shards)
        self.opened = opened
        self._ready = np.zeros(count, bool)
        self._all_ready = False
        self._tables = np.zeros(count, np.int64)
        self._salts = np.zeros(count, np.uint64)
        self._regions = Regions(count)
        self.mapped = True  # Whether every shard that `locate` has met is mapped.
        self.probe_at = 0.0  # When `probe` is next due, by `perf_counter`.
        self._wary = False

    def holding(self, shards: Iterable[int]) -> "Shards":
        """A copy in which only these, of the open shards, are open. Reads under way in this one are not disturbed."""
        other = copy.copy(self)
        other._start({shard: self.opened[shard] for shard in shards})
        return other

    def homes(self, records: NDArray[np.int64]) -> NDArray[np.intp]:
        """The shard that holds each record."""
        return self.bounds[1:].searchsorted(records, "right")

    def find(self, record: int) -> tuple[int, int]:
        """The shard that holds a record, and the record's position in it."""
        shard = bisect.bisect_right(self._bounds, record) - 1
        return shard, record - self._bounds[shard]

    def open(self, shard: int) -> OpenShard:
        """A shard whose size and footer agree with the index."""
        if opened := self.opened.get(shard):
            return opened
        return self.add(shard, self._folder.open_shard(self._index.shards[shard].name, self._io))

    def add(self, shard: int, file: File) -> OpenShard:
        """Open a shard from a file that should have its content."""
        if isinstance(file, MappedFile):  # Without advice, a fault on either end reads far more than the footer.
            end = min(file.size, _USUAL_FOOTER)
            file.will_need([(0, 1), (file.size - end, end)])
        try:
            footer = check_footer(file.read, file.size, self._index.shards[shard], self._index.layout)
        except Malformed as error:
            raise self.damage(shard, str(error)) from error
        return self.opened.setdefault(shard, OpenShard(file, footer.table, footer.salt))

    def probe(self, shards: Iterable[int]) -> None:
        """Raise if one of these open shards was cut short under its mapping, for reading it would be fatal."""
        start = perf_counter()
        for shard in set(shards):
            if isinstance(file := self.opened[shard].file, MappedFile) and file.is_cut():
                self._wary, self.probe_at = True, 0.0  # From now on, look before every read.
                raise self.damage(shard, "the file was cut short while it was open")
        pause = (perf_counter() - start) * _PROBE_PAUSE
        self.probe_at = 0.0 if self._wary else start + pause

    def damage(self, shard: int, problem: str) -> CorruptError:
        return CorruptError(
            f"{self._folder.where(self._index.shards[shard].name)}: {problem}. "
            f'Copy the shard again, or run "shardfmt verify {self._folder.name}" to list all damage.'
        )

    def locate(self, records: NDArray[np.int64]) -> Rows:
        """Open the shards that hold `records`, which must exist, and say where each record lies."""
        shards = self.bounds[1:].searchsorted(records, "right")
        if not self._all_ready:
            self._prepare(shards[~self._ready[shards]].tolist())
        if perf_counter() > self.probe_at:
            self.probe(shards.tolist())
        positions = records - self.bounds[shards]
        offsets = self._tables[shards] + positions * self._index.layout.record_size
        return Rows(shards, offsets, self._salts[shards] + positions.view(np.uint64))

    def _prepare(self, shards: list[int]) -> None:
        for shard in set(shards):
            file, self._tables[shard], self._salts[shard] = self.open(shard)
            if not (isinstance(file, MappedFile) and self._regions.add(shard, file.buffer)):
                self.mapped = False
            self._ready[shard] = True
        if shards:
            self._all_ready = bool(self._ready.all())

    def gather(self, rows: Rows, offset: int, size: int) -> NDArray[np.uint8]:
        """A fresh array whose rows are `size` bytes from `offset` in each record."""
        offsets = rows.offsets + offset if offset else rows.offsets
        if self.mapped and 0 < size <= MAX_GATHER_SIZE:
            return self._regions.gather(rows.shards, offsets, size)
        out = np.empty((len(offsets), size), np.uint8)
        for row, data in zip(out, self.views(rows, offset, size), strict=True):
            row.data[:] = data
        return out

    def views(self, rows: Rows, offset: int, size: int) -> Iterable[memoryview]:
        """`size` bytes from `offset` in each record."""
        return self.slices(rows.shards.tolist(), (rows.offsets + offset).tolist(), [size] * len(rows.shards))

    def slices(self, shards: Sequence[int], offsets: Sequence[int], sizes: Sequence[int]) -> Iterable[memoryview]:
        """The bytes of ranges that the caller knows to lie inside open shards: views if these are mapped."""
        if self.mapped:
            buffers = self._regions.buffers
            return [buffers[s][at : at + size] for s, at, size in zip(shards, offsets, sizes, strict=True)]
        by_shard = defaultdict(list)
        for row, shard in enumerate(shards):
            by_shard[shard].append(row)
        found: dict[int, memoryview] = {}
        for shard, members in by_shard.items():
            ranges = [(offsets[row], sizes[row]) for row in members]
            found.update(zip(members, self.opened[shard].file.read_many(ranges), strict=True))
        return [found[row] for row in range(len(shards))]
