"""HDF5 files, through h5py. Each array is a field, and `group/x` is named `group.x`."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardfmt.arguments import option
from shardfmt.convert.input_files import opened
from shardfmt.convert.limits import MAX_VALUE
from shardfmt.convert.settings import PackSettings
from shardfmt.convert.sources.arrays.array_files import InputArray, side_by_side
from shardfmt.convert.sources.source import Source
from shardfmt.errors import InputError, listing, needs_extra, quote
from shardfmt.storage.location import Location

_DAMAGE = (OSError, RuntimeError, KeyError, ValueError, TypeError, OverflowError)  # h5py raises all of these.
_MOST_GROWTH = 10**4  # gzip shrinks a thousand times at best.
_VARYING_SIZE = 2**12  # A guess at the bytes of a text or a list, to choose how many to read at once.


@contextmanager
def _opened(path: Location) -> Iterator[Any]:
    with needs_extra("hdf5", f"{path}: an HDF5 file"):
        import h5py
    with opened(path, *_DAMAGE) as stream, h5py.File(stream, "r") as file:
        yield file


def read(paths: list[Location], options: PackSettings) -> Source:
    return side_by_side([array for path in paths for array in find_arrays(path, options)], options)


def find_arrays(path: Location, options: PackSettings) -> list[InputArray]:
    arrays = []
    skipped = []
    with _opened(path) as file:
        keys: list[str] = []
        file.visit_links(keys.append)
        for key in keys:
            if type(file.get(key, getlink=True)).__name__ != "HardLink":
                skipped.append(key)
            elif "pandas_type" in (item := file[key]).attrs:
                raise InputError(f"{path}: pandas wrote this file. Read it with pandas.read_hdf, and pack the frame.")
            elif getattr(item, "is_virtual", False) or getattr(item, "external", None):
                raise InputError(f"{path}: {quote(key)} is stored in other files. Pack those, or copy it into one.")
            elif getattr(item, "shape", None):
                for member in item.dtype.names or [None]:
                    dtype = item.dtype[member] if member else item.dtype
                    name = key.replace("/", ".") + (f".{member}" if member else "")
                    empty = np.empty((0, *item.shape[1:]), dtype)
                    size = (_VARYING_SIZE if dtype.hasobject else empty.itemsize) * math.prod(empty.shape[1:])
                    pieces = partial(_pieces, path, key, member)
                    arrays.append(InputArray(name, len(item), size, empty, pieces, f"{path} ({key})"))
            elif hasattr(item, "shape"):
                skipped.append(key)
    if skipped:
        options.note(f"{path}: skipped {len(skipped):,} links and single values: {listing(skipped, 3)}")
    if not arrays:
        raise InputError(f"{path}: the file holds no array.")
    return arrays


def _pieces(path: Location, key: str, member: str | None, rows: int) -> Iterator[NDArray[Any]]:
    with _opened(path) as file:
        item = file[key]
        claimed = math.prod(item.shape) * item.dtype.itemsize
        stored = item.id.get_storage_size()
        if claimed > max(MAX_VALUE, _MOST_GROWTH * stored):  # Parts that were never written read as a fill value.
            raise InputError(
                f"{path}: {quote(key)} claims {claimed:,} bytes, but only {stored:,} are stored. "
                f"Resize it to the rows that were written, or leave it out with {option('fields')}."
            )
        dtype = item.dtype[member] if member else item.dtype
        kind = dtype.metadata or {}
        is_text = kind.get("vlen") in (str, bytes) or kind.get("h5py_encoding") == "utf-8"
        for start in range(0, len(item), rows):
            piece = (item.fields(member) if member else item)[start : start + rows]
            yield np.frompyfunc(bytes.decode, 1, 1)(piece) if is_text else piece
