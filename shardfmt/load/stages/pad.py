"""Making a field whose size varies into one dense array, with the lengths beside it."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardfmt import kernel
from shardfmt.errors import UsageError, quote
from shardfmt.format.field import Field
from shardfmt.load.stages.axes import Axes
from shardfmt.load.stages.fill import filler
from shardfmt.load.stages.stage import Batch, Schema, Work, stacked
from shardfmt.read.ragged import Ragged, listed

LENGTH = "__length"

_MOST_ELEMENTS = 2**28  # The product of the fixed lengths of a field.


class Pad:
    """For one field. `option` is the value to pad with, or that and a length for each * axis."""

    def __init__(self, name: str, axes: Axes, option: Any, with_lengths: bool = True) -> None:
        self._name, self._axes, self._with_lengths = name, axes, with_lengths
        self._fillers: dict[np.dtype[Any], NDArray[Any]] = {}
        self.value, *self.lengths = option if isinstance(option, tuple | list) and option else [option]
        if not all(isinstance(n, int) and n >= 0 for n in self.lengths):
            raise UsageError(f"pad: field {quote(name)} takes a value, or (value, length); found {option!r}.")
        if (count := math.prod(self.lengths)) > _MOST_ELEMENTS:
            raise UsageError(
                f"pad: field {quote(name)} would have {count:,} elements; the limit is {_MOST_ELEMENTS:,}."
            )

    def types(self, field: Field | None) -> Schema:
        """Of a padded value, whose axes may still vary from batch to batch, and of its length."""
        if field is None:
            raise UsageError(f"pad: the transform gave nothing named {quote(self._name)}.")
        varying = field.shape.count(None)
        if not field.is_array or not varying or len(self.lengths) not in (0, varying):
            raise UsageError(
                f"pad: field {quote(self._name)} is {field}. Only numbers with a * axis are padded, "
                "to one length for each such axis."
            )
        filler(self._name, Field(field.dtype), self.value, "pad")
        lengths = iter(self.lengths or [None] * varying)
        shape = tuple(next(lengths) if n is None else n for n in field.shape)
        return self._named(Field(field.dtype, shape), Field("int64", (varying,) if varying > 1 else ()))

    def __call__(self, batch: Batch, work: Work) -> Batch:
        values = batch.get(self._name, [None])
        if isinstance(values, Ragged) and values.is_stack:
            return batch | self._named(*self._from_buffer(values))
        if isinstance((values := listed(values))[0], np.ndarray):
            return batch | self._named(*self._from_arrays(values))
        raise UsageError(f"pad: the transform must give {self._name!r} as an array, or a list of numbers.")

    def _named(self, padded: Any, lengths: Any) -> dict[str, Any]:
        return {self._name: padded, self._name + LENGTH: lengths} if self._with_lengths else {self._name: padded}

    def _from_buffer(self, values: Ragged) -> tuple[NDArray[Any], NDArray[np.int64]]:
        lengths, dtype = values.axes[:, 0].copy(), values.field.numpy_dtype
        shape: Any = (len(values), self._width(int(lengths.max()), 0), *values.field.shape[1:])
        out = stacked(self._name, shape, dtype, "pad")
        kernel.pad(values.data, values.offsets, self._filler(dtype).tobytes(), out.reshape(-1).view(np.uint8))
        return out, lengths

    def _from_arrays(self, values: Sequence[NDArray[Any]]) -> tuple[NDArray[Any], NDArray[np.int64]]:
        first = next((value for value in values if value.size), values[0])
        if not first.ndim or any(value.ndim != first.ndim for value in values):
            raise UsageError(f"pad: the values of {quote(self._name)} need the same number of axes, and at least one.")
        dtype = np.result_type(first.dtype, *{value.dtype for value in values if value.size})
        axes = self._axes.varying(self._name, [value.shape for value in values])
        shapes = np.array([value.shape for value in values], np.int64)
        shape = shapes.max(axis=0).tolist()
        for place, axis in enumerate(axes):
            shape[axis] = self._width(shape[axis], place)
        dense = stacked(self._name, (len(values), *shape), dtype, "pad")
        dense[:] = self._filler(dtype)
        for row, value in zip(dense, values, strict=True):
            row[tuple(map(slice, value.shape))] = value
        return dense, shapes[:, axes[0] if len(axes) == 1 else axes].copy()

    def _width(self, longest: int, place: int) -> int:
        """The length to pad to, for the * axis that is number `place` among them."""
        width: int = self.lengths[place] if place < len(self.lengths) else longest
        if longest > width:
            raise UsageError(
                f"pad: a value of field {quote(self._name)} has length {longest:,}, more than the fixed "
                f"{width:,}. Pad to a greater length, or cut the values with truncate=."
            )
        return width

    def _filler(self, dtype: np.dtype[Any]) -> NDArray[Any]:
        if dtype not in self._fillers:
            self._fillers[dtype] = filler(self._name, Field(dtype.name), self.value, "pad")
        return self._fillers[dtype]
