"""Mixtures, buckets and derived views from an object store, on machines with caches of their own."""

import numpy as np
import pytest

import shardfmt
from tests.storage.remote.data import PER_SHARD, ids, size, write


@pytest.fixture
def parts(url, tmp_path):
    return [
        {name: write(f"{root}/{name}", 16, start=16 * PER_SHARD * i) for i, name in enumerate("ab")}
        for root in (url, tmp_path)
    ]


def opened(parts, cache):
    return {name: shardfmt.open(url, cache_dir=cache) for name, url in parts.items()}


@pytest.mark.parametrize(
    "options", [{}, {"weights": {"a": 0.7, "b": 0.3}}, {"weights": {"a": 3, "b": 1}, "bucket_by": "id"}]
)
def test_three_machines_with_three_lanes_download_little_more_than_the_data(parts, proxy, tmp_path, options):
    proxy.reset()
    for rank in range(3):
        ours = options | {"batch_size": 8, "shuffle": "blocks", "lanes": 3, "rank": rank, "world_size": 3}
        remote = shardfmt.Loader(shardfmt.concat(data := opened(parts[0], tmp_path / str(rank))), **ours)
        assert ids(remote) == ids(shardfmt.Loader(shardfmt.concat(parts[1]), **ours))
    assert proxy.downloaded() <= 1.2 * sum(map(size, data.values()))


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_mixture_of_changed_views_gives_the_local_batches(parts, tmp_path, shuffle):
    def batches(parts):
        a, b = (each.with_columns({"n": np.arange(len(each))}) for each in opened(parts, tmp_path / "cache").values())
        data = shardfmt.concat({"a": a.filter(a.column("n") % 3 == 0), "b": b})
        return ids(shardfmt.Loader(data, batch_size=64, shuffle=shuffle, weights={"a": 9, "b": 1}))

    assert batches(parts[0]) == batches(parts[1])


def test_a_row_that_runs_into_another_lanes_shard_does_not_download_it(parts, proxy, tmp_path):
    proxy.reset()
    for rank in range(2):
        rows = (data := shardfmt.open(parts[0]["a"], cache_dir=tmp_path / str(rank))).sequences(50, fields="x")
        assert list(shardfmt.Loader(rows, batch_size=8, shuffle="blocks", lanes=2, rank=rank, world_size=2))
    assert proxy.downloaded() <= 1.2 * size(data)


def test_lanes_that_machines_share_get_a_warning(parts, monkeypatch):
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    options = {"batch_size": 8, "shuffle": "blocks", "world_size": 6}
    next(iter(shardfmt.Loader(parts[0]["a"], lanes=9, **options)))
    with pytest.warns(UserWarning, match=r"download the same shards\. Pass lanes=9"):
        next(iter(shardfmt.Loader(parts[0]["a"], **options)))
