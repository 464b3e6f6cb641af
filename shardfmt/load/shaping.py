"""Casting, filling, padding and stacking the values of one field."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardfmt.errors import SchemaError, UsageError, quote
from shardfmt.format.field import Field
from shardfmt.format.foreign import to_numpy

LENGTH = "__length"


def cast_type(name: str, field: Field, dtype: Any) -> Field:
    """The type of `field` once it is cast. `dtype` is a name, or a dtype of NumPy, PyTorch or TensorFlow."""
    spelled = np.dtype(dtype).name if isinstance(dtype, type) else getattr(dtype, "name", None) or str(dtype)
    try:
        if (
            field.is_array
            and (result := dataclasses.replace(field, dtype=spelled.removeprefix("torch."), meaning=None)).is_array
        ):
            return result
    except SchemaError:
        pass
    raise UsageError(f"Field {quote(name)} is {field}, which cannot be cast to {spelled}.")


def cast(name: str, values: Any, dtype: np.dtype[Any]) -> Any:
    """A float is rounded to a narrower float. Any other change of a value is refused."""
    if isinstance(values, list):
        return [value if value is None else cast(name, value, dtype) for value in values]
    source, is_float = values.dtype, dtype.kind in "fV"
    if source == dtype or (source.kind != "M" and np.can_cast(source, dtype) and source.itemsize < dtype.itemsize):
        return values.astype(dtype, copy=False)
    with np.errstate(all="ignore"):
        try:
            result = values.astype(dtype)
        except OverflowError:  # From NumPy 2.5, for times.
            raise UsageError(f"Field {quote(name)}: a cast to {dtype.name} would turn a time into another.") from None
        if is_float and source.kind in "fV":
            wrong = np.isinf(result) & np.isfinite(values)
        elif is_float or "M" in (source.kind, dtype.kind):
            wrong = (result.astype(source) != values) & (values == values)
        else:
            wrong = result != values
    if wrong.any():
        raise UsageError(
            f"Field {quote(name)}: a cast to {dtype.name} would turn {values[wrong][0]} into {result[wrong][0]}."
        )
    return result


def filler(name: str, field: Field, value: Any, option: str) -> Any:
    """The user's `value` as a value of `field`."""
    try:
        if not field.is_array:
            kind = {"str": str, "bytes": bytes, "json": object}[field.dtype]
            items = value if field.shape else [value]
            if not isinstance(items, list) or not all(isinstance(item, kind) for item in items):
                raise ValueError
            return value
        given = np.asarray(value)
        if given.dtype.kind in "USO":
            raise ValueError
        array = cast(name, given.reshape(-1), field.numpy_dtype).reshape(given.shape)
        if field.placement == "heap" and array.ndim != len(field.shape):
            raise ValueError
        shape = [array.shape[axis] if n is None else n for axis, n in enumerate(field.shape)]
        return np.broadcast_to(array, shape).copy()
    except (ValueError, TypeError):
        raise UsageError(f"{option}: {value!r:.60} is not a value for field {quote(name)}, which is {field}.") from None


class Padding:
    """Makes one ragged field dense. `option` is the value to pad with, or that and a length for each * axis."""

    def __init__(self, name: str, option: Any) -> None:
        self._name = name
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

    def apply(self, values: Sequence[NDArray[Any]], field: Field | None) -> tuple[NDArray[Any], NDArray[np.int64]]:
        """The dense stack and the lengths. A field that a transform made is padded along its first axis."""
        first = next((value for value in values if value.size), values[0])
        if not first.ndim or any(value.ndim != first.ndim for value in values):
            raise UsageError(f"pad: the values of {quote(self._name)} need the same number of axes, and at least one.")
        dtype = np.result_type(first.dtype, *{value.dtype for value in values if value.size})
        if field is None or len(field.shape) != first.ndim or None not in field.shape:
            field = Field(first.dtype.name, (None, *first.shape[1:]))
        axes = [axis for axis, n in enumerate(field.shape) if n is None]
        shapes = np.array([value.shape for value in values], np.int64)
        shape = shapes.max(axis=0)
        for axis, length in zip(axes, self._lengths, strict=False):
            if shape[axis] > length:
                raise UsageError(
                    f"pad: a value of field {quote(self._name)} has length {shape[axis]:,}, more than the fixed "
                    f"{length:,}. Pad to a greater length, or cut the values in a transform."
                )
            shape[axis] = length
        dense = np.full((len(values), *shape), filler(self._name, Field(dtype.name), self._value, "pad"))
        for row, value in zip(dense, values, strict=True):
            row[tuple(map(slice, value.shape))] = value
        return dense, shapes[:, axes[0] if len(axes) == 1 else axes].copy()


def _is_numeric(value: Any) -> bool:
    """A number, an array, or a flat list of numbers such as a tokenizer gives."""
    if isinstance(value, list):
        return all(isinstance(item, int | float | np.number) for item in value)
    return isinstance(value, int | float) or hasattr(value, "__array__")


def stack(values: list[Any], keep_list: bool) -> Any:
    """What a transform made of one field: a stack if these are numbers or arrays of one shape, else a list."""
    if not all(map(_is_numeric, values)) or (not keep_list and all(type(v) is list and not v for v in values)):
        return values
    arrays = [to_numpy(value) for value in values]
    if kinds := {array.dtype for array in arrays if array.size}:  # An empty list makes floats.
        arrays = [array if array.size else array.astype(min(kinds, key=str)) for array in arrays]
    if arrays[0].dtype.kind in "USO":
        return [array.tolist() for array in arrays]
    if keep_list or len({array.shape for array in arrays}) > 1:
        return [np.require(array, requirements=["C", "W"]) for array in arrays]
    return np.stack(arrays)
