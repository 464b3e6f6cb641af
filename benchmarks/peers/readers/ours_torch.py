"""shardfmt in PyTorch."""

from pathlib import Path
from typing import Any

from adapters.torch import ShardDataset, ShardLoader
from benchmarks.peers.readers import Epochs
from benchmarks.peers.readers.ours import options
from benchmarks.peers.readers.stock_torch import by_sample
from benchmarks.workloads import Workload


def loader(workload: Workload, folder: Path, **more: Any) -> Epochs:
    return ShardLoader(folder, batch_size=workload.batch_size, shuffle=True, **options(workload), **more).__iter__


def without_preload(workload: Workload, folder: Path) -> Epochs:
    return loader(workload, folder, preload=False)


def dataset(workload: Workload, folder: Path, workers: int) -> Epochs:
    return by_sample(ShardDataset(folder, **options(workload)), workload, workers)
