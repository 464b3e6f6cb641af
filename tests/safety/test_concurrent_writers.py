"""Writers, readers and gc, all at work in one folder."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest

import shardfmt
from shardfmt import ConflictError, Writer
from shardfmt.write.gc import collect, freeable
from tests.support import MIXED, bits, cli, files, mixed_expected, mixed_record, python, shard_paths, write, write_ids

APPENDER = """
import sys, shardfmt
if sys.argv[3] == "no flock":
    import fcntl
    def flock(*_):
        raise OSError(38, "Function not implemented")
    fcntl.flock = flock
me, schema = sys.argv[2], {"who": "str", "kind": "label", "tags": "label[*]"}
for turn in range(3):
    with shardfmt.Writer(sys.argv[1], schema, mode="append", shard_size=300) as writer:
        for i in range(4):
            writer.write({"who": f"{me}/{turn}/{i}", "kind": f"{me}/{turn}", "tags": [me, "all"]})
        if not turn:
            print(flush=True)
            sys.stdin.read()
"""


@pytest.mark.parametrize(
    "locks", ["usual", pytest.param("no flock", marks=pytest.mark.skipif(os.name != "posix", reason="no fcntl"))]
)
def test_eight_processes_appending_at_once_lose_nothing_even_beside_gc(out, locks):
    with ExitStack() as stack:
        commands = [[sys.executable, "-W", "ignore", "-c", APPENDER, out, str(n), locks] for n in range(8)]
        children = [stack.enter_context(subprocess.Popen(c, stdin=-1, stdout=-1)) for c in commands]
        assert all(child.stdout.readline() for child in children)
        for child in children:
            child.stdin.close()
        while locks == "usual" and any(child.poll() is None for child in children):
            collect(out, older_than=0)
        assert [child.wait(120) for child in children] == [0] * 8
    ds = shardfmt.open(out)
    kinds, tags = ds.classes("kind"), ds.classes("tags")
    found = sorted((r["who"], kinds[r["kind"]], [tags[tag] for tag in r["tags"]]) for r in ds)
    assert found == [
        (f"{n}/{t}/{i}", f"{n}/{t}", [str(n), "all"]) for n in range(8) for t in range(3) for i in range(4)
    ]


def test_renumbered_shards_are_those_that_appending_in_turn_would_make(tmp_path):
    schema = MIXED | {"kind": "label?", "tags": "label[*]?", "big": "uint8[20000]"}

    def records(names):
        labels = [{"kind": name, "tags": name and [name, "z"]} for name in names]
        return [mixed_record(i) | {"big": [i] * 20000} | label for i, label in enumerate(labels)]

    first, second = records(["x", "y"]), records(["y", None, "w", "x"])
    options = {"mode": "append", "shard_size": 50_000, "compress": True}
    write(write(tmp_path / "a", schema, first, **options), schema, second, **options)
    with Writer(tmp_path / "b", schema, **options) as slow:
        for record in second:
            slow.write(record)
        write(tmp_path / "b", schema, first, **options)
    assert files(tmp_path / "a") == files(tmp_path / "b")


@pytest.mark.parametrize(("ours", "theirs"), [(0, "cat"), ("cat", 0)])
def test_bare_numbers_never_take_the_names_of_a_concurrent_writer(out, ours, theirs):
    slow = Writer(out, {"y": "label"}, mode="append")
    slow.write({"y": ours})
    before = files(write(out, {"y": "label"}, [{"y": theirs}]))
    with pytest.raises(ConflictError, match="bare numbers"):
        slow.close()
    assert files(out) == before


def test_records_without_labels_go_with_any_concurrent_writer(out):
    with Writer(out, {"y": "label?"}, mode="append") as slow:
        slow.write({"y": None})
        write(out, {"y": "label?"}, [{"y": "cat"}])
    assert (list(shardfmt.open(out)), shardfmt.open(out).classes("y")) == ([{"y": 0}, {"y": None}], ["cat"])


def test_an_append_may_name_bare_numbers_only_if_it_names_them_all(out):
    write(out, {"y": "label"}, [{"y": 2}])
    with pytest.raises(ConflictError, match="the label 2, but only 2 classes"):
        write(out, None, [{"y": "a"}], mode="append", classes={"y": ["a", "b"]})
    write(out, None, [{"y": "a"}], mode="append", classes={"y": ["a", "b", "c"]})
    assert shardfmt.open(out).column("y").tolist() == [2, 0]


def test_of_two_creates_one_wins(out):
    writers = [Writer(out), Writer(out)]
    for number, writer in enumerate(writers):
        writer.write({"x": number})
    with ThreadPoolExecutor(2) as pool:
        errors = [future.exception() for future in [pool.submit(writer.close) for writer in writers]]
    winner = errors.index(None)
    assert isinstance(errors[1 - winner], shardfmt.ExistsError)
    assert (list(shardfmt.open(out)), len(list(out.glob("*.shard")))) == ([{"x": winner}], 1)


@pytest.mark.parametrize("io", ["mmap", "pread"])
@pytest.mark.parametrize("mode", ["append", "overwrite"])
def test_a_reader_goes_on_through_a_change(out, mode, io):
    ds = shardfmt.open(write(out, MIXED, map(mixed_record, range(20)), shard_size=999), io=io)
    records = iter(ds)
    seen = [next(records)]
    write(out, MIXED, map(mixed_record, range(50, 60)), mode=mode)
    assert bits([*seen, *records]) == bits([mixed_expected(i) for i in range(20)])


def test_gc_frees_what_it_said_and_only_what_shardfmt_wrote(out):
    old = shard_paths(write_ids(out, 100))
    size = sum(path.stat().st_size for path in old)
    draft = out / (".stage-" + "0" * 32)
    draft.mkdir()
    foreign = [out / "notes.txt", out / "mine.shard", out / ("a" * 32 + ".shard"), draft / "notes.txt"]
    for path in foreign:
        path.write_text("mine")
    (link := out / ("b" * 32 + ".shard")).symlink_to(foreign[0])
    write(out, None, [{"x": 1}], mode="overwrite")
    assert freeable(out) == collect(out, dry_run=True, older_than=0).size == size
    assert (
        f"would free {size / 1024:.1f} KiB, in {len(old)} unlisted shards"
        in cli("gc", out, "-n", "--older-than", 0).stdout
    )
    assert f"Kept {len(old)} unlisted shards" in cli("gc", out).stdout
    assert all(path.exists() for path in old)
    assert f"freed {size / 1024:.1f} KiB" in cli("gc", out, "--older-than", 0).stdout
    assert not any(path.exists() for path in old)
    assert [path.read_text() for path in (*foreign, link)] == ["mine"] * 5
    assert list(shardfmt.open(out)) == [{"x": 1}]


def age(folder, hours):
    for path in folder.iterdir():
        earlier = path.stat().st_mtime - hours * 3600
        os.utime(path, (earlier, earlier))


@pytest.mark.parametrize("leaves_notes", [True, False], ids=["this release", "release 0.2"])
def test_gc_keeps_shards_for_a_day_after_they_leave_the_index_however_old_they_are(out, leaves_notes):
    running = shardfmt.open(write_ids(out, 100))
    count = len(shard_paths(out))
    age(out, 1000)
    write(out, None, [{"x": 1}], mode="overwrite")
    for note in [] if leaves_notes else out.glob(".retired-*"):
        note.unlink()
    age(out, 0.01)
    assert collect(out).shards == 0
    age(out, 23)
    write(out, None, [{"x": 2}], mode="overwrite")
    assert collect(out).shards == 0
    assert running.column("id").tolist() == list(range(100))
    age(out, 2)
    assert collect(out).shards == count  # The shard of the second write has been unlisted for two hours.
    assert collect(out, older_than=1).shards == 1
    assert not list(out.glob(".retired-*"))


def test_a_shard_that_came_back_has_a_day_from_when_it_left_again(out):
    write_ids(out, 3)
    write_ids(out, 4, overwrite=True)
    write_ids(out, 3, overwrite=True)
    age(out, 30)
    write_ids(out, 5, overwrite=True)
    assert collect(out).shards == 1
    assert collect(out, older_than=0).shards == 1


def test_pack_says_after_an_overwrite_how_much_gc_would_free(tmp_path, out):
    size = sum(path.stat().st_size for path in shard_paths(write_ids(out, 100)))
    np.save(tmp_path / "x.npy", [1, 2])
    said = cli("pack", tmp_path / "x.npy", "-o", out, "--overwrite").stdout
    assert f'"shardfmt gc {out}" would free {size / 1024:.1f} KiB' in said


def test_gc_spares_a_writer_at_work_and_clears_up_after_a_dead_one(out):
    code = "import os, sys, shardfmt; w = shardfmt.Writer(sys.argv[1], job='j', shard_size=1)\n"
    with Writer(out, shard_size=1) as writer:
        writer.write_batch({"x": [1, 2, 3]})
        python(code + "w.write_batch({'x': [7, 8]}); os._exit(0)", out)
        assert (collect(out).stages, collect(out).stages) == (1, 0)
    assert shardfmt.open(out).column("x").tolist() == [1, 2, 3]


@pytest.mark.parametrize("lost", ["index.msgpack", "index*", "listed"])
def test_gc_deletes_nothing_from_a_damaged_data_set(out, lost):
    write(write_ids(out, 100), None, [{"x": 1}], mode="overwrite")
    for path in shard_paths(out) if lost == "listed" else out.glob(lost):
        path.unlink()
    before = files(out)
    with pytest.raises(shardfmt.NotFoundError):
        collect(out)
    assert files(out) == before


@pytest.mark.parametrize("name", ["index.msgpack", "index.backup.msgpack"])
def test_an_overwrite_does_not_replace_the_index_of_another_program(tmp_path, name):
    (tmp_path / name).write_bytes(b"\x81\xa4mine\x01")
    with pytest.raises(shardfmt.ExistsError, match="did not write"):
        Writer(tmp_path, mode="overwrite")
