"""Choosing between maps and pread, files that shrink, and systems that lack what Linux has."""

import errno
import mmap
import os
import sys
from types import SimpleNamespace

import psutil
import pytest

import shardfmt
from shardfmt.storage import local_file, map_or_read, memory
from shardfmt.storage.local_file import MappedFile
from tests.support import bits, mixed_expected, python, write_ids, write_mixed

EXPECTED = bits([mixed_expected(i) for i in range(20)])


def mapped(ds):
    shards = ds._source.shards
    return [isinstance(shards.open(shard).file, MappedFile) for shard in range(len(ds._source.index.shards))]


def reads_right(ds):
    order = [19, 0, 7, 12, 7]
    return bits(list(ds)) == EXPECTED and ds.take(order)["text"] == [mixed_expected(i)["text"] for i in order]


@pytest.mark.parametrize(
    ("kind", "maps"),
    [("ext4", True), ("apfs", True), ("nfs4", False), ("fuse.gcsfuse", False), ("macfuse", False), ("lustre", False)],
)
def test_auto_maps_only_on_a_local_file_system(mixed, monkeypatch, kind, maps):
    here = os.path.realpath(mixed)
    mounts = [(os.path.dirname(here), "nfs"), (here, "hidden"), (here, kind), (here[:-1], "nfs"), (here + "/x", "nfs")]
    found = [SimpleNamespace(mountpoint=point, fstype=fstype, opts="rw") for point, fstype in mounts]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: found)
    monkeypatch.setattr(map_or_read, "_remote_devices", {})
    assert set(mapped(ds := shardfmt.open(mixed))) == {maps}
    assert reads_right(ds)
    assert all(mapped(shardfmt.open(mixed, io="mmap")))


def test_auto_reads_the_shards_that_are_past_the_budget_of_maps(mixed, monkeypatch):
    monkeypatch.setattr(MappedFile, "live", type(MappedFile.live)())
    monkeypatch.setattr(map_or_read, "map_budget", lambda: 2)
    ds = shardfmt.open(mixed)
    assert mapped(ds)[:3] == [True, True, False]
    assert reads_right(ds)
    ds.close()
    assert mapped(shardfmt.open(mixed))[0]


def test_auto_reads_where_mapping_is_refused(mixed, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOMEM, "Cannot allocate memory")

    monkeypatch.setattr(local_file, "map_file", refuse)
    assert reads_right(shardfmt.open(mixed))
    with pytest.raises(shardfmt.StorageError, match="Cannot allocate"):
        shardfmt.open(mixed, io="mmap")[0]


CUT = """
import itertools, os, sys, shardfmt
from shardfmt.storage import memory, shards
from shardfmt.read import stored
folder, io, libc = sys.argv[1:]
if libc == "no libc":
    memory._libc = None
clock = itertools.count(step=1e-6)
pauses = [0]
shards.perf_counter = stored.perf_counter = lambda: next(clock) + pauses[0]
sets = [shardfmt.open(folder, io=io, verify=False) for _ in range(2)]
for ds in sets:
    ds.column("id")
shard = os.path.join(folder, ds._source.index.shards[1].name)
os.chmod(shard, 0o644)
os.truncate(shard, 100)
pauses[0] = 1  # A training step later.
for ds, read in zip(sets, (lambda ds, i: ds[i]["id"], lambda ds, i: ds.take([0, i])["id"][1])):
    for index in (7000, 5, 7000):
        try:
            print(read(ds, index))
        except shardfmt.CorruptError as error:
            print("cut short" in str(error))
"""


@pytest.mark.skipif(os.name != "posix", reason="Windows does not cut a mapped file")
@pytest.mark.parametrize(("io", "libc"), [("pread", "libc"), ("mmap", "libc"), ("mmap", "no libc")])
def test_a_shard_cut_under_a_reader_gives_an_error_and_no_signal(out, io, libc):
    assert python(CUT, write_ids(out, 9000, shard_size=100_000), io, libc).split() == ["True", "5", "True"] * 2


@pytest.mark.parametrize("io", ["auto", "mmap", "pread"])
def test_everything_works_without_libc_advice_pread_or_links(out, monkeypatch, io):
    monkeypatch.setattr(memory, "_libc", None)
    for module, name in [(os, "pread"), (os, "link"), *((mmap, n) for n in dir(mmap) if n.startswith("MADV_"))]:
        monkeypatch.delattr(module, name, raising=False)
    with shardfmt.open(write_mixed(out), io=io) as ds:
        assert reads_right(ds)
        batches = shardfmt.Loader(ds, batch_size=3, shuffle=True, fields="id")
        assert sorted(i for batch in batches for i in batch.tolist()) == list(range(20))
        view = ds[3]["pixels"]
    assert view.tolist() == [[3] * 3] * 2


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on descriptors")
def test_without_libc_maps_leave_descriptors_for_the_rest_of_the_program(out):
    code = """
import resource, sys, shardfmt.storage.memory
shardfmt.storage.memory._libc = None
resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
ds = shardfmt.open(sys.argv[1])
print(ds.column("id").sum(), len([open(sys.executable) for _ in range(32)]))
"""
    assert python(code, write_ids(out, 100, shard_size=1)).split() == ["4950", "32"]


def test_a_writer_works_where_there_is_no_fcntl(out):
    code = """
import subprocess, sys, warnings
sys.modules["fcntl"] = None
warnings.simplefilter("ignore")
import shardfmt
from shardfmt.write.gc import collect
for mode in ("create", "append"):
    with shardfmt.Writer(sys.argv[1], mode=mode, shard_size=1) as writer:
        writer.write_batch({"x": [1, 2]})
        assert collect(sys.argv[1]).stages == 0
"""
    python(code, out)
    assert shardfmt.open(out).column("x").tolist() == [1, 2, 1, 2]
    assert not list(out.glob(".stage-*"))
