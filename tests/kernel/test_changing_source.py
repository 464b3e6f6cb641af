"""What the kernel delivers is what it checked, even if the mapped file changes during the read."""

import threading
from contextlib import contextmanager

import numpy as np
import pytest
from xxhash import xxh3_64_intdigest

from shardfmt import kernel
from shardfmt.kernel import twin

READS = 50_000


@contextmanager
def flickering(byte):
    """Another thread keeps changing one byte, and does so without the GIL."""
    done = threading.Event()
    values = np.broadcast_to(np.tile(np.array([1, 0], np.uint8), 2**11), (2**12, 2**12))
    repeated = np.lib.stride_tricks.as_strided(byte, values.shape, (0, 0))

    def flicker():
        while not done.is_set():
            np.add(values, 0, out=repeated)

    thread = threading.Thread(target=flicker)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def zeros_and_their_checksum(size):
    source = np.zeros(size + 8, np.uint8)
    source[size:].view(np.uint64)[0] = xxh3_64_intdigest(bytes(size))
    return source


@pytest.mark.parametrize("size", [16, 200, 1000])
@pytest.mark.parametrize("unwanted", [0, 8])
def test_a_head_that_passes_its_check_has_the_right_bytes(size, unwanted):
    source = zeros_and_their_checksum(size)
    zeros = np.zeros(1, np.int64)
    out = np.empty(size - unwanted, np.uint8)
    with flickering(source[3:4]):
        for _ in range(READS):
            assert kernel.gather_heads([source.data], zeros, zeros, zeros, size, ((0, len(out), out),)) or not out.any()


@pytest.mark.parametrize("size", [16, 200, 1000])
def test_so_has_a_value(size):
    source = zeros_and_their_checksum(size)
    slots = np.array([[0, size, source[size:].view(np.int64)[0]]])
    out = np.empty(size, np.uint8)
    columns = ((slots, np.array([0, size]), out),)
    with flickering(source[3:4]):
        for _ in range(READS):
            assert kernel.gather_values([source.data], np.zeros(1, np.int64), True, columns) or not out.any()


@pytest.mark.parametrize("size", [16, 200])
def test_so_has_a_field_of_a_compact_record(size):
    source = zeros_and_their_checksum(size)
    zeros = np.zeros(1, np.int64)
    forms = np.zeros(1 + twin.FORM_WORDS, np.uint64)
    forms[0] = size
    forms[1 + twin.VALUE_CODE :][:4] = 0, 2**56 - 1, 1, 0
    out = np.empty(8, np.uint8)
    outputs = ((np.array([0, twin.AS_IS, 0]), 8, out),)
    with flickering(source[3:4]):
        for _ in range(READS // 5):
            mismatch, _ = kernel.gather_fields(
                [source.data], zeros, zeros, zeros, [forms], zeros, zeros, zeros, outputs
            )
            assert mismatch or not out.any()
