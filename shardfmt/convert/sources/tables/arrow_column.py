"""An Arrow array as the columns that `pack` takes."""

import json
import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardfmt.arguments import option
from shardfmt.convert.settings import PackSettings
from shardfmt.convert.sources.bulk import flat_texts, is_text, with_nulls
from shardfmt.convert.sources.python.python_column import PythonColumn, Unreadable, from_bytes
from shardfmt.convert.sources.source import InputColumn
from shardfmt.errors import InputError, quote
from shardfmt.format.field import Field
from shardfmt.write.heap_column import Flat
from shardfmt.write.infer import Guess, of_array, of_column

# Hugging Face's other features, such as Image, Nifti and Mesh, hold a file's bytes, its path, or both.
_PLAIN_FEATURE = re.compile(r"Value|ClassLabel|Json|Translation\w*|Array\dD|Sequence|(Large)?List")

_is = pa.types


class ArrowColumn:
    """`meaning` is what Hugging Face's features say that it is: "image", "video", "file", "label" or `None`."""

    def __init__(self, array: Any, meaning: str | None = None) -> None:
        if meaning == "label" and _is.is_signed_integer(array.type):  # In Hugging Face data, -1 is a missing label.
            array = pc.if_else(pc.less(array, 0), None, array)
        self._array = array
        self._meaning = meaning

    @cached_property
    def _numbers(self) -> tuple[Any, tuple[int | None, ...], Any] | None:
        """If each value is a full array of numbers: all their elements, their shape, and each one's length."""
        array = self._array.drop_null() if self._array.null_count else self._array
        shape: list[int | None] = []
        lengths = None
        while _is_list(array.type):
            counts = np.asarray(pc.list_value_length(array))
            is_even = len(counts) and counts.min() == counts.max()
            if shape and len(counts) and not is_even:
                return None
            shape.append(int(counts[0]) if is_even else getattr(array.type, "list_size", None))
            lengths = counts if lengths is None else lengths
            array = array.flatten()
            if array.null_count:
                return None
        kind = array.type
        if _is.is_integer(kind) or _is.is_floating(kind) or _is.is_boolean(kind) or _is_time(kind):
            return array.to_numpy(zero_copy_only=False), tuple(shape), lengths
        return None

    def guess(self) -> Guess:
        array = self._array
        nullable = array.null_count > 0
        if self._meaning in ("image", "video"):
            return Guess(self._meaning, (None,) if _is_list(array.type) else (), nullable)
        if self._meaning == "file":
            return of_column([None if value is None else _as_bytes(value) for value in self.values(Field("bytes"))])
        if numbers := self._numbers:
            elements, shape, _ = numbers
            guess = of_array(elements, shape, nullable)
            return guess._replace(dtype=None, shape=shape[:1]) if shape[1:] and not elements.size else guess
        if is_text(array):
            return Guess("str", (), nullable)
        return PythonColumn(array.to_pylist(), encoded=True).guess()

    def values(self, field: Field) -> Any:
        array = self._array
        if self._meaning in ("image", "video", "file"):
            return [_file(value) for value in array.to_pylist()]
        if is_text(array) and not field.shape and (field.dtype == "str" or field.meaning == "label"):
            return flat_texts(array)
        if not field.is_array or not (numbers := self._numbers):
            return [from_bytes(value, field) if isinstance(value, bytes) else value for value in array.to_pylist()]
        elements, shape, lengths = numbers
        inner = [n or 0 for n in shape[1:]] if elements.size else [n or 0 for n in field.shape[1:]]
        present = np.asarray(array.is_valid()) if array.null_count else None
        if shape and field.shape == (None, *inner):
            counts = lengths if present is None else np.asarray(pc.list_value_length(array).fill_null(0))
            offsets = np.concatenate([[0], counts.cumsum(dtype=np.int64)])
            return Flat("array", elements.reshape(int(offsets[-1]), *inner), offsets, present)
        if not shape:
            return elements if present is None else with_nulls(elements, ~present)
        if shape[0]:
            rows = elements.reshape(len(lengths), shape[0], *inner)
        else:
            rows = np.split(elements.reshape(int(lengths.sum()), *inner), np.cumsum(lengths)[:-1])
            if None in field.shape[1:]:  # An empty value must not take its other axes from its neighbours.
                rows = [row if len(row) else [] for row in rows]
        if present is None:
            return rows[: len(array)]
        each = iter(rows)
        return [next(each) if is_valid else None for is_valid in present.tolist()]


class JsonColumn(NamedTuple):
    """Values that the input declares to be JSON, whatever they look like."""

    items: list[Any]

    def guess(self) -> Guess:
        return Guess("json", (), any(item is None for item in self.items))

    def values(self, field: Field) -> Any:
        return self.items


def _parsed(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_parsed, value))
    try:
        return None if value is None else json.loads(value)
    except (ValueError, RecursionError):
        return Unreadable("its text is not JSON")


def may_hold_files(feature: Any) -> bool:
    kind = feature.get("_type") if isinstance(feature, dict) else None
    return isinstance(kind, str) and not _PLAIN_FEATURE.fullmatch(kind)


def _file(value: Any) -> Any:
    """The bytes of a Hugging Face media value, or else the path to read them from."""
    return (
        [_file(item) for item in value]
        if isinstance(value, list)
        else value and (value.get("bytes") or value.get("path"))
    )


def _as_bytes(value: Any) -> Any:
    return [b""] * len(value) if isinstance(value, list) else b""


def _plain_layout(array: Any) -> Any:
    """`array` without views and run ends, which few of Arrow's functions take."""
    kind = array.type
    if _is.is_string_view(kind) or _is.is_binary_view(kind):
        return array.cast(pa.large_string() if _is.is_string_view(kind) else pa.large_binary())
    if _is.is_run_end_encoded(kind):
        return pc.run_end_decode(array)
    if _is.is_list_view(kind) or _is.is_large_list_view(kind) or (_is_list(kind) and "_view" in str(kind)):
        return _lists_of(_plain_layout(array.flatten()), array)
    return array


def _lists_of(values: Any, lists: Any) -> Any:
    """`values`, in lists of the lengths of `lists`."""
    offsets = np.concatenate([[0], np.asarray(pc.list_value_length(lists).fill_null(0)).cumsum(dtype=np.int64)])
    return pa.LargeListArray.from_arrays(offsets, values, mask=lists.is_null())


def _is_list(kind: Any) -> bool:
    return bool(_is.is_list(kind) or _is.is_large_list(kind) or _is.is_fixed_size_list(kind))


def _is_time(kind: Any) -> bool:
    return bool(_is.is_timestamp(kind) or _is.is_date(kind))


def _storable(array: Any, name: str, options: PackSettings) -> Any:
    """`array` in a type that a field can hold."""
    array = array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
    array = _plain_layout(array)
    kind = array.type
    if isinstance(kind, pa.FixedShapeTensorType):
        if kind.permutation not in (None, sorted(kind.permutation or ())):
            raise InputError(f"Field {quote(name)} is a tensor with permuted axes. Store it in row-major order.")
        inner = array.storage.values[array.offset * kind.storage_type.list_size :]
        for size in reversed(kind.shape[1:]):
            inner = pa.FixedSizeListArray.from_arrays(inner, size)
        return pa.FixedSizeListArray.from_arrays(
            inner[: len(array) * kind.shape[0]], kind.shape[0], mask=array.is_null()
        )
    if isinstance(kind, pa.BaseExtensionType):
        if kind.extension_name == "pandas.period" and options.wants(name) and not options.declared(name):
            raise InputError(
                f"Field {quote(name)} has periods, which no type holds. Convert them with pandas' to_timestamp, or "
                f"store their count from 1970 with {option('types', {name: 'int64'})}."
            )
        return array.storage
    if _is.is_dictionary(kind):
        values = _plain_layout(array.dictionary)
        return (values.cast(pa.large_string()) if is_text(values) else values).take(array.indices)
    if _is.is_duration(kind):
        return array.cast(pa.int64())
    if _is.is_decimal(kind) or _is.is_time(kind):  # As text, no digit is lost.
        wanted = options.declared(name)
        is_number = wanted and wanted.is_array and _is.is_decimal(kind)
        return (
            array.cast(pa.string()).cast(pa.float64() if kind.scale else pa.int64()) if is_number else array.cast("str")
        )
    return array


def inner_feature(feature: Any) -> Any:
    """What a Hugging Face feature holds, inside its lists."""
    while isinstance(feature, list) or (isinstance(feature, dict) and "_type" in feature and "feature" in feature):
        feature = feature[0] if isinstance(feature, list) else feature["feature"]
    return feature if isinstance(feature, dict) else {}


def arrow_columns(name: str, array: Any, feature: Any, options: PackSettings) -> Iterator[tuple[str, InputColumn]]:
    """A column; or for a struct or a list of structs, each member under a dotted name."""
    is_json = getattr(array.type, "extension_name", None) == "arrow.json"
    array = _storable(array, name, options)
    feature = inner_feature(feature)
    kind = array.type
    declared = options.declared(name)
    is_whole = options.keeps_whole(name)
    hub_type = feature.get("_type")
    is_declared_as_files = declared is not None and (declared.is_file or declared.meaning == "image")

    def member(key: str, values: Any) -> Iterator[tuple[str, InputColumn]]:
        if may_hold_files(feature) and key == "bytes":
            return iter([(f"{name}.{key}", ArrowColumn(array, "file"))])
        return arrow_columns(f"{name}.{key}", values, feature.get(key), options)

    if has_union(kind):  # Most of Arrow's functions fail or crash on one.
        yield name, PythonColumn(array.to_pylist())
    elif (is_json or hub_type == "Json") and (declared is None or declared.dtype == "json"):
        yield name, JsonColumn(_parsed(array.to_pylist()))
    elif _is_list(kind) and _is.is_struct(kind.value_type) and (hub_type == "Image" or is_declared_as_files):
        yield name, ArrowColumn(array, "image")
    elif _is.is_struct(kind) and (hub_type in ("Image", "Video") or is_declared_as_files):
        yield name, ArrowColumn(array, "video" if hub_type == "Video" else "image")
        if f"{name}.path" in options.named() and "path" in [each.name for each in kind]:
            yield from member("path", pc.struct_field(array, "path"))
    elif _is.is_struct(kind) and not is_whole:
        for each, values in zip(kind, array.flatten(), strict=True):
            yield from member(each.name, values)
    elif _is_list(kind) and _is.is_struct(kind.value_type) and not is_whole:
        for each, values in zip(kind.value_type, array.flatten().flatten(), strict=True):
            yield from member(each.name, _lists_of(values, array))
    else:
        yield name, ArrowColumn(array, "label" if hub_type == "ClassLabel" else None)


def has_union(kind: Any) -> bool:
    return bool(_is.is_union(kind)) or any(has_union(kind.field(place).type) for place in range(kind.num_fields))
