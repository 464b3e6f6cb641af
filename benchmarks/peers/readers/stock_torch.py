"""PyTorch's DataLoader as the peers use it, and np.memmap in it."""

from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader

from benchmarks.peers.data import SIDE
from benchmarks.peers.readers import Epochs
from benchmarks.peers.readers.plain import mapped
from benchmarks.workloads import Workload

if find_spec("torchvision"):
    from torchvision.io import decode_jpeg
    from torchvision.transforms.v2 import functional


class Records:
    """A map-style data set whose `read` takes one index, or a list of them."""

    def __init__(self, read: Callable[[Any], Any], length: int) -> None:
        self.read, self.length = read, length

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: int) -> Any:
        return self.read(index)


class Batches(Records):
    def __getitems__(self, indices: list[int]) -> Any:
        return self.read(indices)


def pool(workers: int) -> dict[str, Any]:
    return {"num_workers": workers, "persistent_workers": workers > 0}


def by_sample(dataset: Any, workload: Workload, workers: int) -> Epochs:
    return DataLoader(dataset, workload.batch_size, shuffle=True, **pool(workers)).__iter__


def by_batch(read: Callable[[list[int]], tuple[Any, Any]], workload: Workload, workers: int) -> Epochs:
    """`read` gives a whole batch, so that no Python runs for each sample."""
    dataset = Batches(read, workload.records)
    return DataLoader(dataset, workload.batch_size, shuffle=True, collate_fn=tensors, **pool(workers)).__iter__


def tensors(batch: tuple[Any, Any]) -> list[torch.Tensor]:
    return [torch.as_tensor(part) for part in batch]


def square(image: Any) -> Any:
    """The central square of a tensor or a Pillow image, resized. Cropping first leaves less to resize."""
    return functional.resize(
        functional.center_crop(image, min(functional.get_size(image))), [SIDE, SIDE], antialias=True
    )


def pixels_of(file: Any) -> torch.Tensor:
    return square(decode_jpeg(torch.frombuffer(file, dtype=torch.uint8)))


def stacked(values: Sequence[Any], workload: Workload) -> Any:
    """One batch from the bytes of its records."""
    if workload.name == "jpeg":
        return torch.stack([pixels_of(file) for file in values])
    return np.frombuffer(bytearray().join(values), workload.dtype).reshape(-1, *workload.shape)


def memmap(workload: Workload, folder: Path, workers: int) -> Epochs:
    x, y = mapped(folder)
    return by_sample(Records(lambda row: (x[row], y[row]), len(y)), workload, workers)


def memmap_batched(workload: Workload, folder: Path, workers: int, **advice: bool) -> Epochs:
    x, y = mapped(folder, **advice)
    return by_batch(lambda rows: (x.take(index := np.array(rows), 0), y.take(index)), workload, workers)
