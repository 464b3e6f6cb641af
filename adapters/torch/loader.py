"""The loader of tensors that needs no worker processes."""

from collections.abc import Iterator
from typing import Any

import torch
from typing_extensions import Unpack

from shardfmt.errors import UsageError
from shardfmt.load.loader import Loader
from shardfmt.load.options import LoaderOptions
from shardfmt.load.order_options import OrderSettings
from shardfmt.load.stages.stage import Batch
from shardfmt.options import documents
from shardfmt.read.dataset import PathOrDataset

from .device import copied_ahead, pinned
from .ranks import Ranks
from .tensors import map_tensors, to_tensors, with_lists


@documents(LoaderOptions)
class ShardLoader(Loader):  # Not a DataLoader: Accelerate would rebuild that, and shard it again.
    """The batches of `shardfmt.Loader`, with the same options, as tensors on `device`, and with images as CHW.

    `rank` and `world_size` default to those of `torch.distributed` at the time of each pass. With tensor or
    pipeline parallelism, pass the data-parallel process `group`. A `transform` gets NumPy arrays, with images as HWC.
    """

    batch_sampler = None  # Lightning looks for this, and for `sampler.set_epoch`.

    def __init__(
        self,
        path: PathOrDataset,
        *,
        batch_size: int,
        device: torch.device | str | int | None = None,
        group: "torch.distributed.ProcessGroup | None" = None,
        **options: Unpack[LoaderOptions],
    ) -> None:
        self._ranks = Ranks(options, group)
        super().__init__(path, batch_size=batch_size, **self._ranks.options)
        self._device = self._target = torch.device("cpu" if device is None else device)
        self._on_cpu = self._device.type == "cpu"
        if self._device.type == "cuda" and not torch.cuda.is_available():
            raise UsageError(f"device is {device!r}, but PyTorch finds no CUDA device here.")

    @property
    def sampler(self) -> "ShardLoader":
        return self

    def __iter__(self) -> Iterator[Any]:
        if self._device.type == "cuda" and self._device.index is None:  # The current device differs between threads.
            self._target = torch.device("cuda", torch.cuda.current_device())
        return super().__iter__()

    def _order(self) -> OrderSettings:
        return self._ranks.placed(self._options)

    def _prepare(self, batch: Batch) -> Batch:
        batch = to_tensors(batch, self._batcher.records.decoded)
        if self._on_cpu:
            return with_lists(batch)
        return pinned(batch, self._target) if self._target.type == "cuda" else batch

    def _deliver(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        if self._on_cpu:
            return batches
        if self._target.type == "cuda":
            return map(with_lists, copied_ahead(batches, self._target))
        return (with_lists(map_tensors(lambda tensor: tensor.to(self._target), batch)) for batch in batches)
