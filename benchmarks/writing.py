"""`write_batch` compared with `np.save`, from the same columns in RAM to files that would survive a power cut.

The baseline saves each column and calls `fsync` on each file. It first joins a list of arrays or of `str` into one
array of values and one of offsets, and that is timed too. `python -m benchmarks.packing --only write` runs this.
"""

import os
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.delivery import check_epoch
from benchmarks.page_cache import sync
from benchmarks.tables import compared
from benchmarks.timing import interleave
from benchmarks.workloads import Workload
from shardfmt import Loader, Writer

TARGET = 0.8


def write(workload: Workload, folder: Path, columns: Mapping[str, Any]) -> None:
    with Writer(folder, types=workload.types) as writer:
        writer.write_batch(columns)


def save(folder: Path, columns: Mapping[str, Any]) -> None:
    folder.mkdir()
    for name, values in columns.items():
        if isinstance(values, list):
            values, offsets = joined(values)
            np.save(folder / f"{name}-offsets", offsets)
        np.save(folder / name, values)
    sync(folder)


def joined(values: list[Any]) -> tuple[np.ndarray, np.ndarray]:
    """The values end to end, and the offsets of their starts and of the last one's end. Text becomes UTF-8."""
    if isinstance(values[0], str):
        data = np.frombuffer((text := "".join(values)).encode(), np.uint8)
        if not text.isascii():  # In ASCII a character is a byte, which saves encoding each value to learn its size.
            values = [value.encode() for value in values]
    else:
        data = np.concatenate(values)
    offsets = np.zeros(len(values) + 1, np.int64)
    np.cumsum(np.fromiter(map(len, values), np.int64, len(values)), out=offsets[1:])
    return data, offsets


def measure(workload: Workload, rounds: int) -> list[str]:
    columns = workload.arrays()
    with tempfile.TemporaryDirectory() as root:
        write(workload, out := Path(root, "out"), columns)
        check_epoch(Loader(out, batch_size=workload.batch_size, shuffle=True), workload, columns)
        writers = {"ours": lambda: write(workload, out, columns), "theirs": lambda: save(out, columns)}
        seconds = interleave(writers, rounds, lambda: _remove(out))
    return compared(f"{workload.name}: `write_batch` / `np.save` + fsync", workload.records, **seconds, target=TARGET)


def _remove(folder: Path) -> None:
    shutil.rmtree(folder)
    os.fsync(parent := os.open(folder.parent, os.O_RDONLY))  # Or the next writer's fsync would pay for the removal.
    os.close(parent)
