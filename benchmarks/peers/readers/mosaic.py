"""MosaicML Streaming, on local shards."""

from pathlib import Path
from typing import Any

import streaming
from torch.utils.data import DataLoader

from benchmarks.peers.data import Columns
from benchmarks.peers.readers import Epochs
from benchmarks.peers.readers.stock_torch import pool, stacked, tensors
from benchmarks.workloads import Workload


def pack(workload: Workload, folder: Path, columns: Columns) -> None:
    with streaming.MDSWriter(out=str(folder), columns={"x": "bytes", "y": "int"}) as writer:
        for y, x in enumerate(columns["x"]):
            writer.write({"x": bytes(x), "y": y})


def read(workload: Workload, folder: Path, workers: int) -> Epochs:
    def collate(samples: list[dict[str, Any]]) -> Any:
        return tensors((stacked([sample["x"] for sample in samples], workload), [sample["y"] for sample in samples]))

    dataset = streaming.StreamingDataset(local=str(folder), shuffle=True, batch_size=workload.batch_size)
    return DataLoader(dataset, workload.batch_size, collate_fn=collate, **pool(workers)).__iter__
