"""Downloading the shards of a remote data set in the order in which a plan will need them."""

import threading

import numpy as np

from shardfmt.load.order_options import OrderSettings
from shardfmt.load.plan import Plan
from shardfmt.order.blocks import LANES
from shardfmt.read.reader import Reader
from shardfmt.read.remote import RemoteStored

_AHEAD = 16  # Shards, in stored order: more than are downloaded at once, so that one slow download stalls no other.


class Downloads:
    """Threads may share it."""

    def __init__(self, reader: Reader, options: OrderSettings) -> None:
        self._reader, self._options, self._shuffle = reader, options, options.shuffle
        self._plan: Plan | None = None
        self._due = 0  # The position at which the list of expected shards changes next.
        self._lock = threading.Lock()
        self.busy = True  # Whether shards are being downloaded for the current plan.

    def __reduce__(self) -> tuple[object, ...]:
        return Downloads, (self._reader, self._options)

    def follow(self, plan: Plan, step: int) -> None:
        """Call before each step is read. It costs one comparison, except at the steps that finish a shard."""
        position = plan.position_after(step - 1) if step else plan.start
        if plan is self._plan and step and position < self._due:
            return
        with self._lock:
            if is_first := plan is not self._plan or not step:
                self._begin(plan)
            elif position < self._due:
                return
            visits = np.flatnonzero(self._lasts >= position)
            now = int(np.count_nonzero(self._firsts[visits] < plan.position_after(step)))
            # Download the first batch's shards before any others. After that, also each lane's next shard.
            visits = visits[: now if is_first else now + (plan.lanes if self._shuffle else _AHEAD)]
            self._expect(self._records[visits].tolist(), now, plan.lanes / LANES if self._shuffle else 1)
            self._due = position + 1 if is_first else int(self._lasts[visits].min(initial=plan.size)) + 1

    def _begin(self, plan: Plan) -> None:
        self._records, self._firsts, self._lasts = plan.visits()
        self.busy = not self._needs_no_plan(plan)
        if not self.busy:
            self._lasts = np.full_like(self._lasts, -1)
        self._plan = plan

    def _needs_no_plan(self, plan: Plan) -> bool:
        """Whether there is no use in downloading ahead for this order. If the cache is too small, the user is told."""
        visited: dict[RemoteStored, list[int]] = {}
        for stored, numbers in self._reader.origins(self._records):
            if isinstance(stored, RemoteStored):
                visited.setdefault(stored, []).extend(stored.shards.homes(numbers).tolist())
        if not (sizes := [s.index.shards[shard].size for s, shards in visited.items() for shard in set(shards)]):
            return False
        if all(stored.keeps(set(shards)) for stored, shards in visited.items()):
            return True
        smallest = min(visited, key=lambda stored: stored.cache.size)
        jumps = sum(map(len, visited.values())) > 2 * len(sizes) + LANES  # A selection that is not in stored order.
        if sum(sizes) <= smallest.cache.size:
            return jumps
        if self._shuffle and self._shuffle != "blocks":
            advice = f'Pass shuffle="blocks", or open the data set with a cache_size of {sum(sizes):,} or more.'
            smallest.warn("a global shuffle reads from more shards at once", advice)
            return True
        if (least := sum(sorted(sizes)[-plan.lanes :])) > smallest.cache.size:
            smallest.warn("this order needs more at once", f"Open it with a cache_size of {2 * least:,} or more.")
            return True
        return jumps

    def _expect(self, records: list[int], now: int, share: float) -> None:
        """Ask for the shards of the first `now` records, and of as many more as fit this rank's share of the cache."""
        expected: dict[RemoteStored, dict[int, None]] = {}
        total = 0
        for place, record in enumerate(records):
            ((stored, (inner,)),) = self._reader.origins(np.array([record]))
            if isinstance(stored, RemoteStored):
                shard = stored.shards.find(inner)[0]
                if shard not in expected.setdefault(stored, {}):
                    total += stored.index.shards[shard].size
                    if total > stored.cache.size * (1 if place < now else share):
                        break
                    expected[stored][shard] = None
        for stored, shards in expected.items():
            stored.expect(list(shards))
