"""Downloading the shards of a remote data set in the order in which a plan will need them."""

import math
import threading
import warnings
from collections import defaultdict

import numpy as np

from shardfmt.load.order_options import OrderSettings
from shardfmt.load.plan import Plan
from shardfmt.read.reader import Reader
from shardfmt.read.remote import RemoteStored
from shardfmt.storage.machine import ranks_here

_AHEAD = 16  # Shards, in stored order: more than are downloaded at once, so that one slow download stalls no other.
_MOST_PASSES = 8
_USUAL_RANKS = 8  # On one machine, where the launcher does not say.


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
            self._expect(self._records[visits].tolist(), now, 1 / plan.sets)
            self._due = position + 1 if is_first else int(self._lasts[visits].min(initial=plan.size)) + 1

    def _begin(self, plan: Plan) -> None:
        if self._plan is None and self._shuffle == "blocks" and not plan.options.rank:
            _check_lanes(plan)
        self._records, self._firsts, self._lasts = plan.visits()
        self.busy = not self._needs_no_plan(plan)
        if not self.busy:
            self._lasts = np.full_like(self._lasts, -1)
        self._plan = plan

    def _needs_no_plan(self, plan: Plan) -> bool:
        """Whether there is no use in downloading ahead for this order. If the cache is too small, the user is told."""
        visited: dict[RemoteStored, list[int]] = {}
        for stored, numbers, _ in self._reader.origins(self._records):
            if isinstance(stored, RemoteStored):
                visited.setdefault(stored, []).extend(stored.shards.homes(numbers).tolist())
        if not (sizes := [s.index.shards[shard].size for s, shards in visited.items() for shard in set(shards)]):
            return False
        if all(stored.keeps(set(shards)) for stored, shards in visited.items()):
            return True
        smallest = min(visited, key=lambda stored: stored.cache.size)
        # A selection that is not in stored order has many more visits than shards.
        jumps = len(self._records) > (_MOST_PASSES if plan.options.is_continuous else 2) * (len(sizes) + plan.lanes)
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
        expected = defaultdict[RemoteStored, dict[int, None]](dict)
        total = 0
        for place, record in enumerate(records):
            for stored, inner, _ in self._reader.origins(np.array([record])):
                if (
                    isinstance(stored, RemoteStored)
                    and (shard := stored.shards.find(inner[0])[0]) not in expected[stored]
                ):
                    total += stored.index.shards[shard].size
                    if total <= stored.cache.size * (1 if place < now else share):
                        expected[stored][shard] = None
        for stored, shards in expected.items():
            stored.expect(list(shards))


def _check_lanes(plan: Plan) -> None:
    """Warn if a lane is read on more than one machine."""
    ranks, lanes, here = plan.options.world_size, plan.options.lanes, ranks_here()
    machines = -(-ranks // (here or _USUAL_RANKS))
    if plan.sets % machines and (here or ranks // plan.sets > _USUAL_RANKS):
        advice = f"lanes={machines * math.ceil(lanes / machines)}" if here else "lanes= with a multiple of the machines"
        warnings.warn(
            f"With lanes={lanes} and {ranks:,} ranks, several machines download the same shards. Pass {advice}.",
            stacklevel=2,
        )
