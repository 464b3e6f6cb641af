"""Writing a data set as TFRecord files of Examples, with its schema beside them."""

import gzip
import json
import os
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import IO, Any

import numpy as np

from shardfmt.convert.description import SCHEMA_NAME, description
from shardfmt.convert.tfrecord_format import SHAPE, example_class, frame, list_kind
from shardfmt.format.field import Field
from shardfmt.progress import counting
from shardfmt.read.columns import PRESENT, companion
from shardfmt.read.dataset import Dataset


def write(dataset: Dataset, advance: Callable[[float], object], out: str, compress: bool, shard_size: int) -> None:
    schema = dataset.schema
    for name, field in schema.items():
        for suffix in [PRESENT] * field.nullable + [SHAPE] * _has_shape(field):
            companion(name, suffix, schema)
    os.mkdir(out)
    framed = (frame(_example(record, schema)) for record in counting(dataset, advance))
    counts: list[int] = []
    data = next(framed, None)
    while data or not counts:
        with ExitStack() as stack:
            file: IO[bytes] | gzip.GzipFile = stack.enter_context(open(os.path.join(out, str(len(counts))), "wb"))
            if compress:  # With no name and no time in it, so that one data set always gives the same bytes.
                file = stack.enter_context(gzip.GzipFile("", "wb", 6, file, mtime=0))
            size = count = 0
            while data and (not count or size + len(data) <= shard_size):
                file.write(data)
                size = size + len(data)
                count = count + 1
                data = next(framed, None)
            counts.append(count)
    names = [f"data-{number:05}-of-{len(counts):05}.tfrecord{'.gz' * compress}" for number in range(len(counts))]
    for number, name in enumerate(names):
        os.rename(os.path.join(out, str(number)), os.path.join(out, name))
    facts = {"tfrecords": dict(zip(names, counts, strict=True)), "compression": "GZIP" if compress else ""}
    with open(os.path.join(out, SCHEMA_NAME), "w", encoding="utf-8") as beside:
        json.dump(description(dataset) | facts, beside, ensure_ascii=False, indent=2)


def _has_shape(field: Field) -> bool:
    return len(field.shape) > 1 and None in field.shape


def _example(record: Mapping[str, Any], schema: Mapping[str, Field]) -> bytes:
    example = example_class()()
    features = example.context.feature
    for name, field in schema.items():
        value = record[name]
        if field.nullable:  # TensorFlow's parser does not tell an absent feature from an empty one.
            features[name + PRESENT].int64_list.value.append(int(value is not None))
            if value is None:
                continue
        items = getattr(features[name], list_kind(field))
        items.SetInParent()
        items.value.extend(_items(value, field))
        if _has_shape(field):
            features[name + SHAPE].int64_list.value.extend(value.shape)
    data: bytes = example.SerializeToString(deterministic=True)
    return data


def _items(value: Any, field: Field) -> Any:
    if field.is_array:
        array = np.asarray(value)
        kind = list_kind(field)
        if kind == "bytes_list":
            return [array.tobytes()]
        return (array.astype(np.int64) if kind == "int64_list" else array).ravel().tolist()
    if field.dtype == "json":
        value = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return [item.encode() if isinstance(item, str) else bytes(item) for item in (value if field.shape else [value])]
