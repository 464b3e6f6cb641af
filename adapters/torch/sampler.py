"""shardfmt's order, for a stock DataLoader."""

import itertools
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from torch.distributed import ProcessGroup
from torch.utils.data import DistributedSampler

from shardfmt.arguments import method_takes
from shardfmt.errors import UsageError
from shardfmt.load.order import timeline_of
from shardfmt.read.dataset import PathOrDataset, open, reader_of
from shardfmt.sampling.epoch import EpochOrder
from shardfmt.sampling.order_options import OrderOptions
from shardfmt.sampling.passes import Cursor, Pass
from shardfmt.sampling.plan import Plan, RankShare, plan_of
from shardfmt.storage.location import Location, is_url

from . import internals
from .accelerated import EpochCheckpoint, ScheduleLength
from .dataset import ShardDataset, options_of, targets_of
from .epoch_length import tell_epoch_length
from .ranks import RankOptions, Ranks

_RUN = 1024


class _Computed:
    """Like a property, but a subclass may assign to it, as it may to the attributes of a `DistributedSampler`."""

    def __init__(self, compute: Callable[[Any], int]) -> None:
        self._compute = compute

    def __get__(self, sampler: Any, _: type) -> Any:
        return self if sampler is None else self._compute(sampler)


@dataclass(eq=False)
class _OpenPass:
    """A pass whose *items*, which are indices or batches, may not all have reached the trainer yet."""

    current: Pass
    share: RankShare
    consumer: internals.Consumer
    indices: int  # In the whole pass, if the items are indices.
    taken: int = 0

    def is_all(self, items: int) -> bool:
        if isinstance(self.share, Plan):
            return self.share.steps_up_to(items + 1) == items
        return items == self.indices

    def position_after(self, items: int) -> int:
        if self.is_all(items):
            return self.share.size
        if isinstance(self.share, Plan):
            return self.share.position_after(items - 1)
        return self.share.start + items * self.share.options.world_size

    @property
    def delivered(self) -> int:
        batches = self.consumer.delivered
        if batches is None or self.consumer.is_asking:
            return self.taken
        return min(self.taken, (self.consumer.skipped + batches) * self.consumer.items_per_batch)


class ShardSampler(DistributedSampler[Any]):  # Lightning shards any other kind of sampler again.
    """The order of `shardfmt.Loader`, shared out among the ranks with no repeats, and resumable.

    It yields indices. With `batch_size` it yields the loader's batches instead, as a DataLoader's `batch_sampler`. Its
    state counts the batches that the DataLoader has delivered, and not those that workers have read ahead.
    `group` is the process group whose ranks get different records.
    """

    @method_takes(RankOptions)
    def __init__(
        self,
        dataset: ShardDataset | PathOrDataset,
        *,
        batch_size: int | None = None,
        group: "ProcessGroup | None" = None,
        **options: Any,
    ) -> None:
        self._ranks = Ranks(options, group)
        self._batched = batch_size is not None
        self._options = OrderOptions.parse({"batch_size": batch_size if self._batched else 1, **self._ranks.options})
        if self._options.bucket_by is not None and batch_size is None:
            raise UsageError("bucket_by needs batch_size. Give the sampler to the DataLoader as its batch_sampler.")
        # A Location keeps a URL's password out of a pickle.
        self.dataset: Any = Location(dataset) if isinstance(dataset, str) and is_url(dataset) else dataset
        reader = reader_of(dataset.dataset if isinstance(dataset, ShardDataset) else open(dataset))
        timeline = timeline_of(reader, self._options, targets_of(dataset), options_of(dataset))
        self._cursor = Cursor(timeline, self._options)
        self._open: list[_OpenPass] = []
        self._schedule_length = ScheduleLength(bool(self._options.shuffle))
        self.shuffle = bool(self._options.shuffle)
        self.seed = self._options.seed
        self.drop_last = self._options.drop_last

    # The attributes of a DistributedSampler. The ranks are looked up late, because a group may start after the sampler.
    rank: Any = _Computed(lambda self: self._ranks.placed(self._options).rank)
    num_replicas: Any = _Computed(lambda self: self._ranks.placed(self._options).world_size)
    epoch: Any = _Computed(lambda self: self._settled().epoch)
    num_samples: Any = _Computed(lambda self: self._sizes()[0])
    total_size: Any = _Computed(lambda self: self._sizes()[1])

    @property
    def sampler(self) -> "ShardSampler":
        """Lightning and Accelerate call `batch_sampler.sampler.set_epoch`."""
        return self

    def __getattr__(self, name: str) -> Any:
        # Accelerate needs the size to gather each record once. Lightning, if it saw one, would build a sampler anew.
        is_one_size = vars(self).get("_batched") and self._options.budget is None
        if name == "batch_size" and is_one_size and internals.is_asked_by_accelerate():
            return self._options.batch_size
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """`prepare` asks what kind of sampler this is, and gives no other sign that it has been called."""
        accelerator = internals.preparing_accelerator() if internals.is_asked_by_accelerate() else None
        if accelerator is not None:
            if self._options.budget is not None and accelerator.num_processes > 1:
                raise UsageError(
                    "Accelerate would deal the batches of a budget out unevenly. Give prepare a ShardLoader with the "
                    "same options, or leave this DataLoader out of it."
                )
            loader_number = len(internals.prepared(accelerator, "dataloaders"))
            EpochCheckpoint(accelerator, loader_number, self._epoch_to_resume, self._resume_epoch).register()
        return type(self)

    def _epoch_to_resume(self) -> int:
        cursor = self._settled()
        return cursor.epoch if cursor.is_in_pass else cursor.next_start.epoch

    def _resume_epoch(self, epoch: int) -> None:
        if not self._settled().next_start.position:  # A state that the program has loaded is more exact.
            self.set_epoch(epoch)

    def __getstate__(self) -> dict[str, Any]:
        self._settled()
        return vars(self) | {"_open": []}

    def _order(self, options: OrderOptions | None = None) -> EpochOrder:
        return self._cursor.whole_epoch(options or self._ranks.placed(self._options))

    def _sizes(self, options: OrderOptions | None = None) -> tuple[int, int]:
        """The records in an epoch of this rank, and of all ranks."""
        share = RankShare(self._order(options))
        if not self.drop_last:
            return share.count, share.size
        batch_size = share.options.batch_size if share.options.budget is None else 1
        total = share.size - share.size % (batch_size * share.options.world_size)
        return total // share.options.world_size, total

    def __len__(self) -> int:
        world_size = self._ranks.placed(self._options).world_size
        is_undivided = internals.is_divided_by_accelerate() or self._schedule_length.counts_all_ranks(world_size)
        options = self._options.with_ranks(0, 1) if is_undivided else None
        if not self._batched:
            return self._sizes(options)[0]
        return self._settled().steps_in_epoch(options or self._ranks.placed(self._options), leaves_finished=True)

    def __iter__(self) -> Iterator[Any]:
        # A generator, because a DataLoader makes iterators that it never uses.
        run = self._begin(None if self._batched else sys._getframe(1).f_locals.get("self"))
        try:
            for item in self._items(run.share, run.indices):
                run.taken += 1
                yield item
        except GeneratorExit:
            run.consumer.close()
            raise
        if not run.consumer.is_data_loader:
            run.consumer.close()

    def _begin(self, batcher: object) -> _OpenPass:
        """`batcher` is what cuts single indices into batches."""
        is_divided = internals.is_divided_by_accelerate()
        self._schedule_length.check(is_prepared=is_divided)
        if not is_divided:
            self._ranks.check_meshes()
        for earlier in self._open:
            if earlier.consumer.is_asking:
                earlier.consumer.close(is_counted=False)
        cursor = self._settled()
        cursor.leave_finished_epoch()  # A sampler is not told whether its loader saw the end of the pass.
        options = self._options.with_ranks(0, 1) if is_divided else self._ranks.placed(self._options)
        current = cursor.begin(options)
        if self._batched:
            plan = plan_of(current.order, current.position)
            tell_epoch_length(self, cursor.timeline, plan)
            share: RankShare = plan
            indices = 0
        else:
            share = RankShare(current.order, current.position)
            fewest, spare = divmod(share.size - share.start, options.world_size)
            indices = fewest if options.drop_last else share.count
            if spare and not options.drop_last:
                _check_even(fewest, batcher)
        consumer = internals.Consumer(batcher)
        if consumer.skipped and share.start:
            raise UsageError(
                "The sampler's loaded state has skipped the batches that were done, and skip_first_batches would skip "
                "as many again. Use only one of the two."
            )
        self._open.append(_OpenPass(current, share, consumer, indices))
        return self._open[-1]

    def _items(self, share: RankShare, count: int) -> Iterator[Any]:
        if isinstance(share, Plan):
            for step in itertools.takewhile(lambda step: share.steps_up_to(step + 1) > step, itertools.count()):
                yield share.draws(step).records.tolist()
            return
        for begin in range(0, count, _RUN):
            yield from share.between(begin, min(count, begin + _RUN)).records.tolist()

    def _settled(self) -> Cursor:
        """The cursor, brought up to date with what the trainer has got. No call tells a sampler of that."""
        cursor = self._cursor
        for run in list(self._open):
            delivered = run.delivered
            if delivered and run.position_after(delivered) != run.current.position:
                cursor.reach(run.current, run.position_after(delivered))
            batches = run.consumer.delivered
            is_more_than_a_peek = delivered > run.consumer.items_per_batch if batches is None else batches > 1
            if is_more_than_a_peek or (run.is_all(delivered) and batches != 0):
                cursor.confirm(run.current)
            if run.consumer.is_over:
                cursor.end(run.current)
                self._open.remove(run)
        return cursor

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch of the next pass. Without this, each pass takes the next epoch."""
        cursor = self._settled()
        # A loader that Accelerate has prepared calls this before each pass, with a count of its complete passes.
        if internals.is_beginning_prepared_pass() and epoch <= cursor.next_start.epoch:
            return
        cursor.set_epoch(epoch)
        self._restart_waiting_workers()

    def state_dict(self) -> dict[str, Any]:
        return self._settled().state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._settled().load_state_dict(state)
        self._restart_waiting_workers()

    def _restart_waiting_workers(self) -> None:
        """Workers start to read when an iterator is made, and Lightning makes one before it says which epoch it is."""
        start = self._cursor.next_start
        for run in list(self._open):
            is_waiting = run.taken and run.consumer.delivered == 0 and not run.consumer.is_asking
            if is_waiting and (run.share.epoch, run.share.start) != (start.epoch, start.position):
                run.consumer.close()
                if not run.consumer.restart():
                    raise UsageError(
                        f"The DataLoader's workers have begun to read epoch {run.share.epoch}. Choose the epoch "
                        "before its iterator is made, pass num_workers=0, or use a ShardLoader."
                    )


def _check_even(fewest: int, batcher: Any) -> None:
    """Some ranks have `fewest` records and some one more. If `batcher` makes that one more step, they would hang."""
    size = getattr(batcher, "batch_size", None)
    if isinstance(size, int) and (fewest + bool(getattr(batcher, "drop_last", False))) % size == 0:
        raise UsageError(
            f"In batches of {size}, some ranks would take one step more than others, and hang. Pass the DataLoader "
            f"batch_sampler=ShardSampler(dataset, batch_size={size}, ...), which evens out the last steps, "
            "or give the sampler drop_last=True."
        )
