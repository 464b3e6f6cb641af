"""Numbered shards, opened as they are first needed, and where the records of a batch lie in them."""

import bisect
import copy
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from functools import cached_property
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from shardfmt import kernel
from shardfmt.arrays import Numbers, rows_by_key
from shardfmt.errors import CorruptError, about
from shardfmt.format.canonical import Malformed
from shardfmt.format.compact import CompactLayout, for_kernel, plain_forms
from shardfmt.format.index import Index
from shardfmt.format.layout import Layout
from shardfmt.format.shard import check_footer
from shardfmt.storage.folder import Folder
from shardfmt.storage.local_file import File, MappedFile, Offsets

_USUAL_FOOTER = 4096
_PROBE_PAUSE = 200  # After looking for shards that were cut short, wait this many times as long as it took.
_NOT_MAPPED = memoryview(b"")


class OpenShard(NamedTuple):
    file: File
    table: int  # Where its records start.
    salt: int
    compact: CompactLayout | None = None


class RecordLocations(NamedTuple):
    """Where the records of a batch lie."""

    shards: Numbers
    offsets: Offsets  # In the shard's file.
    ties: Numbers  # What each record's checksum adds to its hash: the shard's salt plus its position.


class ShardTable(ABC):
    """Shards of one schema, with their records numbered straight through, in the form that the kernel takes.

    Safe to share between threads, and across a fork: it takes no lock, and opening a shard twice does no harm.
    """

    def __init__(self, layout: Layout, records: Sequence[int] | Numbers, has_compact: bool) -> None:
        self.layout = layout
        self.has_compact = has_compact
        count = len(records)
        self.bounds = np.concatenate([[0], np.cumsum(records, dtype=np.int64)])
        self._forget(count)

    def _forget(self, count: int) -> None:
        self.table_offsets = np.zeros(count, np.int64)
        self._salts = np.zeros(count, np.uint64)
        self.record_sizes = np.full(count, self.layout.record_size, np.int64)
        self.file_sizes = np.zeros(count, np.int64)
        self._forms: list[Any] = [self._plain_forms] * count if self.has_compact else []
        self.maps = [_NOT_MAPPED] * count  # The bytes of each shard that `locate` has opened, if `mapped`.
        self._ready = np.zeros(count, bool)
        self._all_ready = False
        self.mapped = True  # Whether every shard that `locate` has opened is mapped.
        self.probe_at = 0.0  # When `probe` is next due, by `perf_counter`.
        self._wary = False

    @cached_property
    def _plain_forms(self) -> Any:
        return for_kernel(plain_forms(self.layout), self.layout.spans)

    @property
    def forms(self) -> list[Any]:
        """How each shard that `locate` has opened stores its fields, as `kernel.gather_fields` takes it."""
        if not self._forms:
            self._forms = [self._plain_forms] * len(self.maps)
        return self._forms

    @abstractmethod
    def open(self, shard: int) -> OpenShard:
        """A shard whose size and footer agree with the index."""

    @abstractmethod
    def origin(self, shard: int) -> "tuple[Shards, int]":
        """The data set that a shard belongs to, and its number there."""

    def shards_of(self, records: Numbers) -> Numbers:
        """The shard that holds each record."""
        return self.bounds[1:].searchsorted(records, "right")

    def locate(self, records: Numbers) -> RecordLocations:
        """Open the shards that hold `records`, which must exist, and say where each record lies."""
        out = np.empty((3, len(records)), np.int64)
        records = np.ascontiguousarray(records)
        if not self._all_ready:
            self._prepare(self.shards_of(records))
        kernel.locate(records, self.bounds, self.table_offsets, self._salts, self.record_sizes, out)
        if perf_counter() > self.probe_at:
            self.probe(out[0].tolist())
        return RecordLocations(out[0], out[1], out[2])

    def _prepare(self, shards: Numbers) -> None:
        new = set(shards[~self._ready[shards]].tolist())
        for shard in new:
            file, self.table_offsets[shard], self._salts[shard], compact = self.open(shard)
            self.file_sizes[shard] = file.size
            if compact:
                self.record_sizes[shard] = compact.record_size
                self._forms[shard] = for_kernel(compact, self.layout.spans)
            if isinstance(file, MappedFile):
                self.maps[shard] = file.buffer
            else:
                self.mapped = False
            self._ready[shard] = True
        if new:
            self._all_ready = bool(self._ready.all())

    def probe(self, shards: Iterable[int]) -> None:
        """Raise if one of these open shards was cut short under its mapping, because reading it would be fatal."""
        start = perf_counter()
        for shard in set(shards):
            file = self.open(shard).file
            if isinstance(file, MappedFile) and file.is_cut():
                # From now on, look before every read.
                self._wary = True
                self.probe_at = 0.0
                raise self.damage(shard, "the file was cut short while it was open")
        pause = (perf_counter() - start) * _PROBE_PAUSE
        self.probe_at = 0.0 if self._wary else start + pause

    def damage(self, shard: int, problem: str) -> CorruptError:
        owner, shard = self.origin(shard)
        advice = f'Copy the shard again, or run "shardfmt verify {owner.folder.name}" to list all damage.'
        return about(owner.where(shard), CorruptError(f"{owner.where(shard)}: {problem}. {advice}"))

    def fetch(self, shards: Numbers, offsets: Offsets, sizes: Offsets) -> tuple[list[memoryview], Numbers, Offsets]:
        """Bring ranges of open shards into memory. Gives buffers, the buffer of each row, and each range's new offset.

        `offsets` and `sizes` have a row of ranges for each of `shards`.
        """
        buffers: list[memoryview] = []
        buffer_numbers = np.empty_like(shards)
        new_offsets = np.empty_like(offsets)
        for shard, rows in rows_by_key(shards):
            buffer, offsets_in_buffer = self.open(shard).file.fetch(offsets[rows].ravel(), sizes[rows].ravel())
            buffer_numbers[rows] = len(buffers)
            new_offsets[rows] = offsets_in_buffer.reshape(len(rows), -1)
            buffers.append(buffer)
        return buffers, buffer_numbers, new_offsets

    def advise(self, shards: Numbers, offsets: Offsets, sizes: Offsets) -> None:
        """Have ranges fetched from disk in the background. The arguments are as for `fetch`."""
        if self.mapped:
            kernel.advise(self.maps, shards.repeat(offsets.shape[1]), offsets.ravel(), sizes.ravel())
        else:
            for shard, rows in rows_by_key(shards):
                self.open(shard).file.will_need(offsets[rows].ravel(), sizes[rows].ravel())


class Shards(ShardTable):
    """The shards of one index."""

    def __init__(self, folder: Folder, index: Index, io: str) -> None:
        super().__init__(index.layout, [entry.records for entry in index.shards], index.has_compact_shards)
        self.folder = folder
        self._index = index
        self._io = io
        self._bounds: list[int] = self.bounds.tolist()
        self.opened: dict[int, OpenShard] = {}

    def holding(self, shards: Iterable[int]) -> "Shards":
        """A copy in which only these, of the open shards, are open. Reads under way in this one are not disturbed."""
        other = copy.copy(self)
        other._forget(len(self.table_offsets))
        other.opened = {shard: self.opened[shard] for shard in shards}
        return other

    def find(self, record: int) -> tuple[int, int]:
        """The shard that holds a record, and the record's position in it."""
        shard = bisect.bisect_right(self._bounds, record) - 1
        return shard, record - self._bounds[shard]

    def where(self, shard: int) -> str:
        return self.folder.where(self._index.shards[shard].name)

    def origin(self, shard: int) -> "tuple[Shards, int]":
        return self, shard

    def open(self, shard: int) -> OpenShard:
        if opened := self.opened.get(shard):
            return opened
        return self.add(shard, self.folder.open_shard(self._index.shards[shard].name, self._io))

    def add(self, shard: int, file: File) -> OpenShard:
        """Open a shard from a file that should have its content."""
        if isinstance(file, MappedFile):  # Without advice, a fault on either end reads far more than the footer.
            end = min(file.size, _USUAL_FOOTER)
            file.will_need(np.array([0, file.size - end], np.int64), np.array([1, end], np.int64))
        try:
            footer = check_footer(file.read, file.size, self._index.shards[shard], self.layout)
        except Malformed as error:
            raise self.damage(shard, str(error)) from error
        return self.opened.setdefault(shard, OpenShard(file, footer.table, footer.salt, footer.compact))


class JoinedShards(ShardTable):
    """The shards of several indexes with one layout, one after another. It shares their open files."""

    def __init__(self, parts: Sequence[Shards]) -> None:
        records = np.concatenate([np.diff(part.bounds) for part in parts])
        super().__init__(parts[0].layout, records, any(part.has_compact for part in parts))
        self._origins = [(part, shard) for part in parts for shard in range(len(part.table_offsets))]

    def origin(self, shard: int) -> tuple[Shards, int]:
        return self._origins[shard]

    def open(self, shard: int) -> OpenShard:
        owner, shard = self._origins[shard]
        return owner.open(shard)
