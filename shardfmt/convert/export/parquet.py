"""Writing a data set as one Parquet file, with its schema in the file's metadata."""

import json
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from shardfmt.convert.description import METADATA_KEY, description
from shardfmt.convert.sources.source import in_groups, size_of
from shardfmt.errors import UnsupportedError, quote, require_pyarrow
from shardfmt.format.field import Field
from shardfmt.progress import counting
from shardfmt.read.dataset import Dataset

_ROW_GROUP_SIZE = 2**26
# Types that Parquet lacks, and the nearest ones that lose nothing.
_WIDENED = {
    "bfloat16": "float32",
    **{f"datetime64[{unit}]": "datetime64[D]" for unit in "YMW"},
    **{f"datetime64[{unit}]": "datetime64[ms]" for unit in "hms"},
}


def write(dataset: Dataset, advance: Callable[[float], object], out: str, compress: bool) -> None:
    require_pyarrow()
    import pyarrow as pa
    import pyarrow.parquet as pq

    for name, field in dataset.schema.items():
        if field.dtype.endswith(("[ps]", "[fs]", "[as]")):
            raise UnsupportedError(f"Field {quote(name)} is {field}, finer than Parquet's times. Export to tfrecord.")

    def table(group: list[dict[str, Any]]) -> Any:
        return pa.table({name: arrow_column([r[name] for r in group], field) for name, field in dataset.schema.items()})

    schema = table([]).schema.with_metadata({METADATA_KEY: json.dumps(description(dataset))})
    with pq.ParquetWriter(out, schema, compression="zstd" if compress else "snappy", write_page_checksum=True) as file:
        tables = map(table, in_groups((record, size_of(record)) for record in counting(dataset, advance)))
        for row_group in in_groups(((each, each.nbytes) for each in tables), _ROW_GROUP_SIZE):
            file.write_table(pa.concat_tables(row_group))


def arrow_column(values: list[Any], field: Field) -> Any:
    """Each axis of an array becomes a level of lists."""
    import pyarrow as pa

    from shardfmt.read.arrow import exact_array

    if not field.is_array:
        if field.dtype == "json":
            values = [None if v is None and field.nullable else json.dumps(v, ensure_ascii=False) for v in values]
        kind = pa.binary() if field.dtype == "bytes" else pa.string()
        return pa.array(values, pa.list_(kind) if field.shape else kind)
    arrays = [np.asarray(value) for value in values if value is not None]
    elements = np.concatenate([np.empty(0, field.numpy_dtype), *(array.ravel() for array in arrays)])
    column = exact_array(elements, _WIDENED.get(field.dtype))
    for axis in reversed(range(len(field.shape))):
        lengths = np.repeat([a.shape[axis] for a in arrays], np.array([math.prod(a.shape[:axis]) for a in arrays], int))
        column = pa.ListArray.from_arrays(np.cumsum([0, *lengths]).astype(np.int32), column)
    if len(arrays) == len(values):
        return column
    missing = np.array([value is None for value in values])
    return column.take(pa.array(np.cumsum(~missing) - 1, mask=missing))
