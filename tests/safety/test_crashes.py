"""Whenever a write stops, the data set is wholly old or wholly new, and the same command can be run again."""

import contextlib
import errno
import itertools
import os
import random
import shutil
import signal
import subprocess
import sys
import time

import pytest

import shardfmt
from shardfmt.read.verify import faults, open_indexed
from shardfmt.storage.factory import folder_at
from shardfmt.write.gc import collect
from shardfmt.write.merge import merge
from shardfmt.write.repair import repair_index
from tests.disks import FaultyDisk, restore
from tests.support import files, python, write

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs inodes and signals")

SCHEMA = {"text": "str", "kind": "label"}
OLD = [{"text": f"old {i}", "kind": "a"} for i in range(3)]
NEW = [{"text": f"new {i}", "kind": "abc"[i // 2]} for i in range(5)]
MODES = ["create", "append", "overwrite"]


def state(path):
    """The records with their class names, or `None` if there is no data set. Nothing may be damaged."""
    if not (path / "index.msgpack").exists():
        return None
    stored, found = open_indexed(folder_at(path))
    assert found + list(faults(stored)) == []
    ds = shardfmt.open(path)
    return [record | {"kind": ds.classes("kind")[record["kind"]]} for record in ds]


def begin(root, mode):
    root.mkdir()
    if mode != "create":
        write(root / "data", SCHEMA, OLD, shard_size=120)
    return None if mode == "create" else OLD, OLD + NEW if mode == "append" else NEW


def write_new(path, mode, **options):
    with shardfmt.Writer(path, SCHEMA, mode=mode, shard_size=120, **options) as writer:
        for record in NEW[writer.records :]:
            writer.write(record)


@pytest.fixture(params=["write", "job", "link", "copy"])
def command(request, tmp_path, monkeypatch):
    if request.param in ("write", "job"):
        return lambda path, mode: write_new(path, mode, job="j" if request.param == "job" else None)
    parts = [write(tmp_path / n, SCHEMA, part, classes={"kind": ["a", "b", "c"]}) for n, part in halves()]
    if request.param == "copy":
        monkeypatch.setattr(os, "link", refuse_link)
    return lambda path, mode: merge(parts, path, mode=mode)


def halves():
    return ("first", NEW[:2]), ("second", NEW[2:])


def refuse_link(*_):
    raise OSError(errno.EXDEV, "Invalid cross-device link")


@pytest.fixture(autouse=True)
def quick_syncs(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)


def crashes(root, action):
    """Each folder that a crash in `action` could leave, and last, what a loss of power just after it leaves."""
    images = {}
    with pytest.MonkeyPatch.context() as patch:
        disk = FaultyDisk(patch, root, lambda _: images.update(dict.fromkeys(disk.images())))
        action()
        last = disk.after_power_loss()
        disk.close()
    return [restore(image, root.with_name(f"crash{n}")) / "data" for n, image in enumerate([*images, last])]


@pytest.mark.parametrize("mode", MODES)
def test_a_crash_at_any_step_leaves_the_old_or_the_new(tmp_path, command, mode):
    old, new = begin(root := tmp_path / "root", mode)
    left = crashes(root, lambda: command(root / "data", mode))
    assert (state(left[0]), state(left[-1])) == (old, new)
    for path in left:
        if state(path) != new:
            assert state(path) == old
            command(path, mode)
            assert files(path) == files(root / "data")
            assert state(path) == new


@pytest.mark.parametrize("mode", MODES)
def test_resuming_after_a_crash_at_any_step_gives_the_same_files(tmp_path, mode):
    _, new = begin(root := tmp_path / "root", mode)
    resumed_after_commit = 0
    for path in crashes(root, lambda: write_new(root / "data", mode, job="j")):
        if state(path) == new:
            if not list(path.glob(".stage-*/note-job")):
                continue  # The job is done, and has begun to clear up.
            resumed_after_commit += 1
        write_new(path, mode, job="j", resume=True)
        assert state(path) == new
        assert files(path) == files(root / "data")
    assert resumed_after_commit


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("fault", [OSError(errno.ENOSPC, "No space left"), KeyboardInterrupt()], ids=["full", "ctrl-c"])
def test_an_error_at_any_step_leaves_the_old_or_the_new(tmp_path, command, mode, fault):
    for step in itertools.count():
        old, new = begin(root := tmp_path / f"root{step}", mode)
        seen, error = [], None

        def fail(kind, seen=seen, step=step):
            seen.append(kind)
            if len(seen) == step + 1:
                raise fault.with_traceback(None)

        with pytest.MonkeyPatch.context() as patch, contextlib.closing(FaultyDisk(patch, root, fail)):
            try:
                command(root / "data", mode)
            except (shardfmt.StorageError, KeyboardInterrupt) as caught:
                error = type(caught), str(caught)
        if state(root / "data") == new:
            assert error is None or error[0] is KeyboardInterrupt or "is committed" in error[1]
        else:
            assert error
            assert state(root / "data") == old
            command(root / "data", mode)
            assert state(root / "data") == new
        if len(seen) <= step:
            break
    assert {"write", "sync", "replace"} <= set(seen)


def test_a_crash_in_gc_or_repair_loses_nothing(tmp_path):
    begin(root := tmp_path / "root", "overwrite")
    stale = (root / "data/index.msgpack").read_bytes()
    write_new(root / "data", "overwrite")
    (root / "data/index.backup.msgpack").write_bytes(stale)
    for path in crashes(root, lambda: collect(root / "data", older_than=0)):
        assert state(path) == NEW
        (path / "index.msgpack").unlink()
        repair_index(folder_at(path))
        assert state(path) in (OLD, NEW)
        shutil.rmtree(path.parent)
    (root / "data/index.msgpack").write_bytes(b"junk")
    for path in crashes(root, lambda: repair_index(folder_at(root / "data"))):
        repair_index(folder_at(path))
        assert state(path) == NEW
        assert b"junk" in files(path).values()


RESUMING = """
import sys, shardfmt
with shardfmt.Writer(sys.argv[1], {"id": "int64", "kind": "label"}, shard_size=240, job="j", resume=True) as writer:
    for i in range(writer.records, 600):
        writer.write({"id": i, "kind": str(i // 7)})
        if i % 50 == 49:
            print(i, flush=True)
    sys.stdin.read()
"""

APPENDING = """
import sys, shardfmt
while True:
    with shardfmt.Writer(sys.argv[1], mode="append", shard_size=32) as writer:
        writer.write_batch({"id": range(5)})
    print(flush=True)
"""


def kill_soon(code, path, rng, how):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-c", code, path], **pipes) as child:
        assert child.stdout.readline()
        time.sleep(rng.random() / 50)
        child.send_signal(how)
        assert child.wait(60)


def test_a_job_that_is_really_killed_again_and_again_ends_with_the_same_files(tmp_path):
    rng = random.Random(0)
    python(RESUMING, tmp_path / "a", input="")
    for how in [signal.SIGKILL, signal.SIGKILL, signal.SIGTERM, signal.SIGKILL]:
        kill_soon(RESUMING, tmp_path / "b", rng, how)
        assert not (tmp_path / "b/index.msgpack").exists()
    assert not python(RESUMING, tmp_path / "b", input="").startswith("49\n")
    assert files(tmp_path / "a") == files(tmp_path / "b")


def test_appends_that_are_really_killed_are_whole_or_absent(out):
    rng = random.Random(0)
    for _ in range(6):
        kill_soon(APPENDING, out, rng, signal.SIGKILL)
        ids = shardfmt.open(out).column("id").tolist()
        assert ids == [0, 1, 2, 3, 4] * (len(ids) // 5)
        assert len(list(out.glob(".stage-*"))) <= 1


def test_a_real_refusal_to_write_is_an_error_that_can_be_resumed(out):
    code = """
import resource, sys, shardfmt
def run():
    with shardfmt.Writer(sys.argv[1], {"x": "bytes"}, shard_size=2000, job="j", resume=True) as writer:
        print(writer.records)
        for size in [1500, 1500, 50_000, 1][writer.records :]:
            writer.write({"x": bytes(size)})
most = resource.getrlimit(resource.RLIMIT_FSIZE)
resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, most[1]))
try:
    run()
except shardfmt.StorageError as error:
    print(error)
resource.setrlimit(resource.RLIMIT_FSIZE, most)
run()
"""
    first, message, second = python(code, out).splitlines()
    assert (first, second, len(shardfmt.open(out))) == ("0", "2", 4)
    assert message.startswith(f"{out}: File too large")
