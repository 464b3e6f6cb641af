"""The option `cast`."""

import dataclasses
from contextlib import suppress
from typing import Any

import numpy as np

from shardfmt.errors import SchemaError, UsageError, quote
from shardfmt.format.field import Field
from shardfmt.load.stages.fill import fill_values, step_flags
from shardfmt.load.stages.stage import Batch, BatchContext, Schema, Setup, Stage
from shardfmt.load.stages.tokens import INPUT_IDS
from shardfmt.load.stages.values import cast_exactly
from shardfmt.read.ragged import Ragged

_NO_EMBEDDING_TAKES = ("int8", "int16", "uint8", "uint16", "uint32")


class Cast(Stage):
    """Padded `input_ids` go into an embedding, so they are widened unasked."""

    def __init__(self, setup: Setup) -> None:
        dtypes = dict(setup.options.cast or {})
        for name in dtypes.keys() - setup.images.keys():  # Crops are no fields.
            setup.reader.field(name)
        dtypes = {name: dtype for name, dtype in dtypes.items() if name in setup.types}  # The others are in a matrix.
        if setup.options.normalizes_after_transform:  # `Normalize` casts the images.
            dtypes = {name: dtype for name, dtype in dtypes.items() if name not in setup.images}
        tokens = setup.types.get(INPUT_IDS)
        if tokens and tokens.dtype in _NO_EMBEDDING_TAKES and INPUT_IDS in (setup.options.pad or ()):
            dtypes.setdefault(INPUT_IDS, "int64")
        self._types = {name: cast_type(name, setup.types[name], dtype) for name, dtype in dtypes.items()}
        self.is_needed = bool(self._types)
        # The missing steps of a window are NaN, which no integer holds. `Fill` will replace them anyway.
        filled = fill_values(setup.reader, setup.options)
        self._flags_of_filled = {name: flags for name, flags in step_flags(setup.reader).items() if name in filled}

    def types_after(self, types: Schema) -> Schema:
        return types | self._types

    def __call__(self, batch: Batch, context: BatchContext) -> Batch:
        for name, field in self._types.items():
            values = batch[name]
            dtype = field.numpy_dtype
            if isinstance(values, Ragged):
                data = cast_exactly(name, values.elements, dtype).view(np.uint8)
                batch[name] = Ragged(field, data, values.bounds * dtype.itemsize, values.axes)
                continue
            if name in self._flags_of_filled:
                values[~batch[self._flags_of_filled[name]]] = 0
            batch[name] = cast_exactly(name, values, dtype)
        return batch


def cast_type(name: str, field: Field, dtype: Any) -> Field:
    """`dtype` is a name, or a dtype of NumPy, PyTorch or TensorFlow."""
    spelled = np.dtype(dtype).name if isinstance(dtype, type) else getattr(dtype, "name", None) or str(dtype)
    with suppress(SchemaError):
        result = dataclasses.replace(field, dtype=spelled.removeprefix("torch."), meaning=None)
        if field.is_array and result.is_array:
            return result
    raise UsageError(f"Field {quote(name)} is {field}, which cannot be cast to {spelled}.")
