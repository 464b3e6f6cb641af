"""The records as an Arrow table and back, without Python objects for each value."""

from typing import Any

import pyarrow as pa

from benchmarks.peers.data import Columns
from benchmarks.peers.readers.stock_torch import stacked
from benchmarks.workloads import Workload


def to_table(workload: Workload, columns: Columns) -> pa.Table:
    x = columns["x"]
    x = pa.array(x) if workload.name == "jpeg" else pa.FixedSizeListArray.from_arrays(x.reshape(-1), x[0].size)
    return pa.table({"x": x, "y": columns["y"]})


def to_batch(workload: Workload, table: pa.Table) -> tuple[Any, Any]:
    y = table["y"].to_numpy()
    if workload.name == "jpeg":
        return stacked(table["x"].to_pylist(), workload), y
    x = table["x"].chunk(0) if table["x"].num_chunks == 1 else table["x"].combine_chunks()
    return x.flatten().to_numpy().reshape(-1, *workload.shape), y
