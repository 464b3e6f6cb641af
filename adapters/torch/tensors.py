"""From the core's arrays to tensors, without a copy."""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from shardfmt.load.stages.stage import Batch
from shardfmt.read.ragged import Ragged


class Pieces(NamedTuple):
    """A list of tensors that is still one flat tensor, and so goes to a device in one copy."""

    elements: torch.Tensor
    sizes: list[int]
    shapes: list[list[int]] | None  # If the tensors have more than one axis.

    @property
    def dtype(self) -> torch.dtype:
        return self.elements.dtype

    def tolist(self) -> list[torch.Tensor]:
        flat = self.elements.split_with_sizes(self.sizes)
        return list(flat if self.shapes is None else map(torch.Tensor.view, flat, self.shapes))


def to_tensor(array: NDArray[Any]) -> torch.Tensor:
    """Times become their int64 counts, because PyTorch has no such dtype."""
    kind = array.dtype.kind
    if kind == "V":  # bfloat16
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array.view(np.int64) if kind == "M" else array)


def to_tensors(batch: Batch, images: Collection[str]) -> Batch:
    """Each array as a tensor, and each `Ragged` as a list or `Pieces`. `images` get their channels first."""
    tensors: Batch = {}
    for name, values in batch.items():
        if isinstance(values, np.ndarray):
            tensors[name] = _channels_first(values, 4) if name in images else to_tensor(values)
        elif isinstance(values, Ragged) and values.field.is_array:
            shapes = values.shapes.tolist() if len(values.field.shape) > 1 else None
            tensors[name] = Pieces(to_tensor(values.elements), np.diff(values.bounds).tolist(), shapes)
        elif isinstance(values, Ragged):
            tensors[name] = values.tolist()
        else:
            axes = 3 if name in images else None
            tensors[name] = [_channels_first(v, axes) if isinstance(v, np.ndarray) else v for v in values]
    return tensors


def _channels_first(array: NDArray[Any], image_axes: int | None) -> torch.Tensor:
    # A transform may have put the channels first already.
    tensor = to_tensor(array)
    return tensor.movedim(-1, -3) if array.ndim == image_axes and array.shape[-1] in (1, 3) else tensor


def with_lists(batch: Batch) -> Batch:
    return {name: values.tolist() if isinstance(values, Pieces) else values for name, values in batch.items()}


def map_tensors(function: Callable[[torch.Tensor], torch.Tensor], batch: Batch) -> Batch:
    def apply(value: Any) -> Any:
        if isinstance(value, Pieces):
            return value._replace(elements=function(value.elements))
        return function(value) if isinstance(value, torch.Tensor) else value

    return {
        name: list(map(apply, values)) if isinstance(values, list) else apply(values) for name, values in batch.items()
    }
