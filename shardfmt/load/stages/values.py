"""Giving values another dtype without changing one in silence."""

from typing import Any

import numpy as np

from shardfmt.errors import UsageError, quote
from shardfmt.format.field import Field


def cast_exactly(name: str, values: Any, dtype: np.dtype[Any]) -> Any:
    """An array, or a list of them. A float is rounded to a narrower float. Any other change of a value is refused."""
    if isinstance(values, list):
        return [value if value is None else cast_exactly(name, value, dtype) for value in values]
    source = values.dtype
    if source == dtype or (source.kind != "M" and np.can_cast(source, dtype) and source.itemsize < dtype.itemsize):
        return values.astype(dtype, copy=False)
    with np.errstate(all="ignore"):
        try:
            result = values.astype(dtype)
        except OverflowError:  # From NumPy 2.5, for times.
            raise UsageError(f"Field {quote(name)}: a cast to {dtype.name} would turn a time into another.") from None
        is_to_float = dtype.kind in "fV"
        if is_to_float and source.kind in "fV":
            is_changed = np.isinf(result) & np.isfinite(values)
        elif is_to_float or "M" in (source.kind, dtype.kind):
            is_changed = (result.astype(source) != values) & (values == values)
        else:
            is_changed = result != values
    if is_changed.any():
        before = values[is_changed][0]
        after = result[is_changed][0]
        raise UsageError(f"Field {quote(name)}: a cast to {dtype.name} would turn {before} into {after}.")
    return result


def as_value_of(name: str, field: Field, value: Any, option: str) -> Any:
    """The `value` that the user gave in `option`, as a value of `field`."""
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
        array = cast_exactly(name, given.reshape(-1), field.numpy_dtype).reshape(given.shape)
        if field.placement == "heap" and array.ndim != len(field.shape):
            raise ValueError
        shape = [array.shape[axis] if size is None else size for axis, size in enumerate(field.shape)]
        return np.broadcast_to(array, shape).copy()
    except (ValueError, TypeError):
        raise UsageError(f"{option}: {value!r:.60} is not a value for field {quote(name)}, which is {field}.") from None
