"""Lance, read with the `take` that its own map-style data set uses."""

from functools import cache
from pathlib import Path

import lance

from benchmarks.peers.data import Columns
from benchmarks.peers.readers import Epochs
from benchmarks.peers.readers.arrow import to_batch, to_table
from benchmarks.peers.readers.stock_torch import by_batch
from benchmarks.workloads import Workload


def pack(workload: Workload, folder: Path, columns: Columns) -> None:
    lance.write_dataset(to_table(workload, columns), folder / "table")


def read(workload: Workload, folder: Path, workers: int) -> Epochs:
    dataset = cache(lambda: lance.dataset(folder / "table"))  # An open one would not survive the workers' fork.
    return by_batch(lambda rows: to_batch(workload, dataset().take(rows)), workload, workers)
