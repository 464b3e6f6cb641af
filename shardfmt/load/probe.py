"""The types of a batch, for a framework that must know them before the first one."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from shardfmt.errors import UsageError, quote
from shardfmt.format.field import Field
from shardfmt.load.batch import Batcher
from shardfmt.load.options import LoaderSettings
from shardfmt.load.plan import Job, Plan
from shardfmt.load.stages.axes import Axes
from shardfmt.load.stages.stage import Batch, Schema
from shardfmt.read.ragged import listed
from shardfmt.storage.shards import Numbers

_BATCHES = 4  # That a `batch_transform` is tried on, if the size of a batch can vary.


def batch_types(batcher: Batcher, options: LoaderSettings, plan: Plan) -> Schema:
    """The type of one record's share of each entry. What a transform makes is found by trying it on a few records.

    It also brings `batcher.dense` up to date with what a `batch_transform` makes.
    """
    types, sizing = batcher.records.types, batcher.sizing
    if options.transform is None and batcher.batch_transform is None:
        return sizing.padded_types(sizing.truncated_types(types))
    if not len(numbers := batcher.records.sample()):
        raise UsageError("The data set is empty, so there is no record to learn the transform's types from.")

    def job(chosen: Numbers) -> Job:
        return Job(plan, 0, 1, chosen, np.full_like(chosen, plan.epoch))

    if options.transform is None:
        types = sizing.truncated_types(types)
    else:
        batch, _ = batcher.unpadded(job(numbers))
        types = {name: _type(name, listed(values), batcher.axes) for name, values in batch.items()}
    types = sizing.padded_types(types)
    if batcher.batch_transform is None:
        return types
    # Batches that each repeat one record differ the most in size.
    may_vary = any(None in field.shape for field in types.values())
    shares = [numbers, *(numbers[:: -(-len(numbers) // _BATCHES), None] if may_vary else ())]
    examples = []
    for share in shares:
        before = sizing.pad(*batcher.unpadded(job(np.resize(share, options.batch_size))))
        examples.append(({n: getattr(v, "shape", None) for n, v in before.items()}, batcher.batch_transform(before, 0)))
    batcher.dense = {name for name, values in examples[0][1].items() if isinstance(values, np.ndarray)}
    return {name: _made_type(name, examples, types, options.batch_size) for name in examples[0][1]}


def _made_type(name: str, examples: Sequence[tuple[Batch, Batch]], before: Schema, rows: int) -> Field:
    """Of an entry that a `batch_transform` gave. Each example is the shapes that it was given, and its result."""
    made = [batch[name] for _, batch in examples]
    if any(getattr(values, "ndim", 1) == 0 or len(values) != rows for values in made):
        raise UsageError(f"batch_transform: in TensorFlow, {quote(name)} needs one row for each record of the batch.")
    if isinstance(made[0], list):
        return _type(name, [value for values in made for value in values], Axes(before))
    if name in before and all(shapes[name] == batch[name].shape for shapes, batch in examples):
        return Field(made[0].dtype.name, before[name].shape)
    return Field(made[0].dtype.name, _common_shape([values.shape[1:] for values in made], ()))


def _common_shape(shapes: Sequence[Sequence[int]], varying: Sequence[int]) -> tuple[int | None, ...]:
    sizes = [set(axis) for axis in zip(*shapes, strict=False)]
    return tuple(None if len(size) > 1 or axis in varying else min(size) for axis, size in enumerate(sizes))


def _type(name: str, values: Any, axes: Axes) -> Field:
    if isinstance(values, np.ndarray):
        return Field(values.dtype.name, values.shape[1:])
    if all(isinstance(value, np.ndarray) for value in values):
        shapes = [value.shape for value in values if value.ndim == values[0].ndim]
        return Field(values[0].dtype.name, _common_shape(shapes, axes.varying(name, shapes)))
    stored = axes.types.get(name)
    if stored and stored.dtype == "json":
        return stored
    for shorthand, kind in (("str", str), ("bytes", bytes)):
        if all(isinstance(value, kind) for value in values):
            return Field(shorthand)
        if all(isinstance(value, list) and all(isinstance(item, kind) for item in value) for value in values):
            return stored if stored and not stored.is_array and stored.shape else Field(shorthand, (None,))
    return Field("json")
