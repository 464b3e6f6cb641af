"""Parquet and Arrow files, and the columns in them."""

import json
import os
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from shardfmt.convert.description import METADATA_KEY
from shardfmt.convert.files import opened
from shardfmt.convert.settings import PackSettings
from shardfmt.convert.sources.arrow_column import arrow_columns, inner_feature
from shardfmt.convert.sources.csv_column import text_column
from shardfmt.convert.sources.source import CHUNK_SIZE, Chunk, InputColumn, Source, ahead, counting, described
from shardfmt.errors import InputError, quote
from shardfmt.storage.location import Location

_MOST_ROWS = 2**16


def hub_classes(features: Mapping[str, Any], prefix: str = "") -> dict[str, list[str]]:
    classes = {}
    for name, feature in ((name, inner_feature(feature)) for name, feature in features.items()):
        if feature.get("_type") == "ClassLabel":
            classes[prefix + name] = feature["names"]
        elif "_type" not in feature:
            classes |= hub_classes(feature, f"{prefix}{name}.")
    return classes


def hub_features(schema: Any) -> dict[str, Any]:
    return dict(json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {}))


def arrow_chunks(
    batches: Iterator[Any], features: Mapping[str, Any], options: PackSettings, path: Location | None = None
) -> Iterator[Chunk]:
    done = 0
    for batch in batches:
        rows = _rows(batch.nbytes, len(batch))
        for start in range(0, max(1, len(batch)), rows):
            part = batch.slice(start, rows)
            named = zip(part.schema.names, part.columns, strict=True)
            pairs = [pair for name, array in named for pair in arrow_columns(name, array, features.get(name), options)]
            if len(columns := dict(pairs)) < len(pairs):
                names = [name for name, _ in pairs]
                raise InputError(f"{path or 'The input'}: two columns are named {quote(max(names, key=names.count))}.")
            where = counting(f"{path}: row" if path else "row", range(done, done + len(part) + 1))
            yield Chunk(columns, len(part), where, path.parent if path else Location(""))
            done += len(part)


def _rows(size: int, count: int) -> int:
    return max(1, min(_MOST_ROWS, CHUNK_SIZE * count // max(1, size)))


@contextmanager
def _opened(path: Location) -> Iterator[tuple[Any, Callable[[], Iterator[Any]]]]:
    """A file's schema, and a function that gives its batches."""
    with opened(path, pa.ArrowException, OSError) as stream, ThreadPoolExecutor(1) as pool:
        magic = stream.read(6)
        stream.seek(0)
        if magic.startswith(b"PAR1"):
            file = pq.ParquetFile(stream, buffer_size=2**20, pre_buffer=False, page_checksum_verification=True)
            groups = [file.metadata.row_group(number) for number in range(file.num_row_groups)]
            rows = min((_rows(g.total_byte_size, g.num_rows) for g in groups if g.num_rows), default=1)
            yield file.schema_arrow, lambda: ahead(file.iter_batches(rows, use_threads=False), pool)
        elif magic == b"ARROW1":
            reader = pa.ipc.open_file(stream, options=pa.ipc.IpcReadOptions(use_threads=False))
            yield reader.schema, lambda: map(reader.get_batch, range(reader.num_record_batches))
        else:
            reader = pa.ipc.open_stream(stream)
            yield reader.schema, lambda: iter(reader)


def read(paths: list[Location], options: PackSettings) -> Source:
    with _opened(paths[0]) as (first, _):
        classes = hub_classes(hub_features(first))
    facts = facts if (facts := _own(first)) and list(facts["types"]) == first.names else {}

    def json_as_bytes(batch: Any) -> Any:
        """`export` wrote JSON as text. Bytes are parsed as the field's type says."""
        texts = [name for name, kind in facts["types"].items() if kind.startswith("json")]
        return batch.cast(pa.schema(f.with_type(pa.binary()) if f.name in texts else f for f in batch.schema))

    def chunks() -> Iterator[Chunk]:
        is_empty = True
        for path in paths:
            with _opened(path) as (schema, batches):
                if hub_classes(features := hub_features(schema)) != classes or _own(schema) != _own(first):
                    raise InputError(f"{path}: its classes or types differ from {quote(paths[0])}'s. Append it alone.")
                for chunk in arrow_chunks(
                    map(json_as_bytes, batches()) if facts else batches(), features, options, path
                ):
                    is_empty = False
                    yield chunk._replace(columns={**chunk.columns, **_partitions(path, chunk, options)})
        if is_empty:
            yield from arrow_chunks(iter([first.empty_table()]), hub_features(first), options, paths[0])

    return described(Source(chunks), facts) if facts else Source(chunks, classes=classes)


def _own(schema: Any) -> Any:
    return json.loads((schema.metadata or {}).get(METADATA_KEY, "null"))


def _partitions(path: Location, chunk: Chunk, options: PackSettings) -> dict[str, InputColumn]:
    """Spark and Hive keep a column's value in the name of a folder, as in year=2024."""
    columns: dict[str, InputColumn] = {}
    for folder in reversed(os.path.dirname(path).split(os.sep)):
        name, equals, value = folder.partition("=")
        if not equals:
            break
        if name not in chunk.columns:
            text = unquote(value).replace("__HIVE_DEFAULT_PARTITION__", "")
            columns[name] = text_column(name, [text] * chunk.length, options, chunk.where)
    return columns
