"""Inputs that are Python objects. No framework is imported here: the caller has imported the one that it uses."""

import sys
from collections.abc import Iterable, Iterator, Mapping, Sized
from itertools import chain, islice
from typing import Any

import numpy as np

from shardfmt.convert.settings import PackSettings
from shardfmt.convert.sources.python import dataframes, datasets
from shardfmt.convert.sources.python.python_column import is_instance, plain, record_chunks, value_columns
from shardfmt.convert.sources.python.taken_records import TakenRecords
from shardfmt.convert.sources.source import CHUNK_RECORDS, CHUNK_SIZE, Chunk, RowNumbers, Source
from shardfmt.errors import InputError, SchemaError, UsageError
from shardfmt.format.field import Field
from shardfmt.read.dataset import Dataset
from shardfmt.write.record_encoder import as_columns


def sources(given: Any, options: PackSettings) -> dict[str, Source]:
    if is_instance(given, "datasets", "DatasetDict") or is_instance(given, "datasets", "IterableDatasetDict"):
        return {str(split): _source(dataset, options) for split, dataset in given.items()}
    return {"": _source(given, options)}


def _source(given: Any, options: PackSettings) -> Source:
    parts = given if isinstance(given, list | tuple) else [given]
    if parts and all(isinstance(part, Dataset) for part in parts):
        return datasets.read(list(parts), options)
    if is_instance(given, "datasets", "IterableDataset"):
        return dataframes.from_stream(given, options)
    is_arrow = is_instance(given, "pyarrow", "Table") or is_instance(given, "pandas", "DataFrame")
    if is_arrow or (is_instance(given, "datasets", "Dataset") and given.format["type"] != "custom"):
        return dataframes.from_object(given, options)
    if "tensorflow" in sys.modules and isinstance(given, sys.modules["tensorflow"].data.Dataset):
        return _tf_source(given, options)
    if isinstance(given, Mapping):
        return _columns(given)
    is_indexed = isinstance(given, Sized) and hasattr(given, "__getitem__")
    if isinstance(given, np.ndarray) or not (is_indexed or isinstance(given, Iterable)):
        raise UsageError(f'Cannot pack a bare {type(given).__name__}. Name its field, as in {{"x": array}}.')
    is_indexed = is_indexed and not is_instance(given, "torch.utils.data", "IterableDataset")

    def named_items() -> Iterator[Mapping[str, Any]]:
        items = (given[number] for number in range(len(given))) if is_indexed else given
        return (_named(item, options) for item in items)

    # The first record is made now, because it shows whether the types come from a data set.
    taken = TakenRecords(options)
    first_pass = taken.watch(named_items())
    first = list(islice(first_pass, 1))
    unread = [chain(first, first_pass)]

    def chunks() -> Iterator[Chunk]:
        items = unread.pop() if unread else taken.watch(named_items())
        records = ({name: plain(value) for name, value in item.items()} for item in items)
        return record_chunks(records, encoded=True)

    count = len(given) if is_indexed else None
    source = Source(chunks, taken.types, taken.classes, count=count, once=not is_indexed)
    source.names = list(first[0]) if first and taken.types else []
    if is_indexed and len(given) and isinstance(names := getattr(given, "classes", None), list):
        item = given[0]
        record = _named(item, options)
        if isinstance(item, tuple) and isinstance(item[-1], int | np.integer):  # As torchvision's data sets are.
            source.classes = {**taken.classes, list(record)[-1]: [str(name) for name in names]}
    return source


def _columns(given: Mapping[str, Any]) -> Source:
    columns, count = as_columns(given, "The input")
    size = sum(values[:1].nbytes for values in columns.values() if isinstance(values, np.ndarray))
    rows = max(1, CHUNK_SIZE // max(1, size))
    if not all(isinstance(values, np.ndarray) and values.dtype != object for values in columns.values()):
        rows = min(rows, CHUNK_RECORDS)

    def part(values: Any, start: int) -> Any:
        if isinstance(values, np.ndarray) and values.dtype != object:
            return values[start : start + rows]
        return [plain(values[row]) for row in range(start, min(start + rows, count))]

    def chunks() -> Iterator[Chunk]:
        for start in range(0, max(count, 1), rows):
            piece = value_columns({name: part(values, start) for name, values in columns.items()})
            yield Chunk(piece, min(rows, count - start), RowNumbers("record", range(start, count + 1)))

    return Source(chunks, count=count)


def _named(item: Any, options: PackSettings) -> Mapping[str, Any]:
    """A record as a dict. A tuple's items take their names from `fields`, or are x and y, or x0, x1 and so on."""
    if isinstance(item, Mapping):
        return item
    if hasattr(item, "_asdict"):
        return dict(item._asdict())
    if isinstance(item, str | int | float):
        raise SchemaError(f"A record is a dict, a tuple or an array, found {type(item).__name__}.")
    items = item if isinstance(item, tuple | list) else (item,)
    names = ["x", "y"][: len(items)] if len(items) <= 2 else [f"x{place}" for place in range(len(items))]
    if options.fields and len(options.fields) == len(items) and not any(isinstance(i, Mapping) for i in items):
        names = names if set(options.fields) == set(names) else list(options.fields)
    pairs = [p for n, v in zip(names, items, strict=True) for p in (v.items() if isinstance(v, Mapping) else [(n, v)])]
    record = dict(pairs)
    if len(record) < len(pairs):
        raise InputError("Two parts of a record have a field of one name. Give each record as one dict.")
    return record


def _tf_source(dataset: Any, options: PackSettings) -> Source:
    """The pipeline runs once, so its types come from `element_spec`."""
    tf = sys.modules["tensorflow"]

    def flat(item: Any) -> dict[str, Any]:
        record: dict[str, Any] = {}
        for name, value in _named(item, options).items():
            is_nested = isinstance(value, Mapping)
            record |= {f"{name}.{key}": inner for key, inner in flat(value).items()} if is_nested else {name: value}
        return record

    def untensored(value: Any) -> Any:
        if isinstance(value, tf.RaggedTensor):
            return value.to_list()
        array = (tf.sparse.to_dense(value) if isinstance(value, tf.SparseTensor) else value).numpy()
        return array.tolist() if isinstance(array, np.ndarray) and array.dtype == object else array

    types = {}
    for name, spec in flat(dataset.element_spec).items():
        if isinstance(spec, tf.TensorSpec) and spec.shape.rank is not None:
            if spec.dtype != tf.string:
                types[name] = Field(spec.dtype.name, spec.shape.as_list())
            elif spec.shape.rank == 1:
                types[name] = Field("bytes", (None,))
    records = ({name: untensored(value) for name, value in flat(item).items()} for item in dataset)
    count = int(dataset.cardinality())
    if count == tf.data.INFINITE_CARDINALITY:
        raise UsageError("This tf.data data set never ends. Leave out repeat(), or add take(n).")
    return Source(lambda: record_chunks(records, encoded=True), types, count=count if count >= 0 else None, once=True)
