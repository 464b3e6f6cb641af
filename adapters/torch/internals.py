"""All that this adapter knows of the private names of PyTorch, Accelerate, Lightning and Transformers.

These libraries never tell a data set or a sampler who is reading it, yet the right records depend on that. So it is
found out here, from the call stack and the heap. Nothing is imported for it, and a name that is gone gives `None`.
"""

import sys
import weakref
from collections.abc import Callable
from typing import Any

from torch.utils.data import Subset

from shardfmt.callers import caller, frames, instances

_DATA_LOADERS = ("torch.utils.data.", "torchdata.")


# PyTorch


def device_meshes() -> list[Any]:
    return instances("torch.distributed.device_mesh", "DeviceMesh")


def collate_types() -> dict[Any, Any] | None:
    """The table in which `default_collate` looks up the type of a sample."""
    return getattr(sys.modules.get("torch.utils.data._utils.collate"), "default_collate_fn_map", None)


def fetcher() -> Any:
    """What a DataLoader reads samples with. It calls its `collate_fn` once it has them."""
    found = caller("torch.utils.data._utils.fetch", "_MapDatasetFetcher")
    return found if hasattr(found, "collate_fn") else None


def next_collate_function() -> Any:
    """The function that gets the result of the function that calls this, if no code of the user's comes between."""
    frame = sys._getframe(1).f_back
    while frame and frame.f_code is Subset.__getitems__.__code__:
        frame = frame.f_back
    if frame and frame.f_globals.get("__name__") == "torch.utils.data._utils.fetch":
        return getattr(frame.f_locals.get("self"), "collate_fn", None)
    return None


def data_loader_iterator() -> Any:
    found = caller(_DATA_LOADERS, "_BaseDataLoaderIter")
    return found if hasattr(found, "_num_yielded") else None


class Consumer:
    """The DataLoader that is taking a sampler's items, which it does several batches ahead of the trainer.

    Make it while the first item is being asked for. `batcher` is what asks, if that is a batch sampler.
    """

    def __init__(self, batcher: object) -> None:
        divider = caller("accelerate.", "BatchSamplerShard")
        size = getattr(batcher, "batch_size", None) if batcher is not divider else None
        self.items_per_batch: int = size if isinstance(size, int) else 1
        if not getattr(divider, "split_batches", True):
            self.items_per_batch *= divider.num_processes
        self.skipped: int = getattr(caller("accelerate.", "SkipBatchSampler"), "skip_batches", 0)
        self.is_over = False
        self._final_count: int | None = None
        self._iterator: Callable[[], Any] = lambda: None
        self._loader: Callable[[], Any] = lambda: None
        self._prepared: Callable[[], Any] = lambda: None
        iterator = data_loader_iterator()
        if iterator is None:
            return
        self._iterator = weakref.ref(iterator)
        self._attributes = vars(iterator)
        self._first_count = iterator._num_yielded
        self._at_drop = weakref.finalize(iterator, self.close)
        self._at_drop.atexit = False
        loaders = (frame.f_locals.get("loader") for frame in frames(_DATA_LOADERS))
        loader = next((each for each in loaders if each is not None), None)
        if loader is not None:
            self._loader = weakref.ref(loader)
        prepared = caller("accelerate.", "DataLoaderShard")
        if prepared is not None:
            self._prepared = weakref.ref(prepared)

    @property
    def is_data_loader(self) -> bool:
        return hasattr(self, "_first_count")

    @property
    def is_asking(self) -> bool:
        """Whether the DataLoader is the caller. One that saves states asks for that of the items it has taken."""
        return self._iterator() is not None and self._iterator() is data_loader_iterator()

    @property
    def delivered(self) -> int | None:
        """The batches that the trainer has got, or `None` if there is no DataLoader."""
        if self.is_over or not self.is_data_loader:
            return self._final_count
        count: int = self._attributes["_num_yielded"] - self._first_count
        is_one_ahead = not getattr(self._prepared(), "end_of_dataloader", True)
        return max(0, count - is_one_ahead)

    def close(self, is_counted: bool = True) -> None:
        """Note that the pass is over. Persistent workers can begin the next one, and so lose the count, unnoticed."""
        if not self.is_over and self.is_data_loader:
            self._final_count = self.delivered if is_counted else None
            self._attributes = {}
            self._at_drop.detach()
        self.is_over = True

    def restart(self) -> bool:
        """Have the workers drop what they have read ahead, and ask the sampler anew. Gives whether they could."""
        reset = getattr(self._iterator(), "_reset", None)
        if reset is None or self._loader() is None:
            return False
        reset(self._loader())
        return True


# Accelerate


def is_asked_by_accelerate() -> bool:
    """Whether Accelerate itself called the function that calls this."""
    return bool(sys._getframe(2).f_globals.get("__name__", "").startswith("accelerate."))


def preparing_accelerator() -> Any:
    return caller("accelerate.", "Accelerator")


def is_divided_by_accelerate() -> bool:
    """Whether a prepared DataLoader is asking, which shares a sampler's items out among the ranks."""
    return caller("accelerate.", "BatchSamplerShard", "DataLoaderDispatcher") is not None


def is_in_transformers_trainer() -> bool:
    return caller("transformers.", "Trainer") is not None


def accelerators_of_many_processes() -> list[Any]:
    shared = getattr(getattr(sys.modules.get("accelerate.state"), "PartialState", None), "_shared_state", {})
    return [] if shared.get("num_processes", 1) == 1 else instances("accelerate.accelerator", "Accelerator")


def accelerator_of_many_processes() -> Any:
    return max(accelerators_of_many_processes(), key=lambda each: bool(prepared(each, "models")), default=None)


def prepared(accelerator: Any, kind: str) -> list[Any]:
    """`kind` is "models", "optimizers", "schedulers" or "dataloaders"."""
    return list(getattr(accelerator, f"_{kind}", ()))


def has_stepped(prepared_scheduler: Any) -> bool:
    return getattr(getattr(prepared_scheduler, "scheduler", None), "last_epoch", 0) > 0


def save_hooks(accelerator: Any) -> list[Any]:
    return list(getattr(accelerator, "_save_model_state_pre_hook", {}).values())


def has_unused_scheduler() -> bool:
    return any(getattr(each, "last_epoch", 0) <= 0 for each in instances("torch.optim.lr_scheduler", "LRScheduler"))


def is_beginning_prepared_pass() -> bool:
    return any(frame.f_code.co_name == "__iter__" for frame in frames("accelerate.data_loader"))


def set_active_loader(accelerator: Any, loader: object, is_active: bool) -> None:
    """`accumulate` and `gather_for_metrics` read the active loader's `end_of_dataloader` and `remainder`."""
    state = accelerator.gradient_state
    if state.initialized:
        (state._add_dataloader if is_active else state._remove_dataloader)(loader)


# Lightning


def is_in_lightning_fit() -> bool:
    return caller(("lightning.", "pytorch_lightning."), "_FitLoop") is not None


def set_lightning_epoch_length(loader: object, steps: int) -> bool:
    """Do again what Lightning did with the first `len()` of its training loader. Gives whether that was possible."""
    loop = caller(("lightning.", "pytorch_lightning."), "_FitLoop")
    combined = getattr(loop, "_combined_loader", None)
    loaders = getattr(combined, "flattened", ())
    fetcher = getattr(loop, "_data_fetcher", None)
    if caller(("lightning.", "pytorch_lightning."), "_EvaluationLoop") is not None or fetcher is None:
        return False
    if not any(loader is each or loader is getattr(each, "batch_sampler", None) for each in loaders):
        return True  # The program's own code is reading it.
    if len(loaders) > 1:
        return False
    trainer = loop.trainer
    limit = trainer.limit_train_batches
    steps = min(steps, limit) if isinstance(limit, int) else int(steps * limit)
    loop._combined_loader.limits[0] = fetcher.length = loop.max_batches = steps
    if isinstance(trainer.val_check_interval, float) and getattr(trainer, "val_check_batch", None) is not None:
        trainer.val_check_batch = max(1, int(steps * trainer.val_check_interval))
    return True


def set_lightning_step(steps_done: int, steps_in_epoch: int) -> None:
    """Lightning ends an epoch by its own count of steps, which a resume with other ranks or batches makes wrong."""
    loop = caller(("lightning.", "pytorch_lightning."), "_TrainingEpochLoop")
    batches = caller(("lightning.", "pytorch_lightning."), "_DataFetcher")
    progress = getattr(getattr(loop, "batch_progress", None), "current", None)
    if progress is None or getattr(batches, "length", None) != steps_in_epoch:
        return
    if batches.fetched == progress.ready > 0:
        batches.fetched = steps_done
        progress.ready = progress.started = progress.processed = progress.completed = steps_done


def is_asked_by_fabric_setup() -> bool:
    return any(frame.f_code.co_name == "setup_dataloaders" for frame in frames(("lightning.", "lightning_fabric.")))


def is_asked_to_overfit() -> bool:
    """Whether Lightning is replacing each loader that has a `dataset` by one that does not shuffle."""
    lightning = frames(("lightning.", "pytorch_lightning."))
    return any(frame.f_code.co_name == "_resolve_overfit_batches" for frame in lightning)
