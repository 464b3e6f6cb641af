"""Hugging Face datasets, as a map-style data set on memory-mapped Arrow files."""

from pathlib import Path

import datasets

from benchmarks.peers.data import Columns
from benchmarks.peers.readers import Epochs
from benchmarks.peers.readers.arrow import to_batch, to_table
from benchmarks.peers.readers.stock_torch import by_batch
from benchmarks.workloads import Workload


def pack(workload: Workload, folder: Path, columns: Columns) -> None:
    # Without a fingerprint it would hash the whole table.
    datasets.Dataset(to_table(workload, columns), fingerprint="benchmark").save_to_disk(folder)


def read(workload: Workload, folder: Path, workers: int) -> Epochs:
    dataset = datasets.load_from_disk(folder).with_format("arrow")
    return by_batch(lambda rows: to_batch(workload, dataset[rows]), workload, workers)
