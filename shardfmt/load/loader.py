"""The loader of NumPy batches."""

from collections.abc import Iterator
from typing import Any

from shardfmt.load.batch import Batcher
from shardfmt.load.options import Options, whole
from shardfmt.load.plan import Plan
from shardfmt.read.dataset import Source


class Loader:
    """Batches of NumPy arrays, for JAX or for no framework. Each is fresh, and the caller's to keep.

    The options are `fields`, `target`, `verify`, `shuffle`, `seed`, `epoch` and `drop_last`. A complete pass moves
    the loader on to the next epoch.
    """

    def __init__(self, path: Source, *, batch_size: int, **options: Any) -> None:
        self._options = Options.given({"batch_size": batch_size, **options})
        self._batcher = Batcher(path, self._options)
        self._epoch = self._options.epoch

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch of the next pass."""
        self._epoch = whole("epoch", epoch, 0)

    def __len__(self) -> int:
        return self._plan().steps

    def __iter__(self) -> Iterator[Any]:
        plan = self._plan()
        for step in range(plan.steps):
            batch = self._batcher.read(plan.records(step))
            if step == plan.steps - 1:
                self._epoch = plan.epoch + 1
            yield self._batcher.arrange(batch)

    def _plan(self) -> Plan:
        return Plan(len(self._batcher.dataset), self._options, self._epoch)
