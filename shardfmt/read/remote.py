"""Records from an object store: from the shards that are in the cache, and from the others by range."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from shardfmt.arrays import Numbers
from shardfmt.format.layout import Member
from shardfmt.read.columns import Columns, interleave
from shardfmt.read.gather import Gather
from shardfmt.read.stored import Stored
from shardfmt.storage.folder import Folder
from shardfmt.storage.location import Path
from shardfmt.storage.remote.cache import Cache
from shardfmt.storage.remote.cached_shards import CachedShards
from shardfmt.storage.remote.pools import in_order
from shardfmt.storage.remote.remote_folder import RemoteFolder
from shardfmt.storage.shards import Shards

_SHARDS_AT_ONCE = 16  # That one batch reads by range.


class RemoteStored(Stored):
    """Its `shards` are read by range."""

    cached: CachedShards

    def __init__(
        self, folder: Folder, index_bytes: bytes, io: str, cache_dir: Path | None, cache_size: int | str | None
    ) -> None:
        assert isinstance(folder, RemoteFolder)
        super().__init__(folder, index_bytes, "auto")
        cache = Cache(folder, cache_dir, cache_size)
        self.cached = CachedShards(self.shards, self.index.shards, cache, io)
        self._cache_options = (io, cache.place, cache.given_size)

    def __reduce__(self) -> tuple[Any, ...]:
        return RemoteStored, (self.folder, self.index_bytes, *self._cache_options)

    def close(self) -> None:
        super().close()
        self.cached.close()

    def at_hand(self, numbers: Numbers) -> Shards | None:
        held = self.cached.held
        return held if held.opened.keys() >= set(held.shards_of(numbers).tolist()) else None

    def record(self, number: int, names: Sequence[str], verify: bool, shards: Shards | None = None) -> dict[str, Any]:
        shard, _ = self.shards.find(number)

        def read() -> dict[str, Any]:
            held = self.cached.for_record(shard, number)
            return Stored.record(self, number, names, verify, held if shard in held.opened else None)

        return self.cached.with_refetch(read)

    def read(self, numbers: Numbers, names: Sequence[str], verify: bool) -> Columns:
        return self.cached.with_refetch(lambda: self._read(numbers, self.members(names), verify))

    def _read(self, numbers: Numbers, members: Sequence[Member], verify: bool) -> Columns:
        held = self.cached.held
        if len(held.opened) == len(self.index.shards):
            return Gather(held, numbers, verify).columns(members)
        shard_of_row = held.shards_of(numbers)
        needed = set(shard_of_row.tolist())
        held = self.cached.for_batch(needed, len(numbers))
        absent = needed.difference(held.opened)
        if not absent:
            return Gather(held, numbers, verify).columns(members)

        def by_range(rows: Numbers) -> Columns:
            return Gather(self.shards, numbers[rows], verify).columns(members)

        cached_rows = np.flatnonzero(~np.isin(shard_of_row, list(absent)))
        rows_by_shard = [np.flatnonzero(shard_of_row == shard) for shard in absent]
        parts = [Gather(held, numbers[cached_rows], verify).columns(members)]
        parts += in_order("reads", by_range, rows_by_shard, _SHARDS_AT_ONCE)
        return interleave(list(zip([cached_rows, *rows_by_shard], parts, strict=True)))
