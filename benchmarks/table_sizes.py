"""The size of packed tables beside their CSV and their Parquet, and the time to open one with a million classes.

python -m benchmarks.table_sizes [--scale 0.1]

The census and the taxi trips are made up, with the columns and the kinds of values of UCI's Adult and of New York's
yellow cabs. A size is that of the whole folder, with the index and its backup.
"""

import argparse
import math
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

import shardfmt
from benchmarks.delivery import need
from benchmarks.tables import line
from benchmarks.timing import interleave
from benchmarks.workloads import clicks

RECORDS = 200_000


def census(count: int) -> dict[str, Any]:
    rng = np.random.default_rng(0)

    def category(name: str, distinct: int) -> Any:
        weights = 1 / np.arange(1, distinct + 1)
        return rng.choice([f"{name}-{'x' * (n % 5)}{n}" for n in range(distinct)], count, p=weights / weights.sum())

    def rarely(most: int) -> Any:
        return rng.integers(most, size=count) * (rng.random(count) < 0.08)

    columns = {"age": rng.integers(17, 91, count), "weight": rng.integers(12_000, 1_500_000, count)}
    columns |= {"years": rng.integers(1, 17, count), "hours": rng.integers(1, 100, count)}
    columns |= {"gain": rarely(100_000), "loss": rarely(4400)}
    distinct = {"work": 9, "school": 16, "status": 7, "job": 15, "role": 6, "race": 5, "sex": 2, "land": 42, "pay": 2}
    return columns | {name: category(name, each) for name, each in distinct.items()}


def taxi(count: int) -> dict[str, Any]:
    rng = np.random.default_rng(0)
    pickup = np.datetime64("2024-01-01T00:00:00") + rng.integers(31 * 86_400, size=count)
    miles = rng.lognormal(0.7, 0.9, count).round(2)
    fare = (3 + 0.7 * (miles * 5).round()).round(2)
    tip = (fare * rng.choice([0, 0.15, 0.2, 0.25], count)).round(2)
    tolls = rng.choice([0, 6.94], count, p=[0.92, 0.08])
    extra = rng.choice([0, 1, 2.5, 3.5], count)
    return {
        "vendor": rng.integers(1, 3, count),
        "pickup": pickup,
        "dropoff": pickup + (miles * rng.uniform(150, 400, count)).astype(int),
        "passengers": pa.array(rng.integers(1, 7, count), mask=rng.random(count) < 0.05),
        "miles": miles,
        "stored": rng.choice(["N", "Y"], count, p=[0.99, 0.01]),
        "from_zone": rng.integers(1, 266, count),
        "to_zone": rng.integers(1, 266, count),
        "payment": rng.integers(1, 5, count),
        "fare": fare,
        "extra": extra,
        "tip": tip,
        "tolls": tolls,
        "total": (fare + extra + tip + tolls + 1.5).round(2),
    }


# What makes each table, the types that it is packed with, and the most that it may take of its CSV's size.
TABLES = {
    "clicks, as `str`": (clicks, {}, 0.7),
    "clicks, as `label`": (clicks, {"C*": "label"}, 0.7),
    "census": (census, {}, 1),
    "taxi trips": (taxi, {}, 1),
}


def measure(name: str, count: int, folder: Path) -> list[str]:
    make, types, target = TABLES[name]
    table = pa.table(make(count))
    csv = folder / "table.csv"
    parquet = folder / "table.parquet"
    out = folder / "packed"
    pyarrow.csv.write_csv(table, csv, pyarrow.csv.WriteOptions(quoting_style="none"))
    pq.write_table(table, parquet, compression="zstd")
    packed = pa.table(shardfmt.pack(csv, out, types=types))
    for column in table.column_names:
        need(packed[column].cast(table[column].type).equals(table[column]), f"{column} has wrong values")
    size = sum(path.stat().st_size for path in out.iterdir())
    ratio = size / csv.stat().st_size
    megabytes = [f"{each / 1e6:.1f}" for each in (size, csv.stat().st_size, parquet.stat().st_size)]
    seconds = interleave({"open": lambda: shardfmt.open(out)}, 5)["open"]
    result = "met" if ratio <= target else "missed"
    return [name, *megabytes, f"{seconds * 1000:.1f}", f"{math.ceil(ratio * 100) / 100:.2f}", f"{target}", result]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="multiply the number of records")
    count = max(100, int(RECORDS * parser.parse_args().scale))
    head = ["", "MB", "CSV MB", "Parquet with zstd MB", "`open` ms", "size / CSV", "at most", "result"]
    print(line(head), line(["---"] * len(head)), sep="\n")
    for name in TABLES:
        with tempfile.TemporaryDirectory() as folder:
            print(line(measure(name, count, Path(folder))), flush=True)


if __name__ == "__main__":
    main()
