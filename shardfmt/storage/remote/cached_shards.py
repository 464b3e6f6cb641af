"""Those shards of a remote data set that this process reads from the cache: downloading, opening and releasing them.

A loader says which shards it will need. For a read that nobody announced, a shard is downloaded once that pays better
than reading by range.
"""

import os
import threading
import time
import warnings
import weakref
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterable, Sequence
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from typing import NamedTuple, TypeVar

from shardfmt.errors import CorruptError, NotFoundError
from shardfmt.format.index import Entry
from shardfmt.sampling.lanes import LANES
from shardfmt.storage.remote.cache import Cache
from shardfmt.storage.remote.pools import pool
from shardfmt.storage.shards import Shards
from shardfmt.storage.size import format_size

T = TypeVar("T")

_RECENT_RECORDS = 64  # They show whether reads stay in a few shards, or are scattered.
_READS_IN_USE = 4  # The shards of this many recent reads stay open, even if they were evicted.
_PATIENCE = 8  # Scattered reads in a row, after which the user is told.
_FEW_RECORDS = 32  # After this many single reads from a shard (more if it is over 32 MiB), it is downloaded.
_REQUEST_COST = 2**20  # Bytes that could be downloaded in the time that a request takes.
_SHARDS_OF_A_SCAN = 3  # Downloaded at once while records are read one after another.
_SWEEP_SECONDS = 1.0

_all: "weakref.WeakSet[CachedShards]" = weakref.WeakSet()


class _Read(NamedTuple):
    shards: set[int]
    records: int


class CachedShards:
    """`held` has the shards that are open in the cache. Threads may share it.

    A read uses the `Shards` that it began with. So a shard is released by replacing `held` with one that lacks it, and
    is unmapped when the last read of it ends.
    """

    def __init__(self, by_range: Shards, entries: Sequence[Entry], cache: Cache, io: str) -> None:
        self.cache = cache
        self._by_range = by_range
        self._entries = entries
        self._io = io
        self._has_warned_of_size = False
        self._has_warned_of_disk = False
        self._forget()
        _all.add(self)

    def _forget(self) -> None:
        self.held = self._by_range.holding(())
        self._lock = threading.Lock()
        self._downloads: dict[int, Future[bool]] = {}
        self._expected: Collection[int] = ()
        self._damaged: set[int] = set()  # In the store itself.
        self._is_sweeping = False
        self._used_since_sweep: set[int] = set()
        # What shows whether a download pays.
        self._recent_reads: deque[_Read] = deque(maxlen=_RECENT_RECORDS)
        self._ever_read: set[int] = set()
        self._size_ever_read = 0
        self._reads_by_range: Counter[int] = Counter()
        self._scattered_reads = 0  # In a row.
        self._next_record = 0
        self._records_in_a_row = 0

    def close(self) -> None:
        for download in self._downloads.copy().values():
            download.cancel()
        self._forget()

    # What a loader's read-ahead calls.

    def expect(self, shards: Sequence[int]) -> None:
        """Download these in the background, in this order, and mark those expected before as finished."""
        self.cache.mark(self._entries_of(set(self._expected).difference(shards)), done=True)
        self.cache.mark(self._entries_of(reversed(shards)))
        self._expected = set(shards)
        for shard in shards:
            if shard not in self.held.opened and not self.cache.has(self._entries[shard]):
                self._download(shard)

    def keep_if_open(self, shards: set[int]) -> bool:
        """Whether these are all open already. If so, they become the last to be evicted."""
        are_open = self.held.opened.keys() >= shards
        if are_open:
            self.cache.mark(self._entries_of(shards))
        return are_open

    def warn_of_size(self, problem: str, advice: str) -> None:
        """Say once that the cache is of little use."""
        if self.cache.has_run_full:
            self._warn_of_disk()
        elif not self._has_warned_of_size:
            self._has_warned_of_size = True
            warnings.warn(
                f"{self._by_range.folder.name}: {problem} than the cache of {format_size(self.cache.size)} holds, so "
                f"records are fetched one by one, which is slow. {advice}",
                stacklevel=2,
            )

    def _warn_of_disk(self) -> None:
        if not self._has_warned_of_disk:
            self._has_warned_of_disk = True
            warnings.warn(
                f"{self._by_range.folder.name}: the disk of the cache is full, so records that are not cached are "
                "fetched one by one, which is slow. Free some space, or choose another disk with cache_dir or "
                "SHARDFMT_CACHE_DIR.",
                stacklevel=2,
            )

    # What a read calls. Each gives the open shards, and the caller reads the others by range.

    def for_record(self, shard: int, record: int) -> Shards:
        self._records_in_a_row = self._records_in_a_row + 1 if record == self._next_record else 0
        self._next_record = record + 1
        self._used_since_sweep.add(shard)
        held = self.held
        if shard in held.opened:
            return held
        self._reads_by_range[shard] += 1
        break_even = self._break_even(shard)
        if self._records_in_a_row > break_even:  # A pass from end to end.
            following = range(shard, min(shard + _SHARDS_OF_A_SCAN, len(self._entries)))
            self.expect([last for last in following if self.size_of(range(shard, last + 1)) <= self.cache.size])
        pays = self._reads_by_range[shard] > break_even and self._download_pays({shard}, 1)
        return self._open({shard}, {shard} if pays else set())

    def for_batch(self, shards: set[int], record_count: int) -> Shards:
        self._used_since_sweep |= shards
        pays = self._download_pays(shards, record_count)
        held = self.held
        if not held.opened.keys() >= shards:
            strays = self._strays(shards)
            held = self._open(shards, shards - strays if pays else set())
        is_scattered = not pays and not held.opened.keys() >= shards
        self._scattered_reads = self._scattered_reads + 1 if is_scattered else 0
        if self._scattered_reads > _PATIENCE:
            advice = 'Use shuffle="blocks", or open it with a larger cache_size.'
            self.warn_of_size("reads are spread over more shards", advice)
        return held

    def with_refetch(self, read: Callable[[], T]) -> T:
        """Read, and if a cached shard turns out damaged or gone, fetch it again and read again."""
        refetched: set[int] = set()
        while True:
            try:
                return read()
            except (CorruptError, NotFoundError) as error:
                with self._lock:
                    suspects = self._ever_read.union(dict.copy(self._reads_by_range), self.held.opened)
                named = {shard for shard in suspects if error.file.endswith(self._entries[shard].name)}
                self._damaged |= named & refetched
                if not named or named & self._damaged:
                    raise
            refetched |= named
            self.cache.discard_if_damaged(self._entries[min(named)])
            with self._lock:
                self.held = self.held.holding(set(self.held.opened) - named)

    # Whether a download pays.

    def _download_pays(self, shards: set[int], record_count: int) -> bool:
        """It does if all that was ever read fits the cache, or if recent reads use few shards."""
        with self._lock:
            self._size_ever_read += self.size_of(shards - self._ever_read)
            self._ever_read |= shards
            self._recent_reads.appendleft(_Read(shards, record_count))
            if self._size_ever_read <= self.cache.size:
                return True
            recent_shards: set[int] = set()
            records = 0
            for read in self._recent_reads:
                recent_shards |= read.shards
                records += read.records
                if records >= _RECENT_RECORDS:
                    break
        are_few = len(recent_shards) <= max(2 * LANES, len(self._expected))
        return are_few and self.size_of(recent_shards) <= self.cache.size

    def _strays(self, shards: set[int]) -> set[int]:
        """Shards that a loader does not expect, and that few reads have touched.

        The last row of `sequences` in a shard runs into the next one, which belongs to another lane.
        """
        unexpected = shards.difference(self._expected) if self._expected else set()
        self._reads_by_range.update(unexpected)
        return {shard for shard in unexpected if self._reads_by_range[shard] <= self._break_even(shard)}

    def _break_even(self, shard: int) -> int:
        """The reads by range that take as long as a download."""
        return max(_FEW_RECORDS, self._entries[shard].size // _REQUEST_COST)

    # Opening and releasing.

    def _open(self, shards: set[int], to_download: set[int]) -> Shards:
        """Open those of `shards` that are in the cache, or expected there, or among `to_download`."""
        self.cache.mark(self._entries_of(shards))
        absent = [shard for shard in shards.difference(self.held.opened) if not self.cache.has(self._entries[shard])]
        downloads = [self._download(shard) for shard in absent if shard in to_download or shard in self._expected]
        for download in downloads:
            with suppress(CancelledError, NotFoundError, CorruptError):  # A read by range will say what is wrong.
                download.result()
        if self.cache.has_run_full:
            self._warn_of_disk()
        with self._lock:
            if absent or self._size_ever_read > self.cache.size:
                recent_reads = list(self._recent_reads)[:_READS_IN_USE]
                self._release_evicted(shards.union(*(read.shards for read in recent_reads)))
            for shard in shards.difference(self.held.opened):
                with suppress(NotFoundError):
                    self.held.add(shard, self.cache.open(self._entries[shard], self._io))
            if self.held.opened and not self._is_sweeping:
                self._is_sweeping = True
                threading.Thread(target=_sweep, args=[weakref.ref(self)], name="shardfmt-sweep", daemon=True).start()
            return self.held

    def _download(self, shard: int) -> Future[bool]:
        with self._lock:
            if shard not in self._downloads or self._downloads[shard].done():
                self._downloads[shard] = pool("downloads").submit(self.cache.fetch, self._entries[shard])
            return self._downloads[shard]

    def _release_evicted(self, in_use: Collection[int]) -> None:
        """A deleted file takes up space for as long as it is mapped. The caller holds the lock."""
        opened = list(self.held.opened)
        kept = [shard for shard in opened if shard in in_use or self.cache.has(self._entries[shard])]
        if len(kept) < len(opened):
            self.held = self.held.holding(kept)
            for shard in set(opened).difference(kept):
                self._reads_by_range[shard] = 0

    def sweep(self) -> bool:
        """Release what was evicted while this process was not reading. Returns whether any shard is still open."""
        with self._lock:
            used = self._used_since_sweep
            self._used_since_sweep = set()
            self._release_evicted(used)
            self._is_sweeping = bool(self.held.opened)
            return self._is_sweeping

    def size_of(self, shards: Iterable[int]) -> int:
        return sum(entry.size for entry in self._entries_of(shards))

    def _entries_of(self, shards: Iterable[int]) -> list[Entry]:
        return [self._entries[shard] for shard in shards]


def _sweep(reference: "weakref.ref[CachedShards]") -> None:
    while True:
        time.sleep(_SWEEP_SECONDS)
        cached = reference()
        if cached is None or not cached.sweep():
            return
        del cached


def _after_fork() -> None:
    for cached in _all:  # The child has the parent's mappings and locks, but not the threads that would free them.
        cached._forget()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
