"""Grain, reading ArrayRecord files as its manual sets it up."""

from itertools import count
from pathlib import Path
from typing import Any

import grain
import numpy as np

from benchmarks.peers.readers import Epochs
from benchmarks.workloads import Workload


def read(workload: Workload, folder: Path, threads: int) -> Epochs:
    """Records are joined and parsed a batch at a time, as for the other peers."""
    source = grain.sources.ArrayRecordDataSource(
        [str(folder / "records")], reader_options={"index_storage_option": "in_memory"}
    )
    layout, seeds = np.dtype([("y", "int64"), ("x", workload.dtype, workload.shape)]), count()

    def batch(records: list[bytes]) -> tuple[Any, Any]:
        joined = np.frombuffer(bytearray().join(records), layout)
        return joined["x"], joined["y"]

    def epoch() -> Any:
        batches = grain.MapDataset.source(source).shuffle(next(seeds)).batch(workload.batch_size, batch_fn=batch)
        return batches.to_iter_dataset(grain.ReadOptions(threads, 2 * threads))

    return epoch
