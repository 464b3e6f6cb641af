"""Records from an object store: from whole shards in the cache where that pays, and otherwise by range."""

import os
import threading
import time
import warnings
import weakref
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterable, Sequence
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from typing import Any, TypeVar

import numpy as np

from shardfmt.arrays import Numbers
from shardfmt.errors import CorruptError, NotFoundError
from shardfmt.format.index import Entry
from shardfmt.format.layout import Member
from shardfmt.read.columns import Columns, interleave
from shardfmt.read.gather import Gather
from shardfmt.read.stored import Stored
from shardfmt.sampling.lanes import LANES
from shardfmt.storage.folder import Folder
from shardfmt.storage.remote.cache import Cache
from shardfmt.storage.remote.pools import in_order, pool
from shardfmt.storage.shards import Shards
from shardfmt.storage.size import format_size

T = TypeVar("T")

_RECENT = 64  # Recent records that show whether reads stay in a few shards, or are scattered.
_PATIENCE = 8  # Scattered reads in a row, after which the user is told.
_FEW_RECORDS = 32  # After this many single reads from a shard (more if it is over 32 MiB), it is downloaded.
_REQUEST_COST = 2**20  # Bytes that could be downloaded in the time that a request takes.
_SWEEP_SECONDS = 1.0

_all: "weakref.WeakSet[RemoteStored]" = weakref.WeakSet()


class RemoteStored(Stored):
    """`shards` reads by range, and `_held` has the shards that are open in the cache.

    A read uses the `Shards` that it began with. So a shard is released by replacing `_held` with one that lacks it,
    and is unmapped when the last read of it ends.
    """

    def __init__(self, folder: Folder, index_bytes: bytes, io: str, cache: Cache) -> None:
        self.cache = cache
        self._cache_io = io
        self._downloads: dict[int, Future[bool]] = {}
        self._warned = self._warned_of_disk = False
        super().__init__(folder, index_bytes, "auto")
        _all.add(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return RemoteStored, (self.folder, self.index_bytes, self._cache_io, self.cache)

    def close(self) -> None:
        for download in list(self._downloads.values()):
            download.cancel()
        super().close()
        self._forget()

    def _forget(self) -> None:
        self._held = self.shards.holding(())
        self._lock = threading.Lock()
        self._downloads = {}
        self._sweeping = False
        self._recent: deque[tuple[set[int], int]] = deque(maxlen=_RECENT)  # Each read's shards, and its length.
        self._used: set[int] = set()  # Since the last sweep.
        self._met: set[int] = set()
        self._planned: Collection[int] = ()
        self._singles: Counter[int] = Counter()
        self._damaged: set[int] = set()  # In the store itself.
        self._met_size = self._scattered = self._next = self._run = 0

    def expect(self, shards: Sequence[int]) -> None:
        """Download these in the background, in this order, and mark those expected before as finished."""
        self.cache.mark(self._entries(set(self._planned).difference(shards)), done=True)
        self.cache.mark(self._entries(reversed(shards)))
        self._planned = set(shards)
        for shard in shards:
            if shard not in self._held.opened and not self.cache.has(self.index.shards[shard]):
                self._download(shard)

    def keeps(self, shards: set[int]) -> bool:
        """Whether these are all open in the cache already. If so, they become the last to be evicted."""
        if is_open := self._held.opened.keys() >= shards:
            self.cache.mark(self._entries(shards))
        return is_open

    def warn(self, problem: str, advice: str) -> None:
        """Say once that the cache is of little use."""
        if self.cache.has_run_full:
            self._warn_of_disk()
        elif not self._warned:
            self._warned = True
            warnings.warn(
                f"{self.folder.name}: {problem} than the cache of {format_size(self.cache.size)} holds, so records "
                f"are fetched one by one, which is slow. {advice}",
                stacklevel=2,
            )

    def _warn_of_disk(self) -> None:
        if not self._warned_of_disk:
            self._warned_of_disk = True
            warnings.warn(
                f"{self.folder.name}: the disk of the cache is full, so records that are not cached are fetched one by "
                "one, which is slow. Free some space, or choose another disk with cache_dir or SHARDFMT_CACHE_DIR.",
                stacklevel=2,
            )

    def at_hand(self, numbers: Numbers) -> Shards | None:
        held = self._held
        return held if held.opened.keys() >= set(held.homes(numbers).tolist()) else None

    def record(self, number: int, names: Sequence[str], verify: bool, shards: Shards | None = None) -> dict[str, Any]:
        shard = self.shards.find(number)[0]
        self._next, self._run = number + 1, self._run + 1 if number == self._next else 0
        self._used.add(shard)

        def attempt() -> dict[str, Any]:
            if shard not in (held := self._held).opened:
                self._singles[shard] += 1
                enough = self._enough(shard)
                if self._run > enough:  # A pass from end to end.
                    self.expect(self._fitting(range(shard, min(shard + 3, len(self.index.shards)))))
                is_worth = self._singles[shard] > enough and self._is_worth({shard}, 1)
                held = self._hold({shard}, is_worth)
            return Stored.record(self, number, names, verify, held if shard in held.opened else None)

        return self._refetching(attempt)

    def read(self, numbers: Numbers, names: Sequence[str], verify: bool) -> Columns:
        return self._refetching(lambda: self._read(numbers, self.members(names), verify))

    def _read(self, numbers: Numbers, members: Sequence[Member], verify: bool) -> Columns:
        held = self._held
        if len(held.opened) == len(self.index.shards):
            return Gather(held, numbers, verify).columns(members)
        homes = held.homes(numbers)
        needed = set(homes.tolist())
        self._used |= needed
        is_worth = self._is_worth(needed, len(numbers))
        if not held.opened.keys() >= needed:
            held = self._hold(needed, is_worth, self._strays(needed))
        absent = needed.difference(held.opened)
        self._scattered = self._scattered + 1 if absent and not is_worth else 0
        if self._scattered > _PATIENCE:
            self.warn("reads are spread over more shards", 'Use shuffle="blocks", or open it with a larger cache_size.')
        if not absent:
            return Gather(held, numbers, verify).columns(members)
        here = np.flatnonzero(~np.isin(homes, list(absent)))
        far = [np.flatnonzero(homes == shard) for shard in absent]
        found = [Gather(held, numbers[here], verify).columns(members)]
        found += in_order("reads", lambda rows: Gather(self.shards, numbers[rows], verify).columns(members), far, 16)
        return interleave(list(zip([here, *far], found, strict=True)))

    def _is_worth(self, needed: set[int], count: int) -> bool:
        """Whether to download what a read needs: if all that was ever read fits the cache, or reads use few shards."""
        with self._lock:
            self._met_size += self._bytes_of(needed - self._met)
            self._met |= needed
            self._recent.appendleft((needed, count))
            if self._met_size <= self.cache.size:
                return True
            lately = set[int]()
            records = 0
            for shards, length in self._recent:
                lately |= shards
                records = records + length
                if records >= _RECENT:
                    break
        return len(lately) <= max(2 * LANES, len(self._planned)) and self._bytes_of(lately) <= self.cache.size

    def _strays(self, needed: set[int]) -> set[int]:
        """Shards that a loader's plan does not expect, and that few reads have touched.

        The last row of `sequences` in a shard runs into the next one, which belongs to another lane.
        """
        unplanned = needed.difference(self._planned) if self._planned else set()
        self._singles.update(unplanned)
        return {shard for shard in unplanned if self._singles[shard] <= self._enough(shard)}

    def _enough(self, shard: int) -> int:
        return max(_FEW_RECORDS, self.index.shards[shard].size // _REQUEST_COST)

    def _hold(self, needed: set[int], download: bool, strays: Collection[int] = ()) -> Shards:
        """Open those of the shards that are in the cache or expected there. With `download`, fetch the others."""
        self.cache.mark(self._entries(needed))
        absent = [shard for shard in needed - set(self._held.opened) if not self.cache.has(self.index.shards[shard])]
        wanted = [shard for shard in absent if (download and shard not in strays) or shard in self._planned]
        for coming in list(map(self._download, wanted)):
            with suppress(CancelledError, NotFoundError, CorruptError):  # A read by range will say what is wrong.
                coming.result()
        if self.cache.has_run_full:
            self._warn_of_disk()
        with self._lock:
            if absent or self._met_size > self.cache.size:
                self._drop_evicted(needed.union(*(shards for shards, _ in list(self._recent)[:4])))
            for shard in needed.difference(self._held.opened):
                with suppress(NotFoundError):
                    self._held.add(shard, self.cache.open(self.index.shards[shard], self._cache_io))
            if self._held.opened and not self._sweeping:
                self._sweeping = True
                threading.Thread(target=_sweep, args=[weakref.ref(self)], name="shardfmt-sweep", daemon=True).start()
            return self._held

    def _download(self, shard: int) -> Future[bool]:
        with self._lock:
            if shard not in self._downloads or self._downloads[shard].done():
                self._downloads[shard] = pool("downloads").submit(self.cache.fetch, self.index.shards[shard])
            return self._downloads[shard]

    def _refetching(self, attempt: Callable[[], T]) -> T:
        """Read, and if a cached shard turns out damaged or gone, fetch it again and read again."""
        fetched: set[int] = set()
        while True:
            try:
                return attempt()
            except (CorruptError, NotFoundError) as error:
                with self._lock:
                    suspects = self._met.union(self._singles, self._held.opened)
                named = {shard for shard in suspects if error.file.endswith(self.index.shards[shard].name)}
                self._damaged |= named & fetched
                if not named or named & self._damaged:
                    raise
            fetched |= named
            self.cache.discard_if_damaged(self.index.shards[min(named)])
            with self._lock:
                self._held = self._held.holding(set(self._held.opened) - named)

    def _drop_evicted(self, in_use: Collection[int]) -> None:
        """A deleted file takes up space for as long as it is mapped. The caller holds the lock."""
        opened = list(self._held.opened)
        kept = [shard for shard in opened if shard in in_use or self.cache.has(self.index.shards[shard])]
        if len(kept) < len(opened):
            self._held = self._held.holding(kept)
            for shard in set(opened).difference(kept):
                self._singles[shard] = 0

    def sweep(self) -> bool:
        """Release what was evicted while this process was not reading. Returns whether any shard is still open."""
        with self._lock:
            used = self._used
            self._used = set()
            self._drop_evicted(used)
            self._sweeping = bool(self._held.opened)
            return self._sweeping

    def _fitting(self, shards: Sequence[int]) -> Sequence[int]:
        return shards[: sum(self._bytes_of(shards[: end + 1]) <= self.cache.size for end in range(len(shards)))]

    def _entries(self, shards: Iterable[int]) -> list[Entry]:
        return [self.index.shards[shard] for shard in shards]

    def _bytes_of(self, shards: Iterable[int]) -> int:
        return sum(entry.size for entry in self._entries(shards))


def _sweep(reference: "weakref.ref[RemoteStored]") -> None:
    while True:
        time.sleep(_SWEEP_SECONDS)
        stored = reference()
        if stored is None or not stored.sweep():
            return
        del stored


def _after_fork() -> None:
    for stored in _all:  # The child has the parent's mappings and locks, but not the threads that would free them.
        stored._forget()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
