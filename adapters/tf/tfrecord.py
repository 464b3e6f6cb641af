"""Reading what `shardfmt export --to tfrecord` wrote, with TensorFlow's own ops alone."""

import json
import math
import os
from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from shardfmt.convert.description import SCHEMA_NAME
from shardfmt.convert.tfrecord_format import SHAPE, list_kind
from shardfmt.errors import NotFoundError, UsageError, quote, whole
from shardfmt.format.field import Field
from shardfmt.format.layout import no_such_field
from shardfmt.load.options import as_list
from shardfmt.read.columns import MISSING_LABEL, PRESENT, blank, shows_missing

from .calls import plain
from .tensors import Carrier

_STORED = {"int64_list": tf.int64, "float_list": tf.float32, "bytes_list": tf.string}
_FILES_AT_ONCE = 16
_RECORDS_PER_PARSE = 64  # When single records are delivered.


def tfrecord_dataset(
    path: str | os.PathLike[str],
    *,
    batch_size: int | None = None,
    fields: str | Sequence[str] | None = None,
    target: str | Sequence[str] | None = None,
    shuffle: bool = False,
    seed: int = 0,
    shuffle_buffer: int = 10_000,
    drop_last: bool = False,
    known_length: bool = True,
) -> tf.data.Dataset:
    """The records of an export, in a pipeline with no Python in it: for TPUs and tf.data service.

    Elements are those of `dataset(..., decode=False)`: an image stays its file's bytes. `shuffle` mixes files and a
    buffer of records, anew on each pass, so its order is not shardfmt's. The cardinality is known and checked; turn
    `known_length` off where each of several workers reads only some of the files.
    """
    folder = os.fspath(path)
    batch_size = None if batch_size is None else whole("batch_size", batch_size, 1)
    try:
        with tf.io.gfile.GFile(tf.io.gfile.join(folder, SCHEMA_NAME), "rb") as file:
            facts = json.loads(file.read())
    except tf.errors.NotFoundError:
        raise NotFoundError(f'{folder}: there is no {SCHEMA_NAME}. Run "shardfmt export --to tfrecord".') from None
    targets = as_list(target)
    features = [name for name in (facts["types"] if fields is None else as_list(fields)) if name not in targets]
    for name in (name for name in features + targets if name not in facts["types"]):
        raise no_such_field(name, facts["types"], folder)
    schema = {name: Field.parse(facts["types"][name]) for name in features + targets}
    flags = {name + PRESENT: Field("bool") for name, field in schema.items() if field.nullable}
    for option, name in (("fields", fields), ("target", target)):
        if isinstance(name, str) and schema[name].nullable and not shows_missing(schema[name]):
            raise UsageError(
                f"Field {quote(name)} can be missing, and a bare tensor cannot show where. Pass "
                f"{option}=[{quote(name)}] to get {quote(name + PRESENT)} beside it."
            )
    nullable_labels = [
        n for n, field in schema.items() if field.nullable and field.meaning == "label" and not field.shape
    ]
    types = schema | flags
    carriers = {name: Carrier(field) for name, field in types.items()}

    def split_target(values: Mapping[str, Any]) -> Any:
        # An export from release 0.2.0 has 0 for a missing label.
        labels = {name: tf.where(values[name + PRESENT], values[name], MISSING_LABEL) for name in nullable_labels}
        values = {**values, **labels}

        def side(given: Any, names: list[str]) -> Any:
            beside = [name + PRESENT for name in names if name + PRESENT in flags]
            return values[given] if isinstance(given, str) else {name: values[name] for name in names + beside}

        return side(fields, features) if target is None else (side(fields, features), side(target, targets))

    def parse(serialized: tf.Tensor) -> Any:
        specs = {key: spec for name, field in types.items() for key, spec in _specs(name, field).items()}
        parsed = tf.io.parse_example(serialized, specs)
        parts = {name: _parts(name, field, parsed) for name, field in types.items()}
        if batch_size is None:
            return tuple(carriers[name].rows(part) for name, part in parts.items())
        lead = [batch_size if drop_last else None]
        return split_target({name: carriers[name].batch(part, lead) for name, part in parts.items()})

    def finish(*rows: Any) -> Any:
        return split_target({name: carriers[name].record(row) for name, row in zip(types, rows, strict=True)})

    paths = [tf.io.gfile.join(folder, name) for name in facts["tfrecords"]]
    files = tf.data.Dataset.from_tensor_slices(paths)
    records = (files.shuffle(len(paths), seed) if shuffle else files).interleave(
        plain(lambda file: tf.data.TFRecordDataset(file, facts["compression"])),
        cycle_length=min(len(paths), _FILES_AT_ONCE) if shuffle else 1,
        num_parallel_calls=tf.data.AUTOTUNE,
    )
    if known_length:
        records = records.apply(tf.data.experimental.assert_cardinality(sum(facts["tfrecords"].values())))
    if shuffle:
        records = records.shuffle(shuffle_buffer, seed)
    batches = records.batch(batch_size or _RECORDS_PER_PARSE, drop_remainder=drop_last and batch_size is not None)
    elements = batches.map(plain(parse), num_parallel_calls=tf.data.AUTOTUNE)
    if batch_size is None:
        elements = elements.unbatch().map(plain(finish))
        if known_length:
            elements = elements.apply(tf.data.experimental.assert_cardinality(records.cardinality()))
    return elements.prefetch(tf.data.AUTOTUNE)


def _is_raw(field: Field) -> bool:
    return field.is_array and list_kind(field) == "bytes_list"


def _specs(name: str, field: Field) -> dict[str, Any]:
    stored = _STORED[list_kind(field)]
    if None in field.shape:
        specs = {name: tf.io.FixedLenFeature([], stored, b"") if _is_raw(field) else tf.io.RaggedFeature(stored)}
        if len(field.shape) > 1:
            specs[name + SHAPE] = tf.io.FixedLenFeature([len(field.shape)], tf.int64, [n or 0 for n in field.shape])
        return specs
    default: Any = None
    if field.nullable and not field.is_array:
        default = "null" if field.dtype == "json" else ""
    elif field.nullable:
        default = blank(field).tobytes() if _is_raw(field) else blank(field).astype(stored.as_numpy_dtype)
    return {name: tf.io.FixedLenFeature([] if _is_raw(field) else field.shape, stored, default)}


def _parts(name: str, field: Field, parsed: Mapping[str, Any]) -> list[tf.Tensor]:
    """What `Carrier` takes: the elements, and for a ragged field each record's shape."""
    value = parsed[name]
    dtype = Carrier(field).dtypes[0]
    if None not in field.shape:
        if not _is_raw(field):
            return [value if value.dtype == dtype else tf.cast(value, dtype)]
        return [tf.reshape(_decode_raw(value, dtype), [tf.size(value), *field.shape])]
    if _is_raw(field):
        flat = _decode_raw(tf.strings.reduce_join(value), dtype)
        lengths = tf.cast(tf.strings.length(value), tf.int64) // dtype.size
    else:
        flat = tf.cast(value.values, dtype) if field.is_array else value.values
        lengths = value.row_lengths()
    return [flat, parsed[name + SHAPE] if len(field.shape) > 1 else tf.cast(lengths, tf.int64)[:, None]]


def _decode_raw(data: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    # decode_raw lacks some dtypes, but has an integer of each width.
    integer = (tf.uint8, tf.int16, tf.int32, tf.int64)[int(math.log2(dtype.size))]
    return tf.bitcast(tf.io.decode_raw(data, integer), dtype)
