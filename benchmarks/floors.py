"""shardfmt beside each framework's usual route: shuffled, warm, checksums on. Run `python -m benchmarks.floors`."""

import argparse
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import numpy as np

import shardfmt
from benchmarks.timing import drain, interleave
from benchmarks.workloads import WORKLOADS, Workload

Arrays = dict[str, np.ndarray]
Entrants = dict[str, Callable[[], Iterable]]  # Each gives one epoch's batches. Ours are named "shardfmt...".


def core(workload: Workload, arrays: Arrays, folder: Path) -> Entrants:
    order = np.random.default_rng(0).permutation(len(arrays["y"]))
    steps = np.split(order, range(workload.batch_size, len(order), workload.batch_size))
    loader = shardfmt.Loader(folder / "data", batch_size=workload.batch_size, shuffle=True)
    return {
        "shardfmt": lambda: loader,
        "ndarray.take": lambda: ({name: array.take(rows, 0) for name, array in arrays.items()} for rows in steps),
    }


class Memmap:
    """The usual map-style data set over .npy files."""

    def __init__(self, folder: Path) -> None:
        self.x, self.y = (np.load(folder / f"{name}.npy", mmap_mode="r") for name in "xy")

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, index: int) -> dict:
        return {"x": np.array(self.x[index]), "y": self.y[index]}


def pytorch(workload: Workload, arrays: Arrays, folder: Path) -> Entrants:
    from torch.utils.data import DataLoader

    from adapters.torch import ShardDataset

    for name, array in arrays.items():
        np.save(folder / name, array)
    return {
        f"{name}, {workers} workers": DataLoader(
            dataset, workload.batch_size, shuffle=True, num_workers=workers, persistent_workers=workers > 0
        ).__iter__
        for name, dataset in (("shardfmt", ShardDataset(folder / "data")), ("np.memmap", Memmap(folder)))
        for workers in (0, 2)
    }


def tfrecord_pipeline(workload: Workload, arrays: Arrays, folder: Path) -> Entrants:
    """As TensorFlow's guide has it: interleaved files, a shuffle buffer, a batched parallel parse and prefetch."""
    import tensorflow as tf

    paths = [str(folder / f"{n}.tfrecord") for n in range(4)]
    for n, path in enumerate(paths):
        with tf.io.TFRecordWriter(path) as writer:
            for x, y in zip(arrays["x"][n::4], arrays["y"][n::4], strict=True):
                example = tf.train.Example()
                example.features.feature["x"].bytes_list.value.append(x.tobytes())
                example.features.feature["y"].int64_list.value.append(y)
                writer.write(example.SerializeToString())
    features = {"x": tf.io.FixedLenFeature([], tf.string), "y": tf.io.FixedLenFeature([], tf.int64)}

    def parse(batch: tf.Tensor) -> dict:
        parsed = tf.io.parse_example(batch, features)
        return {"x": tf.reshape(tf.io.decode_raw(parsed["x"], workload.dtype), [-1, *workload.shape]), "y": parsed["y"]}

    return {
        f"TFRecord, {name} reads": tf.data.TFRecordDataset(paths, num_parallel_reads=parallel)
        .shuffle(1000)
        .batch(workload.batch_size)
        .map(parse, tf.data.AUTOTUNE)
        .prefetch(tf.data.AUTOTUNE)
        .__iter__
        for name, parallel in (("serial", None), ("parallel", tf.data.AUTOTUNE))
    }


def tensorflow(workload: Workload, arrays: Arrays, folder: Path) -> Entrants:
    import adapters.tf

    ours = adapters.tf.dataset(folder / "data", batch_size=workload.batch_size, shuffle=True)
    return {"shardfmt": lambda: ours, **tfrecord_pipeline(workload, arrays, folder)}


def check(batches: Iterable, arrays: Arrays) -> None:
    seen = []
    for batch in batches:
        seen.append(rows := np.array(np.asarray(batch["y"])))
        np.testing.assert_array_equal(np.asarray(batch["x"]), arrays["x"][rows])
    np.testing.assert_array_equal(np.sort(np.concatenate(seen)), arrays["y"])


def time_reads(entrants: Entrants, arrays: Arrays, rounds: int) -> dict[str, float]:
    for epoch in entrants.values():
        check(epoch(), arrays)
    os.sync()
    return interleave({name: partial(lambda epoch: drain(epoch()), epoch) for name, epoch in entrants.items()}, rounds)


def time_writes(arrays: Arrays, folder: Path, rounds: int) -> dict[str, float]:
    def save() -> None:
        for name, array in arrays.items():
            with (folder / name).open("wb") as file:
                np.save(file, array)
                file.flush()
                os.fsync(file.fileno())

    def clear() -> None:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        os.sync()

    return interleave({"shardfmt": lambda: shardfmt.pack(arrays, folder), "np.save + fsync": save}, rounds, clear)


def report(title: str, records: int, seconds: dict[str, float]) -> None:
    ours = min(time for name, time in seconds.items() if name.startswith("shardfmt"))
    theirs = min(time for name, time in seconds.items() if not name.startswith("shardfmt"))
    rates = "; ".join(f"{name} {records / time:,.0f}/s" for name, time in seconds.items())
    print(f"{title:<18} {theirs / ours:5.2f}x   {rates}", flush=True)


def main() -> None:
    reads = {"core": core, "pytorch": pytorch, "tensorflow": tensorflow}  # TensorFlow last: a fork after it is unsafe.
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=["write", *reads], default=["write", *reads])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--scale", type=float, default=1, help="the share of each workload's records to use")
    args = parser.parse_args()
    for part in args.only:
        for workload in WORKLOADS.values():
            arrays = workload.arrays(args.scale)
            with tempfile.TemporaryDirectory() as folder:
                if part == "write":
                    seconds = time_writes(arrays, Path(folder) / "out", args.rounds)
                else:
                    shardfmt.pack(arrays, Path(folder) / "data")
                    seconds = time_reads(reads[part](workload, arrays, Path(folder)), arrays, args.rounds)
            report(f"{part} {workload.name}", len(arrays["y"]), seconds)


if __name__ == "__main__":
    main()
