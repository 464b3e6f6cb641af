"""The check that a reader delivers the right values, shuffled, in real batches."""

import io
import time
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from PIL import Image

from benchmarks.delivery import check_order, need
from benchmarks.peers.data import SIDE, Columns
from benchmarks.workloads import Workload

TOLERANCE = 2.5  # Of 255, averaged over an image. Decoders and filters differ by less, and no antialiasing by more.
LEAST_RECORDS = 128


def pair(batch: Any) -> tuple[Any, Any]:
    return (batch["x"], batch["y"]) if isinstance(batch, Mapping) else (batch[0], batch[1])


def check(epoch: Iterable[Any], workload: Workload, source: Columns, global_shuffle: bool, seconds: float) -> int:
    """Raise `WrongDelivery`, or say how many records were checked: the whole epoch, unless `seconds` run out."""
    seen: list[np.ndarray] = []
    deadline = None
    for batch in epoch:
        deadline = deadline or time.perf_counter() + seconds
        need(all(hasattr(part, "shape") for part in pair(batch)), "a batch is not an array or a tensor")
        x, y = map(np.asarray, pair(batch))
        need(y.dtype == np.int64 and y.ndim == 1 and np.all((y >= 0) & (y < workload.records)), "y is wrong")
        if workload.name == "jpeg" and x.shape[1] == 3:
            x = x.transpose(0, 2, 3, 1)
        need((x.dtype, x.shape) == (workload.dtype, (len(y), *workload.shape)), f"x is {x.dtype}{list(x.shape)}")
        if workload.name == "jpeg":
            worst = max(distance(image, source["x"][row]) for image, row in zip(x, y, strict=True))
            need(worst <= TOLERANCE, f"an image has wrong values: it is off by {worst:.1f} on average")
        else:
            need(np.array_equal(x, source["x"][y]), "x has wrong values")
        seen.append(y.copy())
        if time.perf_counter() > deadline and len(seen) * workload.batch_size >= LEAST_RECORDS + workload.batch_size:
            break
    else:
        need(sum(map(len, seen)) == workload.records, f"an epoch has {sum(map(len, seen)):,} records")
    check_order(seen, workload, global_shuffle)
    return sum(map(len, seen))


def distance(found: np.ndarray, file: bytes) -> float:
    """How far an image is from the file's central square, resized by Pillow. The centre may round either way."""
    image = Image.open(io.BytesIO(file))
    side = min(image.size)
    corners = {((image.width - side + up) // 2, (image.height - side + up) // 2) for up in (0, 1)}
    squares = (image.crop((left, top, left + side, top + side)) for left, top in corners)
    wanted = (np.asarray(square.resize((SIDE, SIDE), Image.Resampling.BILINEAR), np.int16) for square in squares)
    return min(float(abs(found - values).mean()) for values in wanted)
