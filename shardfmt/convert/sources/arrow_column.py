"""An Arrow array as the columns that `pack` takes."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardfmt.convert.settings import PackSettings
from shardfmt.convert.sources.python_column import PythonColumn, from_bytes
from shardfmt.convert.sources.source import InputColumn
from shardfmt.errors import InputError, quote
from shardfmt.format.field import Field
from shardfmt.write.infer import Guess, of_array

_is = pa.types


class ArrowColumn:
    """`meaning` is what Hugging Face's features say that it is: "image", "label" or `None`."""

    def __init__(self, array: Any, meaning: str | None = None) -> None:
        if meaning == "label" and _is.is_signed_integer(array.type):  # In Hugging Face data, -1 is a missing label.
            array = pc.if_else(pc.less(array, 0), None, array)
        self._array, self._meaning = array, meaning

    def _numbers(self) -> tuple[Any, tuple[int | None, ...], Any] | None:
        """If each value is a full array of numbers: all their elements, their shape, and each one's length."""
        array = self._array.drop_null()
        shape: list[int | None] = []
        lengths = None
        while _is_list(array.type):
            counts = np.asarray(pc.list_value_length(array))
            is_even = len(counts) and counts.min() == counts.max()
            if shape and len(counts) and not is_even:
                return None
            shape.append(int(counts[0]) if is_even else getattr(array.type, "list_size", None))
            lengths = counts if lengths is None else lengths
            if (array := array.flatten()).null_count:
                return None
        kind = array.type
        if _is.is_integer(kind) or _is.is_floating(kind) or _is.is_boolean(kind) or _is_time(kind):
            return array.to_numpy(zero_copy_only=False), tuple(shape), lengths
        return None

    def guess(self) -> Guess:
        array = self._array
        nullable = array.null_count > 0
        if self._meaning == "image":
            return Guess("image", (), nullable)
        if numbers := self._numbers():
            elements, shape, _ = numbers
            guess = of_array(elements, shape, nullable)
            return guess._replace(dtype=None, shape=shape[:1]) if shape[1:] and not elements.size else guess
        if _is.is_string(array.type) or _is.is_large_string(array.type):
            return Guess("str", (), nullable)
        return PythonColumn(array.to_pylist(), encoded=True).guess()

    def values(self, field: Field) -> Any:
        array = self._array
        if self._meaning == "image" and _is.is_struct(array.type):
            return [image and (image.get("bytes") or image.get("path")) for image in array.to_pylist()]
        if not field.is_array or not (numbers := self._numbers()):
            if _is.is_string(array.type):
                return array.to_numpy(zero_copy_only=False).tolist()  # Several times as fast.
            return [from_bytes(value, field) if isinstance(value, bytes) else value for value in array.to_pylist()]
        elements, shape, lengths = numbers
        inner = [n or 0 for n in shape[1:]] if elements.size else [n or 0 for n in field.shape[1:]]
        if not shape:
            rows = elements
        elif shape[0]:
            rows = elements.reshape(len(lengths), shape[0], *inner)
        else:
            rows = np.split(elements.reshape(int(lengths.sum()), *inner), np.cumsum(lengths)[:-1])
            if None in field.shape[1:]:  # An empty value must not take its other axes from its neighbours.
                rows = [row if len(row) else [] for row in rows]
        if not array.null_count:
            return rows[: len(array)]
        present = iter(rows)
        return [next(present) if is_valid else None for is_valid in array.is_valid().to_pylist()]


def _is_list(kind: Any) -> bool:
    return bool(_is.is_list(kind) or _is.is_large_list(kind) or _is.is_fixed_size_list(kind))


def _is_time(kind: Any) -> bool:
    return bool(_is.is_timestamp(kind) or _is.is_date(kind))


def _storable(array: Any, name: str, options: PackSettings) -> Any:
    """`array` in a type that a field can hold."""
    array = array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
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
        if kind.extension_name == "pandas.period":
            options.note(f"field {quote(name)}: periods are stored as their count from 1970")
        return array.storage
    if _is.is_dictionary(kind):
        return array.dictionary_decode()
    if _is.is_duration(kind):
        options.note(f"field {quote(name)}: durations are stored as whole numbers of {kind.unit}")
        return array.cast(pa.int64())
    if _is.is_decimal(kind) or _is.is_time(kind):  # As text, no digit is lost.
        wanted = options.types.get(name)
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
    array, feature = _storable(array, name, options), inner_feature(feature)
    kind, declared = array.type, options.types.get(name)
    is_whole = declared or name in (options.fields or ())
    meaning = {"Image": "image", "ClassLabel": "label"}.get(str(feature.get("_type")))
    if _is.is_struct(kind) and (meaning == "image" or (declared and declared.meaning == "image")):
        yield name, ArrowColumn(array, "image")
    elif _is.is_struct(kind) and not is_whole:
        for member, values in zip(kind, array.flatten(), strict=True):
            yield from arrow_columns(f"{name}.{member.name}", values, feature.get(member.name), options)
    elif _is_list(kind) and _is.is_struct(kind.value_type) and not is_whole:
        offsets = pa.array(np.cumsum([0, *pc.list_value_length(array).fill_null(0).to_pylist()]))
        for member, values in zip(kind.value_type, array.flatten().flatten(), strict=True):
            lists = pa.LargeListArray.from_arrays(offsets, values, mask=array.is_null())
            yield from arrow_columns(f"{name}.{member.name}", lists, feature.get(member.name), options)
    else:
        yield name, ArrowColumn(array, meaning if meaning == "label" else None)
