"""WebDataset, on local tar files."""

from pathlib import Path
from typing import Any

import numpy as np
import webdataset

from benchmarks.peers.data import Columns
from benchmarks.peers.readers import CORES, Epochs
from benchmarks.peers.readers.stock_torch import pool, stacked, tensors
from benchmarks.workloads import Workload

FILES, BUFFER = max(8, CORES), 1000


def pack(workload: Workload, folder: Path, columns: Columns) -> None:
    for number, rows in enumerate(np.array_split(columns["y"], FILES)):
        # With a fractional time, each member would get a second header.
        with webdataset.TarWriter(str(folder / f"{number}.tar"), encoder=False, mtime=1) as writer:
            for row in rows.tolist():
                writer.write({"__key__": str(row), "x": bytes(columns["x"][row]), "y": b"%d" % row})


def read(workload: Workload, folder: Path, workers: int) -> Epochs:
    def collate(samples: list[dict[str, Any]]) -> Any:
        x, y = [sample["x"] for sample in samples], [int(sample["y"]) for sample in samples]
        return tensors((stacked(x, workload), y))

    samples = webdataset.WebDataset(sorted(map(str, folder.iterdir())), shardshuffle=FILES).shuffle(BUFFER)
    batches = samples.batched(workload.batch_size, collate)
    return webdataset.WebLoader(batches, batch_size=None, **pool(workers)).__iter__
