"""Cutting long values down to a length."""

import dataclasses
import math
from typing import Any

import numpy as np

from shardfmt import kernel
from shardfmt.errors import UsageError, quote, whole
from shardfmt.format.field import Field
from shardfmt.load.stages.axes import Axes
from shardfmt.load.stages.stage import Batch, Work
from shardfmt.read.ragged import Ragged, listed
from shardfmt.storage import buffers


class Truncate:
    """For one field. `option` is the greatest length, or one for each * axis. With no * axis, the first is cut."""

    def __init__(self, name: str, axes: Axes, option: Any) -> None:
        self._name, self._axes = name, axes
        lengths = option if isinstance(option, tuple | list) and option else [option]
        self.lengths = [whole(f"truncate: the length of field {quote(name)}", length, 0) for length in lengths]

    def type(self, field: Field) -> Field:
        """Of a value after it is cut."""
        if not field.is_array or not field.shape or len(self.lengths) != max(1, field.shape.count(None)):
            raise self._refusal(f"is {field}")
        if None in field.shape:
            return field
        return dataclasses.replace(field, shape=(min(field.shape[0] or 0, self.lengths[0]), *field.shape[1:]))

    def __call__(self, batch: Batch, work: Work) -> Batch:
        values = batch.get(self._name, [None])
        if isinstance(values, Ragged) and values.field.is_array and values.is_stack:
            batch[self._name] = self._in_buffer(values)
            return batch
        rows = listed(values)
        if not all(isinstance(row, np.ndarray) and row.ndim == rows[0].ndim > 0 for row in rows):
            raise self._refusal("is not an array with the same number of axes in every record")
        if len(axes := self._axes.varying(self._name, [row.shape for row in rows])) != len(self.lengths):
            raise self._refusal(f"has {len(axes)} such axes")
        most = dict(zip(axes, self.lengths, strict=True))
        kept = tuple(slice(most.get(axis)) for axis in range(rows[0].ndim))
        is_stack = isinstance(rows, np.ndarray)
        batch[self._name] = rows[(slice(None), *kept)].copy() if is_stack else [row[kept].copy() for row in rows]
        return batch

    def _in_buffer(self, values: Ragged) -> Ragged:
        if values.axes.max() <= self.lengths[0]:
            return values
        inner: Any = values.field.shape[1:]
        axes = np.minimum(values.axes, self.lengths[0])
        sizes = axes[:, 0] * (math.prod(inner) * values.field.numpy_dtype.itemsize)
        offsets, zeros = np.concatenate([[0], sizes.cumsum()]), np.zeros_like(sizes)
        data, slots = buffers.empty(int(offsets[-1])), np.stack([values.offsets[:-1], sizes, zeros], axis=1)
        kernel.gather_values([values.data.data], zeros, False, ((slots, offsets, data),))
        return Ragged(values.field, data, offsets, axes)

    def _refusal(self, found: str) -> UsageError:
        return UsageError(
            f"truncate takes arrays of numbers, and one length for each * axis; field {quote(self._name)} {found}."
        )
