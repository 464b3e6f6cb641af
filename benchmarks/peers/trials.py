"""The measurements. Each runs in a fresh process, and is given the reader's function to pack or to read."""

import math
import os
import time
from collections.abc import Callable, Iterator
from itertools import chain, count, islice
from pathlib import Path
from typing import Any

import psutil

from benchmarks.page_cache import evict, files, sync
from benchmarks.peers import check, data
from benchmarks.peers.readers import Epochs
from benchmarks.workloads import Workload

Figures = dict[str, float]
Reader = Callable[..., Epochs]


def pack(write: Callable[..., None], workload: Workload, folder: Path, source: Path) -> Figures:
    """From records in RAM to files that would survive a power cut."""
    columns = data.load(workload, source)
    folder.mkdir()
    start = time.perf_counter()
    write(workload, folder, columns)
    sync(folder)
    rate = workload.records / (time.perf_counter() - start)
    return {"pack": rate, "size": sum(os.fstat(file).st_blocks * 512 for file in files(folder))}


def verify(
    read: Reader, workload: Workload, folder: Path, settings: dict, source: Path, global_shuffle: bool, seconds: float
) -> Figures:
    epoch, columns = read(workload, folder, **settings)(), data.load(workload, source, mapped=True)
    return {"checked": check.check(epoch, workload, columns, global_shuffle, seconds)}


def warm(read: Reader, workload: Workload, folder: Path, settings: dict, seconds: float) -> Figures:
    """The steady rate, epoch after epoch. Also the time from opening to the first batch, and the memory added."""
    before, start = _private_memory(), time.perf_counter()
    epochs = read(workload, folder, **settings)
    batches = chain.from_iterable(epochs() for _ in count())
    next(batches)
    first = time.perf_counter() - start
    rate, memory = _steady(batches, seconds), max(0, _private_memory() - before)
    # Starting and ending a tf.data iterator can take as long as these short epochs, so the better of two ways counts.
    if repeat := getattr(getattr(epochs, "__self__", None), "repeat", None):
        del batches
        next(repeated := iter(repeat()))
        rate = max(rate, _steady(repeated, seconds))
    return {"warm": rate, "first": first, "memory": memory}


def _steady(batches: Iterator[Any], seconds: float) -> float:
    _drain(batches, seconds / 2)  # Maps are faulted in, pools fill, and what was queued during the start is used up.
    records, elapsed = _drain(batches, seconds)
    return records / elapsed


def cold(read: Reader, workload: Workload, folder: Path, settings: dict, seconds: float, size: int) -> Figures:
    """The first epoch, or as much as fits the time, with no file of the reader's in the page cache."""
    evict(folder)
    before, epochs = _bytes_read(), read(workload, folder, **settings)
    start = time.perf_counter()
    batches = iter(epochs())
    records = len(check.pair(next(batches))[1])  # The box opens here, or a slow start would leave it no batches.
    if workload.name == data.SPARSE:
        records += _drain(islice(batches, data.SPARSE_STEPS - 1), math.inf)[0]
    else:
        records += _drain(batches, seconds)[0]
    rate = records / (time.perf_counter() - start)
    return {"cold": rate, "read": (_bytes_read() - before) / (size * records / workload.records)}


def _drain(batches: Iterator[Any], seconds: float) -> tuple[int, float]:
    """Workers deliver in bursts, so this ends on a whole turn of them."""
    records, start, turn = 0, time.perf_counter(), len(os.sched_getaffinity(0))
    for step, batch in enumerate(batches, 1):
        records += len(check.pair(batch)[1])
        if step % turn == 0 and time.perf_counter() - start > seconds:
            break
    return records, time.perf_counter() - start


def _bytes_read() -> int:
    me = psutil.Process()
    return sum(process.io_counters().read_bytes for process in [me, *me.children(recursive=True)])


def _private_memory() -> int:
    """Memory beside the page cache. The sum starts at the parent, so that pages shared by forks count once."""
    host = psutil.Process(os.getppid())
    texts = [Path(f"/proc/{process.pid}/smaps_rollup").read_text() for process in [host, *host.children(True)]]
    lines = "".join(texts).splitlines()
    return sum(int(line.split()[1]) * 1024 for line in lines if line.startswith(("Pss_Anon", "Pss_Shmem")))
