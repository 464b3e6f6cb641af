"""How fast `pack` reads each format, against other ways of reading it, and whether its memory stays flat.

Then how fast `write_batch` writes each workload. Its baseline is `np.save` and `fsync` of each column, from the same
input: a list of arrays or of `str` is first joined into one array of values and one of offsets.

python -m benchmarks.packing [--scale 0.1] [--only csv write-ragged]
"""

import argparse
import io
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from PIL import Image

import shardfmt
from benchmarks import tables, writing
from benchmarks.timing import interleave
from benchmarks.workloads import ALL_WORKLOADS
from shardfmt.convert.tfrecord_format import example_class, frame
from shardfmt.media.image import check_image

# VmHWM is the high-water mark of this address space. ru_maxrss would start from the parent's.
PEAK = """
import sys, shardfmt
shardfmt.pack(sys.argv[1], sys.argv[2], overwrite=True)
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


def table(count: int, text: bool) -> pa.Table:
    rng = np.random.default_rng(0)
    columns = {f"f{n}": rng.random(count).round(6) for n in range(8)} | {
        f"i{n}": rng.integers(10**6, size=count) for n in range(4)
    }
    return pa.table(columns | ({"name": np.char.add("user", np.arange(count).astype(str))} if text else {}))


def make_csv(path: Path, count: int, text: bool = False) -> None:
    pyarrow.csv.write_csv(table(count, text), path, pyarrow.csv.WriteOptions(quoting_style="none"))


def make_parquet(path: Path, count: int, text: bool = False) -> None:
    pq.write_table(table(count, text), path, row_group_size=2**16)


def make_tfrecord(path: Path, count: int) -> None:
    rng = np.random.default_rng(0)
    with path.open("wb") as file:
        for number in range(count):
            example = example_class()()
            example.context.feature["image"].bytes_list.value.append(rng.bytes(784))
            example.context.feature["label"].int64_list.value.append(number % 10)
            file.write(frame(example.SerializeToString()))


def make_photos(path: Path, count: int) -> None:
    coarse = np.random.default_rng(0).integers(256, size=(24, 32, 3), dtype=np.uint8)
    Image.fromarray(coarse).resize((500, 375)).save(photo := io.BytesIO(), "JPEG")
    for number in range(count):
        (folder := path / f"class{number % 10}").mkdir(parents=True, exist_ok=True)
        (folder / f"{number}.jpg").write_bytes(photo.getvalue())


def parse_in_a_loop(path: Path) -> None:
    import tensorflow as tf

    for record in tf.data.TFRecordDataset(str(path)):
        tf.train.Example.FromString(record.numpy())


def write_tfrecords(path: Path) -> None:
    import tensorflow as tf

    with tf.io.TFRecordWriter(f"{path}.tfrecord") as writer:
        for label, folder in enumerate(sorted(path.iterdir())):
            for file in sorted(folder.iterdir()):
                check_image(data := file.read_bytes())
                features = {"image": {"bytes_list": {"value": [data]}}, "label": {"int64_list": {"value": [label]}}}
                writer.write(tf.train.Example(features={"feature": features}).SerializeToString())


# Each input: its records, what makes it, the other way of reading it, and the most that pack's time should be of that.
INPUTS: dict[str, tuple[int, Callable[[Path, int], None], Callable[[Path], Any], float]] = {
    "tfrecord": (100_000, make_tfrecord, parse_in_a_loop, 1),
    "photos": (3000, make_photos, write_tfrecords, 1),
    "numbers.csv": (1_000_000, make_csv, pyarrow.csv.read_csv, 3),
    "numbers.parquet": (2_000_000, make_parquet, pq.read_table, 3),
    "text.csv": (600_000, lambda path, count: make_csv(path, count, True), pyarrow.csv.read_csv, 3),
    "text.parquet": (600_000, lambda path, count: make_parquet(path, count, True), pq.read_table, 3),
}


def peak(path: Path) -> float:
    """MiB, in a process of its own."""
    done = subprocess.run([sys.executable, "-c", PEAK, path, path.parent / "out"], capture_output=True, check=True)
    return int(done.stdout) / 1024


def measure(name: str, folder: Path, scale: float, rounds: int) -> str:
    count, make, other, goal = INPUTS[name]
    count = max(10, int(count * scale))
    large, small, out = folder / name, folder / f"small-{name}", folder / "out"
    make(large, count)
    make(small, count // 10)
    entrants = {"pack": lambda: shardfmt.pack(large, out), "other": lambda: other(large)}
    seconds = interleave(entrants, rounds, lambda: shutil.rmtree(out, ignore_errors=True))
    line = f"{name:<16} {count:>9,} {seconds['pack']:>7.2f} {seconds['other']:>7.2f}"
    line += f" {seconds['pack'] / seconds['other']:>6.2f} {goal:>5}"
    if sys.platform == "linux":
        less, more = peak(small), peak(large)
        line += f" {less:>10.0f} {more:>9.0f} {more / less - 1:>+7.0%}"
    return line


def main() -> None:
    writes = {f"write-{name}": workload for name, workload in ALL_WORKLOADS.items()}
    names = [*INPUTS, *writes]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="multiply the number of records")
    only = f"run what has any of these in its name: {', '.join(names)}"
    parser.add_argument("--only", nargs="+", default=[""], metavar="NAME", help=only)
    parser.add_argument("--rounds", type=int, default=7, help="after one that warms up")
    arguments = parser.parse_args()
    if not (chosen := [name for name in names if any(part in name for part in arguments.only)]):
        parser.error(f"--only matches none of {', '.join(names)}")
    if inputs := [name for name in chosen if name in INPUTS]:
        print("input              records  pack s other s  ratio  goal  MiB tenth  MiB whole  growth")
    for name in inputs:
        with tempfile.TemporaryDirectory() as folder:
            print(measure(name, Path(folder), arguments.scale, arguments.rounds), flush=True)
    if workloads := [writes[name].scaled(arguments.scale) for name in chosen if name in writes]:
        print()
        tables.show(writing.measure(workload, arguments.rounds) for workload in workloads)


if __name__ == "__main__":
    main()
