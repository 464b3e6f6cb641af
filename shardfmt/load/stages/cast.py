"""Casting a field to another dtype, without changing a value in silence."""

import dataclasses
from typing import Any

import numpy as np

from shardfmt.errors import SchemaError, UsageError, quote
from shardfmt.format.field import Field
from shardfmt.load.stages.stage import Batch, Work
from shardfmt.read.ragged import Ragged


class Cast:
    """For one field. `dtype` is a name, or a dtype of NumPy, PyTorch or TensorFlow. `field` is the new type."""

    def __init__(self, name: str, field: Field, dtype: Any) -> None:
        self._name, self.field = name, _cast_type(name, field, dtype)
        self._dtype = self.field.numpy_dtype

    def __call__(self, batch: Batch, work: Work) -> Batch:
        if isinstance(values := batch[self._name], Ragged):
            data = cast(self._name, values.elements, self._dtype).view(np.uint8)
            batch[self._name] = Ragged(self.field, data, values.bounds * self._dtype.itemsize, values.axes)
        else:
            batch[self._name] = cast(self._name, values, self._dtype)
        return batch


def _cast_type(name: str, field: Field, dtype: Any) -> Field:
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
