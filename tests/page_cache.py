"""Emptying the page cache of a data set's shards, and seeing how much of them is in it."""

import ctypes
import mmap
import os
import sys

import numpy as np
import pytest

from tests.support import shard_paths

needs_page_cache = pytest.mark.skipif(sys.platform != "linux", reason="needs a way to empty the page cache")


def evict(folder):
    for path in shard_paths(folder):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    if cached(folder).max() > 0.5:
        pytest.skip("this file system does not read from a disk")


def cached(folder):
    """For each shard, the share of its pages that are in memory."""
    shares = []
    for path in shard_paths(folder):
        data = np.memmap(path, mode="r")
        pages = np.zeros(-(-len(data) // mmap.PAGESIZE), np.uint8)
        assert not ctypes.CDLL(None).mincore(data.ctypes, ctypes.c_size_t(len(data)), pages.ctypes)
        shares.append(np.mean(pages & 1))
    return np.array(shares)
