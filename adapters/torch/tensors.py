"""From the core's arrays to tensors, without a copy."""

from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from shardfmt.load.records import Batch


def to_tensor(array: NDArray[Any]) -> torch.Tensor:
    """Times become their int64 counts, for PyTorch has no such dtype."""
    kind = array.dtype.kind
    if kind == "V":  # bfloat16
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array.view(np.int64) if kind == "M" else array)


def to_tensors(batch: Batch, pictures: Collection[str]) -> Batch:
    """A batch with each array, stacked or in a list, as a tensor. `pictures` get their channels first."""

    def convert(value: Any, name: str, picture_axes: int) -> Any:
        if not isinstance(value, np.ndarray):
            return value
        # A transform may have put the channels first already.
        tensor, is_picture = (
            to_tensor(value),
            name in pictures and value.ndim == picture_axes and value.shape[-1] in (1, 3),
        )
        return tensor.movedim(-1, -3) if is_picture else tensor

    return {
        name: [convert(value, name, 3) for value in values] if isinstance(values, list) else convert(values, name, 4)
        for name, values in batch.items()
    }


def map_tensors(function: Callable[[torch.Tensor], torch.Tensor], batch: Batch) -> Batch:
    def apply(value: Any) -> Any:
        return function(value) if isinstance(value, torch.Tensor) else value

    return {
        name: list(map(apply, values)) if isinstance(values, list) else apply(values) for name, values in batch.items()
    }
