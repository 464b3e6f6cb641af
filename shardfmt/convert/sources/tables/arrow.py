"""Parquet and Arrow files, and the columns in them."""

import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import IO, Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from shardfmt.ahead import made_ahead
from shardfmt.convert.description import METADATA_KEY
from shardfmt.convert.input_files import opened
from shardfmt.convert.settings import PackSettings
from shardfmt.convert.sources.cells.column import text_column
from shardfmt.convert.sources.data_files import check_same_columns
from shardfmt.convert.sources.source import ANYWHERE, CHUNK_SIZE, Chunk, InputColumn, RowNumbers, Source, described
from shardfmt.convert.sources.tables.arrow_column import arrow_columns, has_union, inner_feature, may_hold_files
from shardfmt.errors import InputError, quote
from shardfmt.storage.location import Location

_READING = {"buffer_size": 2**20, "pre_buffer": False, "page_checksum_verification": True}
_MOST_ROWS = 2**16
_SLACK = 2  # A chunk may be this many times too large, if every value is as long as its dictionary's longest.


def _leaves(features: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, feature in ((name, inner_feature(feature)) for name, feature in features.items()):
        yield from [(prefix + name, feature)] if "_type" in feature else _leaves(feature, f"{prefix}{name}.")


def hub_classes(features: Mapping[str, Any]) -> dict[str, list[str]]:
    return {name: feature["names"] for name, feature in _leaves(features) if feature["_type"] == "ClassLabel"}


def hub_source(chunks: Callable[[], Iterator[Chunk]], features: Mapping[str, Any], count: int | None = None) -> Source:
    """A source with what Hugging Face's features say: class names, and which fields may hold media by path."""
    listed = [f"{name}.bytes" for name, feature in _leaves(features) if may_hold_files(feature)]
    return Source(chunks, classes=hub_classes(features), count=count, listed=listed)


def hub_features(schema: Any) -> dict[str, Any]:
    return dict(json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {}))


def arrow_chunks(
    batches: Iterator[Any], features: Mapping[str, Any], options: PackSettings, path: Location | None = None
) -> Iterator[Chunk]:
    done = 0
    for batch in batches:
        for name, column in zip(batch.schema.names, batch.columns, strict=True):
            _validate(column, f"{path or 'The input'}: column {quote(name)}")
        rows = _rows(sum(map(_decoded_size, batch.columns)), len(batch))
        for start in range(0, max(1, len(batch)), rows):
            part = batch.slice(start, rows)
            named = zip(part.schema.names, part.columns, strict=True)
            pairs = [pair for name, array in named for pair in arrow_columns(name, array, features.get(name), options)]
            columns = dict(pairs)
            if len(columns) < len(pairs):
                names = [name for name, _ in pairs]
                raise InputError(f"{path or 'The input'}: two columns are named {quote(max(names, key=names.count))}.")
            where = RowNumbers(f"{path}: row" if path else "row", range(done, done + len(part) + 1))
            yield Chunk(columns, len(part), where, path.parent if path else ANYWHERE)
            done += len(part)


def _validate(column: Any, where: str) -> None:
    """Arrow trusts a file's offsets, text and times. Decimals and dates that break its rules still read well."""
    try:
        column.validate(full=not re.search("decimal|date64", str(column.type)))
    except pa.ArrowException as error:
        raise InputError(f"{where} is not valid: {error}.") from None


def _decoded_size(column: Any) -> int:
    size = column.get_total_buffer_size() if has_union(column.type) else column.nbytes  # `nbytes` crashes on a union.
    return int(size + len(column) * _longest(column) // _SLACK)


def _longest(column: Any) -> int:
    """The size of the longest text in a column's dictionaries. Decoding them can repeat it in every row."""
    if isinstance(column, pa.ChunkedArray):
        return max(map(_longest, column.chunks), default=0)
    if pa.types.is_dictionary(column.type):
        is_text = column.type.value_type in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())
        return (is_text and pc.max(pc.binary_length(column.dictionary)).as_py()) or 0
    if pa.types.is_struct(column.type):
        return sum(_longest(column.field(place)) for place in range(column.type.num_fields))
    is_list = pa.types.is_list(column.type) or pa.types.is_large_list(column.type)
    return _longest(column.values) if is_list else 0


def _parquet_batches(stream: IO[bytes], file: Any) -> Iterator[Any]:
    """Batches that are small once decoded. The file's own sizes count each value of a dictionary only once."""
    columns = [file.schema.column(place) for place in range(len(file.schema))]
    texts = {place: column.path for place, column in enumerate(columns) if column.physical_type == "BYTE_ARRAY"}
    coded = pq.ParquetFile(stream, metadata=file.metadata, read_dictionary=list(texts), **_READING)
    for number in range(file.num_row_groups):
        group = file.metadata.row_group(number)
        parts = [group.column(place) for place in range(group.num_columns)]
        size = sum(max(part.total_uncompressed_size, 4 * part.num_values) for part in parts)
        # Reading one row brings the whole dictionary.
        if places := [place for place in texts if parts[place].has_dictionary_page and parts[place].num_values]:
            first = next(coded.reader.iter_batches(1, [number], places, use_threads=False))
            most = max(parts[place].num_values for place in places)
            size += most * sum(map(_longest, first.columns)) // _SLACK
        yield from file.iter_batches(_rows(size, group.num_rows), [number], use_threads=False)


def _rows(size: int, count: int) -> int:
    return max(1, min(_MOST_ROWS, CHUNK_SIZE * count // max(1, size)))


@contextmanager
def _opened(path: Location) -> Iterator[tuple[Any, Callable[[], Iterator[Any]]]]:
    """A file's schema, and a function that gives its batches."""
    with opened(path, pa.ArrowException, OSError) as stream, ThreadPoolExecutor(1) as pool:
        magic = stream.read(6)
        stream.seek(0)
        if magic.startswith(b"PAR1"):
            file = pq.ParquetFile(stream, **_READING)
            # A row group's first batch takes the longest, so with one batch ahead each side would wait for the other.
            yield file.schema_arrow, lambda: made_ahead(_parquet_batches(stream, file), pool, 2)
        elif magic == b"ARROW1":
            reader = pa.ipc.open_file(stream, options=pa.ipc.IpcReadOptions(use_threads=False))
            yield reader.schema, lambda: map(reader.get_batch, range(reader.num_record_batches))
        else:
            reader = pa.ipc.open_stream(stream)
            yield reader.schema, lambda: iter(reader)


def read(paths: list[Location], options: PackSettings) -> Source:
    with _opened(paths[0]) as (first, _):
        classes = hub_classes(hub_features(first))
    facts = _own(first)
    facts = facts if facts and list(facts["types"]) == first.names else {}

    def json_as_bytes(batch: Any) -> Any:
        """`export` wrote JSON as text. Bytes are parsed as the field's type says."""
        texts = [name for name, kind in facts["types"].items() if kind.startswith("json")]
        return batch.cast(pa.schema(f.with_type(pa.binary()) if f.name in texts else f for f in batch.schema))

    def chunks() -> Iterator[Chunk]:
        is_empty = True
        for path in paths:
            with _opened(path) as (schema, batches):
                features = hub_features(schema)
                if hub_classes(features) != classes or _own(schema) != _own(first):
                    raise InputError(f"{path}: its classes or types differ from {quote(paths[0])}'s. Append it alone.")
                check_same_columns(path, schema.names, paths[0], first.names, options)
                for chunk in arrow_chunks(
                    map(json_as_bytes, batches()) if facts else batches(), features, options, path
                ):
                    is_empty = False
                    yield chunk._replace(columns={**chunk.columns, **_partitions(path, chunk, options)})
        if is_empty:
            yield from arrow_chunks(iter([first.empty_table()]), hub_features(first), options, paths[0])

    return described(Source(chunks), facts) if facts else hub_source(chunks, hub_features(first))


def _own(schema: Any) -> Any:
    return json.loads((schema.metadata or {}).get(METADATA_KEY, "null"))


def _partitions(path: Location, chunk: Chunk, options: PackSettings) -> dict[str, InputColumn]:
    """Spark and Hive keep a column's value in the name of a folder, as in year=2024."""
    columns: dict[str, InputColumn] = {}
    for folder in reversed(os.path.dirname(path).replace(os.sep, "/").split("/")):
        name, equals, value = folder.partition("=")
        if not equals:
            break
        if name not in chunk.columns:
            text = unquote(value).replace("__HIVE_DEFAULT_PARTITION__", "")
            columns[name] = text_column(name, [text] * chunk.length, options, chunk.where)
    return columns
