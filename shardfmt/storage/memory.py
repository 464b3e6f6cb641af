"""Memory maps that hold no descriptor, and the other calls to libc that Python lacks."""

import ctypes
import errno
import mmap
import os
import sys
import weakref
from collections.abc import Callable
from io import FileIO
from typing import Any

import numpy as np

# Linux, the second from 5.14 on. Python does not always name them.
_MADV_HUGEPAGE = 14
_MADV_POPULATE_READ = 22
_PIECE = 2**25  # Bytes in one read. After each, the thread may wait 5 ms for the GIL.
_SCATTERED = 0.25  # A piece with a larger share in the cache may be one that another process is reading.
_SYNC_FILE_RANGE_WRITE = 2  # It does not wait, and so leaves any error for fsync to report.


def _load_libc(loader: type[ctypes.CDLL]) -> Any:
    if os.name != "posix" or sys.maxsize < 2**32:
        return None
    libc = loader(None, use_errno=True)
    libc.mmap.restype = ctypes.c_ssize_t
    libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64]
    libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
    libc.mincore.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_void_p]
    libc.madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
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


def cache_file(path: str, mapping: memoryview | None, is_wanted: Callable[[], bool]) -> bool:
    """Read a file into the page cache, piece by piece while it `is_wanted`. Gives whether all of it was read.

    `mapping` is what `map_file` gave for the file, if it is mapped.
    """
    with FileIO(path) as file:
        size = os.fstat(file.fileno()).st_size
        for start in range(0, size, _PIECE):
            if not is_wanted():
                return False
            if not _cache_range(file.fileno(), mapping, start, min(_PIECE, size - start)):
                file.seek(start)
                file.read(_PIECE)
    return True


def _cache_range(descriptor: int, mapping: memoryview | None, offset: int, size: int) -> bool:
    """Read a range into the page cache, with no copy and as huge pages. Gives `False` if the system cannot."""
    if _libc is None or sys.platform != "linux":
        return False
    address = _libc.mmap(None, size, mmap.PROT_READ, mmap.MAP_SHARED, descriptor, offset)
    if address == -1:
        return False
    try:
        # One small page in the cache keeps all of its huge page from being read as one, which is three times as fast.
        # So the few that random reads have left are dropped first. The system keeps those that are still mapped.
        if 0 < _share_in_cache(address, size) < _SCATTERED:
            if mapping is not None and offset + size <= len(mapping):
                _libc.madvise(np.frombuffer(mapping, np.uint8).ctypes.data + offset, size, mmap.MADV_DONTNEED)
            os.posix_fadvise(descriptor, offset, size, os.POSIX_FADV_DONTNEED)
        for advice in (_MADV_HUGEPAGE, mmap.MADV_SEQUENTIAL):
            _libc.madvise(address, size, advice)
        return not _libc.madvise(address, size, _MADV_POPULATE_READ)
    finally:
        _libc.munmap(address, size)


def _share_in_cache(address: int, size: int) -> float:
    """Of a mapping's pages. Linux answers "all" for a file that this user neither owns nor may write."""
    pages = np.ones(-(-size // mmap.PAGESIZE), np.uint8)
    _libc.mincore(address, size, pages.ctypes.data)
    return np.count_nonzero(pages & 1) / len(pages)


def start_writeback(descriptor: int, offset: int, size: int) -> None:
    """Have the disk begin on part of a file now, so that `fsync` has less to wait for. Only Linux takes this advice."""
    if call := getattr(_libc, "sync_file_range", None):
        call(descriptor, ctypes.c_int64(offset), ctypes.c_int64(size), _SYNC_FILE_RANGE_WRITE)
