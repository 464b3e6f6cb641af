"""Grain, reading ArrayRecord files as its manual sets it up."""

from itertools import count, islice
from pathlib import Path
from typing import Any

import grain
import numpy as np

from benchmarks.peers.readers import Epochs
from benchmarks.workloads import Workload


def read(workload: Workload, folder: Path, threads: int = 0, workers: int = 0) -> Epochs:
    """Records are joined and parsed a batch at a time, as for the other peers."""
    source = grain.sources.ArrayRecordDataSource(
        [str(folder / "records")], reader_options={"index_storage_option": "in_memory"}
    )
    layout, seeds = np.dtype([("y", "int64"), ("x", workload.dtype, workload.shape)]), count()

    def batch(records: list[bytes]) -> tuple[Any, Any]:
        joined = np.frombuffer(bytearray().join(records), layout)
        return joined["x"], joined["y"]

    def shuffled() -> Any:
        return grain.MapDataset.source(source).shuffle(next(seeds)).batch(workload.batch_size, batch_fn=batch)

    options = grain.ReadOptions(threads, 2 * threads)
    if not workers:
        return lambda: shuffled().to_iter_dataset(options)

    # Workers take seconds to start, so they are kept from epoch to epoch, as a DataLoader's are.
    epoch = shuffled()
    pool = grain.multiprocessing.MultiprocessingOptions(workers, per_worker_buffer_size=4)
    endless = iter(epoch.repeat().to_iter_dataset(options).mp_prefetch(pool))
    return lambda: islice(endless, len(epoch))
