"""Carrying one entry of a batch into TensorFlow: as flat arrays out of Python, and as a tensor again in the graph."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from shardfmt import kernel
from shardfmt.errors import UsageError, quote
from shardfmt.format.field import Field, format_shape
from shardfmt.read.ragged import Ragged


class Carrier:
    """For one field. Times become int64 counts, and JSON becomes its text. A `dense` field is never ragged."""

    def __init__(self, field: Field, name: str = "", dense: bool = False) -> None:
        self._name = name
        self._field = field
        is_time = field.dtype.startswith("datetime")
        self._dtype = tf.int64 if is_time else tf.as_dtype(field.dtype) if field.is_array else tf.string
        # A ragged tensor splits every axis up to the last that varies.
        self._ragged_rank = max((axis + 1 for axis, n in enumerate(field.shape) if n is None and not dense), default=0)
        self.dtypes = [self._dtype, tf.int64] if self._ragged_rank else [self._dtype]

    def flatten(self, values: Any) -> list[NDArray[Any]]:
        """The elements, and for a ragged field each record's shape."""
        field = self._field
        if isinstance(values, Ragged):
            if field.is_array:
                return [_numbers(values.elements), values.shapes]
            values = kernel.split(values.data, values.offsets, False)  # TensorFlow's strings are bytes.
            return [np.array(values, object)]
        if field.is_array:
            self._check(values)
        if not self._ragged_rank:
            return [_numbers(values) if field.is_array else _strings(values, field)]
        if not field.is_array:
            items = [item for value in values for item in value]
            return [_strings(items, field), np.array([[len(value)] for value in values], np.int64)]
        flat = np.concatenate([value.reshape(-1) for value in values])
        return [_numbers(flat), np.array([value.shape for value in values], np.int64)]

    def _check(self, values: Any) -> None:
        """A transform can break what its first results promised, and TensorFlow would not notice."""
        shape = self._field.shape
        stacked = isinstance(values, np.ndarray)
        for dtype, found in [(values.dtype, values.shape[1:])] if stacked else {(v.dtype, v.shape) for v in values}:
            fits = len(found) == len(shape) and all(n in (None, m) for n, m in zip(shape, found, strict=True))
            if dtype != self._field.numpy_dtype or not fits:
                raise UsageError(
                    f"The transform made {quote(self._name)} {dtype.name}{format_shape(found)}, but {self._field} of "
                    "the records that the element_spec was taken from. Give it one type, or name it in pad=."
                )

    def batch(self, parts: Sequence[tf.Tensor], lead: Sequence[int | None]) -> Any:
        """The tensor or ragged tensor of a batch. `lead` is the shape of its axes before a record's."""
        shape = self._field.shape
        if not self._ragged_rank:
            parts[0].set_shape([*lead, *shape])
            return parts[0]
        (flat, shapes) = parts
        (rows,) = lead
        shapes.set_shape([rows, len(shape)])
        above = tf.math.cumprod(shapes, axis=1, exclusive=True)  # How many rows each record has along each axis.
        count = tf.reduce_sum(tf.reduce_prod(shapes[:, : self._ragged_rank], axis=1))
        result = tf.reshape(flat, [count, *shape[self._ragged_rank :]])
        for axis in reversed(range(self._ragged_rank)):
            if shape[axis] is None:
                lengths = tf.repeat(shapes[:, axis], above[:, axis]) if axis else shapes[:, 0]
                result = tf.RaggedTensor.from_row_lengths(result, lengths, validate=False)
            else:
                length = tf.constant(shape[axis], tf.int64)
                total = tf.reduce_sum(above[:, axis]) if axis or rows is None else tf.constant(rows, tf.int64)
                result = tf.RaggedTensor.from_uniform_row_length(result, length, total, validate=False)
        return result

    def rows(self, parts: Sequence[tf.Tensor]) -> Any:
        """A form of the batch that `Dataset.unbatch` can cut into records. `record` finishes each."""
        if not self._ragged_rank:
            return self.batch(parts, [None])
        flat, shapes = parts
        flat.set_shape([None])
        shapes.set_shape([None, len(self._field.shape)])
        return tf.RaggedTensor.from_row_lengths(flat, tf.reduce_prod(shapes, axis=1), validate=False), shapes

    def record(self, row: Any) -> tf.Tensor:
        """One record's value, always as a dense tensor."""
        return tf.ensure_shape(tf.reshape(*row), self._field.shape) if self._ragged_rank else row


def _numbers(array: NDArray[Any]) -> NDArray[Any]:
    return array.view(np.int64) if array.dtype.kind == "M" else array


def _strings(values: Sequence[Any], field: Field) -> NDArray[np.object_]:
    if field.dtype == "json":
        values = [json.dumps(value, ensure_ascii=False, separators=(",", ":")) for value in values]
    # Objects, because NumPy's own strings drop trailing zero bytes.
    return np.array([value.encode() if isinstance(value, str) else value for value in values], object)
