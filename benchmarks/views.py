"""Mixtures, buckets, budgets, sequences, windows and added columns, each beside its baseline, with the targets.

Every read is shuffled and warm, with checksums on and default options. The sides take turns, and the median counts.
"""

import argparse
import pickle
import tempfile
import tracemalloc
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

import shardfmt
from benchmarks import tables
from benchmarks.timing import drain, interleave, timed
from benchmarks.workloads import ALL_WORKLOADS, documents

Rows = Iterator[list[str]]


def loader(data: Any, batch_size: int = 256, **options: Any) -> shardfmt.Loader:
    return shardfmt.Loader(data, batch_size=batch_size, shuffle=True, **options)


def compare(what: str, records: int, ours: Iterable[Any], theirs: Any, target: float) -> list[str]:
    baseline = theirs if callable(theirs) else theirs.__iter__
    seconds = interleave({"ours": lambda: drain(ours), "theirs": lambda: drain(baseline())}, 9)
    return tables.compared(what, records, **seconds, target=target)


def at_most(what: str, value: float, limit: float, unit: str) -> list[str]:
    return [what, "", f"{value:.3g} {unit}", f"{limit:g} {unit}", "met" if value <= limit else "missed"]


def mixtures(root: Path, scale: float) -> Rows:
    for name in ("small", "tokens"):
        columns = ALL_WORKLOADS[name].scaled(scale).arrays()
        size = len(columns["y"])
        labels = np.random.default_rng(0).zipf(1.2, size) % 1000
        data = shardfmt.pack(columns | {"label": labels}, root / name, types={"label": "label"})
        parts = {f"part {a}": data[a:b] for a, b in pairwise(np.linspace(0, size, 11).astype(int))}
        mixed = loader(shardfmt.concat(parts), weights={part: 1 + number for number, part in enumerate(parts)})
        yield compare(f"{name}: a mixture of 10 groups / a plain shuffle", size, mixed, loader(data), 0.7)
        yield compare(
            f"{name}: 1,000 classes balanced / a plain shuffle", size, loader(data, mix_by="label"), loader(data), 0.7
        )


def start(root: Path, scale: float) -> Rows:
    """Each part lists one shard of a million records many times."""
    shardfmt.pack({"id": np.arange(max(1000, int(1e6 * scale)))}, root / "million")
    size = len(shardfmt.merge([root / "million"] * 100, root / "large"))

    def first_batch(**options: Any) -> None:
        data = shardfmt.concat({str(part): root / "large" for part in range(10)})
        next(iter(loader(data, weights={str(part): 1 + part for part in range(10)}, **options)))

    early = loader(
        shardfmt.concat({str(part): root / "large" for part in range(10)}),
        weights={str(part): 1 + part for part in range(10)},
        epoch=1000,
    )
    next(iter(early))
    state = early.state_dict() | {"position": 7 * size}
    seconds = interleave({"first batch": first_batch, "resume in epoch 1,000": partial(first_batch, state=state)}, 5)
    for what, value in seconds.items():
        yield at_most(f"10 parts of {size:,} records: {what}", value, 0.2, "s")


def buckets(root: Path, scale: float) -> Rows:
    data = shardfmt.pack({"x": documents(max(2000, int(200_000 * scale)))}, root / "ragged", types={"x": "int32[*]"})
    for what, options in {"a plain shuffle": {}, "`bucket_by`": {"bucket_by": "x"}}.items():
        sizes = np.sum([(b["x__length"].sum(), b["x"].size) for b in loader(data, pad={"x": 0}, **options)], axis=0)
        row = at_most(f"ragged: padding with {what}", 100 * (1 - sizes[0] / sizes[1]), 10, "%")
        yield row if options else [*row[:3], "", ""]


def budgets(root: Path, scale: float) -> Rows:
    """The larger budget is the mean size of the baseline's batches. The large data set lists one shard many times."""
    data = shardfmt.pack({"x": documents(max(2000, int(200_000 * scale)))}, root / "ragged", types={"x": "int32[*]"})
    options = {"bucket_by": "x", "pad": {"x": 0}}
    for budget in (16_384, 51_200):
        by_budget = loader(data, 4096, budget=budget, **options)
        tokens = [int(batch["x__length"].sum()) for batch in by_budget]
        yield at_most(f"ragged: unused share of a budget of {budget:,}", 100 * (1 - np.mean(tokens) / budget), 10, "%")
        yield compare(
            f"ragged: a budget of {budget:,} / `bucket_by` alone", len(data), by_budget, loader(data, **options), 0.7
        )
    shardfmt.merge([root / "ragged"] * 50, root / "large")
    large = partial(loader, root / "large", 4096, budget=51_200, **options)
    seconds = interleave({"first batch": lambda: next(iter(large()))}, 3)["first batch"]
    yield at_most(f"{50 * len(data):,} records by budget: first batch", seconds, 2, "s")
    yield ["its `len()`", "", f"{timed(lambda: len(large())):.3g} s", "", ""]


def sequences(root: Path, scale: float) -> Rows:
    texts = documents(max(2000, int(300_000 * scale)))
    tokens = np.concatenate(texts)
    tokens[np.cumsum([len(text) for text in texts]) - 1] = 0
    ragged = shardfmt.pack({"tokens": texts}, root / "documents", types={"tokens": "int32[*]"})
    packed, halves, blocks = (
        shardfmt.pack({"tokens": tokens[: len(tokens) // n * n].reshape(-1, n)}, root / f"{n}")
        for n in (2048, 1024, 1000)
    )
    views = {
        "blocks of 1,024": (halves.sequences(2048, eos=0), 0.5),
        "blocks of 1,000": (blocks.sequences(2048, eos=0), 0.5),
        "documents": (ragged.sequences(2048, eos=0), 0.3),
        "whole documents": (whole := ragged.sequences(2048, eos=0, whole=True), 0.3),
    }
    for name, (view, target) in views.items():
        for what, fields in {"": None, ", only the tokens": ["tokens"]}.items():
            title = f"`sequences(2048)` over {name}{what} / blocks of 2,048"
            yield compare(title, len(view), loader(view, 64, fields=fields), loader(packed, 64), target)
    used = sum(np.count_nonzero(batch) for batch in loader(whole, fields="segment_ids"))
    yield at_most("padding with `whole=True`", 100 * (1 - used / len(whole) / 2048), 2, "%")


def planning(root: Path, scale: float) -> Rows:
    """The larger data set lists the shards of the smaller ten times."""
    count = max(2000, int(1e6 * scale))
    shardfmt.pack(
        {"tokens": [text.astype(np.uint16) for text in documents(count)]}, root / "1", types={"tokens": "uint16[*]"}
    )
    shardfmt.merge([root / "1"] * 10, root / "10")
    for times in (1, 10):
        for whole in (False, True):
            plan: Callable[[], Any] = partial(shardfmt.open(root / str(times)).sequences, 2048, eos=0, whole=whole)
            what = f"planning {times * count:,} documents{', `whole=True`' * whole}"
            yield at_most(what, interleave({"": plan}, 3 if times == 1 else 1)[""], 2 * times, "s")
            if times == 1:
                tracemalloc.start()
                view, peak = plan(), tracemalloc.get_traced_memory()[1]
                tracemalloc.stop()
                yield at_most("its peak memory for each document", peak / count, 30, "bytes")
                yield ["a worker's unpickling", "", f"{timed(partial(pickle.loads, pickle.dumps(view))):.3f} s", "", ""]


def windows(root: Path, scale: float) -> Rows:
    for width in (8, 64):
        values = np.random.default_rng(0).random((max(2000, int(200_000 * scale)), width), np.float32)
        view = shardfmt.pack({"x": values}, root / f"series-{width}").windows(120)
        in_ram = np.lib.stride_tricks.sliding_window_view(values, (120, width))[:, 0]

        def numpy(in_ram: Any = in_ram) -> Iterator[Any]:
            # Indexing, because `take` would first copy every window to make them contiguous.
            order = np.random.default_rng().permutation(len(in_ram))
            return (in_ram[order[at : at + 256]] for at in range(0, len(order), 256))

        yield compare(
            f"`windows(120)` of {width} floats / `sliding_window_view` in RAM", len(view), loader(view), numpy, 0.3
        )


def columns(root: Path, scale: float) -> Rows:
    for name in ("small", "tokens"):
        stored = ALL_WORKLOADS[name].scaled(scale).arrays()
        size, rng = len(stored["y"]), np.random.default_rng(0)
        added = {
            "a": rng.random(size),
            "b": rng.integers(9, size=size),
            "c": rng.random((size, 32), np.float32),
            "d": rng.random(size) > 0.5,
        }
        base = separate = shardfmt.pack(stored, root / f"{name}-base")
        for field, values in added.items():
            separate = separate.with_columns(shardfmt.pack({field: values}, root / f"{name}-{field}"))
        together = base.with_columns(shardfmt.pack(added, root / f"{name}-added"))
        repacked = loader(shardfmt.pack(stored | added, root / f"{name}-repacked"))
        for what, view in {"one data set": together, "four data sets": separate}.items():
            yield compare(f"{name}: 4 columns added from {what} / repacked", size, loader(view), repacked, 0.7)


def main() -> None:
    every = (mixtures, start, buckets, budgets, sequences, planning, windows, columns)
    benchmarks = {each.__name__: each for each in every}
    parser = argparse.ArgumentParser("python -m benchmarks.views", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=benchmarks, default=list(benchmarks))
    parser.add_argument("--scale", type=float, default=1, help="multiplies the numbers of records")
    args = parser.parse_args()

    def rows() -> Rows:
        for name in args.only:
            with tempfile.TemporaryDirectory() as root:
                yield from benchmarks[name](Path(root), args.scale)

    tables.show(rows())


if __name__ == "__main__":
    main()
