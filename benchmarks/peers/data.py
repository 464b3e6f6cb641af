"""The workloads of the benchmark, and the records that every reader starts from."""

import pickle
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import workloads
from benchmarks.workloads import Workload, photographs

SIDE = 224
# A cold read of this one stops after a few batches, so that nearly every record misses, as in data larger than RAM.
SPARSE, SPARSE_STEPS = "tokens-4gb", 20
LARGE = "tokens-2gb"  # Far larger than the processor's caches. Packing it is not timed.
WORKLOADS = workloads.WORKLOADS | {
    LARGE: replace(workloads.WORKLOADS["tokens"], name=LARGE, records=500_000),
    "jpeg": Workload("jpeg", "uint8", (SIDE, SIDE, 3), 5_000, 64),
    SPARSE: replace(workloads.WORKLOADS["tokens"], name=SPARSE, records=1_000_000),
}

Columns = dict[str, Any]  # `x` is an array, or a list of JPEG files. `y` numbers the records.


def shrunk(workload: Workload) -> Workload:
    return replace(workload, records=100, batch_size=16)


def save(workload: Workload, folder: Path) -> int:
    """Make the records, and say how many bytes they hold."""
    folder.mkdir(parents=True)
    if workload.name == "jpeg":
        files = list(photographs(workload.records))
        (folder / "x.pickle").write_bytes(pickle.dumps(files))
        return sum(map(len, files)) + 8 * workload.records
    np.save(folder / "x.npy", x := workload.arrays()["x"])
    return x.nbytes + 8 * workload.records


def load(workload: Workload, folder: Path, mapped: bool = False) -> Columns:
    if workload.name == "jpeg":
        x = pickle.loads((folder / "x.pickle").read_bytes())
    else:
        x = np.load(folder / "x.npy", mmap_mode="r" if mapped else None)
    return {"x": x, "y": np.arange(workload.records)}
