"""A data set as a stream of Arrow record batches."""

import json
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardfmt.errors import UnsupportedError, needs_extra, quote
from shardfmt.format.field import Field
from shardfmt.read.columns import MISSING_LABEL, Column, filled
from shardfmt.read.ragged import Ragged
from shardfmt.read.reader import Reader

# Types that Arrow's readers lack, and the nearest ones that lose nothing.
_WIDENED = {
    "bfloat16": "float32",
    **{f"datetime64[{unit}]": "datetime64[D]" for unit in "YMW"},
    **{f"datetime64[{unit}]": "datetime64[s]" for unit in "hm"},
}


def stream(reader: Reader, widen_float16: bool = False) -> Any:
    """A `RecordBatchReader`. A batch is read and checked when it is asked for.

    DuckDB refuses a whole stream if it has any float16, and a stream cannot tell who reads it.
    """
    widened = _WIDENED | {"float16": "float32"} if widen_float16 else _WIDENED
    for name, field in reader.schema.items():
        if field.dtype.endswith(("[ps]", "[fs]", "[as]")):
            raise UnsupportedError(
                f"Field {quote(name)} is {field}, finer than Arrow's times. Leave it out with fields=."
            )
    classes = {name: pa.array(names, pa.string()) for name, names in reader.classes.items() if names}

    def batch(columns: dict[str, Column]) -> Any:
        arrays = {}
        for name, field in reader.schema.items():
            arrays[name] = _array(columns[name], field, classes.get(name), widened.get(field.dtype))
        return pa.record_batch(arrays)

    schema = batch(reader.read(np.zeros(0, np.int64))).schema
    return pa.RecordBatchReader.from_batches(schema, (batch(columns) for _, columns in reader.batches()))


def data_frame(reader: Reader) -> Any:
    with needs_extra("pandas", "to_pandas"):
        import pandas as pd
    table = stream(reader).read_all()
    frame = table.to_pandas()
    for name, field in reader.schema.items():  # pandas would turn these into floats, which loses large integers.
        if field.nullable and not field.shape and table[name].type in map(pa.from_numpy_dtype, _INTEGERS):
            dtype = pd.api.types.pandas_dtype(field.dtype.title().replace("Uint", "UInt").replace("Bool", "boolean"))
            frame[name] = dtype.__from_arrow__(table[name])
    return frame


_INTEGERS = [np.dtype(code) for code in "?bBhHiIqQ"]


def _array(column: Column, field: Field, classes: Any, wider_dtype: str | None) -> Any:
    values, present = column
    if field.is_array:
        array = _nested(filled(column, field), field, classes, wider_dtype)
    elif isinstance(values, Ragged):
        kind = pa.large_string() if field.dtype == "str" else pa.large_binary()
        array = pa.Array.from_buffers(
            kind, len(values), [None, pa.py_buffer(values.offsets), pa.py_buffer(values.data)]
        )
    else:
        kind = pa.large_binary() if field.dtype == "bytes" else pa.large_string()
        values = [json.dumps(value, ensure_ascii=False) for value in values] if field.dtype == "json" else values
        array = pa.array(values, pa.large_list(kind) if field.shape else kind)
    return array if present is None or present.all() else array.take(pa.array(np.arange(len(present)), mask=~present))


def exact_array(elements: NDArray[Any], wider_dtype: str | None) -> Any:
    """A flat array in Arrow. A time that does not fit is refused, because NumPy and Arrow would both wrap it round."""
    array = pa.array(elements.astype(wider_dtype or elements.dtype, copy=False))
    if elements.dtype.kind == "M" and array.to_numpy(False).astype(elements.dtype).tobytes() != elements.tobytes():
        raise UnsupportedError(
            f"A value of type {elements.dtype} lies beyond Parquet's times and Arrow's. "
            "Leave its field out, or export to tfrecord."
        )
    return array


def _nested(values: Any, field: Field, classes: Any, wider_dtype: str | None) -> Any:
    """Each axis becomes a level of lists."""
    shapes: NDArray[np.int64]
    if isinstance(values, Ragged):
        elements = values.elements
        shapes = values.shapes
    elif isinstance(values, list):
        elements = np.concatenate([np.empty(0, field.numpy_dtype), *(value.ravel() for value in values)])
        shapes = np.array([value.shape for value in values], np.int64).reshape(len(values), len(field.shape))
    else:
        elements = values.ravel()
        shapes = np.broadcast_to(np.array(field.shape, np.int64), (len(values), len(field.shape)))
    array = exact_array(elements, wider_dtype)
    if classes is not None:
        numbers = pa.array(elements.astype(np.int32), mask=elements == MISSING_LABEL)
        array = pa.DictionaryArray.from_arrays(numbers, classes)
    for axis in reversed(range(len(field.shape))):
        if size := field.shape[axis]:
            array = pa.FixedSizeListArray.from_arrays(array, size)
        else:
            lengths = shapes[:, axis].repeat(shapes[:, :axis].prod(axis=1))
            array = pa.LargeListArray.from_arrays(np.concatenate([[0], lengths.cumsum()]), array)
    return array
