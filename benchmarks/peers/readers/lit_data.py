"""LitData, on local chunks."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import litdata
import numpy as np
import torch

from benchmarks.peers.data import Columns
from benchmarks.peers.readers import CORES, Epochs
from benchmarks.peers.readers.stock_torch import pixels_of, pool
from benchmarks.workloads import Workload

PIECE = 250  # Records in one task for a packing worker.

_columns: Columns = {}  # Forked workers find the records here, and so need no copy sent.


def pack(workload: Workload, folder: Path, columns: Columns) -> None:
    _columns.update(columns)
    tokens = workload.name == "tokens"
    size = {"chunk_size": 16_000 * (workload.shape[0] + 1)} if tokens else {"chunk_bytes": "64MB"}
    litdata.optimize(
        _blocks if tokens else _samples,
        list(range(0, workload.records, PIECE)),
        str(folder),
        num_workers=CORES,
        start_method="fork",
        item_loader=litdata.TokensLoader() if tokens else None,
        **size,
    )


def _samples(start: int) -> Iterator[tuple[Any, int]]:
    """Flat arrays are stored without a header, and read fastest."""
    for y, x in enumerate(_columns["x"][start : start + PIECE], start):
        yield x if isinstance(x, bytes) else x.reshape(-1), y


def _blocks(start: int) -> Iterator[torch.Tensor]:
    """TokensLoader has no fields, so a record's number travels as one more token."""
    for x, y in _samples(start):
        yield torch.from_numpy(np.append(x, np.int32(y)))


def read(workload: Workload, folder: Path, workers: int) -> Epochs:
    options = {
        "tokens": {"item_loader": litdata.TokensLoader(workload.shape[0] + 1)},
        "jpeg": {"transform": lambda sample: (pixels_of(sample[0]), sample[1])},
    }
    dataset = litdata.StreamingDataset(str(folder), shuffle=True, **options.get(workload.name, {}))
    loader = litdata.StreamingDataLoader(dataset, batch_size=workload.batch_size, **pool(workers))
    if workload.name == "tokens":
        return lambda: ((batch[:, :-1], batch[:, -1].long()) for batch in loader)
    if workload.name == "jpeg":
        return loader.__iter__
    return lambda: ((x.view(-1, *workload.shape), y) for x, y in loader)
