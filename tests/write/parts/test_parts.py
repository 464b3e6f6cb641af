import json
import pickle
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

import shardfmt
from shardfmt.storage.draft import Draft
from shardfmt.write.gc import collect
from shardfmt.write.parts import commit_parts as joining
from shardfmt.write.parts.job import Parts
from tests.support import MIXED, bits, cli, files, mixed_expected, mixed_record, write


def part(out, number, records, job="j", **options):
    with shardfmt.PartWriter(out, job=job, part=number, **options) as writer:
        for record in records:
            writer.write(record)
    return pickle.loads(pickle.dumps(writer.receipt))


def counted(out, count=3, **options):
    return [part(out, k, [{"id": 2 * k}, {"id": 2 * k + 1}], **options) for k in range(count)]


def ids(out):
    return shardfmt.open(out).column("id").tolist()


def hidden(out):
    return [path.name for path in out.glob(".*") if path.name != ".lock"]


def test_parts_come_in_the_order_of_their_numbers_with_one_class_list(out):
    receipts = [
        part(out, k, map(mixed_record, range(7 * k, 7 * k + 7)), schema=MIXED, shard_size=999) for k in (2, 0, 1)
    ]
    assert [receipt.records for receipt in receipts] == [7, 7, 7]
    dataset = shardfmt.commit(out, receipts)
    assert bits(list(dataset)) == bits([mixed_expected(i) for i in range(21)])
    assert dataset.classes("kind") == ["cat", "dog", "猫"]
    assert not hidden(out)


def test_a_part_written_twice_at_once_counts_once(out):
    twins = [shardfmt.PartWriter(out, job="j", part=0) for _ in range(2)]
    for twin in twins:
        twin.write({"id": 0})
    for twin in twins:
        twin.close()
    shardfmt.commit(out, [twins[0].receipt, twins[1].receipt, part(out, 0, [{"id": 0}])])
    assert ids(out) == [0]


@pytest.mark.parametrize("mode", ["create", "append", "overwrite"])
def test_committing_again_adds_nothing_even_at_once_or_after_the_whole_job_ran_again(out, mode):
    if mode != "create":
        write(out, None, [{"id": -1}])
    receipts = counted(out)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: shardfmt.commit(out, receipts, mode=mode), range(3)))
    shardfmt.commit(out, receipts, mode=mode)
    shardfmt.commit(out, counted(out), mode=mode)
    assert ids(out) == [-1] * (mode == "append") + list(range(6))


def test_a_job_is_appended_once_and_another_name_is_another_job(out):
    shardfmt.commit(out, counted(out, 1), mode="append")
    shardfmt.commit(out, counted(out, 1, job="other"), mode="append")
    with pytest.raises(shardfmt.ConflictError, match='job "j" is committed already'):
        shardfmt.commit(out, counted(out, 2), mode="append")
    assert ids(out) == [0, 1, 0, 1]


def test_an_append_that_another_overtakes_keeps_its_labels_and_is_still_made_once(out, monkeypatch):
    receipts, publish = [part(out, 0, [{"y": "b"}], schema={"y": "label"})], joining.publish

    def overtaken(*arguments):
        monkeypatch.undo()
        write(out, {"y": "label"}, [{"y": "a"}])
        publish(*arguments)

    monkeypatch.setattr(joining, "publish", overtaken)
    for _ in range(2):
        dataset = shardfmt.commit(out, receipts, mode="append")
        assert (dataset.classes("y"), dataset.column("y").tolist()) == (["a", "b"], [0, 1])


@pytest.mark.parametrize(("owner", "step", "is_in"), [(Draft, "move_out", False), (Parts, "discard", True)])
def test_a_commit_that_dies_leaves_the_old_or_the_new_and_gc_spares_the_parts(out, monkeypatch, owner, step, is_in):
    write(out, None, [{"id": -1}])
    receipts = counted(out)

    def die(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(owner, step, die)
        with pytest.raises(KeyboardInterrupt):
            shardfmt.commit(out, receipts, mode="append")
    collect(out)
    assert ids(out) == list(range(-1, 6 if is_in else 0))
    shardfmt.commit(out, receipts, mode="append")
    assert ids(out) == list(range(-1, 6))
    assert not hidden(out)


def test_types_widen_to_hold_every_part(out):
    first = [{"n": np.int32(1), "t": [1, 2], "s": "x"}]
    dataset = shardfmt.commit(out, [part(out, 0, first), part(out, 1, []), part(out, 2, [{"t": [3], "n": 0.5}])])
    assert [str(field) for field in dataset.schema.values()] == ["float64", "int64[*]", "str?"]
    assert [(r["n"], r["t"].tolist(), r["s"]) for r in dataset] == [(1, [1, 2], "x"), (0.5, [3], None)]


@pytest.mark.parametrize(
    ("values", "types", "message"),
    [
        ((1, "a"), None, "int64 in part 0, but str in part 1"),
        ((2**60 + 1, 0.5), None, "int64 in part 0, but float64 in part 1"),
        (("a", 0), {"x": "label"}, "named classes in part 0, but bare numbers in part 1"),
    ],
)
def test_a_true_conflict_is_refused_and_the_parts_stay(out, values, types, message):
    receipts = [part(out, k, [{"x": value}], types=types) for k, value in enumerate(values)]
    with pytest.raises(shardfmt.SchemaError, match=message):
        shardfmt.commit(out, receipts)
    assert len(shardfmt.commit(out, [receipts[0], part(out, 1, [{"x": values[0]}], types=types)])) == 2


def test_appended_parts_take_the_stored_types_or_are_refused(out):
    write(out, {"id": "uint8"}, [{"id": 9}])
    shardfmt.commit(out, counted(out, 1), mode="append")
    with pytest.raises(shardfmt.SchemaError, match=r'part 0 does not fit the data set: record 0, field "id"'):
        shardfmt.commit(out, [part(out, 0, [{"id": 300}], job="k")], mode="append")
    assert ids(out) == [9, 0, 1]


def test_appended_text_becomes_labels_of_the_stored_classes(out):
    write(out, {"y": "label"}, [{"y": "a"}])
    dataset = shardfmt.commit(out, [part(out, k, [{"y": y}]) for k, y in enumerate("cab")], mode="append")
    assert (dataset.classes("y"), dataset.column("y").tolist()) == (["a", "c", "b"], [0, 1, 0, 2])


def test_mistakes_are_named(out, tmp_path):
    receipts = counted(out, 5)
    for given, message in [
        ([receipts[1], receipts[4]], "no receipt: 0,2-3"),
        ([receipts[0], part(out, 1, [], job="k")], "different jobs"),
        ([], "one or more receipts"),
    ]:
        with pytest.raises(shardfmt.UsageError, match=message):
            shardfmt.commit(out, given)
    with pytest.raises(shardfmt.NotFoundError, match="part 0 are not there"):
        shardfmt.commit(tmp_path / "elsewhere", receipts)
    with pytest.raises(shardfmt.UsageError, match="job is a name"):
        part(out, 0, [], job="../up")
    with pytest.raises(shardfmt.UsageError, match="0 to N-1"):
        shardfmt.pack({"x": [1]}, out, part="2/2")
    write(out, None, [{"id": -1}])
    with pytest.raises(shardfmt.ExistsError):
        shardfmt.commit(out, receipts)


def write_lines(folder):
    folder.mkdir()
    rows = [
        {"n": 1, "gap": None, "list": [], "words": [], "y": "zebra"},
        {"n": 2.5, "gap": 7, "list": [1, 2], "words": ["a"], "y": "ant", "late": True},
        {"n": 3, "gap": 8, "list": [3], "words": [], "y": "mole"},
    ]
    for number, row in enumerate(rows):
        (folder / f"{number}.jsonl").write_text(json.dumps(row))
    return folder, {"types": {"y": "label"}, "compress": True, "metadata": {"from": "test"}}


def write_images(folder):
    for number in range(7):
        (inner := folder / "abc"[number % 3]).mkdir(parents=True, exist_ok=True)
        Image.new("L", (2, 2), number).save(inner / f"{number}.png")
    return folder, {}


def write_tokens(folder):
    folder.mkdir()
    for number in range(3):
        np.arange(number, number + 8, dtype=np.uint16).tofile(folder / f"{number}.bin")
    return folder, {"dtype": "uint16", "blocks": 4}


def write_array(folder):
    np.save(folder, np.arange(22).reshape(11, 2))
    return f"{folder}.npy", {}


@pytest.mark.parametrize("count", [2, 5])
@pytest.mark.parametrize("make", [write_lines, write_images, write_tokens, write_array])
def test_packing_in_parts_gives_what_one_pack_does(tmp_path, out, make, count):
    source, options = make(tmp_path / "in")
    whole = shardfmt.pack(source, tmp_path / "whole", **options)
    joined = shardfmt.commit(out, [shardfmt.pack(source, out, part=(k, count), **options) for k in range(count)])
    assert (joined.schema, joined.metadata, joined._classes) == (whole.schema, whole.metadata, whole._classes)
    assert bits(list(joined)) == bits(list(whole))
    assert not hidden(out)


def test_the_command_names_the_parts_that_are_missing_or_stale(tmp_path, out):
    source, _ = write_lines(tmp_path / "in")
    shardfmt.pack(source, out, part="3/4", fields=["n"])
    assert "part 2/4 waits for its commit, with 1 record" in cli("pack", source, "-o", out, "--part", "2/4").stdout
    refused = cli("commit", out)
    assert refused.returncode == 1
    assert "missing: 0-1; and these were packed from other input or options than the latest: 3." in refused.stderr
    for number in (0, 1, 3):
        shardfmt.pack(source, out, part=f"{number}/4")
    assert "3 records" in cli("commit", out).stdout
    assert "no parts are waiting" in cli("commit", out, "--append").stderr
    assert shardfmt.open(out).column("n").tolist() == [1, 2.5, 3]


@pytest.mark.parametrize(("job", "flags"), [(None, []), ("j", ["--job=j", "--append"])])
def test_committing_again_is_a_success_but_committing_a_job_that_never_ran_is_not(out, job, flags):
    shardfmt.pack({"id": [0, 1]}, out, part="0/1", job=job)
    first, second = cli("commit", out, *flags), cli("commit", out, *flags)
    assert (first.returncode, second.returncode, second.stdout) == (0, 0, first.stdout)
    assert "committed already" in second.stderr
    assert ids(out) == [0, 1]
    for other, mode in [("k", "append"), ("k", "create"), ("", "append"), ("", "overwrite")]:
        with pytest.raises(shardfmt.NotFoundError, match="no parts are waiting"):
            joining.waiting(out, other, mode)


def test_gc_deletes_parts_only_when_asked_and_spares_a_job_at_work(out):
    counted(out, job="given-up")
    size = sum(path.stat().st_size for path in out.rglob("*.shard"))
    done = counted(out, 1)
    with shardfmt.PartWriter(out, job="j", part=1) as writer:
        writer.write({"id": 2})
        assert '".parts-given-up", ".parts-j". To delete them, pass --parts' in cli("gc", out).stdout
        assert collect(out, parts=True, older_than=1).size == 0
        assert collect(out, parts=True, dry_run=True).size == size
        assert "1 unfinished write" in cli("gc", out, "--parts").stdout
        assert hidden(out) == [".parts-j"]
    assert shardfmt.commit(out, [*done, writer.receipt]).column("id").tolist() == [0, 1, 2]


KILLED = """
import os, sys, shardfmt
from shardfmt.write.journal import Journal
note = Journal.note_shard
def note_and_die(journal, *arguments):
    note(journal, *arguments)
    if len(journal.entries) == 2:
        os.kill(os.getpid(), 9)
Journal.note_shard = note_and_die
shardfmt.pack(sys.argv[1], sys.argv[2], part="1/2", shard_size=320)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
def test_a_part_that_is_killed_resumes_to_the_files_of_an_unbroken_job(tmp_path, out):
    np.save(source := tmp_path / "id.npy", np.arange(200))
    assert subprocess.run([sys.executable, "-c", KILLED, source, out], timeout=120).returncode == -signal.SIGKILL
    assert (
        "resuming after 40 records"
        in cli("pack", source, "-o", out, "--part=1/2", "--shard-size=320", "--resume").stderr
    )
    shardfmt.pack(source, out, part="0/2", shard_size=320, resume=True)
    shardfmt.commit(out, joining.waiting(out, "", "create"))
    whole = tmp_path / "whole"
    shardfmt.commit(whole, [shardfmt.pack(source, whole, part=(k, 2), shard_size=320) for k in range(2)])
    assert (ids(out), files(out), hidden(out)) == (list(range(200)), files(whole), [])
