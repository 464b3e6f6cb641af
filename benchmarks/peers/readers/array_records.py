"""ArrayRecord, set up for random access."""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from array_record.python.array_record_module import ArrayRecordReader, ArrayRecordWriter

from benchmarks.peers.data import Columns
from benchmarks.peers.readers import Epochs
from benchmarks.peers.readers.stock_torch import by_batch, stacked
from benchmarks.workloads import Workload


def pack(workload: Workload, folder: Path, columns: Columns) -> None:
    writer = ArrayRecordWriter(str(folder / "records"), "group_size:1,uncompressed")
    for x, y in zip(columns["x"], columns["y"], strict=True):
        writer.write(y.tobytes() + bytes(x))
    writer.close()


def read(workload: Workload, folder: Path, workers: int, threads: bool = False) -> Epochs:
    options = "readahead_buffer_size:0" + ("" if threads else ",max_parallelism:0")
    reader = cache(lambda: ArrayRecordReader(str(folder / "records"), options))  # Each worker opens its own.
    layout = np.dtype([("y", "int64"), ("x", workload.dtype, workload.shape)])

    def batch(rows: list[int]) -> tuple[Any, Any]:
        records = reader().read(rows)
        if workload.name == "jpeg":
            y = [int.from_bytes(record[:8], "little") for record in records]
            return stacked([memoryview(record)[8:] for record in records], workload), y
        joined = np.frombuffer(bytearray().join(records), layout)
        return joined["x"], joined["y"]

    return by_batch(batch, workload, workers)
