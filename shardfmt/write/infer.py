"""The type that a value suggests, and the type that would hold two kinds of value."""

import dataclasses
from typing import Any

import numpy as np

from shardfmt.errors import SchemaError
from shardfmt.format.field import Field
from shardfmt.write.numbers import Misfit, as_array, describe

BYTES = (bytes, bytearray, memoryview)


def infer(value: Any) -> Field:
    """The narrowest kind of field for `value`; an array keeps its dtype and shape. Raises `Misfit`."""
    if isinstance(value, np.ndarray) and value.dtype.kind in "USOT" and value.size:
        value = value.tolist()
    for dtype, kinds in (("str", str), ("bytes", BYTES)):
        if isinstance(value, kinds):
            return Field(dtype)
        if isinstance(value, list | tuple) and value and all(isinstance(item, kinds) for item in value):
            return Field(dtype, (None,))
    try:
        array = as_array(value)
        return Field(array.dtype.name, array.shape)
    except (Misfit, SchemaError):
        if isinstance(value, dict | list | tuple):
            return Field("json")
        raise Misfit(f"no type holds {describe(value)}") from None


def widen(field: Field, value: Any) -> Field | None:
    """A type that holds `value` as well as what `field` holds, or `None` if there is none."""
    if value is None:
        return None if field.nullable else dataclasses.replace(field, nullable=True)
    try:
        other = infer(value)
        if field.meaning and other.dtype in ("str", "int64"):
            other = dataclasses.replace(other, dtype=field.dtype)
        if 0 in other.shape and isinstance(value, list | tuple):  # An empty list says nothing of its items.
            other = Field(field.dtype, (0, *field.shape[1:]))
        if len(field.shape) != len(other.shape):
            return None
        shape = tuple(a if a == b else None for a, b in zip(field.shape, other.shape, strict=True))
        dtype = field.dtype
        if other.dtype != dtype:
            if not (field.is_array and other.is_array):
                return None
            dtype = np.promote_types(field.numpy_dtype, other.numpy_dtype).name
        wider = dataclasses.replace(field, dtype=dtype, shape=shape)
    except (Misfit, SchemaError, TypeError):
        return None
    return None if wider == field else wider
