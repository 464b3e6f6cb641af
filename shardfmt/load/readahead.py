"""What to fetch before it is read. This is the one place that decides; a stored data set does the fetching.

The order is known in advance, so the choice is only between three units:

| fetch | when |
|---|---|
| the pages of the next batches | by default, while reads still come from a disk |
| the shards that are in use | the order reads a few shards at a time: by blocks, or from a store in stored order |
| all the shards of the pass | the pass needs most of their bytes, and they fit into memory or into the cache |

Pages matter because the system answers each fault by reading its neighbours too, which for a shuffle can be a hundred
times the bytes needed. Whole shards matter because a disk or a store streams ten times as many bytes as it gives at
random. Advice costs a system call for each record, more than a warm read, so it stops when the disk is idle.
"""

import math
import mmap
import threading
import warnings
import weakref
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from time import perf_counter
from typing import TYPE_CHECKING, Any

import numpy as np

from shardfmt.arrays import Numbers
from shardfmt.errors import Error
from shardfmt.load.options import LoaderOptions
from shardfmt.read.reader import Reader
from shardfmt.read.stored import Stored, origins, stored_in
from shardfmt.sampling.lanes import BlockUses
from shardfmt.sampling.plan import Plan
from shardfmt.storage.machine import disk_activity, free_memory, ranks_here

if TYPE_CHECKING:
    from shardfmt.storage.remote.cached_shards import CachedShards

# Telling a warm page cache from a cold one.
_QUIET_READS = 8  # In a row with no disk traffic, after which the cache counts as warm.
_LONG_READ = 1024  # Records that count as one more read.
_SURELY_WARM = 0.0005  # Seconds in which a batch cannot have come from disk.

# Pages. Advice starts one step ahead and gains slowly, so a short run reads little in vain.
_STEPS_PER_STEP_AHEAD = 8
_MOST_STEPS_AHEAD = 32

# Shards in use.
_RECENT_SHARDS = 512
_SHARDS_AHEAD = 16  # In stored order: more than are downloaded at once, so that one slow download stalls no other.
_MOST_PASSES = 8
_USUAL_RANKS = 8  # On one machine, where the launcher does not say.

# All shards.
# A short run reads only its pages. It ends after a number of steps, or when those pages have cost a few percent of the
# time that streaming takes, which is when they are about a hundredth of the bytes.
_SHORT_RUN = 32
_SHORT_RUN_SHARE = 0.01
_RECORDS_TO_FIND_SHARDS = 2**14
_RECORDS_TO_MEASURE = 32

ShardOf = tuple[Stored, int]


class ReadAhead:
    """Threads may share it: a race costs only some needless advice. Without `options`, there is no plan to follow."""

    def __init__(self, reader: Reader, options: LoaderOptions | None) -> None:
        self._reader = reader
        self._options = options
        self._reads_by_blocks = options is not None and options.shuffle == "blocks"
        # The disk.
        self._quiet_reads = 0
        self._has_used_disk = False
        self._activity: dict[int, int] = {}  # Not a threading.local, which TensorFlow's threads lose after each call.
        self._reading_seconds = 0.0
        # Pages, and local shards in use.
        self._advised: tuple[Plan | None, int] = (None, 0)  # Up to which step of which plan.
        self._recent_shards: dict[str, None] = {}
        # All local shards. They are read once for a loader.
        self._is_preload_due = False
        if options is not None:
            self._is_preload_due = options.threads != 0 if options.preload == "auto" else bool(options.preload)
        self._short_run = 0.0  # In steps.
        self._steps = 0
        self._began_at = 0.0
        self._preloader: threading.Thread | None = None
        # Remote shards.
        self._lock = threading.Lock()
        self._remote_plan: Plan | None = None
        self._uses: BlockUses | None = None  # `None` if downloading ahead is of no use for that plan.
        self._next_change = 0  # The position at which other shards must be expected.

    def __reduce__(self) -> tuple[Any, ...]:
        return ReadAhead, (self._reader, self._options)

    @property
    def is_warm(self) -> bool:
        return self._quiet_reads >= _QUIET_READS

    @property
    def is_all_in_memory(self) -> bool:
        is_downloading = self._reader.view.is_remote and (self._remote_plan is None or self._uses is not None)
        return self.is_warm and not is_downloading

    def before_steps(self, plan: Plan, step: int, count: int) -> Numbers | None:
        """Call it as a job is planned. Gives the records of later steps that its `before_read` should be told of."""
        if self._reader.view.is_remote:
            self._download_ahead(plan, step)
        if self._is_preload_due or self._preloader:
            self._preload(plan, count)
        end = step + count
        if (self.is_warm and not self._reads_by_blocks) or plan.is_last(end - 1):
            return None
        advised_plan, advised_end = self._advised
        first = max(end, advised_end if advised_plan is plan and step else 0)
        last = plan.steps_up_to(end + min(count + step // _STEPS_PER_STEP_AHEAD, _MOST_STEPS_AHEAD))
        self._advised = (plan, last)
        plan.draws(step, last - step)  # Puts them all in the plan's window at once.
        return plan.draws(first, last - first).records if first < last else None

    def before_read(self, numbers: Numbers, upcoming: Numbers | None) -> None:
        """Have the disk start on the records that are about to be read, and then on those that follow."""
        if self.is_warm and not self._reads_by_blocks:
            return
        self._activity.setdefault(threading.get_ident(), disk_activity())
        with suppress(Error):  # The read itself will say what is wrong, at the right step.
            for records in (numbers,) if upcoming is None else (numbers, upcoming):
                if self._reads_by_blocks:
                    self._advise_shards(records)
                else:
                    self._reader.view.advise(records, self._reader.names)

    def after_read(self, record_count: int, seconds: float) -> None:
        """Asking the system about the disk would itself slow the quickest reads by a twentieth."""
        self._reading_seconds += seconds
        if self.is_warm and seconds <= _SURELY_WARM:
            return
        thread = threading.get_ident()
        before = self._activity.get(thread)
        self._activity[thread] = disk_activity()
        if before == self._activity[thread]:
            self._quiet_reads += 1 + record_count // _LONG_READ
        elif before is not None:
            self._quiet_reads = 0
            self._has_used_disk = True

    # Local shards in use.

    def _advise_shards(self, records: Numbers) -> None:
        for stored, numbers, _ in origins(self._reader.view, records[-_RECENT_SHARDS:], self._reader.names):
            shards = stored.at_hand(numbers)
            if shards is None:
                continue
            for shard in set(shards.shards_of(numbers).tolist()):
                name = stored.index.shards[shard].name
                if name not in self._recent_shards:
                    self._recent_shards = dict.fromkeys([*self._recent_shards, name][-_RECENT_SHARDS:])
                    stored.advise_whole(shard, shards)

    # All local shards.

    def _preload(self, plan: Plan, steps: int) -> None:
        """Stream them on a thread. A global shuffle waits for it if single reads would only hold up both."""
        assert self._options is not None
        is_global_shuffle = self._options.shuffle is True
        if not self._steps:
            self._began_at = perf_counter()
            self._short_run = min(_SHORT_RUN, _SHORT_RUN_SHARE * self._steps_to_read_all(plan.usual_batch_size()))
        self._steps += steps
        is_auto = self._options.preload == "auto"
        is_time = not is_auto or (self._has_used_disk and self._steps > self._short_run)
        if self._is_preload_due and is_time:
            self._is_preload_due = False
            self._start_preloader(plan, is_auto)
        preloader = self._preloader
        if preloader is None:
            return
        is_held_up_by_reads = self._reading_seconds > (perf_counter() - self._began_at) / 2
        if is_global_shuffle and is_held_up_by_reads:
            preloader.join()
        if not preloader.is_alive():
            self._preloader = None

    def _steps_to_read_all(self, batch_size: int) -> float:
        """After which reads of single records have asked the disk for as many bytes as the shards have."""
        indexes = [stored.index for stored in stored_in(self._reader.view)]
        size = sum(index.size for index in indexes)
        record_size = size / max(1, sum(index.records for index in indexes))
        return size / (batch_size * (record_size + mmap.PAGESIZE))

    def _start_preloader(self, plan: Plan, is_auto: bool) -> None:
        arguments = (self._reader, plan, is_auto, weakref.ref(self))
        preloader = threading.Thread(target=_load_shards, args=arguments, name="shardfmt-preload", daemon=True)
        with suppress(RuntimeError):  # If the system has no thread to give, reads are only slower.
            preloader.start()
            self._preloader = preloader

    def assume_warm(self) -> None:
        """Until a read shows otherwise."""
        self._quiet_reads = _QUIET_READS

    # Remote shards.

    def _download_ahead(self, plan: Plan, step: int) -> None:
        """It costs one comparison, except at the steps that finish a shard."""
        position = plan.position_after(step - 1) if step else plan.start
        if plan is self._remote_plan and step and position < self._next_change:
            return
        with self._lock:
            is_first_step = plan is not self._remote_plan or not step
            if is_first_step:
                if self._remote_plan is None and self._reads_by_blocks and not plan.options.rank:
                    _warn_of_shared_lanes(plan)
                uses = plan.block_uses()
                self._uses = uses if self._gains_from_downloads(plan, uses) else None
                self._remote_plan = plan
            elif position < self._next_change:
                return
            if self._uses is None:
                self._next_change = plan.size + 1
                return
            coming = self._uses.select(self._uses.last_positions >= position)
            in_use = int(np.count_nonzero(coming.first_positions < plan.position_after(step)))
            # The first batch's shards come before any others. After that, also each lane's next shard.
            ahead = 0 if is_first_step else plan.blocks_in_use if plan.options.shuffle else _SHARDS_AHEAD
            self._expect(coming.records[: in_use + ahead].tolist(), in_use, cache_share=1 / plan.lane_sets)
            first_end = int(coming.last_positions[: in_use + ahead].min(initial=plan.size))
            self._next_change = 1 + (position if is_first_step else first_end)

    def _gains_from_downloads(self, plan: Plan, uses: BlockUses) -> bool:
        """If the cache is too small for this order, the user is told."""
        shards_by_store: dict[CachedShards, set[int]] = defaultdict(set)
        for stored, numbers, _ in origins(self._reader.view, uses.records, self._reader.names):
            if stored.cached:
                shards_by_store[stored.cached].update(stored.shards.shards_of(numbers).tolist())
        sizes = [cached.size_of([shard]) for cached, shards in shards_by_store.items() for shard in shards]
        if not sizes:
            return True
        if all(cached.keep_if_open(shards) for cached, shards in shards_by_store.items()):
            return False
        smallest = min(shards_by_store, key=lambda cached: cached.cache.size)
        if sum(sizes) > smallest.cache.size:
            if plan.options.shuffle is True:
                advice = f'Pass shuffle="blocks", or open the data set with a cache_size of {sum(sizes):,} or more.'
                smallest.warn_of_size("a global shuffle reads from more shards at once", advice)
                return False
            needed_at_once = sum(sorted(sizes)[-plan.blocks_in_use :])
            if needed_at_once > smallest.cache.size:
                advice = f"Open it with a cache_size of {2 * needed_at_once:,} or more."
                smallest.warn_of_size("this order needs more at once", advice)
                return False
        # A selection that is not in stored order jumps between shards, and so has many more uses than shards.
        uses_per_shard = _MOST_PASSES if plan.options.is_continuous else 2
        return len(uses.records) <= uses_per_shard * (len(sizes) + plan.blocks_in_use)

    def _expect(self, records: list[int], in_use: int, cache_share: float) -> None:
        """Ask for the shards of the first `in_use` records, and as many more as fit this rank's share of the cache."""
        expected: dict[CachedShards, dict[int, None]] = defaultdict(dict)
        total_size = 0
        for place, record in enumerate(records):
            for stored, numbers, _ in origins(self._reader.view, np.array([record]), self._reader.names):
                shard, _ = stored.shards.find(numbers[0])
                cached = stored.cached
                if cached and shard not in expected[cached]:
                    total_size += cached.size_of([shard])
                    if total_size <= cached.cache.size * (1 if place < in_use else cache_share):
                        expected[cached][shard] = None
        for cached, shards in expected.items():
            cached.expect(list(shards))


def _load_shards(reader: Reader, plan: Plan, is_auto: bool, read_ahead: Callable[[], ReadAhead | None]) -> None:
    """It stops when the loader is dropped. The page cache is the machine's, so other ranks do not read a page again."""
    with suppress(Error, OSError):  # The loader's own read will say what is wrong, at the right step.
        shards = _local_shards(reader, plan)
        total_size = sum(stored.index.shards[shard].size for stored, shard in shards)
        if not shards or (is_auto and not _is_worth_loading(reader, plan, total_size)):
            return
        if all(stored.load(shard, lambda: read_ahead() is not None) for stored, shard in shards):
            owner = read_ahead()
            if owner is not None:
                owner.assume_warm()


def _local_shards(reader: Reader, plan: Plan) -> list[ShardOf]:
    """Those that a sample of this rank's records lies in, earliest first."""
    shards: dict[ShardOf, None] = {}
    for stored, numbers, _ in origins(reader.view, plan.sample(_RECORDS_TO_FIND_SHARDS), reader.names):
        if not stored.is_remote:
            shards |= dict.fromkeys((stored, shard) for shard in stored.shards.shards_of(numbers).tolist())
    return list(shards)


def _is_worth_loading(reader: Reader, plan: Plan, total_size: int) -> bool:
    """Whether all ranks together need over half of these bytes, and they fit into half of the free memory."""
    sample = plan.sample(_RECORDS_TO_MEASURE)
    sample_size = sum(
        stored.size_of(numbers, names)
        for stored, numbers, names in origins(reader.view, sample, reader.names)
        if not stored.is_remote
    )
    needed_size = sample_size / max(1, len(sample)) * plan.records_in_shards
    return needed_size > total_size / 2 and total_size <= free_memory() / 2


def _warn_of_shared_lanes(plan: Plan) -> None:
    ranks = plan.options.world_size
    lanes = plan.options.lanes
    ranks_per_machine = ranks_here()
    machines = -(-ranks // (ranks_per_machine or _USUAL_RANKS))
    if plan.lane_sets % machines and (ranks_per_machine or ranks // plan.lane_sets > _USUAL_RANKS):
        advice = "lanes= with a multiple of the machines"
        if ranks_per_machine:
            advice = f"lanes={machines * math.ceil(lanes / machines)}"
        warnings.warn(
            f"With lanes={lanes} and {ranks:,} ranks, several machines download the same shards. Pass {advice}.",
            stacklevel=2,
        )
