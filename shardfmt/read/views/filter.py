"""The view of `Dataset.filter`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardfmt.errors import UsageError
from shardfmt.format.foreign import to_column
from shardfmt.read.view import View
from shardfmt.read.views.select import Selected


class Filtered(Selected):
    """The records whose bit is set. It pickles as those bits."""

    leaves_gaps = True

    def __init__(self, base: View, bits: NDArray[np.uint8]) -> None:
        super().__init__(base, np.flatnonzero(np.unpackbits(bits)))
        self._bits = bits

    def __reduce__(self) -> tuple[Any, ...]:
        return Filtered, (self.base, self._bits)


def as_mask(given: Any, size: int) -> NDArray[np.bool_]:
    """One boolean for each of `size` records. A missing value counts as false."""
    values = given if isinstance(given, np.ma.MaskedArray) else to_column(given)
    mask = np.ma.filled(np.array([value or False for value in values]) if isinstance(values, list) else values, False)
    if mask.shape != (size,) or (size and mask.dtype != bool):
        hint = " For record numbers, use select." if mask.dtype.kind in "iu" else ""
        raise UsageError(
            f"filter needs True or False for each of {size:,} records, found {mask.dtype}{list(mask.shape)}.{hint}"
        )
    return mask.astype(bool, copy=False)
