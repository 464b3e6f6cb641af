import numpy as np
import pytest

import shardfmt
from shardfmt.storage.machine import disk_activity
from tests.page_cache import evict, needs_page_cache
from tests.support import shard_paths


@needs_page_cache
@pytest.mark.parametrize("kind", ["int32[1024]", "int32[*]", "int32[5000]"])
def test_read_ahead_fetches_little_that_is_not_needed_and_stops_when_warm(out, kind):
    width = 5000 if "5000" in kind else 1024
    shardfmt.pack({"x": np.ones((2**25 // width, width), np.int32)}, out, types={"x": kind})
    evict(out)
    loader = shardfmt.Loader(out, batch_size=16, shuffle=True, threads=0)  # The count of reads is one thread's.
    next(batches := iter(loader))
    before, ahead = disk_activity(), loader._pipeline.read_ahead
    for _ in range(30):
        next(batches)
    assert not ahead.is_warm
    assert 0 < (disk_activity() - before) * 512 < 3.5 * 30 * 16 * width * 4
    shard_paths(out)[0].read_bytes()
    for _ in range(10):
        next(batches)
    assert ahead.is_warm
