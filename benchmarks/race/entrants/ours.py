"""shardfmt with no framework."""

from pathlib import Path
from typing import Any

# shardfmt imports these at the first picture, and no entrant is charged for its imports.
import cv2  # noqa: F401
import simplejpeg  # noqa: F401

import shardfmt
from benchmarks.race.data import SIDE, Columns
from benchmarks.race.entrants import Epochs
from benchmarks.workloads import Workload


def pack(workload: Workload, folder: Path, columns: Columns) -> None:
    with shardfmt.Writer(folder, types={"x": "image"} if workload.name == "jpeg" else None) as writer:
        writer.write_batch(columns)


def options(workload: Workload) -> dict[str, Any]:
    return {"verify": True, "image_size": SIDE if workload.name == "jpeg" else None}


def loader(workload: Workload, folder: Path) -> Epochs:
    return shardfmt.Loader(folder, batch_size=workload.batch_size, shuffle=True, **options(workload)).__iter__
