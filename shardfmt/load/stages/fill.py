"""Replacing missing values."""

from collections.abc import Collection
from typing import Any

import numpy as np

from shardfmt.errors import UsageError, quote
from shardfmt.format.field import Field
from shardfmt.load.stages.cast import cast
from shardfmt.load.stages.stage import Batch, Work
from shardfmt.read.columns import BLANK, MISSING_LABEL, PRESENT, Column, companion, filled


class Fill:
    """For one nullable field. Unless `fills` has a value for it, `flags` names its `__present` array.

    `is_evident` says whether a missing value can be told from any other without that array, as NaN and -1 can.
    """

    def __init__(self, name: str, field: Field, is_label: bool, fills: dict[str, Any], taken: Collection[str]) -> None:
        self._name = name
        self._field = field
        self._filler = BLANK
        self.flags = None if name in fills else companion(name, PRESENT, taken)
        self.is_evident = field.placement == "record" and "float" in field.dtype
        if name in fills:
            self._filler = filler(name, field, fills[name], "fill")
        elif is_label and not field.shape:
            if field.numpy_dtype.kind in "ub":
                raise UsageError(
                    f"Field {quote(name)} can be missing, which is delivered as {MISSING_LABEL}, and {field.dtype} "
                    "cannot hold that. Cast it to a signed type, or give it a value with fill=."
                )
            self._filler = MISSING_LABEL
            self.is_evident = True

    def __call__(self, batch: Batch, work: Work) -> Batch:
        present = work.present[self._name]
        batch[self._name] = filled(Column(batch[self._name], present), self._field, self._filler)
        if self.flags:
            batch[self.flags] = present
        return batch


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
