"""Files of raw tokens, with no header or with llm.c's."""

import struct
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import IO

import numpy as np

from shardfmt.arguments import option
from shardfmt.convert.input_files import opened, without_compression
from shardfmt.convert.settings import PackSettings
from shardfmt.convert.sources.python.python_column import PythonColumn
from shardfmt.convert.sources.source import CHUNK_SIZE, Chunk, RowNumbers, Source
from shardfmt.errors import InputError, UsageError
from shardfmt.format.field import Field
from shardfmt.storage.location import Location

_LLMC_HEADER = 1024
_LLMC_DTYPES = {struct.pack("<2i", 20240520, 1): "uint16", struct.pack("<2i", 20240801, 7): "uint32"}


def llmc_dtype(head: bytes) -> str | None:
    """The type of the tokens, if the file starts with llm.c's header."""
    return _LLMC_DTYPES.get(head[:8]) if len(head) >= _LLMC_HEADER else None


def _open(path: Location) -> AbstractContextManager[IO[bytes]]:
    return opened(path, decompress=without_compression(path.name) != path.name)  # Tokens can look like a signature.


def read(paths: list[Location], options: PackSettings) -> Source:
    """Each file is one document, given in pieces. A missing value marks its end."""
    with _open(paths[0]) as first:
        name = llmc_dtype(first.read(_LLMC_HEADER)) or options.dtype
    if not name or not (field := Field.parse(name)).is_array:
        raise UsageError(f"{paths[0]}: the type of raw tokens is unknown. Pass it, as in {option('dtype', 'uint16')}.")
    if not options.blocks:
        raise UsageError(f"{paths[0]}: this is a stream of tokens. Pass {option('blocks')}, the length of a block.")

    def chunks() -> Iterator[Chunk]:
        for path in paths:
            with _open(path) as stream:
                head = stream.read(_LLMC_HEADER)
                own = llmc_dtype(head)
                dtype = Field.parse(own or options.dtype or field).numpy_dtype
                stream.seek(_LLMC_HEADER if own else 0)
                while data := stream.read(CHUNK_SIZE):
                    if len(data) % dtype.itemsize:
                        raise InputError(f"{path}: {stream.tell():,} bytes are not a whole number of {dtype} tokens.")
                    where = RowNumbers(f"{path}: before byte", [stream.tell()])
                    yield Chunk({"tokens": PythonColumn([np.frombuffer(data, dtype)])}, 1, where)
                count = int.from_bytes(head[8:12], "little")
                if own and (found := (stream.tell() - _LLMC_HEADER) // dtype.itemsize) != count:
                    raise InputError(
                        f"{path}: its header counts {count:,} tokens, but it has {found:,}. Copy it again."
                    )
            yield Chunk({"tokens": PythonColumn([None])}, 1, RowNumbers(f"{path}: byte", [0]))

    return Source(chunks, {"tokens": Field(field.dtype, (None,), nullable=True)}, in_pieces=True)
