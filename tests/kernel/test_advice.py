import ctypes
import mmap
import os
import sys
import time

import numpy as np
import pytest

from shardfmt.storage.memory import map_file

PAGES = 1024


def cached_pages(mapped):
    flags, address = np.zeros(PAGES, np.uint8), np.frombuffer(mapped, np.uint8).ctypes.data
    assert ctypes.CDLL(None).mincore(ctypes.c_void_p(address), ctypes.c_size_t(len(mapped)), flags.ctypes) == 0
    return set(np.flatnonzero(flags & 1).tolist())


@pytest.mark.skipif(sys.platform != "linux", reason="needs to empty the page cache")
@pytest.mark.parametrize("io", ["mmap", "pread"])
def test_advice_fetches_the_pages_of_its_ranges_and_no_others(kernel, tmp_path, io):
    page = mmap.PAGESIZE
    offsets = np.array([900 * page + 5, 3 * page - 1, 100 * page, 600 * page, PAGES * page + 1])
    sizes = np.array([1, 2, 300 * page, 0, page])
    wanted = {900, 2, 3, *range(100, 400)}
    (path := tmp_path / "cold").write_bytes(b"x" * PAGES * page)
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        if cached_pages(mapped := map_file(file.fileno(), PAGES * page)):
            pytest.skip("needs a file system that drops cached pages")
        if io == "mmap":
            kernel.advise([mapped], np.zeros_like(offsets), offsets, sizes)
        else:
            kernel.advise_file(file.fileno(), offsets, sizes)
    for _ in range(3000):  # The system reads in the background.
        if cached_pages(mapped) >= wanted:
            break
        time.sleep(0.01)
    assert cached_pages(mapped) == wanted
