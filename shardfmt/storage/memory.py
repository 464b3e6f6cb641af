"""Memory maps and address arithmetic: the only module that uses ctypes or raw addresses."""

import ctypes
import errno
import mmap
import os
import sys
import weakref
from collections.abc import Iterable
from functools import lru_cache
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

MAX_GATHER_SIZE = 2**14 * 3  # NumPy refuses a view whose length times item size passes 2^63.

_ADDRESS_SPACE = 2**47
_LOWEST = 4096  # No mapping starts below this, and NumPy takes address 0 for "allocate".
_MADV_POPULATE_READ = 22  # Linux 5.14 and later. Python's mmap module does not name it.
_SYNC_FILE_RANGE_WRITE = 2  # It does not wait, and so leaves any error for fsync to report.


def _load_libc(loader: type[ctypes.CDLL]) -> Any:
    if os.name != "posix" or sys.maxsize < _ADDRESS_SPACE:
        return None
    try:
        libc = loader(None, use_errno=True)
        libc.mmap.restype = ctypes.c_ssize_t
        libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64]
        libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
        libc.madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
    except (OSError, AttributeError):
        return None
    return libc


_libc = _load_libc(ctypes.CDLL)
_quick_libc = _load_libc(ctypes.PyDLL)  # Keeps the GIL, which takes far longer to win back than a short call takes.


class _Mapping:
    """Owns one mapping. Every view refers to its owner, so the memory is unmapped only after the last is gone."""

    def __init__(self, descriptor: int, size: int) -> None:
        address = _libc.mmap(None, size, mmap.PROT_READ, mmap.MAP_SHARED, descriptor, 0)
        if address == -1:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        # Not at exit: a daemon thread may still be reading.
        weakref.finalize(self, _libc.munmap, address, size).atexit = False
        self.__array_interface__ = {"version": 3, "data": (address, True), "shape": (size,), "typestr": "|u1"}


def map_file(descriptor: int, size: int) -> memoryview:
    """A read-only view of the first `size` bytes of a file. The descriptor may be closed afterwards."""
    # mmap.mmap keeps a descriptor per map; libc's does not.
    if _libc is None:
        return memoryview(mmap.mmap(descriptor, size, access=mmap.ACCESS_READ))
    return np.asarray(_Mapping(descriptor, size)).data


def maps_hold_descriptors() -> bool:
    return _libc is None


def is_backed(mapping: memoryview) -> bool | None:
    """Whether the file still reaches the last page of what `map_file` gave, or `None` if the system cannot say."""
    if _libc is None or sys.platform != "linux":
        return None
    last = np.frombuffer(mapping, np.uint8).ctypes.data + len(mapping) - 1
    if _quick_libc.madvise(last - last % mmap.PAGESIZE, 1, _MADV_POPULATE_READ) == 0:
        return True
    return False if ctypes.get_errno() == errno.EFAULT else None


def advise(mapping: memoryview, advice: str, ranges: Iterable[tuple[int, int]]) -> None:
    """Give advice such as `"MADV_WILLNEED"` on offsets and sizes of what `map_file` gave, if the system takes any."""
    # mmap.madvise holds the GIL while the kernel works; libc's does not.
    if _libc is not None and (code := getattr(mmap, advice, None)) is not None:
        start = np.frombuffer(mapping, np.uint8).ctypes.data
        for offset, size in ranges:
            if 0 <= offset <= len(mapping) - size:
                _libc.madvise(start + offset - offset % mmap.PAGESIZE, size + offset % mmap.PAGESIZE, code)


def start_writeback(descriptor: int, offset: int, size: int) -> None:
    """Have the disk begin on part of a file now, so that `fsync` has less to wait for. Only Linux takes this advice."""
    if call := getattr(_libc, "sync_file_range", None):
        call(descriptor, ctypes.c_int64(offset), ctypes.c_int64(size), _SYNC_FILE_RANGE_WRITE)


class Regions:
    """Numbered buffers that one NumPy call can copy from, however many of them a batch touches."""

    def __init__(self, count: int) -> None:
        self.buffers: dict[int, memoryview] = {}  # Keeps every address below valid.
        self._starts = np.zeros(count, np.int64)
        self._sizes = np.zeros(count, np.int64)

    def add(self, number: int, buffer: memoryview) -> bool:
        """Register a buffer; the first for each number stays. Returns whether `gather` can reach it."""
        buffer = self.buffers.setdefault(number, buffer)
        start = np.frombuffer(buffer, np.uint8).ctypes.data
        if not _LOWEST <= start <= _ADDRESS_SPACE - len(buffer) < sys.maxsize:
            return False
        self._starts[number] = start - _LOWEST
        self._sizes[number] = len(buffer)
        return True

    def gather(self, numbers: NDArray[np.intp], offsets: NDArray[np.int64], size: int) -> NDArray[np.uint8]:
        """Copy `size` bytes, 1 to `MAX_GATHER_SIZE`, from each offset of each buffer into the rows of a new array."""
        if np.count_nonzero((offsets < 0) | (offsets + size > self._sizes[numbers])):
            raise IndexError("a range lies outside its buffer")
        rows: NDArray[np.uint8] = _address_space(size)[self._starts[numbers] + offsets].view(np.uint8)
        return rows.reshape(len(offsets), size)


@lru_cache(maxsize=256)
def _address_space(size: int) -> NDArray[np.void]:
    """All of memory, as overlapping items of `size` bytes. Never bind it to a name: printing it would crash."""
    layout = {"version": 3, "data": (_LOWEST, True), "shape": (_ADDRESS_SPACE,), "strides": (1,)}
    return np.asarray(SimpleNamespace(__array_interface__=layout | {"typestr": f"|V{size}"}))


def aligned_empty(size: int) -> NDArray[np.uint8]:
    """Fresh bytes on a 64-byte boundary, which TensorFlow and JAX take without copying them."""
    spare = np.empty(size + 64, np.uint8)
    return spare[-spare.__array_interface__["data"][0] % 64 :][:size]


def keep_freed_batches() -> None:
    """Have glibc reuse the memory of freed batches, where it would otherwise hand it back and fault it in again.

    Freeing one block raises its thresholds for mapping and trimming to that block's size, up to 32 MiB
    (mallopt(3)). The block is never touched, so this costs two system calls, and does nothing on other allocators.
    """
    np.empty(31 * 2**20, np.uint8)
