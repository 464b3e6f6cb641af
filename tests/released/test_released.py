"""What release 0.1.0 stored still opens, and what it gave for a seed is still given."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import shardfmt
from shardfmt.convert.settings import PackSettings
from tests.released import cases
from tests.support import cli, files, write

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


@pytest.mark.parametrize("batch_size", [None, 1, 7, cases.RECORDS])
def test_the_writer_makes_the_same_files(out, batch_size):
    photo = shardfmt.open(FILES / "every-type")[1]["photo"]  # Another Pillow may encode it otherwise.
    sets = {
        "every-type": (
            cases.EVERY_TYPE,
            [cases.record(i, photo) for i in range(cases.RECORDS)],
            {"shard_size": cases.SHARD_SIZE, "metadata": {"from": "0.1.0"}},
        ),
        "large": (cases.LARGE, [cases.large_record(i) for i in range(3)], {}),
    }
    for name, (schema, records, options) in sets.items():
        if batch_size is None:
            write(out / name, schema, records, **options)
        else:
            with shardfmt.Writer(out / name, schema, **options) as writer:
                for start in range(0, len(records), batch_size):
                    writer.write_batch({key: [row[key] for row in records[start:][:batch_size]] for key in schema})
        assert files(out / name) == files(FILES / name)


def test_parts_that_wait_are_committed(out):
    shutil.copytree(FILES / "parts", out)
    assert cli("commit", out).returncode == 0
    data = shardfmt.open(out)
    assert [(data.classes("pet")[row["pet"]], row["weight"]) for row in data] == [("dog", 3), ("cat", 0.5)]


def test_a_waiting_job_takes_a_part_from_this_release(out, monkeypatch):
    shutil.copytree(FILES / "parts", out)
    monkeypatch.chdir(out.parent)
    for part, pet in enumerate(["dog", "bird"]):
        Path(f"{part}.csv").write_text(f"pet,weight\n{pet},1\n")
    shardfmt.pack(["0.csv", "1.csv"], out, types={"pet": "label"}, part=(1, 2))
    assert cli("commit", out).returncode == 0
    assert shardfmt.open(out).classes("pet") == ["bird", "dog"]


def test_the_options_of_pack_keep_the_text_that_unfinished_runs_stored_a_hash_of():
    given = {"fields": ["é"], "rename": {"a": "é"}, "classes": {"a": ["x"]}, "root": "s3://k:s@b/r", "pixels": "2x3"}
    assert PackSettings(given | {"delimiter": "tab", "missing": "?", "workers": 3}).identity == (
        "Options(types={}, classes={'a': ('x',)}, fields=['a'], rename={'a': '\\xe9'}, format=None, root='s3://b/r', "
        "resize=None, pixels=(2, 3), raw=False, blocks=None, dtype=None, eos=None, encoding=None, delimiter='\\t', "
        "decimal=None, header=None, quotes=True, missing=['?'], on_error='raise', classes_from={})"
    )


def test_an_unfinished_write_is_resumed(out):
    shutil.copytree(FILES / "unfinished", out)
    with shardfmt.Writer(out, {"id": "int64"}, job="ids", shard_size=64, resume=True) as writer:
        assert writer.records == 8
        writer.write_batch({"id": [8, 9]})
    assert shardfmt.open(out).column("id").tolist() == list(range(10))
