import ctypes
import gc
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf
import torch

import adapters.tf
import adapters.torch
import shardfmt
from shardfmt.storage import buffers
from tests.support import python

SIZE = 2**18  # Large enough to be reused.

HOLDERS = {
    "the array": lambda array: array,
    "a view of a view": lambda array: array[1:].view(np.int32).T[::2],
    "a strided view": lambda array: np.lib.stride_tricks.sliding_window_view(array[0], 2),
    "a memoryview": lambda array: array[1].data,
    "an array over a memoryview": lambda array: np.frombuffer(array.data, np.uint8),
    "a torch view": lambda array: torch.from_numpy(array)[1:],
    "a torch tensor by DLPack": torch.from_dlpack,
    "a TensorFlow tensor": lambda array: tf.experimental.dlpack.from_dlpack(array.__dlpack__()),
    "an Arrow array": lambda array: pa.array(array[0]),
}

LOADERS = {
    "take": lambda path: (shardfmt.open(path).take(range(i, i + 8)) for i in range(0, 96, 8)),
    "Loader": lambda path: shardfmt.Loader(path, batch_size=8, shuffle=True),
    "Loader on one thread": lambda path: shardfmt.Loader(path, batch_size=8, threads=0),
    "Loader with pread": lambda path: shardfmt.Loader(shardfmt.open(path, io="pread"), batch_size=8),
    "Loader with padding": lambda path: shardfmt.Loader(path, batch_size=8, pad={"tokens": 0}),
    "torch": lambda path: adapters.torch.ShardLoader(path, batch_size=8),
    "TensorFlow": lambda path: adapters.tf.dataset(path, batch_size=8),
}

# glibc gives a block its own mapping only if its size is over the threshold, which rises when such a block is freed.
IS_MAPPED = """
import ctypes, sys, shardfmt
libc = ctypes.CDLL(None)
libc.mallinfo2.restype = type("Info", (ctypes.Structure,), {"_fields_": [("words", ctypes.c_size_t * 10)]})
libc.malloc.restype = ctypes.c_void_p
def is_mapped():
    before = libc.mallinfo2().words[3]
    block = libc.malloc(2**22)
    print(libc.mallinfo2().words[3] > before)
    return ctypes.c_void_p(block)
ds = shardfmt.open(sys.argv[1])
ds[0], ds.take([1, 2]), list(shardfmt.Loader(ds, batch_size=4, threads=0))
libc.free(is_mapped())
is_mapped()
"""


@pytest.fixture(autouse=True)
def _empty_pool(monkeypatch):
    gc.collect()
    monkeypatch.setattr(buffers, "_idle", {})


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """Each element is its record's number, and 8 records of any field but `id` are large enough to be reused."""
    columns = {
        "id": np.arange(96),
        "inline": np.arange(96, dtype=np.int32).repeat(2**12).reshape(96, -1),
        "frame": np.arange(96, dtype=np.int32).repeat(2**15).reshape(96, -1),
        "tokens": [np.full(2**13 + i, i, np.int32) for i in range(96)],
    }
    shardfmt.pack(columns, path := tmp_path_factory.mktemp("large"))
    return path


def overwrite_all_idle_memory():
    blocks = [claim.block for queue in buffers._idle.copy().values() for claim in queue.copy()]
    assert blocks
    for block in blocks:
        block[:] = 255


def test_memory_is_used_again_once_nothing_refers_to_it():
    view = buffers.empty(SIZE)[:1]
    address, other = view.ctypes.data, buffers.empty(SIZE)
    assert other.ctypes.data != address
    del view
    assert buffers.empty(SIZE - 100).ctypes.data == address


@pytest.mark.parametrize("size", [1, 1000, SIZE + 1, 2**25 + 1])
def test_a_buffer_has_the_size_asked_for_and_starts_on_a_cache_line(size):
    buffer = buffers.empty(size)
    assert (buffer.shape, buffer.ctypes.data % 64, buffer.flags.writeable) == ((size,), 0, True)


@pytest.mark.parametrize("holder", HOLDERS)
def test_memory_is_not_used_again_while_anything_refers_to_it(holder):
    array = buffers.array((4, SIZE // 16), np.dtype(np.float32))
    array[:] = 0
    kept = HOLDERS[holder](array)
    del array
    buffers.empty(SIZE)[:] = 255
    assert not np.asarray(kept).any()


@pytest.mark.parametrize("loader", LOADERS)
def test_no_row_that_the_caller_keeps_is_overwritten_by_later_batches(large, loader):
    def kept_rows():
        for step, batch in enumerate(LOADERS[loader](large)):
            if step % 3 == 0:  # The other batches are dropped, so that memory is reused.
                yield int(batch["id"][0]), [batch[name][0][:100] for name in ("inline", "frame", "tokens")]

    kept = [*kept_rows(), *kept_rows()]
    assert len(kept) == 8
    overwrite_all_idle_memory()
    for number, rows in kept:
        assert np.array(list(map(np.asarray, rows))).tolist() == [[number] * 100] * 3


def test_threads_never_get_the_same_memory():
    def is_left_alone(number):
        buffer = buffers.empty(SIZE + number)
        buffer[:] = number % 256
        return (buffer == number % 256).all()

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(is_left_alone, range(2000)))


def test_no_python_code_runs_when_a_batch_is_freed_for_it_would_swallow_ctrl_c():
    buffer, calls = buffers.empty(SIZE), []
    address = buffer.ctypes.data
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code.co_name))
    del buffer
    sys.setprofile(None)
    assert (calls, buffers.empty(SIZE).ctypes.data) == ([], address)


def test_at_most_64_mib_wait_to_be_used_again():
    tracemalloc.start()
    try:
        held = [buffers.empty(2**22) for _ in range(64)]
        held.clear()
        assert 2**25 < tracemalloc.get_traced_memory()[0] < 2**26 + 2**20
    finally:
        tracemalloc.stop()


@pytest.mark.skipif(not hasattr(ctypes.CDLL(None), "mallinfo2"), reason="needs glibc 2.33")
def test_opening_and_reading_leave_the_thresholds_of_malloc_alone(mixed):
    after_reading, after_raising_them = python(IS_MAPPED, mixed).split()
    assert (after_reading, after_raising_them) == ("True", "False")
