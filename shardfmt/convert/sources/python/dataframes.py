"""Tables in memory: Arrow tables, Hugging Face data sets and pandas frames. Also Hugging Face's streams."""

import dataclasses
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from shardfmt.convert.settings import PackSettings
from shardfmt.convert.sources.python.python_column import PythonColumn, plain
from shardfmt.convert.sources.source import (
    CHUNK_RECORDS,
    Chunk,
    InputColumn,
    RowNumbers,
    Source,
    in_groups,
    size_of,
    transposed,
)
from shardfmt.convert.sources.tables.arrow import arrow_chunks, hub_classes, hub_features, hub_source
from shardfmt.convert.sources.tables.arrow_column import JsonColumn, arrow_columns, inner_feature, may_hold_files
from shardfmt.errors import InputError
from shardfmt.read.alignment import frame_order

_FILE = pa.struct({"bytes": pa.large_binary(), "path": pa.string()})


def from_object(given: Any, options: PackSettings) -> Source:
    if hasattr(given, "iloc"):
        source = _frame(given.reset_index() if any(given.index.names) else given, options)
        return dataclasses.replace(source, frame_order=frame_order(given.index))
    if isinstance(given, pa.Table):
        features = hub_features(given.schema)
        tables = partial(iter, [given])
    else:
        shown = given.select_columns(given.format["columns"]).with_format("arrow")
        features = shown.features.to_dict()
        tables = partial(shown.iter, CHUNK_RECORDS // 8)
    return hub_source(lambda: arrow_chunks(tables(), features, options), features, len(given))


def from_stream(given: Any, options: PackSettings) -> Source:
    """A Hugging Face `IterableDataset`. Its media are not decoded, so they keep their bytes."""
    features = given.features.to_dict() if given.features else {}
    media = [name for name, feature in features.items() if may_hold_files(feature)]
    for name in media:
        given = given.cast_column(name, dataclasses.replace(given.features[name], decode=False))
    classes = {name: names for name, names in hub_classes(features).items() if name in features}

    def value(name: str, item: Any) -> Any:
        if name in media:
            return item
        return None if name in classes and isinstance(item, int) and item < 0 else plain(item)

    def chunks() -> Iterator[Chunk]:
        records = ({name: value(name, item) for name, item in record.items()} for record in given)
        sized = ((r, size_of(r) + sum(len(r[name]["bytes"] or "") for name in media if r[name])) for r in records)
        done = 0
        for group in in_groups(sized):
            columns: dict[str, InputColumn] = {}
            for name, values in transposed(group).items():
                if name in media:
                    columns.update(arrow_columns(name, pa.array(values, _FILE), features[name], options))
                elif inner_feature(features.get(name)).get("_type") == "Json":
                    columns[name] = JsonColumn(values)
                else:
                    columns[name] = PythonColumn(values)
            yield Chunk(columns, len(group), RowNumbers("record", range(done, done + len(group))))
            done += len(group)

    return dataclasses.replace(hub_source(chunks, features), classes=classes, once=True)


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
            yield Chunk(found, len(part), RowNumbers("row", range(start, len(frame) + 1)))

    categories = {str(name): list(kind.categories) for name, kind in frame.dtypes.items() if kind == "category"}
    classes = {name: names for name, names in categories.items() if all(isinstance(n, str) for n in names)}
    return Source(chunks, classes=classes, count=len(frame))
