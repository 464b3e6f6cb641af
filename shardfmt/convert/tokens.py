"""Tokens: raw files of them, and cutting a stream of documents into blocks."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardfmt.convert.batches import Batch
from shardfmt.convert.files import opened
from shardfmt.convert.options import Options
from shardfmt.convert.source import CHUNK_SIZE, Chunk, Source, counting
from shardfmt.convert.values import Values
from shardfmt.errors import InputError, UsageError, quote
from shardfmt.format.field import Field
from shardfmt.write.numbers import Misfit, check_cast


def read(paths: list[str], options: Options) -> Source:
    """Each file is one document, given in pieces. A missing value marks its end."""
    if not options.dtype or not (field := Field.parse(options.dtype)).is_array:
        raise UsageError(f"{paths[0]}: a raw file does not say how wide its tokens are. Pass --dtype, such as uint16.")
    dtype = field.numpy_dtype

    def chunks() -> Iterator[Chunk]:
        for path in paths:
            with opened(path, gunzip=path.lower().endswith(".gz")) as stream:
                while data := stream.read(CHUNK_SIZE):
                    if len(data) % dtype.itemsize:
                        raise InputError(f"{path}: {stream.tell():,} bytes are no whole number of --dtype {dtype}.")
                    where = counting(f"{path}: before byte", [stream.tell()])
                    yield Chunk({"tokens": Values([np.frombuffer(data, dtype)])}, 1, where)
            yield Chunk({"tokens": Values([None])}, 1, counting(f"{path}: byte", [0]))

    options.format = "tokens"
    return Source(chunks, {"tokens": Field(field.dtype, (None,), nullable=True)})


def cut(batches: Iterable[Batch], name: str, field: Field, options: Options) -> Iterator[Batch]:
    """Join the documents in column `name`, with `eos` after each, and cut them into values of `field`."""
    size, dtype = options.blocks or 1, field.numpy_dtype
    end = _narrow(np.array([] if options.eos is None else [options.eos]), dtype, "--eos")
    rest = np.empty(0, dtype)
    for batch in batches:
        parts = [rest]
        for row, document in zip(batch.rows, batch.columns[name], strict=True):
            if document is not None:
                parts.append(_narrow(np.asarray(document), dtype, f"{batch.where(row)}, field {quote(name)}"))
            if (document is None) == (options.format == "tokens"):
                parts.append(end)
        tokens = np.concatenate(parts)
        count = len(tokens) // size
        rest = tokens[count * size :]
        yield Batch({name: tokens[: count * size].reshape(count, size)}, range(count), batch.where)
    if len(rest):
        options.note(f"left out the last {len(rest):,} tokens, which do not fill a block of {size:,}")


def _narrow(tokens: NDArray[Any], dtype: np.dtype[Any], where: str) -> NDArray[Any]:
    try:
        check_cast(tokens, dtype, None)
    except Misfit as misfit:
        raise InputError(f"{where}: as {dtype}, {misfit}. Pass a wider --dtype.") from None
    return tokens.astype(dtype, copy=False)
