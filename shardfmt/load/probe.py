"""The types of a batch, for a framework that must know them before the first one."""

from typing import Any

import numpy as np

from shardfmt.errors import UsageError
from shardfmt.format.field import Field
from shardfmt.load.batch import Batcher
from shardfmt.load.options import LoaderSettings
from shardfmt.load.plan import Job, Plan
from shardfmt.load.stages.pad import LENGTH

_PROBES = 32


def batch_types(batcher: Batcher, options: LoaderSettings, plan: Plan) -> dict[str, Field]:
    """The type of one record's share of each entry. What a transform makes is found by trying it on a few records."""
    types = dict(batcher.records.types)
    if options.transform is not None:
        if not (size := len(batcher.view)):
            raise UsageError("The data set is empty, so there is no record to learn the transform's types from.")
        numbers = np.unique(np.linspace(0, size - 1, _PROBES).astype(np.int64))
        batch, _ = batcher.unpadded(Job(plan, 0, 1, numbers, np.full_like(numbers, plan.epoch)))
        types = {name: _type(values, types.get(name)) for name, values in batch.items()}
    for name, padding in batcher.pads.items():
        if name not in types:
            raise UsageError(f"pad: the transform gave nothing named {name!r}.")
        types[name], types[name + LENGTH] = padding.types(types[name])
    return types


def _type(values: Any, stored: Field | None) -> Field:
    if isinstance(values, np.ndarray):
        return Field(values.dtype.name, values.shape[1:])
    if all(isinstance(value, np.ndarray) for value in values):
        sizes = [set(axis) for axis in zip(*(value.shape for value in values), strict=False)]
        before = (
            stored.shape
            if stored and len(stored.shape) == len(sizes) and None in stored.shape
            else (None, *[0] * len(sizes))
        )
        shape = tuple(
            min(size) if len(size) == 1 and n is not None else None for size, n in zip(sizes, before, strict=False)
        )
        return Field(values[0].dtype.name, shape)
    if stored and stored.dtype == "json":
        return stored
    for shorthand, kind in (("str", str), ("bytes", bytes)):
        if all(isinstance(value, kind) for value in values):
            return Field(shorthand)
        if all(isinstance(value, list) and all(isinstance(item, kind) for item in value) for value in values):
            return stored if stored and not stored.is_array and stored.shape else Field(shorthand, (None,))
    return Field("json")
