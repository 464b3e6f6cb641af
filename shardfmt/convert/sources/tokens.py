"""Files of raw tokens."""

from collections.abc import Iterator

import numpy as np

from shardfmt.convert.files import opened
from shardfmt.convert.settings import PackSettings
from shardfmt.convert.sources.python_column import PythonColumn
from shardfmt.convert.sources.source import CHUNK_SIZE, Chunk, Source, counting
from shardfmt.errors import InputError, UsageError
from shardfmt.format.field import Field
from shardfmt.options import option
from shardfmt.storage.location import Location


def read(paths: list[Location], options: PackSettings) -> Source:
    """Each file is one document, given in pieces. A missing value marks its end."""
    if not options.dtype or not (field := Field.parse(options.dtype)).is_array:
        raise UsageError(f"{paths[0]}: the type of raw tokens is unknown. Pass it, as in {option('dtype', 'uint16')}.")
    dtype = field.numpy_dtype

    def chunks() -> Iterator[Chunk]:
        for path in paths:
            with opened(path, gunzip=path.name.lower().endswith(".gz")) as stream:
                while data := stream.read(CHUNK_SIZE):
                    if len(data) % dtype.itemsize:
                        raise InputError(f"{path}: {stream.tell():,} bytes are not a whole number of {dtype} tokens.")
                    where = counting(f"{path}: before byte", [stream.tell()])
                    yield Chunk({"tokens": PythonColumn([np.frombuffer(data, dtype)])}, 1, where)
            yield Chunk({"tokens": PythonColumn([None])}, 1, counting(f"{path}: byte", [0]))

    options.format = "tokens"
    return Source(chunks, {"tokens": Field(field.dtype, (None,), nullable=True)})
