"""The option `pad`: making a field whose size varies into one dense array, with the lengths beside it."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardfmt import kernel
from shardfmt.arrays import Numbers
from shardfmt.errors import UsageError, quote
from shardfmt.format.field import Field
from shardfmt.load.stages.stage import Axes, Batch, BatchContext, Schema, Setup, Stage, new_stack
from shardfmt.load.stages.tokens import ATTENTION_MASK, INPUT_IDS, MODEL_INPUTS, followers, holds_tokens
from shardfmt.load.stages.values import as_value_of
from shardfmt.read.columns import companion
from shardfmt.read.ragged import Ragged, listed

LENGTH = "__length"

_MOST_ELEMENTS = 2**28  # The product of the fixed lengths of a field.


class Pad(Stage):
    """Padded `input_ids` also get an `attention_mask`, unless the batch has one."""

    needs_one_step = True

    def __init__(self, setup: Setup) -> None:
        given = setup.options.pad or {}
        self.is_needed = bool(given)
        self._padders = {name: _Padder(name, setup.axes, option) for name, option in given.items()}
        self._followers = {
            name: _Padder(name, setup.axes, (0, *self._padders[leader].fixed_lengths))
            for name, leader in followers(setup, given).items()
        }
        if not setup.options.transform:  # With one, only a batch shows what there is to pad.
            for name in given.keys() - setup.types.keys():
                setup.reader.field(name)
        setup.owners |= {companion(name, LENGTH, setup.types): name for name in given}
        self._masked = {prefix + ATTENTION_MASK: name for name, prefix in MODEL_INPUTS.items() if name in given}
        setup.owners |= self._masked
        setup.pad_values |= dict.fromkeys(self._masked, 0)
        # A tokenizer's output is stored narrow, but embeddings and losses take int64. `Cast` has widened `input_ids`.
        is_tokenized = "vocab_size" in setup.metadata and not setup.options.transform
        settled = (INPUT_IDS, "tokens", *(setup.options.cast or ()))
        tokens = [name for name in given if is_tokenized and holds_tokens(name) and name not in settled]
        self._widened = [name for name in tokens if "int" in setup.types[name].dtype]
        setup.pad_values |= {name: padder.value for name, padder in (self._padders | self._followers).items()}

    def types_after(self, types: Schema) -> Schema:
        padded = dict(types)
        for name, padder in self._padders.items():
            if name not in types:
                raise UsageError(f"pad: the transform gave nothing named {quote(name)}.")
            padded[name] = padder.type_after(types[name])
            varying = types[name].shape.count(None)
            padded[name + LENGTH] = Field("int64", (varying,) if varying > 1 else ())
        padded |= {name: padder.type_after(types[name]) for name, padder in self._followers.items() if name in types}
        padded |= {name: Field("int64", padded[name].shape) for name in self._widened}
        for mask, name in self._masked.items():
            if len(padded[name].shape) == 1:
                padded.setdefault(mask, Field("int64", padded[name].shape))
        return padded

    def __call__(self, batch: Batch, context: BatchContext) -> Batch:
        for name, padder in self._padders.items():
            batch[name], batch[name + LENGTH] = padder(batch.get(name, [None]))
        for name, padder in self._followers.items():
            if name in batch:
                batch[name] = padder(batch[name]).values
        for name in self._widened:
            batch[name] = batch[name].astype(np.int64, copy=False)
        for mask, name in self._masked.items():
            if mask not in batch and batch[name].ndim == 2:
                is_token = np.arange(batch[name].shape[1]) < batch[name + LENGTH][:, None]
                batch[mask] = is_token.astype(np.int64)
        return batch


class _Padded(NamedTuple):
    values: NDArray[Any]
    lengths: Numbers


class _Padder:
    """For one entry. `option` is the value to pad with, or that and a length for each * axis."""

    def __init__(self, name: str, axes: Axes, option: Any) -> None:
        self._name = name
        self._axes = axes
        self._fillers: dict[np.dtype[Any], NDArray[Any]] = {}
        self.value, *self.fixed_lengths = option if isinstance(option, tuple | list) and option else [option]
        if not all(isinstance(length, int) and length >= 0 for length in self.fixed_lengths):
            raise UsageError(f"pad: field {quote(name)} takes a value, or (value, length); found {option!r}.")
        elements = math.prod(self.fixed_lengths)
        if elements > _MOST_ELEMENTS:
            raise UsageError(
                f"pad: field {quote(name)} would have {elements:,} elements; the limit is {_MOST_ELEMENTS:,}."
            )

    def type_after(self, field: Field) -> Field:
        """Its axes may still vary from batch to batch."""
        varying = field.shape.count(None)
        if not field.is_array or not varying or len(self.fixed_lengths) not in (0, varying):
            raise UsageError(
                f"pad: field {quote(self._name)} is {field}. Only numbers with a * axis are padded, "
                "to one length for each such axis."
            )
        self._filler(field.numpy_dtype)
        lengths = iter(self.fixed_lengths or [None] * varying)
        return Field(field.dtype, tuple(next(lengths) if size is None else size for size in field.shape))

    def __call__(self, values: Any) -> _Padded:
        if isinstance(values, Ragged) and values.is_stack:
            return self._from_buffer(values)
        rows = listed(values)
        if not isinstance(rows[0], np.ndarray):
            raise UsageError(f"pad: the transform must give {self._name!r} as an array, or a list of numbers.")
        return self._from_arrays(rows)

    def _from_buffer(self, values: Ragged) -> _Padded:
        lengths = values.axes[:, 0].copy()
        dtype = values.field.numpy_dtype
        shape: Any = (len(values), self._width(int(lengths.max()), 0), *values.field.shape[1:])
        dense = new_stack(self._name, shape, dtype, "pad")
        kernel.pad(values.data, values.offsets, self._filler(dtype).tobytes(), dense.reshape(-1).view(np.uint8))
        return _Padded(dense, lengths)

    def _from_arrays(self, values: Sequence[NDArray[Any]]) -> _Padded:
        first = next((value for value in values if value.size), values[0])
        if not first.ndim or any(value.ndim != first.ndim for value in values):
            raise UsageError(f"pad: the values of {quote(self._name)} need the same number of axes, and at least one.")
        dtype = np.result_type(first.dtype, *{value.dtype for value in values if value.size})
        axes = self._axes.varying(self._name, [value.shape for value in values])
        shapes = np.array([value.shape for value in values], np.int64)
        shape = shapes.max(axis=0).tolist()
        for place, axis in enumerate(axes):
            shape[axis] = self._width(shape[axis], place)
        dense = new_stack(self._name, (len(values), *shape), dtype, "pad")
        dense[:] = self._filler(dtype)
        for row, value in zip(dense, values, strict=True):
            row[tuple(map(slice, value.shape))] = value
        return _Padded(dense, shapes[:, axes[0] if len(axes) == 1 else axes].copy())

    def _width(self, longest: int, place: int) -> int:
        """The length to pad to, for the * axis that is number `place` among them."""
        width: int = self.fixed_lengths[place] if place < len(self.fixed_lengths) else longest
        if longest > width:
            raise UsageError(
                f"pad: a value of field {quote(self._name)} has length {longest:,}, more than the fixed "
                f"{width:,}. Pad to a greater length, or cut the values with truncate=."
            )
        return width

    def _filler(self, dtype: np.dtype[Any]) -> NDArray[Any]:
        if dtype not in self._fillers:
            self._fillers[dtype] = as_value_of(self._name, Field(dtype.name), self.value, "pad")
        return self._fillers[dtype]
