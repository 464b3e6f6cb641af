"""shardfmt's order, for a stock DataLoader."""

import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from torch.distributed import ProcessGroup
from torch.utils.data import DistributedSampler
from typing_extensions import Unpack

from shardfmt.errors import UsageError
from shardfmt.load.cursor import Cursor
from shardfmt.load.epoch import Epoch
from shardfmt.load.order_options import OrderOptions, OrderSettings
from shardfmt.load.plan import Plan, Share
from shardfmt.options import documents
from shardfmt.read.dataset import PathOrDataset, open, reader_of

from .dataset import ShardDataset
from .ranks import Ranks

_RUN = 1024


class _Computed:
    """Like a property, but a subclass may assign to it, as it may to the attributes of a `DistributedSampler`."""

    def __init__(self, compute: Callable[[Any], int]) -> None:
        self._compute = compute

    def __get__(self, sampler: Any, _: type) -> Any:
        return self if sampler is None else self._compute(sampler)


@documents(OrderOptions)
class ShardSampler(DistributedSampler[Any]):  # Lightning shards any other kind of sampler again.
    """The order of `shardfmt.Loader`, shared out among the ranks with no repeats, and resumable.

    It yields indices. With `batch_size` it yields the loader's batches instead, as a DataLoader's `batch_sampler`. A
    DataLoader with workers reads ahead, so save the state through torchdata's `StatefulDataLoader`, which knows that.
    `group` is the process group whose ranks get different records.
    """

    def __init__(
        self,
        dataset: ShardDataset | PathOrDataset,
        *,
        batch_size: int | None = None,
        group: "ProcessGroup | None" = None,
        **options: Unpack[OrderOptions],
    ) -> None:
        self._ranks, self._batched = Ranks(options, group), batch_size is not None
        self._options = OrderSettings(1 if batch_size is None else batch_size, self._ranks.options)
        if self._options.bucket_by is not None and batch_size is None:
            raise UsageError("bucket_by needs batch_size. Give the sampler to the DataLoader as its batch_sampler.")
        self.dataset: Any = dataset
        reader = reader_of(open(dataset.dataset if isinstance(dataset, ShardDataset) else dataset, fields=[]))
        self._cursor, self._chosen_epoch = Cursor(reader, self._options), -1
        self.shuffle, self.seed = bool(self._options.shuffle), self._options.seed
        self.drop_last = self._options.drop_last

    # The attributes of a DistributedSampler. The ranks are looked up late, because a group may start after the sampler.
    rank: Any = _Computed(lambda self: self._ranks.placed(self._options).rank)
    num_replicas: Any = _Computed(lambda self: self._ranks.placed(self._options).world_size)
    epoch: Any = _Computed(lambda self: self._cursor.epoch)
    num_samples: Any = _Computed(lambda self: self._sizes()[0])
    total_size: Any = _Computed(lambda self: self._sizes()[1])

    def _order(self) -> Epoch:
        return self._cursor.order(self._ranks.placed(self._options), self._cursor.epoch)

    def _sizes(self) -> tuple[int, int]:
        """The records in an epoch of this rank, and of all ranks."""
        share = Share(self._order())
        if not self.drop_last:
            return share.count, share.size
        total = share.size - share.size % (share.options.batch_size * share.options.world_size)
        return total // share.options.world_size, total

    def __len__(self) -> int:
        return Plan(self._order()).steps if self._batched else self._sizes()[0]

    def __iter__(self) -> Iterator[Any]:
        # A generator, because a DataLoader makes iterators that it never uses.
        cursor, options = self._cursor, self._ranks.placed(self._options)
        if cursor.loaded and cursor.at_end and self._chosen_epoch != cursor.epoch:
            cursor.set_epoch(cursor.epoch + 1)  # A sampler is not told whether its loader saw the end of the pass.
        if self._batched:
            plan = Plan(*cursor.begin(options))
            for step in range(plan.steps):
                cursor.reach(plan.order, plan.position_after(step))
                yield plan.records(step).tolist()
            return
        share, ranks = Share(*cursor.begin(options)), options.world_size
        fewest, spare = divmod(share.size - share.start, ranks)
        count = fewest if options.drop_last else share.count
        if spare and not options.drop_last:
            _check_even(fewest, sys._getframe(1).f_locals.get("self"))
        for begin in range(0, count, _RUN):
            for turn, number in enumerate(share.between(begin, min(count, begin + _RUN))[0].tolist(), begin + 1):
                cursor.reach(share.order, share.size if turn == count else share.start + turn * ranks)
                yield number

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch of the next pass. Without this, a complete pass moves on to the next epoch."""
        self._cursor.set_epoch(epoch)
        self._chosen_epoch = epoch

    def state_dict(self) -> dict[str, Any]:
        return self._cursor.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._cursor.load_state_dict(state)


def _check_even(fewest: int, batcher: Any) -> None:
    """Some ranks have `fewest` records and some one more. If `batcher` makes that one more step, they would hang."""
    size = getattr(batcher, "batch_size", None)
    if isinstance(size, int) and (fewest + bool(getattr(batcher, "drop_last", False))) % size == 0:
        raise UsageError(
            f"In batches of {size}, some ranks would take one step more than others, and hang. Pass the DataLoader "
            f"batch_sampler=ShardSampler(dataset, batch_size={size}, ...), which evens out the last steps, "
            "or give the sampler drop_last=True."
        )
