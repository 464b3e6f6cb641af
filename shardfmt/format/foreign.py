"""Other libraries' arrays as NumPy's, where `np.asarray` would fail or lose something. None of them is imported."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardfmt.format.field import Field


def to_numpy(value: Any) -> NDArray[Any]:
    """`np.asarray`, also for a PyTorch tensor that is bfloat16, has a gradient or lies on a GPU."""
    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.Tensor):
        value = value.detach().cpu()
        if value.dtype == torch.bfloat16:
            return np.asarray(value.view(torch.int16)).view(Field("bfloat16").numpy_dtype)
    return np.asarray(value)


def to_column(values: Any) -> NDArray[Any] | list[Any]:
    """A column that keeps its nulls: NumPy would turn a pandas or Arrow column of integers with nulls into floats."""
    if getattr(values, "null_count", 0) and hasattr(values, "to_pylist"):
        return list(values.to_pylist())
    is_pandas = hasattr(values, "isna") and getattr(values, "ndim", 0) == 1
    # In a plain float column, NaN is a value.
    if is_pandas and (values.dtype == object or not isinstance(values.dtype, np.dtype)):
        nulls = np.asarray(values.isna())
        dtype = getattr(values.dtype, "numpy_dtype", np.dtype(object))
        if nulls.any() and dtype.kind in "biuf":
            return np.ma.MaskedArray(values.to_numpy(dtype, na_value=dtype.type(0)), nulls)
        if nulls.any():
            return [None if null else value for null, value in zip(nulls, values, strict=True)]
    return to_numpy(values)
