"""The harnesses run, and their checks catch a cheat. Nothing here asserts a time."""

import json
import re
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest

from benchmarks.delivery import WrongDelivery, check_epoch
from benchmarks.peers.check import check
from benchmarks.workloads import ALL_WORKLOADS, Workload
from benchmarks.writing import save
from tests.support import ROOT

WORKLOAD = Workload("small", "int64", (2,), 1000, 10)
X = np.arange(2000).reshape(-1, 2)
SHUFFLED = np.random.default_rng(0).permutation(1000)


on_linux = pytest.mark.skipif(sys.platform != "linux", reason="the benchmarks read /proc and empty the page cache")


def run(benchmark, *arguments):
    command = [sys.executable, "-m", f"benchmarks.{benchmark}", *arguments]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return done.stdout


def results_in(table):
    """The last cell of each row."""
    return [line.split("|")[-2].strip() for line in table.splitlines() if line.startswith("|")][2:]


@on_linux
def test_a_quick_run_checks_and_measures_every_installed_reader(tmp_path):
    report = run("peers", "--quick", "--json", tmp_path / "benchmark.json", "--chart", tmp_path / "results.svg")
    results = json.loads((tmp_path / "benchmark.json").read_text())
    assert {"loader", "sharddataset", "shardfmt-tf", "tfrecord", "memmap"} <= results["readers"].keys()
    for workload in ("small", "tokens", "frames", "jpeg"):
        assert all(e["checked"] and e["warm"]["runs"] for e in results["workloads"][workload]["readers"].values())
    assert "TFRecord" in "".join(ElementTree.parse(tmp_path / "results.svg").getroot().itertext())
    assert re.search(r"cold: shardfmt ShardLoader / np.memmap.*, the fastest of 3 \| tokens-4gb", report)


@on_linux
def test_the_kernel_benchmark_checks_and_measures_every_row_and_makes_its_data_once(tmp_path):
    tiny = ["--scale", "0.001", "--rounds", "1", "--data", tmp_path]
    results = results_in(run("kernel", *tiny))
    assert len(results) == 19
    with_targets = results[: -len(ALL_WORKLOADS)]  # The twin's rows have none.
    assert sum(result not in ("met", "missed") for result in with_targets) <= 1  # A folder in RAM has no cold epoch.
    made = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    assert len(results_in(run("kernel", *tiny, "--only", "ragged", "concat"))) == 3
    assert made == {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}


@on_linux
def test_the_packing_benchmark_writes_every_workload():
    results = results_in(run("packing", "--scale", "0.001", "--rounds", "1", "--only", "write"))
    assert len(results) == len(ALL_WORKLOADS)
    assert set(results) <= {"met", "missed"}


def test_tables_are_smaller_than_their_csv():
    assert results_in(run("table_sizes", "--scale", "0.02"))[2:] == ["met"] * 2


def test_the_baseline_of_writing_saves_all_that_is_needed_to_read_the_values(tmp_path):
    save(out := tmp_path / "out", {"x": [np.arange(2), np.arange(3)], "ascii": ["ab", "", "c"], "text": ["né", "e"]})
    assert {path.stem: np.load(path).tolist() for path in out.iterdir()} == {
        "x": [0, 1, 0, 1, 2],
        "x-offsets": [0, 2, 5],
        "ascii": list(b"abc"),
        "ascii-offsets": [0, 2, 2, 3],
        "text": list("née".encode()),
        "text-offsets": [0, 3, 4],
    }


def epoch(rows, x=X):
    return [(x[some], some) for some in rows.reshape(-1, 10)]


@pytest.mark.parametrize(
    ("batches", "fault"),
    [
        (epoch(SHUFFLED, X + (X == 77)), "wrong values"),
        (epoch(SHUFFLED, X.astype(np.int32)), "x is int32"),
        (epoch(SHUFFLED[10:]), "990 records"),
        (epoch(np.tile(SHUFFLED[:500], 2)), "twice"),
        (epoch(np.arange(1000)), "not shuffled"),
        (epoch(SHUFFLED[np.argsort(SHUFFLED // 50, kind="stable")]), "globally"),
    ],
)
def test_the_benchmark_refuses_a_wrong_delivery(batches, fault):
    assert check(epoch(SHUFFLED), WORKLOAD, {"x": X}, True, 60) == 1000
    with pytest.raises(WrongDelivery, match=fault):
        check(batches, WORKLOAD, {"x": X}, True, 60)


@pytest.mark.parametrize(
    ("name", "column", "damage"),
    [
        ("ragged", "x", lambda values: [value + 1 for value in values]),
        ("ragged", "x", lambda values: [value.astype(np.int64) for value in values]),
        ("ragged", "x", lambda values: np.array_split(np.concatenate(values), len(values))),
        ("clicks", "C25", lambda values: values[::-1]),
        ("clicks", "C25", lambda values: [value.encode() for value in values]),
        ("clicks", "I12", lambda values: values + 1),
    ],
)
def test_wrong_ragged_arrays_and_tables_are_refused(name, column, damage):
    workload = ALL_WORKLOADS[name].scaled(0.001)
    source = workload.arrays()
    batches = [
        {name: [v[row] for row in rows] if isinstance(v, list) else v[rows] for name, v in source.items()}
        for rows in np.random.default_rng(0).permutation(workload.records).reshape(-1, workload.batch_size)
    ]
    check_epoch(batches, workload, source)
    with pytest.raises(WrongDelivery, match="an epoch has"):
        check_epoch(batches[1:], workload, source)
    batches[-1][column] = damage(batches[-1][column])
    with pytest.raises(WrongDelivery, match=f"{column} has wrong values"):
        check_epoch(batches, workload, source)
