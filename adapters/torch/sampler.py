"""shardfmt's order, for a stock DataLoader."""

import sys
from collections.abc import Iterator, Mapping
from typing import Any

from torch.utils.data import DistributedSampler
from typing_extensions import Unpack

from shardfmt.errors import UsageError
from shardfmt.load.cursor import Cursor
from shardfmt.load.order_options import OrderOptions, OrderSettings
from shardfmt.load.plan import Plan, Share
from shardfmt.options import documents
from shardfmt.read.dataset import PathOrDataset, open, reader_of

from .dataset import ShardDataset
from .ranks import placed, without_unset_ranks

_RUN = 1024


@documents(OrderOptions)
class ShardSampler(DistributedSampler[Any]):  # Lightning shards any other kind of sampler again.
    """The order of `shardfmt.Loader`, shared out among the ranks with no repeats, and resumable.

    It yields indices. With `batch_size` it yields the loader's batches instead, as a DataLoader's `batch_sampler`. A
    DataLoader with workers reads ahead, so save the state through torchdata's `StatefulDataLoader`, which knows that.
    """

    def __init__(
        self, dataset: ShardDataset | PathOrDataset, *, batch_size: int | None = None, **options: Unpack[OrderOptions]
    ) -> None:
        given = without_unset_ranks(options)
        self._options = OrderSettings(1 if batch_size is None else batch_size, given)
        self._batched, self._ranks_given = batch_size is not None, "world_size" in given
        self._view = reader_of(open(dataset.dataset if isinstance(dataset, ShardDataset) else dataset, fields=[])).view
        self._cursor, self._chosen_epoch = Cursor(self._view, self._options), -1
        self.shuffle, self.seed = bool(self._options.shuffle), self._options.seed
        self.drop_last = self._options.drop_last

    def __len__(self) -> int:
        options = placed(self._options, self._ranks_given)
        if self._batched or options.drop_last:
            return Plan(self._view, options, 0).steps
        return Share(self._view, options, 0).count

    def __iter__(self) -> Iterator[Any]:
        # A generator, because a DataLoader makes iterators that it never uses.
        cursor, options = self._cursor, placed(self._options, self._ranks_given)
        if cursor.loaded and cursor.at_end and self._chosen_epoch != cursor.epoch:
            cursor.set_epoch(cursor.epoch + 1)  # A sampler is not told whether its loader saw the end of the pass.
        if self._batched:
            plan = Plan(self._view, options, *cursor.begin())
            for step in range(plan.steps):
                cursor.position = plan.position_after(step)
                yield plan.records(step).tolist()
            return
        share, ranks = Share(self._view, options, *cursor.begin()), options.world_size
        fewest, spare = divmod(share.size - share.start, ranks)
        count = fewest if options.drop_last else share.count
        if spare and not options.drop_last:
            _check_even(fewest, sys._getframe(1).f_locals.get("self"))
        for begin in range(0, count, _RUN):
            for turn, number in enumerate(share.between(begin, min(count, begin + _RUN)).tolist(), begin + 1):
                cursor.position = share.size if turn == count else share.start + turn * ranks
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
