"""Finding another library's objects, on the call stack or the heap, where it gives no other way to them.

It is for the adapters' `internals.py`, and has what several of them or the core must know. Nothing is imported for it,
and a name that is gone finds nothing.
"""

import gc
import sys
import threading
from collections.abc import Iterator
from types import FrameType
from typing import Any


def frames(packages: str | tuple[str, ...], of_main_thread: bool = False) -> Iterator[FrameType]:
    """The running functions of these packages, innermost first. Reading other frames' locals would keep them alive."""
    frame: FrameType | None = sys._getframe()
    if of_main_thread:
        frame = sys._current_frames().get(threading.main_thread().ident or 0)
    while frame:
        if frame.f_globals.get("__name__", "").startswith(packages):
            yield frame
        frame = frame.f_back


def caller(packages: str | tuple[str, ...], *class_names: str) -> Any:
    """The innermost object of one of these classes that has a method running, or `None`."""
    for frame in frames(packages):
        owner = frame.f_locals.get("self")
        if any(kind.__name__ in class_names for kind in type(owner).__mro__):
            return owner
    return None


def keras_call() -> FrameType | None:
    """The innermost running `fit`, `evaluate` or `predict`. TensorFlow reads on other threads than the one in it."""
    for of_main_thread in (False, True):
        for frame in frames("keras.src.backend.", of_main_thread):
            if frame.f_code.co_name in ("fit", "evaluate", "predict"):
                return frame
    return None


def joining_collator() -> str | None:
    """The name of the reading DataLoader's collator, if it is one of Transformers' that would join packed documents."""
    collate = getattr(caller("torch.utils.data._utils.fetch", "_MapDatasetFetcher"), "collate_fn", None)
    collator = getattr(collate, "data_collator", collate)  # Trainer wraps the user's.
    if not getattr(collator, "__module__", "").startswith("transformers.data."):
        return None
    name: str = getattr(collator, "__name__", type(collator).__name__)
    keeps_positions = "position_ids" in (getattr(collate, "signature_columns", None) or ["position_ids"])
    return None if keeps_positions and name in ("default_data_collator", "DefaultDataCollator") else name


def instances(module_name: str, class_name: str) -> list[Any]:
    """Every object of a class, or of one of its direct subclasses. This takes tens of milliseconds."""
    kind = getattr(sys.modules.get(module_name), class_name, None)
    if kind is None:
        return []
    return [each for each in gc.get_referrers(kind, *kind.__subclasses__()) if issubclass(type(each), kind)]
