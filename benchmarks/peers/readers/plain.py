"""Plain files, which several readers read, and the limit."""

import mmap
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.peers.data import Columns
from benchmarks.peers.readers import Epochs
from benchmarks.workloads import Workload

THREADS = 2
BATCHES_PER_TAKE = 8


def pack_npy(workload: Workload, folder: Path, columns: Columns) -> None:
    for name, array in columns.items():
        np.save(folder / name, array)


def pack_files(workload: Workload, folder: Path, columns: Columns) -> None:
    for number, file in enumerate(columns["x"]):
        (path := image_path(folder, number)).parent.mkdir(exist_ok=True)
        path.write_bytes(file)


def image_path(folder: Path, number: int) -> Path:
    return folder / f"{number % 10}/{number}.jpg"


def mapped(folder: Path, MADV_RANDOM: bool = False) -> list[np.ndarray]:
    """As plain arrays, for the np.memmap subclass makes every index slower."""
    maps = [np.load(folder / f"{name}.npy", mmap_mode="r") for name in "xy"]
    if MADV_RANDOM:
        maps[0].base.madvise(mmap.MADV_RANDOM)  # The small array of numbers is better read whole.
    return list(map(np.asarray, maps))


def shuffled(workload: Workload, x: np.ndarray, y: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    order = np.random.default_rng().permutation(workload.records)
    for start in range(0, workload.records, workload.batch_size):
        rows = order[start : start + workload.batch_size]
        yield x.take(rows, 0), y.take(rows)


def on_threads(workload: Workload, x: np.ndarray, y: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The fastest plain way that is known: each thread takes several batches at once, and nothing is checked."""
    order = np.random.default_rng().permutation(workload.records)
    size = workload.batch_size
    under_way: deque[Future[tuple[np.ndarray, np.ndarray]]] = deque()

    def batches_of_next() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        xs, ys = under_way.popleft().result()
        return ((xs[start : start + size], ys[start : start + size]) for start in range(0, len(ys), size))

    with ThreadPoolExecutor(THREADS) as pool:
        for rows in np.split(order, range(size * BATCHES_PER_TAKE, len(order), size * BATCHES_PER_TAKE)):
            under_way.append(pool.submit(lambda rows: (x.take(rows, 0), y.take(rows)), rows))
            if len(under_way) > THREADS:
                yield from batches_of_next()
        while under_way:
            yield from batches_of_next()


def memmap_on_threads(workload: Workload, folder: Path, **advice: bool) -> Epochs:
    return partial(on_threads, workload, *mapped(folder, **advice))


def take(workload: Workload, folder: Path) -> Epochs:
    return partial(shuffled, workload, np.load(folder / "x.npy"), np.load(folder / "y.npy"))
