"""Working under Hugging Face's Accelerate, which expects to divide a DataLoader among the ranks itself."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from shardfmt.errors import UsageError

from . import internals


class ScheduleLength:
    """Whose steps `len()` counts for a loader that Accelerate has not prepared.

    Its tutorials size the learning-rate schedule by the length before `prepare`, which is that of all ranks together,
    and a prepared scheduler steps once for each rank. But a program that has prepared its model without the loader
    divides the records by shardfmt's ranks, and means one rank's steps. A guess that proves wrong is refused.
    """

    def __init__(self) -> None:
        self._accelerator: Any = None
        self._has_counted_all_ranks = False
        self._has_counted_one_rank = False
        self._is_left_unprepared = False

    def counts_all_ranks(self) -> bool:
        if self._is_left_unprepared or internals.is_in_transformers_trainer():
            return False
        accelerator = self._accelerator = self._accelerator or internals.accelerator_of_many_processes()
        if accelerator is None or internals.has_prepared(accelerator, "schedulers"):
            return False
        if internals.has_prepared(accelerator, "models") or internals.has_prepared(accelerator, "optimizers"):
            self._has_counted_one_rank = True
            return False
        self._has_counted_all_ranks = True
        return True

    def check(self, is_prepared: bool) -> None:
        """Call it before each pass."""
        if self._accelerator is None:
            return
        has_scheduler = internals.has_prepared(self._accelerator, "schedulers")
        if is_prepared and has_scheduler and self._has_counted_one_rank:
            raise UsageError(
                "len(loader) gave the steps of one rank, because the model had been prepared without the loader, but "
                "a prepared scheduler steps once for each rank. Prepare the loader first, and size the schedule by "
                "len(loader) * accelerator.num_processes."
            )
        is_training = internals.has_prepared(self._accelerator, "optimizers")
        if not is_prepared and is_training and not has_scheduler and self._has_counted_all_ranks:
            raise UsageError(
                "len(loader) gave the steps of all ranks together, as it does before accelerator.prepare, but the "
                "loader was not prepared. Pass it and the scheduler to accelerator.prepare, or ask for its length "
                "after the model is prepared."
            )

    def note_unprepared_pass(self) -> None:
        """A loader that has run through an epoch as it is has one rank's length from then on."""
        self._is_left_unprepared = self._accelerator is not None
        self._has_counted_all_ranks = False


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
