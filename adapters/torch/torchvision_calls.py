"""Two ways in which torchvision's transforms do the wrong thing in silence, found by watching one trial of a transform.

They pass NumPy arrays through unchanged, and they move only the targets that they are given. They are modules, so a
hook sees each call, wherever in the user's function it is made.
"""

import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import numpy as np
import torch

from shardfmt.errors import UsageError, quote
from shardfmt.load.pipeline import Pipeline
from shardfmt.load.stages.stage import BatchContext

_MOVE_AT_RANDOM = {
    *("RandomAffine", "RandomCrop", "RandomHorizontalFlip", "RandomIoUCrop", "RandomPerspective", "RandomResize"),
    *("RandomResizedCrop", "RandomRotation", "RandomShortestSize", "RandomVerticalFlip", "RandomZoomOut"),
    *("AugMix", "AutoAugment", "ElasticTransform", "RandAugment", "ScaleJitter", "TrivialAugmentWide"),
}
_MISPLACE = {*_MOVE_AT_RANDOM, "CenterCrop"}  # After these, no scaling brings a target back onto its image.
_MOVE = {*_MISPLACE, "Pad", "Resize"}


class Call(NamedTuple):
    transform: torch.nn.Module
    inputs: list[Any]


def torchvision_is_in_use() -> bool:
    return "torchvision.transforms" in sys.modules


@contextmanager
def watching_torchvision() -> Iterator[list[Call]]:
    """The calls that this thread makes inside the block."""
    calls = []
    thread = threading.get_ident()

    def note(module: torch.nn.Module, arguments: tuple[Any, ...]) -> None:
        if threading.get_ident() == thread and type(module).__module__.startswith("torchvision.transforms."):
            calls.append(Call(module, list(_leaves(arguments))))

    with torch.nn.modules.module.register_module_forward_pre_hook(note):
        yield calls


def _leaves(value: Any) -> Iterator[Any]:
    if not isinstance(value, Mapping | list | tuple):
        yield value
        return
    for item in value.values() if isinstance(value, Mapping) else value:
        yield from _leaves(item)


def _moves(transform: Any) -> set[str]:
    """The names of the transforms that move pixels, among this one and all that it may choose to call."""
    inner = getattr(transform, "transforms", ())
    return ({type(transform).__name__} & _MOVE).union(*map(_moves, inner))


def refuse_if_left_behind(name: str, are_points: bool, calls: Sequence[Call]) -> None:
    """For a target that came back as it was. After a plain resize, it may be meant to keep its own size."""
    for transform, inputs in calls:
        has_targets = any(type(each).__name__ in ("Mask", "BoundingBoxes") for each in inputs)
        moves = _moves(transform)
        if are_points and moves:
            raise UsageError(
                f"The transform moves the image with {min(moves)}, which cannot move {quote(name)}: it knows neither "
                "their visibility nor left from right. Use image_size, flip and augment, which move every target."
            )
        if moves & _MISPLACE and not has_targets:
            raise UsageError(
                f"The transform moves the image with {min(moves & _MISPLACE)}, and leaves {quote(name)} as it "
                "is. Give a transform of torchvision.transforms.v2 the whole record, or use flip and augment."
            )


def refuse_torchvision_on_arrays(pipeline: Pipeline) -> None:
    """For a loader whose transforms get NumPy arrays."""
    with watching_torchvision() as calls, torch.random.fork_rng(devices=[]), suppress(Exception):
        pipeline.make_batch(BatchContext(np.zeros(1, np.int64)))  # If it fails, that is reported with its batch.
    for transform, inputs in calls:
        takes_arrays = type(transform).__name__ in ("ToImage", "ToPILImage", "ToTensor", "Lambda")
        are_arrays = any(isinstance(each, np.ndarray) and each.ndim > 2 for each in inputs)
        if are_arrays and not takes_arrays and not hasattr(transform, "transforms"):
            raise UsageError(
                f"The transform gives torchvision's {type(transform).__name__} a NumPy array, which it leaves "
                "unchanged. Use augment=, or adapters.torch.ShardDataset, whose transform gets tensors."
            )
