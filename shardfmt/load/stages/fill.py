"""Replacing missing values."""

from collections.abc import Collection
from typing import Any

import numpy as np

from shardfmt.errors import UsageError, quote
from shardfmt.format.field import Field
from shardfmt.load.stages.cast import cast
from shardfmt.load.stages.stage import Batch, Work
from shardfmt.read.columns import BLANK, PRESENT, Column, companion, filled, shows_missing


class Fill:
    """For one nullable field. Unless `fills` has a value for it, `flags` names its `__present` array.

    `marker` stands for a missing class number: it is no class. `is_evident` says whether a missing value can be told
    from any other without that array.
    """

    def __init__(
        self, name: str, field: Field, marker: int | None, fills: dict[str, Any], taken: Collection[str]
    ) -> None:
        self._name = name
        self._field = field
        self._filler = BLANK
        self.flags = None if name in fills else companion(name, PRESENT, taken)
        self.is_evident = shows_missing(field)
        if name in fills:
            self._filler = filler(name, field, fills[name], "fill")
        elif marker is not None and None not in field.shape:
            try:
                self._filler = filler(name, field, marker, "fill")
            except UsageError:
                raise UsageError(
                    f"Field {quote(name)} can be missing, which is delivered as {marker}, and {field.dtype} cannot "
                    "hold that. Cast it to a wider or signed type, or give it a value with fill=."
                ) from None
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
