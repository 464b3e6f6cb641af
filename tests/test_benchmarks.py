"""The harnesses run, and the race's check catches a cheat. Nothing here asserts a time."""

import json
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest

from benchmarks.race.check import WrongDelivery, check
from benchmarks.workloads import Workload
from tests.support import ROOT

WORKLOAD = Workload("small", "int64", (2,), 1000, 10)
X = np.arange(2000).reshape(-1, 2)
SHUFFLED = np.random.default_rng(0).permutation(1000)


@pytest.mark.skipif(sys.platform != "linux", reason="the race reads /proc")
def test_a_quick_race_checks_and_measures_every_installed_entrant(tmp_path):
    files = ["--json", tmp_path / "race.json", "--chart", tmp_path / "race.svg"]
    command = [sys.executable, "-m", "benchmarks.race", "--quick", *files]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    results = json.loads((tmp_path / "race.json").read_text())
    assert {"loader", "sharddataset", "shardfmt-tf", "tfrecord", "memmap"} <= results["entrants"].keys()
    for workload in ("small", "tokens", "frames", "jpeg"):
        assert all(e["checked"] and e["warm"]["runs"] for e in results["workloads"][workload]["entrants"].values())
    assert "TFRecord" in "".join(ElementTree.parse(tmp_path / "race.svg").getroot().itertext())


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
def test_the_race_refuses_a_wrong_delivery(batches, fault):
    assert check(epoch(SHUFFLED), WORKLOAD, {"x": X}, True, 60) == 1000
    with pytest.raises(WrongDelivery, match=fault):
        check(batches, WORKLOAD, {"x": X}, True, 60)
