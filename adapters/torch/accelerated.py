"""Working under Hugging Face's Accelerate, which expects to divide a DataLoader among the ranks itself."""

import itertools
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from weakref import WeakSet

import torch

from shardfmt.errors import UsageError

from . import internals


class ScheduleLength:
    """Whose steps `len()` counts for a loader that Accelerate has not prepared.

    Its tutorials size the learning-rate schedule by the length before `prepare`, which is that of all ranks together,
    and a prepared scheduler steps once for each rank. But a program that has prepared its model without the loader
    divides the records by shardfmt's ranks, and means one rank's steps. A guess that proves wrong is refused.
    """

    def __init__(self, is_shuffled: bool) -> None:
        self._is_shuffled = is_shuffled
        self._accelerator: Any = None
        self._has_counted_all_ranks = False
        self._has_counted_one_rank = False
        self._has_begun_unprepared = False
        self._is_left_unprepared = False
        self._earlier_schedulers: Container[Any] = ()  # Prepared before the first count, so not sized by it.

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_earlier_schedulers": ()}

    def counts_all_ranks(self, world_size: int) -> bool:
        """`world_size` is the number of ranks that the loader would divide the records among by itself."""
        if internals.is_in_transformers_trainer():
            return False
        self._accelerator = self._accelerator or internals.accelerator_of_many_processes()
        if not (self._has_counted_all_ranks or self._has_counted_one_rank):
            self._earlier_schedulers = WeakSet(internals.prepared(self._accelerator, "schedulers"))
        if self._expects_prepare():
            self._has_counted_all_ranks = True
            return True
        self._has_counted_one_rank |= world_size > 1
        return False

    def _expects_prepare(self) -> bool:
        accelerator = self._accelerator
        if accelerator is None or self._is_left_unprepared:
            return False
        schedulers = internals.prepared(accelerator, "schedulers")
        if not schedulers:
            return not internals.prepared(accelerator, "models") and not internals.prepared(accelerator, "optimizers")
        # A new training loader, in a program that has trained with prepared ones, is for its next fold or stage.
        is_new = not self._has_counted_one_rank and not self._has_begun_unprepared
        has_trained = all(map(internals.has_stepped, schedulers))
        return is_new and self._is_shuffled and has_trained and bool(internals.prepared(accelerator, "dataloaders"))

    def _later_schedulers(self, accelerators: list[Any]) -> list[Any]:
        schedulers = [each for accelerator in accelerators for each in internals.prepared(accelerator, "schedulers")]
        return [each for each in schedulers if each not in self._earlier_schedulers]

    def check(self, is_prepared: bool) -> None:
        """Call it before each pass."""
        if is_prepared:
            if not self._has_counted_one_rank:
                return
            # A scheduler that has stepped before this loader's first pass is another loader's.
            if not all(map(internals.has_stepped, self._later_schedulers(internals.accelerators_of_many_processes()))):
                raise UsageError(
                    "len(loader) gave the steps of one rank, because nothing showed that the loader would be prepared, "
                    "but a prepared scheduler steps once for each rank. Prepare the loader before you ask for its "
                    "length, and size the schedule by len(loader) * accelerator.num_processes."
                )
            self._has_counted_one_rank = False
            return
        is_training = bool(internals.prepared(self._accelerator, "optimizers"))
        is_too_long = is_training and self._has_counted_all_ranks and not self._later_schedulers([self._accelerator])
        # After an earlier stage, the length may only have been asked for by `list(loader)`. Then no schedule is new.
        if is_too_long and (not self._earlier_schedulers or internals.has_unused_scheduler()):
            raise UsageError(
                "len(loader) gave the steps of all ranks together, as it does before accelerator.prepare, but the "
                "loader was not prepared. Pass it and the scheduler to accelerator.prepare, or ask for its length "
                "after the model is prepared."
            )
        self._has_begun_unprepared = True

    def note_unprepared_pass(self) -> None:
        """A loader that has run through an epoch as it is has one rank's length from then on."""
        self._is_left_unprepared = self._accelerator is not None
        self._has_counted_all_ranks = False


@dataclass
class EpochCheckpoint:
    """Keeps a sampler's epoch in the folder of `save_state`, which has nothing of a plain DataLoader.

    Unlike `register_for_checkpointing`, hooks let a checkpoint load that was saved without them.
    """

    accelerator: Any
    loader_number: int
    get_epoch: Callable[[], int]
    set_epoch: Callable[[int], None]

    def register(self) -> None:
        if self not in internals.save_hooks(self.accelerator):
            self.accelerator.register_save_state_pre_hook(self)
            self.accelerator.register_load_state_pre_hook(self._load)

    def _path(self, folder: str) -> Path:
        return Path(folder, f"shard_sampler_{self.loader_number}.bin")

    def __call__(self, _models: Any, _weights: Any, folder: str) -> None:
        self.accelerator.save({"epoch": self.get_epoch()}, self._path(folder))

    def _load(self, _models: Any, folder: str) -> None:
        if self._path(folder).exists():
            self.set_epoch(torch.load(self._path(folder), weights_only=True)["epoch"])


@dataclass
class _Skipping:
    batches: Iterator[Any] | None = None
    next_step: int = 0


class SkippedSteps:
    """The `batch_sampler`, `dataset` and `collate_fn` of the DataLoader that `skip_first_batches` builds.

    As the sampler, it gives a ticket for each step, and Accelerate drops the first ones. As the data set, it starts the
    loader at the first ticket that it is shown. So nothing is read for a skipped step.
    """

    def __init__(self, loader: Any, batches_from: Callable[[int], Iterator[Any]]) -> None:
        self._loader = loader
        self._batches_from = batches_from

    def __len__(self) -> int:
        return len(self._loader)

    def set_epoch(self, epoch: int) -> None:
        self._loader.set_epoch(epoch)

    def __iter__(self) -> Iterator[tuple[_Skipping, int]]:
        """It has no end: the DataLoader stops when the data set does."""
        return zip(itertools.repeat(_Skipping()), itertools.count())

    def __getitems__(self, ticket: tuple[_Skipping, int]) -> Any:
        skipping, step = ticket
        if skipping.batches is None:
            skipping.batches = self._batches_from(step)
        elif step != skipping.next_step:
            raise UsageError("This version of Accelerate divides a ShardLoader again. Leave it out of prepare().")
        skipping.next_step = step + 1
        return next(skipping.batches)

    @staticmethod
    def collate(batch: Any) -> Any:
        return batch
