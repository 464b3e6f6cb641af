"""From the core's arrays to tensors, without a copy."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from shardfmt.load.batch import Batch


def to_tensor(array: NDArray[Any]) -> torch.Tensor:
    """Times become their int64 counts, for PyTorch has no such dtype."""
    kind = array.dtype.kind
    if kind == "V":  # bfloat16
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array.view(np.int64) if kind == "M" else array)


def to_tensors(batch: Batch) -> Batch:
    """A batch with each array, stacked or in a list, as a tensor."""
    return {
        name: [to_tensor(v) if isinstance(v, np.ndarray) else v for v in values]
        if isinstance(values, list)
        else to_tensor(values)
        for name, values in batch.items()
    }
