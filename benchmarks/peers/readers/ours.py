"""shardfmt with no framework."""

from pathlib import Path
from typing import Any

# shardfmt imports these when it first needs them, and no reader is charged for its imports.
import filelock  # noqa: F401
import numpy.ma  # noqa: F401
import PIL.Image  # noqa: F401

from benchmarks.peers.data import SIDE, Columns
from benchmarks.peers.readers import Epochs
from benchmarks.workloads import Workload
from shardfmt import Loader, Writer


def pack(workload: Workload, folder: Path, columns: Columns) -> None:
    with Writer(folder, types={"x": "image"} if workload.name == "jpeg" else None) as writer:
        writer.write_batch(columns)


def options(workload: Workload) -> dict[str, Any]:
    return {"verify": True, "image_size": SIDE if workload.name == "jpeg" else None}


def loader(workload: Workload, folder: Path) -> Epochs:
    return Loader(folder, batch_size=workload.batch_size, shuffle=True, **options(workload)).__iter__
