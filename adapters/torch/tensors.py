"""From the core's arrays to tensors, without a copy."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from shardfmt.load.stages.stage import Batch
from shardfmt.read.ragged import Ragged

HasChannelsLast = Callable[[str, Sequence[int]], bool]  # For an entry's name, and the shape of one record's value.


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


def has_no_channels(name: str, shape: Sequence[int]) -> bool:
    return False


def to_tensors(batch: Batch, has_channels_last: HasChannelsLast) -> Batch:
    """Each array as a tensor, and each `Ragged` as a list or `Pieces`. Images get their channels first."""

    def converted(name: str, value: Any, batch_axes: int) -> Any:
        if isinstance(value, list) and value and isinstance(value[0], np.ndarray):
            return [converted(name, item, 0) for item in value]
        if not isinstance(value, np.ndarray):
            return value
        tensor = to_tensor(value)
        return (
            tensor.movedim(-1, -3) if value.ndim > 2 and has_channels_last(name, value.shape[batch_axes:]) else tensor
        )

    tensors: Batch = {}
    for name, values in batch.items():
        if isinstance(values, np.ndarray):
            tensors[name] = converted(name, values, 1)
        elif isinstance(values, Ragged) and values.field.is_array:
            shapes = values.shapes.tolist() if len(values.field.shape) > 1 else None
            tensors[name] = Pieces(to_tensor(values.elements), np.diff(values.bounds).tolist(), shapes)
        elif isinstance(values, Ragged):
            tensors[name] = values.tolist()
        else:
            tensors[name] = [converted(name, value, 0) for value in values]
    return tensors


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
