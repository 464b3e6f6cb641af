"""Cutting a stream of documents into blocks of tokens."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardfmt.convert.pack.converter import InputBatch
from shardfmt.convert.settings import PackSettings
from shardfmt.errors import InputError, quote
from shardfmt.format.field import Field
from shardfmt.options import option
from shardfmt.write.numbers import Misfit, check_cast


def cut(batches: Iterable[InputBatch], name: str, field: Field, options: PackSettings) -> Iterator[InputBatch]:
    """Join the documents in column `name`, with `eos` after each, and cut them into values of `field`."""
    size, dtype = options.blocks or 1, field.numpy_dtype
    end = _narrow(np.array([] if options.eos is None else [options.eos]), dtype, option("eos"))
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
        yield InputBatch({name: tokens[: count * size].reshape(count, size)}, range(count), batch.where)
    if len(rest):
        options.note(f"left out the last {len(rest):,} tokens, which do not fill a block of {size:,}")


def _narrow(tokens: NDArray[Any], dtype: np.dtype[Any], where: str) -> NDArray[Any]:
    try:
        check_cast(tokens, dtype, None)
    except Misfit as misfit:
        raise InputError(f"{where}: as {dtype}, {misfit}. Pass a wider {option('dtype')}.") from None
    return tokens.astype(dtype, copy=False)
