"""The loader of tensors that needs no worker processes."""

from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils.data import DataLoader

from shardfmt.arguments import described, method_takes
from shardfmt.errors import UsageError, listing
from shardfmt.load.loader import Loader
from shardfmt.load.options import LoaderOptions
from shardfmt.load.stages.stage import Batch
from shardfmt.read.dataset import PathOrDataset
from shardfmt.read.packed import are_packed_rows
from shardfmt.sampling.passes import Pass
from shardfmt.sampling.plan import Plan, plan_of

from . import internals
from .accelerated import ScheduleLength, SkippedSteps
from .device import copied_ahead, pinned
from .epoch_length import tell_epoch_length
from .packed import with_boundaries
from .ranks import RankOptions, Ranks, ranks_sharing_cores
from .tensors import map_tensors, to_tensors, with_lists
from .torchvision_calls import refuse_torchvision_on_arrays, torchvision_is_in_use


@dataclass(frozen=True, kw_only=True)
class _ShardLoaderOptions(RankOptions, LoaderOptions):
    device: torch.device | str | int | None = described(None, "Where the batches are put. None is the CPU.")


class ShardLoader(Loader):
    """The batches of `shardfmt.Loader`, with the same options, as tensors on `device`, and with images as CHW.

    `rank` and `world_size` default to those of `torch.distributed` at the time of each pass. With tensor or
    pipeline parallelism, pass the data-parallel process `group`. A `transform` gets NumPy arrays, with images as HWC.
    Lightning and Accelerate take it wherever they take a `DataLoader`.
    """

    @method_takes(_ShardLoaderOptions)
    def __init__(
        self,
        path: PathOrDataset,
        *,
        batch_size: int,
        device: torch.device | str | int | None = None,
        group: "torch.distributed.ProcessGroup | None" = None,
        **options: Any,
    ) -> None:
        self._ranks = Ranks(options, group)
        super().__init__(path, batch_size=batch_size, **self._ranks.options)
        if self._options.transform and self._pipeline.has_images and torchvision_is_in_use():
            refuse_torchvision_on_arrays(self._pipeline)
        self._are_packed_rows = are_packed_rows(self._pipeline.reader)
        self._accelerator: Any = None  # The one that has prepared this loader.
        self._schedule_length = ScheduleLength(bool(self._options.shuffle))
        self._was_evaluating = False  # In its last prepared pass.
        self._is_device_given = device is not None
        self._use_device(torch.device("cpu" if device is None else device))

    def _use_device(self, device: torch.device) -> None:
        if device.type == "cuda" and not torch.cuda.is_available():
            raise UsageError(f"device is {str(device)!r}, but PyTorch finds no CUDA device here.")
        if device.type == "mps" and not self._options.has_transform:
            _refuse_doubles([name for name, field in self._pipeline.read_types.items() if field.dtype == "float64"])
        self._device = device
        self._target = device

    def __len__(self) -> int:
        """The steps of a whole epoch, which are the same number on every rank."""
        options = self._placed()
        if self._accelerator is None and self._schedule_length.counts_all_ranks(options.world_size):
            options = self._options.with_ranks(0, 1)
        return self._cursor.steps_in_epoch(options, self._is_filled, leaves_finished=self._accelerator is not None)

    def __iter__(self) -> Iterator[Any]:
        return self._batches_from(0)

    def _batches_from(self, first_step: int) -> Iterator[Any]:
        """A pass that skips the epoch's first steps. A loaded position has skipped them already, and more exactly."""
        self._ranks.check_meshes()
        self._schedule_length.check(is_prepared=self._accelerator is not None)
        if self._device.type == "cuda" and self._device.index is None:  # The current device differs between threads.
            self._target = torch.device("cuda", torch.cuda.current_device())
        if self._accelerator is not None:  # Its programs go on with the next epoch, and call no `set_epoch`.
            self._cursor.leave_finished_epoch()
        current = self._cursor.begin(self._placed())
        plan = plan_of(current.order, current.position, self._is_filled)
        tell_epoch_length(self, self._cursor.timeline, plan)
        if plan.start:
            first_step = 0
        if plan.start and internals.is_in_lightning_fit():
            steps_in_epoch = self._cursor.timeline.steps_in_epoch(plan.options, plan.epoch, self._is_filled)
            internals.set_lightning_step(steps_in_epoch - plan.steps, steps_in_epoch)
        if self._accelerator is None:
            yield from self._steps(current, plan, first_step)
            self._schedule_length.note_unprepared_pass()
        else:
            yield from self._prepared_steps(current, plan, first_step)

    def _placed(self) -> LoaderOptions:
        if self._accelerator is None or self._ranks.are_given:
            return self._ranks.placed(self._options)
        return self._options.with_ranks(self._accelerator.process_index, self._accelerator.num_processes)

    @property
    def _is_filled(self) -> bool:
        return self._accelerator is not None and bool(self._accelerator.even_batches)

    def _ranks_here(self) -> int:
        return ranks_sharing_cores()

    def _prepare(self, batch: Batch) -> Batch:
        batch = to_tensors(batch, self._pipeline.has_channels_last)
        if self._are_packed_rows:
            batch = with_boundaries(batch)
        if self._target.type == "cpu":
            return with_lists(batch)
        return pinned(batch, self._target) if self._target.type == "cuda" else batch

    def _deliver(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        if self._target.type == "cpu":
            return batches
        if self._target.type == "cuda":
            return map(with_lists, copied_ahead(batches, self._target))
        return map(self._moved, batches)

    def _moved(self, batch: Batch) -> Batch:
        if self._target.type == "mps":  # Only a batch shows what a transform makes.
            _refuse_doubles([name for name, values in batch.items() if getattr(values, "dtype", None) is torch.float64])
        return with_lists(map_tensors(lambda tensor: tensor.to(self._target), batch))

    # What trainers look for in a DataLoader.

    use_stateful_dataloader = True  # Accelerate's `save_state` and `load_state` then include the loader.
    collate_fn = staticmethod(SkippedSteps.collate)
    prefetch_factor = None

    def state_dict(self) -> dict[str, Any]:
        """What has been delivered, as a small JSON-able dict. It is the same on every rank after the same step."""
        # `save_state` takes every prepared loader. An evaluation that was cut short is over, and must not be resumed.
        if self._was_evaluating and not self._cursor.is_in_pass and internals.is_asked_by_accelerate():
            return self._cursor.state_of_next_pass()
        return super().state_dict()

    @property
    def sampler(self) -> "ShardLoader":
        """Lightning calls `sampler.set_epoch`."""
        return self

    @property
    def batch_size(self) -> int:
        return self._options.batch_size

    @property
    def batch_sampler(self) -> Any:
        return SkippedSteps(self, self._batches_from) if internals.is_asked_by_accelerate() else None

    @property
    def dataset(self) -> Any:
        """The `shardfmt.Dataset` that is read."""
        if internals.is_asked_by_accelerate():
            return SkippedSteps(self, self._batches_from)
        if internals.is_asked_to_overfit():
            if self._options.shuffle or self._options.is_continuous:
                raise UsageError(
                    "overfit_batches needs the same batches in each epoch, and Lightning cannot change a "
                    "ShardLoader's order. Make the loader without shuffle, weights, mix_by and epoch_size."
                )
            raise AttributeError("dataset")  # Lightning then keeps the loader as it is.
        return self._pipeline.dataset

    @property
    def total_batch_size(self) -> int:
        """Of all ranks together, as a loader that Accelerate has prepared gives it."""
        return self.batch_size * self._placed().world_size

    @property
    def total_dataset_length(self) -> int:
        return len(self._pipeline.dataset)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Accelerate prepares only a DataLoader. Lightning must not see one, because it would build it anew."""
        if internals.is_asked_by_fabric_setup():  # Its wrapper would set the epoch to 0, also after a resume.
            raise UsageError(
                "A ShardLoader divides the records and counts the epochs by itself. Leave it out of "
                "fabric.setup_dataloaders, and pass it device=fabric.device."
            )
        return DataLoader if internals.is_asked_by_accelerate() else type(self)

    @property
    def _is_accelerate_prepared(self) -> bool:
        """`prepare` asks this, and if it is true, keeps the loader as it is. So the loader prepares itself here."""
        accelerator = internals.preparing_accelerator()
        if accelerator is not None and internals.is_asked_by_accelerate():
            self._prepare_for(accelerator)
        return self._accelerator is not None

    @_is_accelerate_prepared.setter
    def _is_accelerate_prepared(self, _: bool) -> None:
        pass

    def _prepare_for(self, accelerator: Any) -> None:
        if accelerator.split_batches and accelerator.num_processes > 1:
            raise UsageError(
                "A ShardLoader's batch_size is that of one rank. Leave out Accelerate's split_batches, and divide "
                "batch_size by accelerator.num_processes."
            )
        if accelerator.device_placement and not self._is_device_given:
            self._use_device(accelerator.device)
        self._accelerator = accelerator

    def _prepared_steps(self, current: Pass, plan: Plan, first_step: int) -> Generator[Any, None, None]:
        """Tells Accelerate which step is the last, and how many of that step's records are no repeats."""
        progress = _ActivePass()
        internals.set_active_loader(self._accelerator, progress, True)
        hook = register_optimizer_step_post_hook(progress.note_optimizer_step)
        try:
            with closing(self._steps(current, plan, first_step)) as batches:
                for step, batch in enumerate(batches, first_step):
                    progress.end_of_dataloader = plan.is_last(step)
                    if progress.end_of_dataloader and plan.is_filled:
                        progress.remainder = plan.remainder
                    yield batch
        finally:
            internals.set_active_loader(self._accelerator, progress, False)
            hook.remove()
            if current.is_confirmed:
                # Weights may be updated without an optimizer. Then only a shuffle shows that this was training.
                has_optimizer = bool(internals.prepared(self._accelerator, "optimizers"))
                self._was_evaluating = not progress.has_trained and (has_optimizer or not self._options.shuffle)


class _ActivePass:
    """One pass, as Accelerate sees an active DataLoader."""

    def __init__(self) -> None:
        self.remainder = 0
        self.end_of_dataloader = False
        self.has_trained = False

    def note_optimizer_step(self, *_: Any) -> None:
        self.has_trained = True


def _refuse_doubles(names: list[str]) -> None:
    if names:
        raise UsageError(
            f'The device "mps" has no float64, which is the type of {listing(names)}. '
            f'Pass cast={{"{names[0]}": "float32"}}, or have the transform give float32.'
        )
