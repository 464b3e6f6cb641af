"""Making a field whose size varies into one dense array, with the lengths beside it."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardfmt import kernel
from shardfmt.errors import UsageError, quote
from shardfmt.format.field import Field
from shardfmt.load.stages.fill import filler
from shardfmt.load.stages.stage import Batch, Work
from shardfmt.read.ragged import Ragged, listed
from shardfmt.storage import buffers

LENGTH = "__length"


class Pad:
    """For one field. `option` is the value to pad with, or that and a length for each * axis."""

    def __init__(self, name: str, field: Field | None, option: Any) -> None:
        self._name, self._field = name, field  # The type before any transform, if the field has one.
        self._fillers: dict[np.dtype[Any], NDArray[Any]] = {}
        self._value, *self._lengths = option if isinstance(option, tuple | list) and option else [option]
        if not all(isinstance(n, int) and n >= 0 for n in self._lengths):
            raise UsageError(f"pad: field {quote(name)} takes a value, or (value, length); found {option!r}.")

    def types(self, field: Field) -> tuple[Field, Field]:
        """Of a padded value, whose axes may still vary from batch to batch, and of its length."""
        varying = field.shape.count(None)
        if not field.is_array or not varying or len(self._lengths) not in (0, varying):
            raise UsageError(
                f"pad: field {quote(self._name)} is {field}. Only numbers with a * axis are padded, "
                "to one length for each such axis."
            )
        filler(self._name, Field(field.dtype), self._value, "pad")
        lengths = iter(self._lengths or [None] * varying)
        shape = tuple(next(lengths) if n is None else n for n in field.shape)
        return Field(field.dtype, shape), Field("int64", (varying,) if varying > 1 else ())

    def __call__(self, batch: Batch, work: Work) -> Batch:
        values = batch.get(self._name, [None])
        if isinstance(values, Ragged) and values.is_stack:
            batch[self._name], batch[self._name + LENGTH] = self._from_buffer(values)
        elif isinstance((values := listed(values))[0], np.ndarray):
            batch[self._name], batch[self._name + LENGTH] = self._from_arrays(values)
        else:
            raise UsageError(f"pad: the transform must give {self._name!r} as an array, or a list of numbers.")
        return batch

    def _from_buffer(self, values: Ragged) -> tuple[NDArray[Any], NDArray[np.int64]]:
        lengths, dtype = values.axes[:, 0].copy(), values.field.numpy_dtype
        shape: Any = (len(values), self._width(int(lengths.max()), 0), *values.field.shape[1:])
        out = buffers.empty(math.prod(shape) * dtype.itemsize)
        kernel.pad(values.data, values.offsets, self._filler(dtype).tobytes(), out)
        return np.ndarray(shape, dtype, out), lengths

    def _from_arrays(self, values: Sequence[NDArray[Any]]) -> tuple[NDArray[Any], NDArray[np.int64]]:
        """A field that a transform made is padded along its first axis."""
        first, field = next((value for value in values if value.size), values[0]), self._field
        if not first.ndim or any(value.ndim != first.ndim for value in values):
            raise UsageError(f"pad: the values of {quote(self._name)} need the same number of axes, and at least one.")
        dtype = np.result_type(first.dtype, *{value.dtype for value in values if value.size})
        if field is None or len(field.shape) != first.ndim or None not in field.shape:
            field = Field(first.dtype.name, (None, *first.shape[1:]))
        axes = [axis for axis, n in enumerate(field.shape) if n is None]
        shapes = np.array([value.shape for value in values], np.int64)
        shape = shapes.max(axis=0).tolist()
        for place, axis in enumerate(axes):
            shape[axis] = self._width(shape[axis], place)
        dense = np.full((len(values), *shape), self._filler(dtype))
        for row, value in zip(dense, values, strict=True):
            row[tuple(map(slice, value.shape))] = value
        return dense, shapes[:, axes[0] if len(axes) == 1 else axes].copy()

    def _width(self, longest: int, place: int) -> int:
        """The length to pad to, for the * axis that is number `place` among them."""
        width: int = self._lengths[place] if place < len(self._lengths) else longest
        if longest > width:
            raise UsageError(
                f"pad: a value of field {quote(self._name)} has length {longest:,}, more than the fixed "
                f"{width:,}. Pad to a greater length, or cut the values in a transform."
            )
        return width

    def _filler(self, dtype: np.dtype[Any]) -> NDArray[Any]:
        if dtype not in self._fillers:
            self._fillers[dtype] = filler(self._name, Field(dtype.name), self._value, "pad")
        return self._fillers[dtype]
