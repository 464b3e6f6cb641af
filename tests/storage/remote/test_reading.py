import gc
import itertools
import os
import pickle
import stat
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import shardfmt
from tests.storage.remote.data import PER_SHARD, cached, ids, size, write
from tests.support import write_mixed
from tests.tables import compact_shards, write_table

EPOCH = """
import sys, shardfmt
url, shuffle = sys.argv[1:]
print(sum(int(batch["id"].sum()) for batch in shardfmt.Loader(url, batch_size=64, shuffle=shuffle == "1")))
"""


@pytest.fixture(scope="module")
def sets(s3, tmp_path_factory):
    made = {}
    for count in (4, 101):
        folder = write(tmp_path_factory.mktemp("set"), count)
        s3.pipe({f"bucket/set{count}/{path.name}": path.read_bytes() for path in folder.iterdir()})
        made[count] = f"s3://bucket/set{count}", folder
    return made


def test_opening_fetches_the_index_alone_and_one_record_comes_by_range(sets, proxy):
    dataset = shardfmt.open(sets[4][0])
    assert [request[:2] for request in proxy.requests] == [("GET", "/bucket/set4/index.msgpack")]
    assert dataset[700]["id"] == 700
    assert proxy.downloaded() < 1000
    assert not cached()


@pytest.mark.parametrize("cache_size", ["1GiB", 1])
def test_every_kind_of_field_reads_as_it_does_locally(s3, url, tmp_path, cache_size):
    local = shardfmt.open(write_mixed(tmp_path / "mixed"))
    s3.put(str(tmp_path / "mixed"), url, recursive=True)
    remote = pickle.loads(pickle.dumps(shardfmt.open(url, cache_size=cache_size)))
    np.testing.assert_equal(remote[11], local[11])
    np.testing.assert_equal(remote.take([19, 0, 7, 0, 1]), local.take([19, 0, 7, 0, 1]))
    assert bool(cached()) == (cache_size != 1)


@pytest.mark.parametrize("cache_size", ["1GiB", 1])
def test_compact_shards_read_as_they_do_locally(url, tmp_path, cache_size):
    local = shardfmt.open(write_table(tmp_path / "table", range(405), shard_size=30_000))
    assert compact_shards(write_table(url, range(405), shard_size=30_000)) == [True, True, False]
    remote = shardfmt.open(url, cache_size=cache_size)
    np.testing.assert_equal(remote[11], local[11])
    np.testing.assert_equal(remote.take([404, 0, 208, 3, 1]), local.take([404, 0, 208, 3, 1]))


def test_one_record_of_a_compact_shard_comes_without_its_tables_of_texts(url, proxy):
    shardfmt.pack({"name": [f"{i % 5000:080}" for i in range(50_000)]}, url)
    proxy.reset()
    assert shardfmt.open(url)[7777] == {"name": f"{2777:080}"}
    assert proxy.downloaded() < 2000


def test_going_through_the_records_downloads_shards(sets, proxy):
    assert [record["id"] for record in shardfmt.open(sets[4][0])] == list(range(4 * PER_SHARD))
    assert len(proxy.requests) < 50


def test_processes_share_one_download_of_each_shard_and_a_later_epoch_needs_none(sets, proxy):
    url, count = sets[4][0], 4 * PER_SHARD
    jobs = [subprocess.Popen([sys.executable, "-c", EPOCH, url, n], stdout=subprocess.PIPE) for n in "011"]
    assert [int(job.communicate()[0]) for job in jobs] == [sum(range(count))] * 3
    assert sorted(ids(shardfmt.Loader(url, batch_size=64, shuffle="blocks"))) == list(range(count))
    assert proxy.downloaded() == size(shardfmt.open(url))


def test_the_next_shards_are_downloaded_before_they_are_read(sets):
    batches = iter(shardfmt.Loader(sets[101][0], batch_size=8))
    next(batches)
    assert len(cached()) == 1
    next(batches)
    wait_for(lambda: len(cached("*.shard")) == 17)
    names = {entry.name for entry in shardfmt.open(sets[101][1])._source.index.shards[:17]}
    assert {path.name.partition("-")[2] for path in cached()} == names


@pytest.mark.parametrize(("shuffle", "ranks"), [(False, 1), ("blocks", 1), ("blocks", 4)])
def test_an_epoch_over_ten_times_the_cache_downloads_little_more_than_its_size(sets, proxy, shuffle, ranks):
    url, folder = sets[101]
    total, seen = size(shardfmt.open(folder)), []
    options = [{"batch_size": 64, "shuffle": shuffle, "rank": rank, "world_size": ranks} for rank in range(ranks)]
    loaders = [shardfmt.Loader(shardfmt.open(url, cache_size=total // 10), **each) for each in options]
    for batches in zip(*loaders, strict=True):
        seen += batches
        assert len(cached("*.shard")) <= 10
    local = zip(*(shardfmt.Loader(folder, **each) for each in options), strict=True)
    assert ids(seen) == ids(itertools.chain.from_iterable(local))
    assert proxy.downloaded() <= 1.2 * total


def test_a_stock_data_loader_by_blocks_downloads_little_more_than_the_data_set(sets, proxy):
    from torch.utils.data import DataLoader

    from adapters.torch import ShardDataset, ShardSampler

    dataset = ShardDataset(shardfmt.open(sets[101][0], cache_size="600kB"))
    loader = DataLoader(dataset, batch_size=64, sampler=ShardSampler(dataset, shuffle="blocks"))
    assert sorted(ids(loader)) == list(range(101 * PER_SHARD))
    assert proxy.downloaded() <= 1.2 * size(dataset.dataset)
    assert len(proxy.requests) < 200


def test_each_of_several_machines_downloads_its_own_lanes(sets, proxy):
    dataset = shardfmt.open(sets[101][0])
    for rank in (2, 3):  # The second of four machines.
        ids(shardfmt.Loader(dataset, batch_size=64, shuffle="blocks", rank=rank, world_size=8))
    assert proxy.downloaded() <= 0.3 * size(dataset)


def test_a_global_shuffle_that_overflows_the_cache_says_so_and_still_delivers(sets, proxy):
    url, folder = sets[101]
    loader = shardfmt.Loader(shardfmt.open(url, cache_size="300kB"), batch_size=20, shuffle=True)
    with pytest.warns(UserWarning, match='shuffle="blocks"'):
        first = list(itertools.islice(loader, 2))
    assert ids(first) == ids(itertools.islice(shardfmt.Loader(folder, batch_size=20, shuffle=True), 2))
    assert proxy.downloaded() < 900_000


def test_scattered_reads_that_no_loader_planned_are_warned_of_too(sets):
    dataset = shardfmt.open(sets[4][0], cache_size="40kB")
    with pytest.warns(UserWarning, match="cache_size"):
        found = [dataset.take([n, 1000 - n])["id"].tolist() for n in range(12)]
    assert found == [[n, 1000 - n] for n in range(12)]


def test_views_of_remote_and_local_data_load_together(sets):
    def train(first):
        return shardfmt.concat([first, sets[4][1]]).split([0.7, 0.3])[0]

    found, expected = (ids(shardfmt.Loader(train(each), batch_size=50, shuffle="blocks")) for each in sets[4])
    assert found == expected


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_an_idle_reader_unmaps_what_another_evicted(sets):
    def mapped():
        return str(path) in Path("/proc/self/maps").read_text()

    idle = shardfmt.open(sets[4][0], cache_size="40kB")
    idle.take([0])
    (path,) = cached()
    assert mapped()
    shardfmt.open(sets[4][0], cache_size="40kB").take([1000])
    wait_for(lambda: not mapped())
    assert idle.take([1])["id"] == 1


@pytest.mark.parametrize("io", ["mmap", "pread"])
@pytest.mark.parametrize("harm", ["flip", "cut", "delete"])
def test_a_damaged_cached_shard_is_fetched_again(sets, harm, io):
    shardfmt.open(sets[4][0]).take([0])
    gc.collect()
    (path,) = cached()
    intact = path.read_bytes()
    path.unlink()
    if harm != "delete":
        path.write_bytes(intact[:500] if harm == "cut" else intact[:80] + b"\xff" + intact[81:])
    assert shardfmt.open(sets[4][0], io=io).take([0, 1])["id"].tolist() == [0, 1]
    assert path.read_bytes() == intact


def test_damage_in_the_store_costs_only_its_record_and_is_not_fetched_for_ever(s3, url, proxy):
    dataset = shardfmt.open(write(url, 2))
    first, second = (f"{url}/{entry.name}" for entry in dataset._source.index.shards)
    s3.pipe(first, (intact := s3.cat(first))[:80] + b"\xff" + intact[81:])
    s3.rm(second)
    for _ in range(10):
        with pytest.raises(shardfmt.CorruptError, match=f"{first}: record 0"):
            dataset.take([0])
    assert dataset.take([1])["id"] == 1
    assert proxy.downloaded() <= 4 * len(intact)
    with pytest.raises(shardfmt.NotFoundError, match=f"{second}: the index lists this shard"):
        dataset.take([300])


def test_a_killed_download_leaves_no_lock_and_no_half_file_in_use(sets, proxy):
    stalled = threading.Event()
    proxy.fault = lambda method, path: stalled.set() or "stall" if path.endswith(".shard") else None
    with subprocess.Popen([sys.executable, "-c", EPOCH, sets[4][0], "0"]) as job:
        stalled.wait(60)
        job.kill()
    assert [path.suffix for path in cached()] == [".part"]
    proxy.reset()
    dataset = shardfmt.open(sets[4][0])
    assert dataset.take([1000])["id"] == 1000
    assert [path.suffix for path in cached()] == [".shard"]
    assert dataset.take([0])["id"] == 0


@pytest.mark.skipif(os.name != "posix", reason="needs modes")
def test_the_cache_is_private(sets):
    shardfmt.open(sets[4][0]).take([0])
    folder = cached()[0].parent
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    folder.chmod(0o777)
    with pytest.raises(shardfmt.ForbiddenError, match="open to others"):
        shardfmt.open(sets[4][0]).take([0])


@pytest.mark.filterwarnings("ignore:.*(multi-threaded|worker processes)")
@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_data_loader_workers_read_a_url_that_their_parent_has_used(sets, proxy, start):
    from torch.utils.data import DataLoader

    from adapters.torch import ShardDataset

    dataset = ShardDataset(sets[4][0])
    assert dataset[0]["id"] == 0
    loader = DataLoader(dataset, batch_size=64, shuffle=True, num_workers=2, multiprocessing_context=start)
    assert sorted(ids(loader)) == list(range(4 * PER_SHARD))
    assert proxy.downloaded() == size(dataset.dataset)


def test_an_fsspec_that_would_hang_after_a_fork_is_refused(sets, monkeypatch):
    monkeypatch.setattr("importlib.metadata.version", lambda library: "2024.9.0")
    with pytest.raises(shardfmt.DependencyError, match=r"fsspec>=2025\.10"):
        shardfmt.open(sets[4][0])


def test_tensorflow_reads_a_url(sets):
    import adapters.tf

    found, expected = (ids(adapters.tf.dataset(each, batch_size=64, shuffle="blocks")) for each in sets[4])
    assert found == expected


def wait_for(condition):
    for _ in range(600):
        with suppress(FileNotFoundError):
            if condition():
                return
        time.sleep(0.05)
    pytest.fail("it never came about")
