import gc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardfmt.storage.memory import MAX_GATHER_SIZE, Regions, map_file

BUFFERS = [memoryview(np.random.default_rng(n).bytes(MAX_GATHER_SIZE + 100)) for n in range(3)]


def regions():
    made = Regions(4)
    assert all(made.add(number, buffer) for number, buffer in enumerate(BUFFERS))
    return made


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 100))), st.sampled_from([1, 7, 800, MAX_GATHER_SIZE]))
def test_gathering_by_address_equals_slicing(ranges, size):
    numbers, offsets = np.array(ranges, np.int64).reshape(-1, 2).T
    rows = regions().gather(numbers, offsets, size)
    assert [row.tobytes() for row in rows] == [bytes(BUFFERS[n][offset : offset + size]) for n, offset in ranges]


@pytest.mark.parametrize(("number", "offset"), [(0, -1), (0, len(BUFFERS[0]) - 7), (3, 0)])
def test_gathering_never_leaves_a_buffer(number, offset):
    with pytest.raises(IndexError):
        regions().gather(np.array([number]), np.array([offset]), 8)


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="needs Linux's list of mappings")
def test_a_mapping_lives_as_long_as_its_last_view(tmp_path):
    (path := tmp_path / "mapped").write_bytes(b"abcdef")
    with path.open("rb") as file:
        view = np.frombuffer(map_file(file.fileno(), 6)[2:4], np.uint8)
    gc.collect()
    assert view.tobytes() == b"cd"
    assert str(path) in Path("/proc/self/maps").read_text()
    del view
    assert str(path) not in Path("/proc/self/maps").read_text()
