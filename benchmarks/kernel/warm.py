"""Warm epochs of ragged arrays, of a table, of plain arrays and of many data sets, each compared with a baseline."""

from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

import shardfmt
from benchmarks.delivery import check_epoch, need
from benchmarks.kernel.case import Case
from benchmarks.peers.readers import plain
from benchmarks.tables import compared
from benchmarks.timing import drain, interleave
from benchmarks.writing import joined

PARTS = 1000
MEMMAP_TARGETS = {"small": 0.75, "tokens": 0.85, "frames": 1.2}

Epochs = Callable[[], Iterable[Any]]


def ragged(case: Case, padded: bool) -> Iterator[list[str]]:
    """Arrow's batch stays an Arrow array: it is neither cut into a list nor padded."""
    values, offsets = joined(case.columns["x"])
    x, y = pa.ListArray.from_arrays(offsets.astype(np.int32), values), case.columns["y"]
    loader = case.loader(pad={"x": 0}) if padded else case.loader()

    def arrow() -> Iterator[dict[str, Any]]:
        return ({"x": x.take(rows), "y": y.take(rows)} for rows in _shuffled(case))

    case.check(map(_unpadded, loader) if padded else loader)
    case.check(batch | {"x": batch["x"].to_numpy(zero_copy_only=False)} for batch in arrow())
    what = f"ragged, {'padded' if padded else 'as a list'} / Arrow's `take` in RAM"
    yield _compare(what, case, loader.__iter__, arrow, 1.3)


def clicks(case: Case) -> Iterator[list[str]]:
    frame, loader = pd.DataFrame(case.columns), case.loader()

    def pandas() -> Iterator[pd.DataFrame]:
        return map(frame.take, _shuffled(case))

    case.check(loader)
    case.check(pandas())
    what = f"clicks / `take` in RAM, of pandas {pd.__version__} with `{frame['C0'].dtype}` columns"
    yield _compare(what, case, loader.__iter__, pandas, 0.7)


def stacked(case: Case) -> Iterator[list[str]]:
    """The click table with its texts as labels. A shuffle over many shards meets another record layout in each row."""
    numbers = {name: values for name, values in case.columns.items() if name[0] == "I"}
    labels = {
        name: pd.factorize(np.array(values, object))[0] for name, values in case.columns.items() if name[0] == "C"
    }
    y = case.columns["y"]
    matrices = {"dense": np.stack(list(numbers.values()), 1), "cat": np.stack(list(labels.values()), 1)}

    def take() -> Iterator[dict[str, Any]]:
        for rows in _shuffled(case):
            yield {name: matrix.take(rows, 0) for name, matrix in matrices.items()}

    for shards in (1, 10):
        path = case.root / f"clicks-{case.workload.records}" / f"labels-{shards}"
        if not (path / "index.msgpack").exists():
            record_size = sum(column.itemsize for column in (numbers | labels).values()) + 20
            with shardfmt.Writer(
                path, types=dict.fromkeys(labels, "label"), shard_size=record_size * len(y) // shards + 999
            ) as writer:
                writer.write_batch(numbers | labels | {"y": y})
        stack = {"dense": "I*", "cat": "C*"}
        check_epoch(case.loader(path, stack=stack), case.workload, matrices)
        loader = case.loader(path, stack=stack, fields=list(stack))
        what = f"clicks in {shards} shard{'s' * (shards > 1)}, through `stack` / `take` on the two matrices in RAM"
        yield _compare(what, case, loader.__iter__, take, 0.7)


def memmap(case: Case) -> Iterator[list[str]]:
    folder = case.packed().with_name("npy")
    if not (folder / "y.npy").exists():
        folder.mkdir(exist_ok=True)
        plain.pack_npy(case.workload, folder, case.columns)
    loader = case.loader()
    on_threads = plain.memmap_on_threads(case.workload, folder)
    case.check(loader)
    case.check({"x": x, "y": y} for x, y in on_threads())
    what = f"{case.workload.name}: `Loader` / a memmap on two threads, unchecked"
    yield _compare(what, case, loader.__iter__, on_threads, MEMMAP_TARGETS[case.workload.name])


def concat(case: Case) -> Iterator[list[str]]:
    count = max(4, int(PARTS * case.scale))
    bounds = pairwise(np.linspace(0, case.workload.records, count + 1).astype(int))
    parts = [case.packed(f"rows-{start}-{stop}", slice(start, stop)) for start, stop in bounds]
    many, merged = case.loader(shardfmt.concat(parts)), case.loader()
    case.check(many)
    case.check(merged)
    what = f"{case.workload.name}: a `concat` of {count:,} data sets / the same merged"
    yield _compare(what, case, many.__iter__, merged.__iter__, 0.5)


def _compare(what: str, case: Case, ours: Epochs, theirs: Epochs, target: float) -> list[str]:
    seconds = interleave({"ours": lambda: drain(ours()), "theirs": lambda: drain(theirs())}, case.rounds)
    return compared(what, case.workload.records, **seconds, target=target)


def _shuffled(case: Case) -> Iterator[np.ndarray]:
    order, size = np.random.default_rng().permutation(case.workload.records), case.workload.batch_size
    return (order[start : start + size] for start in range(0, len(order), size))


def _unpadded(batch: dict[str, Any]) -> dict[str, Any]:
    x, lengths = batch["x"], batch["x__length"]
    need(not x[np.arange(x.shape[1]) >= lengths[:, None]].any(), "the padding is not zero")
    return batch | {"x": [row[:length] for row, length in zip(x, lengths, strict=True)]}
