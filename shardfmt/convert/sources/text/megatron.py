"""Megatron's indexed tokens: a `.bin` file, and the `.idx` file that says where its documents are."""

import struct
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from shardfmt.convert.input_files import exists, opened
from shardfmt.convert.limits import read_up_to
from shardfmt.convert.settings import PackSettings
from shardfmt.convert.sources.python.python_column import FlatColumn
from shardfmt.convert.sources.source import CHUNK_SIZE, Chunk, RowNumbers, Source
from shardfmt.errors import InputError
from shardfmt.storage.location import Location
from shardfmt.write.heap_column import Flat

_MAGIC = b"MMIDIDX\0\0"
_HEADER = struct.Struct("<9sQBQQ")  # The magic, the version, the dtype, the sequences, and the documents plus one.
_DTYPES = {1: "u1", 2: "i1", 3: "<i2", 4: "<i4", 5: "<i8", 6: "<f8", 7: "<f4", 8: "<u2"}
_DOCUMENTS_AT_ONCE = 2**14


def _beside(path: Location, extension: str) -> Location:
    return path.with_text(str(path)[:-4] + extension)


def is_megatron(path: Location) -> bool:
    if not (str(path).endswith((".bin", ".idx")) and exists(index := _beside(path, ".idx"))):
        return False
    with opened(index) as stream:
        return stream.read(len(_MAGIC)) == _MAGIC


def read(paths: list[Location], options: PackSettings) -> Source:
    """A record for each document. Either file of a pair names both."""
    indexes = list({str(index): index for index in (_beside(path, ".idx") for path in paths)}.values())
    count = 0
    for index in indexes:
        with opened(index) as stream:
            count += _header(stream, index)[2]
    return Source(
        lambda: (chunk for index in indexes for chunk in _chunks(index)),
        count=count,
        files=lambda: (_beside(index, extension) for index in indexes for extension in (".bin", ".idx")),
    )


def _header(stream: IO[bytes], path: Location) -> tuple[np.dtype[Any], int, int]:
    """The type of the tokens, and the numbers of sequences and of documents."""
    magic, version, code, sequences, bounds = _HEADER.unpack(stream.read(_HEADER.size))
    if (magic, version) != (_MAGIC, 1) or code not in _DTYPES:
        raise InputError(f"{path}: this is not version 1 of Megatron's index.")
    return np.dtype(_DTYPES[code]), sequences, max(0, bounds - 1)


def _read(stream: IO[bytes], dtype: Any, start: int, count: int) -> NDArray[Any]:
    stream.seek(start)
    size = count * np.dtype(dtype).itemsize
    data = read_up_to(stream, size)
    if len(data) != size:
        raise EOFError("the index and the tokens do not agree")
    return np.frombuffer(data, dtype)


def _chunks(path: Location) -> Iterator[Chunk]:
    tokens = _beside(path, ".bin")
    with opened(tokens, decompress=False) as data:
        size = data.seek(0, 2)
        end = 0
        for first, dtype, starts in _starts(path):
            end = int(starts[-1])
            if end * dtype.itemsize > size:
                break
            done = 0
            while done < len(starts) - 1:
                stop = max(done + 1, int(starts.searchsorted(starts[done] + CHUNK_SIZE // dtype.itemsize, "right")) - 1)
                offsets = starts[done : stop + 1] - starts[done]
                elements = _read(data, dtype, int(starts[done]) * dtype.itemsize, int(offsets[-1]))
                where = RowNumbers(f"{tokens}: document", range(first + done, first + stop))
                yield Chunk({"tokens": FlatColumn(Flat("array", elements, offsets))}, stop - done, where)
                done = stop
        expected = end and end * dtype.itemsize
        if expected != size:
            raise InputError(f"{tokens}: it has {size:,} bytes, but its index needs {expected:,}. Copy both again.")


def _starts(path: Location) -> Iterator[tuple[int, np.dtype[Any], NDArray[np.int64]]]:
    """For each run of documents: the first one's number, the dtype, and the token at which each starts or ends."""
    with opened(path, OverflowError, ValueError) as index:
        dtype, sequences, documents = _header(index, path)
        position = done = 0
        for first in range(0, documents, _DOCUMENTS_AT_ONCE):
            count = min(_DOCUMENTS_AT_ONCE, documents - first)
            bounds = _read(index, "<i8", _HEADER.size + 12 * sequences + 8 * first, count + 1)
            if bounds[0] != done or bounds[-1] > sequences or (np.diff(bounds) < 0).any():
                raise EOFError("its documents are out of order")
            lengths = _read(index, "<i4", _HEADER.size + 4 * done, int(bounds[-1]) - done)
            offsets = _read(index, "<i8", _HEADER.size + 4 * sequences + 8 * done, len(lengths))
            starts = position + np.concatenate([[0], lengths.cumsum(dtype=np.int64)])
            if (lengths < 0).any() or (offsets != starts[:-1] * dtype.itemsize).any():
                raise EOFError("its lengths and offsets do not agree")
            yield first, dtype, starts[bounds - done]
            position = int(starts[-1])
            done = int(bounds[-1])
