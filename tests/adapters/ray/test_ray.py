import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import shardfmt
from tests.support import ROOT, bits

NO_NETWORK = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


@pytest.fixture(scope="module")
def done(tmp_path_factory, mixed):
    """The folder in which ray_job.py has run. By default Ray probes cloud addresses: these settings stop that."""
    folder = tmp_path_factory.mktemp("ray")
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    (folder / "in").mkdir()
    for number, text in enumerate(["0\n1", "2\n999", "3"]):
        (folder / "in" / f"{number}.csv").write_text(f"n\n{text}\n")
    can_isolate = shutil.which("unshare") and not subprocess.run([*NO_NETWORK, "true"], capture_output=True).returncode
    command = [*(NO_NETWORK if can_isolate else []), sys.executable, Path(__file__).with_name("ray_job.py"), mixed]
    with tempfile.TemporaryDirectory() as scratch:  # Short, as the path of a socket must be.
        settings = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_TMPDIR": scratch}
        environment = os.environ | settings | {"HOME": str(folder), "PYTHONPATH": str(ROOT)}
        job = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=300)
    assert job.returncode == 0, job.stderr[-5000:]
    return folder


def test_a_task_that_dies_and_is_retried_adds_its_records_once(done):
    assert (done / "died").exists()
    dataset = shardfmt.open(done / "retried")
    assert [str(field) for field in dataset.schema.values()] == ["int64", "label", "uint8[2,3]", "float32[*,4]"]
    found = [(r["id"], dataset.classes("y")[r["y"]], r["x"][1, 2], len(r["boxes"])) for r in dataset]
    assert found == [(i, "cba"[i // 14], i, i % 3 + 1) for i in range(40)]
    assert not list((done / "retried").glob(".parts*"))


def test_each_write_through_one_sink_is_appended_and_tasks_may_be_empty(done):
    assert shardfmt.open(done / "twice").column("id").tolist() == [35, 36, 37, 38, 39] * 2


def test_a_write_that_fails_commits_nothing(done):
    with pytest.raises(shardfmt.NotFoundError):
        shardfmt.open(done / "failed")


def test_every_type_survives_the_source_and_the_sink(done, mixed):
    copied = [record | {"extra": json.loads(record["extra"])} for record in shardfmt.open(done / "copied")]
    assert bits(copied) == bits(list(shardfmt.open(mixed)))


def test_the_sink_and_the_source_reach_a_bucket(done):
    assert shardfmt.open(done / "from-bucket").column("id").tolist() == list(range(40))


def test_pack_on_ray_keeps_the_order_and_brings_back_notes_and_errors(done):
    said = json.loads((done / "said.json").read_text())
    assert shardfmt.open(done / "packed").column("n").tolist() == [0, 1, 2, 3]
    assert "skipped 1 in all" in said["packed"]
    assert said["refused"].startswith(os.path.join("in", "1.csv: line 3"))


def test_pack_on_ray_runs_a_transform(done):
    assert shardfmt.open(done / "doubled").column("n").tolist() == [4, 1998, 6]


def test_the_code_for_ray_in_the_manual_runs(done):
    assert shardfmt.open(done / "data/events").classes("kind") == ["click", "view"]
    assert shardfmt.open(done / "data/photos").classes("label") == ["2", "10"]
