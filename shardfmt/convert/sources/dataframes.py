"""Tables in memory: Arrow tables, Hugging Face data sets and pandas frames."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from shardfmt.convert.settings import PackSettings
from shardfmt.convert.sources.arrow import arrow_chunks, hub_classes, hub_features
from shardfmt.convert.sources.arrow_column import arrow_columns
from shardfmt.convert.sources.python_column import PythonColumn, plain
from shardfmt.convert.sources.source import CHUNK_RECORDS, Chunk, InputColumn, Source, counting
from shardfmt.errors import InputError


def from_object(given: Any, options: PackSettings) -> Source:
    if hasattr(given, "iloc"):
        return _frame(given.reset_index() if any(given.index.names) else given, options)
    if isinstance(given, pa.Table):
        features, tables = hub_features(given.schema), partial(iter, [given])
    else:
        shown = given.select_columns(given.format["columns"]).with_format("arrow")
        features, tables = shown.features.to_dict(), partial(shown.iter, CHUNK_RECORDS // 8)
    return Source(lambda: arrow_chunks(tables(), features, options), classes=hub_classes(features), count=len(given))


def _frame(frame: Any, options: PackSettings) -> Source:
    if len(set(map(str, frame.columns))) < len(frame.columns):
        raise InputError("Two of the frame's columns have one name. Rename one.")

    def columns(name: str, series: Any) -> Iterator[tuple[str, InputColumn]]:
        if series.dtype == object:
            values = [None if missing else plain(value) for value, missing in zip(series, series.isna(), strict=True)]
            yield name, PythonColumn(values, True)
        else:  # NaN in a NumPy column is a float like any other.
            array = pa.array(series, from_pandas=not (isinstance(series.dtype, np.dtype) and series.dtype.kind == "f"))
            yield from arrow_columns(name, array, None, options)

    def chunks() -> Iterator[Chunk]:
        for start in range(0, max(1, len(frame)), 4 * CHUNK_RECORDS):
            part = frame.iloc[start : start + 4 * CHUNK_RECORDS]
            found = dict(pair for name, series in part.items() for pair in columns(str(name), series))
            yield Chunk(found, len(part), counting("row", range(start, len(frame) + 1)))

    categories = {str(name): list(kind.categories) for name, kind in frame.dtypes.items() if kind == "category"}
    classes = {name: names for name, names in categories.items() if all(isinstance(n, str) for n in names)}
    return Source(chunks, classes=classes, count=len(frame))
