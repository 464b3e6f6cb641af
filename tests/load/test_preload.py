import os
import threading
from itertools import islice

import numpy as np
import pytest

import shardfmt
from shardfmt.load import readahead
from shardfmt.storage import memory
from tests.page_cache import cached, evict, needs_page_cache
from tests.support import shard_paths

pytestmark = needs_page_cache

RECORDS = 2048
WHOLE = 0.9  # The system may drop a few pages again at any time.


@pytest.fixture
def cold(out):
    """64 MiB in 16 shards, of which the field `id` is a trace."""
    wide = np.ones((RECORDS, 8000), np.int32)
    shardfmt.pack({"id": np.arange(RECORDS), "wide": wide}, out, shard_size="4MiB")
    evict(out)
    return out


def preloaders():
    return [thread for thread in threading.enumerate() if thread.name == "shardfmt-preload"]


def look(data, steps=16, **options):
    """Take a few batches, and wait for any preloading to end."""
    loader = shardfmt.Loader(data, **{"batch_size": 2, "shuffle": True, **options})
    assert len(list(islice(loader, steps))) == steps
    for thread in preloaders():
        thread.join()


@pytest.mark.parametrize("options", [{}, {"preload": True, "threads": 0}, {"rank": 1, "world_size": 4}])
def test_a_pass_that_needs_most_of_the_shards_reads_them_whole(cold, options):
    look(cold, **options)
    assert cached(cold).min() > WHOLE


@pytest.mark.parametrize("options", [{"preload": False}, {"threads": 0}, {"fields": ["id"]}])
def test_nothing_is_preloaded_against_the_options_or_for_a_narrow_field(cold, options):
    look(cold, **options)
    assert cached(cold).mean() < 0.3


def test_a_thin_selection_is_preloaded_only_on_request(cold):
    look(shardfmt.open(cold)[::4])
    assert cached(cold).mean() < 0.3
    look(shardfmt.open(cold)[::4], preload=True)
    assert cached(cold).min() > WHOLE


def test_only_the_shards_of_a_view_are_preloaded(cold):
    look(shardfmt.open(cold)[: RECORDS // 4])
    assert cached(cold)[:4].min() > WHOLE
    assert cached(cold)[5:].max() == 0


def test_by_blocks_a_rank_preloads_only_its_own_lanes(cold):
    look(cold, shuffle="blocks", rank=0, world_size=8, preload=True)
    assert 0 < cached(cold).mean() < 0.3


def test_shards_that_would_fill_over_half_of_the_free_memory_are_not_preloaded(cold, monkeypatch):
    monkeypatch.setattr(readahead, "free_memory", lambda: 100 * 2**20)
    look(cold)
    assert cached(cold).mean() < 0.3


def test_a_first_look_does_not_read_all_of_a_data_set(cold):
    look(cold, steps=3)
    assert cached(cold).mean() < 0.1
    look(cold, seed=1)
    assert cached(cold).min() > WHOLE


def test_preloading_drops_scattered_pages_and_never_a_piece_that_is_mostly_cached(cold, monkeypatch):
    dropped = []
    monkeypatch.setattr(os, "posix_fadvise", lambda file, *_: dropped.append(os.fstat(file).st_ino))
    scattered, whole = shard_paths(cold)[:2]
    whole.read_bytes()
    look(cold, steps=1, fields="id", shuffle=False, threads=0)
    for path in (scattered, whole):
        assert memory.cache_file(str(path), None, lambda: True)
    assert dropped == [scattered.stat().st_ino]


def test_preloading_stops_when_the_loader_is_dropped(cold, monkeypatch):
    dropped, shards = threading.Event(), readahead._local_shards
    monkeypatch.setattr(readahead, "_local_shards", lambda *given: dropped.wait() and shards(*given))
    next(iter(shardfmt.Loader(cold, batch_size=2, shuffle=True, preload=True, threads=0)))
    (thread,) = preloaders()
    dropped.set()
    thread.join()
    assert cached(cold).mean() < 0.3


def test_plain_reads_serve_where_the_system_cannot_fill_a_map(cold, monkeypatch):
    monkeypatch.setattr(memory, "_cache_range", lambda *_: False)
    look(cold)
    assert cached(cold).min() > WHOLE


def test_a_missing_shard_is_reported_by_the_step_that_needs_it(cold):
    shard_paths(cold)[-1].unlink()
    look(cold, shuffle=False, preload=True)
    with pytest.raises(shardfmt.Error, match=shard_paths(cold)[-1].name):
        list(shardfmt.Loader(cold, batch_size=64, preload=True))


def test_a_wrong_value_is_refused(cold):
    with pytest.raises(shardfmt.UsageError, match='preload must be True, False or "auto"'):
        shardfmt.Loader(cold, batch_size=2, preload="yes")
