"""Columns in the forms that the writer takes whole, with no Python object for each value."""

import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardfmt.write.heap_column import Flat


def is_text(array: Any) -> bool:
    return bool(pa.types.is_string(array.type) or pa.types.is_large_string(array.type))


def all_match(texts: Any, pattern: str) -> bool:
    """Whether there are texts, and each matches. The pattern begins with ^, and suits both Python and Arrow."""
    # Most columns fail at their first text, and Arrow would compile the pattern anew to find that out.
    if not len(texts) or not re.match(pattern, texts[0].as_py()):
        return False
    return bool(pc.all(pc.match_substring_regex(texts, pattern)).as_py())


def flat_texts(array: Any, nulls: NDArray[np.bool_] | None = None) -> Flat:
    """An Arrow array of text, as a view. `nulls` marks values as missing, if the array does not."""
    if nulls is not None:
        array = pc.if_else(nulls, None, array)
    present = np.asarray(array.is_valid()) if array.null_count else None
    array = array if present is None else array.fill_null("")
    _, offsets, data = array.buffers()
    width = np.int32 if pa.types.is_string(array.type) else np.int64
    bounds = np.frombuffer(offsets, width, len(array) + 1, array.offset * width().itemsize) if len(array) else [0]
    return Flat("str", np.frombuffer(data or b"", np.uint8), np.asarray(bounds, np.int64), present)


def arrow_texts(texts: Flat) -> Any:
    """The reverse of `flat_texts`."""
    valid = None if texts.present is None else pa.py_buffer(np.packbits(texts.present, bitorder="little"))
    offsets = texts.offsets - texts.offsets[0]  # Some of Arrow's functions go wrong unless they start at 0.
    return pa.LargeStringArray.from_buffers(len(texts), pa.py_buffer(offsets), pa.py_buffer(texts.joined), valid)


def with_nulls(values: NDArray[Any], nulls: NDArray[np.bool_]) -> Any:
    """A masked array, with `values` in the rows that are not `nulls`."""
    whole = np.zeros(len(nulls), values.dtype)
    whole[~nulls] = values
    return np.ma.MaskedArray(whole, nulls)
