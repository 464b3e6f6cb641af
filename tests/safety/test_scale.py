"""Many shards, large numbers and long lives, each made cheaply."""

import gc
import os
import shutil
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest

import shardfmt
from shardfmt.storage import local_file
from tests import forge
from tests.support import bits, cli, mixed_expected, python, write, write_ids, write_mixed

linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limits and /proc")
each_io = pytest.mark.parametrize("io", ["mmap", "pread"])


def repeat_shards(folder, times):
    forge.edit_index(folder, lambda body: body.update(shards=body["shards"] * times))
    return folder


@linux
@pytest.mark.parametrize("io", ["auto", "pread"])
def test_ten_thousand_shards_are_read_with_a_thousand_descriptors(out, io):
    code = """
import resource, sys, numpy, shardfmt
resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
loader = shardfmt.Loader(shardfmt.open(sys.argv[1], io=sys.argv[2]), batch_size=256, shuffle=True)
print(*numpy.bincount(numpy.concatenate([batch["id"] for batch in loader])))
"""
    assert python(code, repeat_shards(write_ids(out, 10, shard_size=1), 1000), io).split() == ["1000"] * 10


@each_io
def test_indices_past_2_to_the_32_find_their_records(out, io):
    count = 500_003
    shardfmt.pack({"id": np.arange(count, dtype=np.int32)}, out)
    ds = shardfmt.open(repeat_shards(out, 10_000), io=io)
    numbers = [2**31, 2**32 - 1, 2**32, len(ds) - 1]
    assert len(ds) == count * 10_000
    assert ds.take(numbers)["id"].tolist() == [ds[n]["id"] for n in numbers] == [n % count for n in numbers]
    assert len(set(next(iter(shardfmt.Loader(ds, batch_size=8, shuffle=True)))["id"].tolist())) == 8


@linux
@each_io
def test_a_heap_and_a_table_past_4_gib_are_found(out, io):
    forge.spread_shard(write_mixed(out, shard_size="1MiB"), 2**32 + 64)
    ds = shardfmt.open(out, io=io)
    assert bits(list(ds)) == bits([mixed_expected(i) for i in range(20)])
    assert ds.take([19, 2])["text"] == ["né 19\0", "né 2\0"]


@linux
def test_a_range_longer_than_one_system_call_gives_arrives_whole(tmp_path):
    with (tmp_path / "sparse").open("wb") as file:
        file.write(b"first")
        file.seek(2**31)
        file.write(b"last")
    data = local_file.PreadFile(file.name).read(0, 2**31 + 4)
    assert (data[:5], data[2**31 :]) == (b"first", b"last")


@each_io
def test_two_thousand_fields(out, io):
    kinds = {"int16": np.int16, "float64?": np.float64, "str?": str, "uint32[*]": lambda n: np.array([n], np.uint32)}
    schema = {f"f{n}": list(kinds)[n % 4] for n in range(2000)}
    records = [
        {f"f{n}": None if "?" in t and (n + i) % 3 == 0 else kinds[t](n + i) for n, t in enumerate(schema.values())}
        for i in range(3)
    ]
    ds = shardfmt.open(write(out, schema, records), io=io)
    assert bits(list(ds)) == bits(records)
    assert ds.take([2, 0])["f1996"].tolist() == [1998, 1996]


@linux
def test_a_data_set_larger_than_the_memory_allowed_gets_through_an_epoch(out):
    code = """
import resource, sys, numpy, psutil, shardfmt
resource.setrlimit(resource.RLIMIT_AS, (most := psutil.Process().memory_info().vms + 2**29,) * 2)
ds = shardfmt.open(sys.argv[1])
assert ds._source.index.shards[0].size * 400 > most
print(sum(int(batch["x"][:, -1].sum()) for batch in shardfmt.Loader(ds, batch_size=16, shuffle=True)))
"""
    shardfmt.pack({"x": np.ones((64, 2**16), np.uint8)}, out)
    few_arenas = os.environ | {"MALLOC_ARENA_MAX": "2", "OPENBLAS_NUM_THREADS": "1"}
    assert int(python(code, repeat_shards(out, 400), env=few_arenas)) == 64 * 400


@pytest.mark.skipif(os.name != "posix", reason="needs permissions")
def test_a_read_only_folder_can_be_read_and_verified():
    code = """
import os, sys, filelock, psutil, resource, shardfmt
from shardfmt import Loader, Writer
from shardfmt.read.verify import faults
if os.geteuid() == 0:  # Root may write anywhere. Another user may be unable to read Python, so the imports come first.
    os.seteuid(65534)
for io in ("auto", "pread"):
    ds = shardfmt.open(sys.argv[1], io=io)
    print(ds.column("id").sum(), list(faults(ds._source)))
try:
    shardfmt.Writer(sys.argv[1], mode="append")
except shardfmt.StorageError as error:
    print("Permission denied" in str(error))
"""
    folder = write_ids(Path(tempfile.mkdtemp()), 100)  # Outside pytest's folder, which only its owner may enter.
    try:
        for path in (*folder.iterdir(), folder):
            path.chmod(0o555)
        assert python(code, folder).splitlines() == ["4950 []", "4950 []", "True"]
        assert cli("verify", folder).returncode == 0
    finally:
        folder.chmod(0o700)
        shutil.rmtree(folder)


@each_io
def test_views_outlive_the_data_set_and_its_files(out, io):
    with shardfmt.open(write_mixed(out), io=io) as ds:
        records = list(ds)
    del ds
    shutil.rmtree(out)
    gc.collect()
    assert bits(records) == bits([mixed_expected(i) for i in range(20)])


@pytest.mark.parametrize("io", ["mmap", "pread"])
def test_sixteen_threads_share_a_data_set_while_it_is_closed_under_them(out, io, request):
    interval = sys.getswitchinterval()
    request.addfinalizer(lambda: sys.setswitchinterval(interval))
    sys.setswitchinterval(1e-5)
    ds = shardfmt.open(write_mixed(out, compress=True), io=io)

    def work(seed):
        for numbers in np.random.default_rng(seed).integers(0, 20, (30, 6)).tolist():
            batch = ds.take(numbers)
            assert (batch["id"].tolist(), batch["text"]) == (numbers, [f"né {i}\0" for i in numbers])
            assert bits(ds[numbers[0]]) == bits(mixed_expected(numbers[0]))
            if not seed:
                ds.close()

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(work, range(16)))


@linux
@each_io
def test_a_thousand_opens_leak_no_descriptor_and_no_map(out, io):
    write_ids(out, 50)
    gc.collect()
    before = psutil.Process().num_fds()
    for number in range(1000):
        ds = shardfmt.open(out, io=io)
        assert ds.take([0, 49])["id"].tolist() == [0, 49]
        if number % 2:
            ds.close()
    assert psutil.Process().num_fds() <= before
    assert str(out) not in Path("/proc/self/maps").read_text()
