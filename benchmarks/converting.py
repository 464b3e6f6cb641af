"""`pack`'s time beside the usual tool for the same input, and its peak memory for a tenth of the input and for all.

python -m benchmarks.converting [--scale 0.1] [--only clicks tokenizer] [--rounds 3]

The tokenizer is fetched from the Hugging Face Hub unless `--tokenizer` names a file. Run it on two cores.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

import shardfmt
from benchmarks.packing import make_parquet
from benchmarks.timing import interleave
from benchmarks.workloads import clicks, documents

# VmHWM is the high-water mark of this address space. ru_maxrss would start from the parent's.
PEAK = """
import json, sys, shardfmt
shardfmt.pack(sys.argv[1], sys.argv[2], overwrite=True, **json.loads(sys.argv[3]))
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


class Case(NamedTuple):
    records: int
    make: Callable[[Path, int], None]
    baseline: Callable[[Path, Path], Any]
    target: float  # The most that pack's time may be, as a multiple of the baseline's.
    options: dict[str, Any] = {}  # noqa: RUF012


def texts(count: int) -> list[str]:
    """Real text of about 2 kB each: pieces of Python's own library."""
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    corpus = "".join(path.read_text("utf-8", "replace") for path in files)
    rng = np.random.default_rng(0)
    places = zip(rng.integers(len(corpus) - 4000, size=count), rng.integers(100, 4000, count), strict=True)
    return [corpus[start : start + length] for start, length in places]


def make_clicks(path: Path, count: int, quoting: str) -> None:
    pyarrow.csv.write_csv(pa.table(clicks(count)), path, pyarrow.csv.WriteOptions(quoting_style=quoting))


def parquet_of(column: Callable[[int], Any]) -> Callable[[Path, int], None]:
    return lambda path, count: pq.write_table(pa.table({"x": column(count)}), path, row_group_size=2**14)


def make_repeats(path: Path, count: int) -> None:
    column = pa.DictionaryArray.from_arrays(np.zeros(count, np.int32), ["x" * 100_000])
    pq.write_table(pa.table({"x": column}), path, store_schema=False)


def make_lines(path: Path, count: int) -> None:
    path.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts(count)))


def read_csv(path: Path, _: Path) -> None:
    import pandas as pd

    pd.read_csv(path)


def to_arrow(path: Path, out: Path) -> None:
    table = pq.read_table(path)
    out.mkdir()
    with pa.OSFile(str(out / "t.arrow"), "wb") as file:
        with pa.ipc.new_file(file, table.schema) as writer:
            writer.write_table(table)
        os.fsync(file.fileno())


def map_and_save(name: str, path: Path, out: Path) -> None:
    """The input is loaded beforehand, so only `pack` pays for parsing the JSON."""
    import datasets
    import tokenizers

    datasets.disable_progress_bars()
    if path not in LOADED:
        LOADED[path] = datasets.Dataset.from_json(str(path), cache_dir=str(path.parent / "cache"))
    tokenizer = (tokenizers.Tokenizer.from_file if os.path.exists(name) else tokenizers.Tokenizer.from_pretrained)(name)
    tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer

    def tokenize(batch: dict[str, Any]) -> dict[str, Any]:
        return {"input_ids": [each.ids for each in tokenizer.encode_batch(batch["text"])]}

    mapped = LOADED[path].map(tokenize, batched=True, num_proc=2, remove_columns="text", load_from_cache_file=False)
    mapped.save_to_disk(out)


LOADED: dict[Path, Any] = {}


def cases(tokenizer: str) -> dict[str, Case]:
    found = {
        f"clicks-{kind}{'-quoted' * (quoting != 'none')}.csv": Case(
            200_000,
            partial(make_clicks, quoting=quoting),
            read_csv,
            5 if kind == "label" else 3,
            {"types": {"C*": "label"}} if kind == "label" else {},
        )
        for kind in ("str", "label")
        for quoting in ("none", "all_valid")
    }
    return found | {
        "numbers.parquet": Case(2_000_000, make_parquet, to_arrow, 2),
        "texts.parquet": Case(100_000, parquet_of(texts), to_arrow, 2),
        "tokens.parquet": Case(200_000, parquet_of(documents), to_arrow, 2),
        "repeats.parquet": Case(5000, make_repeats, to_arrow, 2),
        "tokenizer.jsonl": Case(5000, make_lines, partial(map_and_save, tokenizer), 1, {"tokenizer": tokenizer}),
    }


def peak(path: Path, options: dict[str, Any]) -> float:
    """MiB, in a process of its own."""
    command = [sys.executable, "-c", PEAK, path, path.parent / "out", json.dumps(options)]
    return int(subprocess.run(command, capture_output=True, check=True).stdout) / 1024


def measure(name: str, case: Case, folder: Path, arguments: argparse.Namespace) -> str:
    count = max(10, int(case.records * arguments.scale))
    large, small, out = folder / name, folder / f"small-{name}", folder / "out"
    case.make(large, count)
    runs = {"pack": lambda: shardfmt.pack(large, out, **case.options), "other": lambda: case.baseline(large, out)}
    seconds = interleave(runs, arguments.rounds, lambda: shutil.rmtree(out, ignore_errors=True))
    line = f"{name:<24} {count:>9,} {seconds['pack']:>7.2f} {seconds['other']:>7.2f}"
    line += f" {seconds['pack'] / seconds['other']:>6.2f} {case.target:>6}"
    if sys.platform == "linux" and not arguments.no_memory:
        case.make(small, count // 10)
        shutil.rmtree(out, ignore_errors=True)
        less, more = peak(small, case.options), peak(large, case.options)
        line += f" {less:>10.0f} {more:>10.0f} {more / less - 1:>+7.0%}"
    return line


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="multiply the number of records")
    parser.add_argument("--only", nargs="+", default=[""], metavar="NAME", help="run what has any of these in its name")
    parser.add_argument("--rounds", type=int, default=1, help="after one that warms up")
    parser.add_argument("--tokenizer", default="openai-community/gpt2")
    parser.add_argument("--no-memory", action="store_true", help="measure only the times")
    arguments = parser.parse_args()
    print("input                      records  pack s other s  ratio target  MiB tenth  MiB whole  growth")
    for name, case in cases(arguments.tokenizer).items():
        if any(part in name for part in arguments.only):
            with tempfile.TemporaryDirectory() as folder:
                print(measure(name, case, Path(folder), arguments), flush=True)


if __name__ == "__main__":
    main()
