"""Array files, streamed along their first axis: NumPy's `.npy` and `.npz`, and IDX. Any of them may be gzipped."""

import json
import math
import re
import struct
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain
from tokenize import TokenError
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from shardfmt.convert.description import SCHEMA_NAME
from shardfmt.convert.files import opened
from shardfmt.convert.settings import PackSettings
from shardfmt.convert.sources.python_column import value_columns
from shardfmt.convert.sources.source import CHUNK_SIZE, Chunk, Source, counting
from shardfmt.errors import InputError, quote
from shardfmt.storage.location import Location

_IDX_DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


class ArrayFile(NamedTuple):
    """One array in a file. Iterating over `pieces` opens the file again."""

    name: str  # The field's, unless the user gives another.
    path: Location
    member: str | None  # Inside an .npz.
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    fortran: bool
    where: str  # For messages.

    @property
    def row_size(self) -> int:
        return self.dtype.itemsize * math.prod(self.shape[1:])

    def pieces(self, rows: int) -> Iterator[NDArray[Any]]:
        """The array, `rows` at a time."""
        with _opened(self.path, self.member) as stream:
            _read_header(stream, self.where)
            start, count = stream.tell(), self.shape[0]
            for first in range(0, count, rows):
                shape = (min(rows, count - first), *self.shape[1:])
                if self.fortran and shape != self.shape:
                    data = b"".join(self._runs(stream, start + first * self.dtype.itemsize, shape[0]))
                else:
                    data = self._read(stream, shape[0] * self.row_size)
                yield np.ndarray(shape, self.dtype, data, order="F" if self.fortran else "C")
            stream.seek(start + count * self.row_size)
            if stream.read(1):  # Reading to the end also makes gzip and zip check their CRC.
                raise InputError(
                    f"{self.where}: there is more data than its header says. Save each array to its own file."
                )

    def _runs(self, stream: IO[bytes], start: int, rows: int) -> Iterator[bytes]:
        for element in range(math.prod(self.shape[1:])):
            stream.seek(start + element * self.shape[0] * self.dtype.itemsize)
            yield self._read(stream, rows * self.dtype.itemsize)

    def _read(self, stream: IO[bytes], size: int) -> bytes:
        try:
            data = stream.read(size)
        except MemoryError:
            raise InputError(f"{self.where}: its header gives the shape {self.shape}, too large for memory.") from None
        if len(data) < size:
            raise InputError(f"{self.where}: the file ends before its {self.shape[0]:,} records do. Copy it again.")
        return data


def read(paths: list[Location], options: PackSettings) -> Source:
    source = read_named([(None, path) for path in paths])
    with _opened(paths[0]) as stream:
        if stream.read(2) == b"PK" and SCHEMA_NAME in (archive := zipfile.ZipFile(stream)).namelist():
            facts = json.loads(archive.read(SCHEMA_NAME))
            source.classes, source.metadata = facts["classes"], facts["metadata"]
    return source


def read_named(paths: list[tuple[str | None, Location]]) -> Source:
    """Each array is a field, with the name given or else its own. Arrays of one name follow one another."""
    files: dict[str, list[ArrayFile]] = {}
    for name, path in paths:
        arrays = find_arrays(path)
        if name is not None and len(arrays) > 1:
            raise InputError(f"{path}: it holds {len(arrays)} arrays, which cannot all be named {quote(name)}.")
        for array in arrays:
            files.setdefault(array.name if name is None else name, []).append(array)
    counts = {name: sum(array.shape[0] for array in arrays) for name, arrays in files.items()}
    if len(set(counts.values())) > 1:
        found = ", ".join(f"{quote(name)} has {count:,}" for name, count in counts.items())
        raise InputError(f"The fields have different numbers of records: {found}.")
    return Source(lambda: _chunks(files), count=max(counts.values(), default=0))


def _chunks(files: dict[str, list[ArrayFile]]) -> Iterator[Chunk]:
    """The fields side by side. The files of different fields may end at different records."""
    rows = max(1, CHUNK_SIZE // max(1, sum(array.row_size for arrays in files.values() for array in arrays[:1])))
    streams = {name: chain(*(array.pieces(rows) for array in arrays)) for name, arrays in files.items()}
    held = {name: np.empty((0, *arrays[0].shape[1:]), arrays[0].dtype) for name, arrays in files.items()}
    done = 0
    while True:
        held = {name: piece if len(piece) else next(streams[name], piece) for name, piece in held.items()}
        count = min(map(len, held.values()), default=0)
        if count or not done:
            columns = value_columns({name: piece[:count] for name, piece in held.items()})
            yield Chunk(columns, count, counting("record", range(done, done + count + 1)))
        if not count:
            return
        held, done = {name: piece[count:] for name, piece in held.items()}, done + count


def find_arrays(path: Location) -> list[ArrayFile]:
    """The arrays in a file, whose kind is detected from its content."""
    with _opened(path) as stream:
        is_zip = stream.read(2) == b"PK"
        members: list[str | None] = list(zipfile.ZipFile(stream).namelist()) if is_zip else [None]
    if not members:
        raise InputError(f"{path}: the archive holds no array.")
    arrays = []
    for member in (member for member in members if member != SCHEMA_NAME):
        where = f"{path} ({member})" if member else str(path)
        with _opened(path, member) as stream:
            dtype, shape, fortran = _read_header(stream, where)
        name = re.sub(r"(\.(npy|idx\d*))?(\.gz)?$", "", member or path.name, count=1, flags=re.I)
        arrays.append(ArrayFile(name, path, member, dtype, shape, fortran, where))
        if not shape:
            raise InputError(f"{where}: this is one value, with no first axis to count records along.")
        if min(shape) < 0 or math.prod(filter(None, (*shape, dtype.itemsize))) >= 2**63:
            raise InputError(f"{where}: the file is damaged: its header gives the shape {shape}.")
        if dtype.hasobject:
            raise InputError(
                f"{where}: the array holds Python objects, and unpickling them could run any code. "
                "If you trust the file, load it in Python and pass the values to shardfmt.pack."
            )
    return arrays


@contextmanager
def _opened(path: Location, member: str | None = None) -> Iterator[IO[bytes]]:
    with opened(path, ValueError) as stream, zipfile.ZipFile(stream).open(member) if member else stream as inside:
        yield inside


def _read_header(stream: IO[bytes], where: str) -> tuple[np.dtype[Any], tuple[int, ...], bool]:
    start = stream.read(4)
    if len(start) == 4 and start[:2] == b"\0\0" and start[2] in _IDX_DTYPES:
        return np.dtype(_IDX_DTYPES[start[2]]), struct.unpack(f">{start[3]}I", stream.read(4 * start[3])), False
    if start + stream.read(2) != npy.MAGIC_PREFIX:
        hint = " Unzip an archive first, and save a spreadsheet as CSV." if where.endswith(")") else ""
        raise InputError(f"{where}: this is not an .npy, .npz or IDX file.{hint}")
    read: Callable[..., Any] = npy.read_array_header_1_0 if stream.read(2) == b"\1\0" else npy.read_array_header_2_0
    try:
        shape, fortran, dtype = read(stream)
    except (TokenError, SyntaxError, TypeError, IndexError) as error:  # NumPy parses the header as Python.
        raise ValueError("its header cannot be parsed") from error
    return dtype, shape, fortran and len(shape) > 1
