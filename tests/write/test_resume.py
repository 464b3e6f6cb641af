import os

import numpy as np
import pytest

import shardfmt
from shardfmt import ConflictError, Writer
from tests.support import MIXED, files, mixed_record, write, write_mixed

OPTIONS = {"shard_size": 2000, "job": "twenty"}


def record(i):
    return mixed_record(i) | {"kind": f"class {i // 3}"}


def run(path, stop=None, schema=MIXED, **options):
    """Write 20 records, or be interrupted before record `stop`. Returns how many were there already."""
    with Writer(path, schema, **OPTIONS | options) as writer:
        skipped = writer.records
        for i in range(skipped, 20):
            if i == stop:
                raise KeyboardInterrupt
            writer.write(record(i))
    return skipped


def interrupt(path, stop=15, **options):
    with pytest.raises(KeyboardInterrupt):
        run(path, stop, **options)


def drafts(path):
    return [name for name in os.listdir(path) if name.startswith(".stage")]


@pytest.mark.parametrize("mode", ["create", "append", "overwrite"])
def test_resuming_twice_gives_the_files_of_an_unbroken_run(tmp_path, mode):
    for name in "ab" if mode != "create" else "":
        write_mixed(tmp_path / name, 4)
    run(tmp_path / "a", mode=mode)
    interrupt(tmp_path / "b", 8, mode=mode)
    interrupt(tmp_path / "b", 17, mode=mode, resume=True)
    assert 8 < run(tmp_path / "b", mode=mode, resume=True) < 17
    assert files(tmp_path / "a") == files(tmp_path / "b")
    assert not drafts(tmp_path / "b")


def test_resuming_keeps_the_inferred_schema_and_names_from_the_rest_of_a_batch(tmp_path):
    batch = {"x": [0.5] + [1] * 99, "y": [f"c{99 - i}" for i in range(100)]}
    options = {"types": {"y": "label"}, "shard_size": 999, "job": "j", "resume": True}
    with Writer(tmp_path / "a", **options) as writer:
        writer.write_batch(batch)
    with pytest.raises(KeyboardInterrupt), Writer(tmp_path / "b", **options) as writer:  # noqa: PT012
        writer.write_batch(batch)
        raise KeyboardInterrupt
    with Writer(tmp_path / "b", **options) as writer:
        assert (writer.records, str(writer.schema["x"])) == (82, "float64")
        writer.write_batch({name: np.array(values[82:]) for name, values in batch.items()})
    assert files(tmp_path / "a") == files(tmp_path / "b")


@pytest.mark.parametrize(
    ("change", "says"),
    [
        ({"job": "other"}, "its input"),
        ({"shard_size": 3000}, "shard_size"),
        ({"compress": True}, "compress"),
        ({"metadata": {"a": 1}}, "metadata"),
        ({"mode": "overwrite"}, "mode"),
        ({"schema": MIXED | {"id": "int32"}}, "types"),
        ({"classes": {"kind": ["a"]}}, "classes"),
    ],
)
def test_resuming_another_job_is_refused_and_harms_nothing(out, change, says):
    interrupt(out)
    with pytest.raises(ConflictError, match=f"differs in {says}"):
        run(out, resume=True, **change)
    assert run(out, resume=True) > 0


@pytest.mark.parametrize("job", ["twenty", "other", None])
def test_without_resume_a_run_starts_again_and_leaves_nothing_behind(out, job):
    interrupt(out)
    assert (run(out, job=job), len(shardfmt.open(out)), drafts(out)) == (0, 20, [])


def test_a_running_job_cannot_be_resumed(out):
    with Writer(out, MIXED, **OPTIONS) as writer:
        for i in range(20):
            writer.write(record(i))
        with pytest.raises(ConflictError, match="still running"):
            run(out, resume=True)
    assert len(shardfmt.open(out)) == 20


def test_an_overwrite_is_not_resumed_over_records_appended_since(out):
    interrupt(write_mixed(out), mode="overwrite")
    write_mixed(out, mode="append")
    with pytest.raises(ConflictError, match="changed the data set since"):
        run(out, mode="overwrite", resume=True)


def test_a_damaged_note_only_costs_its_shard_and_those_after(tmp_path):
    run(tmp_path / "a")
    interrupt(tmp_path / "b")
    next((tmp_path / "b").glob(".stage-*/note-shard1")).write_bytes(b"junk")
    assert run(tmp_path / "b", resume=True) == shardfmt.open(tmp_path / "a")._source.index.shards[0].records
    assert files(tmp_path / "a") == files(tmp_path / "b")


def test_a_mistake_that_would_recur_leaves_nothing_to_resume(out):
    with pytest.raises(shardfmt.SchemaError):
        write(out, MIXED, [*map(record, range(20)), {}], **OPTIONS)
    assert not out.exists()


def test_resume_needs_a_job(out):
    with pytest.raises(shardfmt.UsageError, match="resume needs it"):
        Writer(out, resume=True)


def test_resuming_an_append_that_finished_adds_nothing(tmp_path, out):
    for name, text in {"a.csv": "n,y\n1,cat\n", "b.csv": "n,y\n2,dog\n3,ant\n"}.items():
        (tmp_path / name).write_text(text)

    def append(name, resume):
        return (
            shardfmt.pack(tmp_path / name, out, types={"y": "label"}, append=True, resume=resume).column("n").tolist()
        )

    assert (append("a.csv", False), append("b.csv", True)) == ([1], [1, 2, 3])
    for name in ("a.csv", "b.csv"):
        with pytest.warns(UserWarning, match="in the data set already"):
            assert append(name, True) == [1, 2, 3]
    assert append("a.csv", False) == [1, 2, 3, 1]


def test_a_repeated_append_that_is_interrupted_ends_as_it_would_have(out):
    run(out, mode="append")
    interrupt(out, mode="append", resume=True)
    with pytest.warns(UserWarning, match="in the data set already"):
        run(out, mode="append", resume=True)
    assert (len(shardfmt.open(out)), drafts(out)) == (20, [])
    interrupt(out, mode="append")
    run(out, mode="append", resume=True)
    assert len(shardfmt.open(out)) == 40
