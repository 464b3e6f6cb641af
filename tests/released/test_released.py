"""What release 0.1.0 stored still opens, and what it gave for a seed is still given."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import shardfmt
from tests.released import cases
from tests.support import cli

FILES = Path(__file__).with_name("files")
EXPECTED = json.loads((FILES / "expected.json").read_bytes())


def test_records_splits_orders_and_batches_are_the_same():
    assert cases.answers(FILES) == EXPECTED["answers"]


def test_random_crops_have_the_same_boxes():
    assert abs(np.array(cases.crops(FILES)) - EXPECTED["crops"]).max() <= 1  # A resize may round otherwise.


@pytest.mark.parametrize("saved", EXPECTED["states"], ids=lambda saved: f"{saved['view']}-{saved['state']['shuffle']}")
def test_a_saved_state_resumes_on_the_same_records(saved):
    view = cases.views(shardfmt.open(FILES / "every-type"))[saved["view"]]
    assert cases.resumed(view, saved["state"]) == saved["rest"]


def test_parts_that_wait_are_committed(out):
    shutil.copytree(FILES / "parts", out)
    assert cli("commit", out).returncode == 0
    data = shardfmt.open(out)
    assert [(data.classes("pet")[row["pet"]], row["weight"]) for row in data] == [("dog", 3), ("cat", 0.5)]


def test_a_waiting_job_is_never_joined_with_a_part_of_another_input(out, monkeypatch):
    shutil.copytree(FILES / "parts", out)
    monkeypatch.chdir(out.parent)
    for part, pet in enumerate(["dog", "bird"]):
        Path(f"{part}.csv").write_text(f"pet,weight\n{pet},1\n")
    shardfmt.pack(["0.csv", "1.csv"], out, types={"pet": "label"}, part=(1, 2))
    assert "other input or options than the latest: 0." in cli("commit", out).stderr
    shardfmt.pack(["0.csv", "1.csv"], out, types={"pet": "label"}, part=(0, 2))
    assert cli("commit", out).returncode == 0
    assert shardfmt.open(out).classes("pet") == ["bird", "dog"]


def test_an_unfinished_write_is_resumed(out):
    shutil.copytree(FILES / "unfinished", out)
    with shardfmt.Writer(out, {"id": "int64"}, job="ids", shard_size=64, resume=True) as writer:
        assert writer.records == 8
        writer.write_batch({"id": [8, 9]})
    assert shardfmt.open(out).column("id").tolist() == list(range(10))
