"""Values that vary in size, kept as one buffer and offsets until a list or a padded array is needed."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardfmt import kernel
from shardfmt.format.field import Field
from shardfmt.storage import buffers


@dataclass(slots=True)
class Ragged:
    """Arrays, or single values of `str` or `bytes`. Value `i` is `data[offsets[i] : offsets[i + 1]]`.

    A missing value is empty. Slices share `data`, so the offsets need not start at 0.
    """

    field: Field
    data: NDArray[np.uint8]
    offsets: NDArray[np.int64]
    axes: NDArray[np.int64]  # For each value, the length of each axis that varies.

    def __len__(self) -> int:
        return len(self.axes)

    def __getitem__(self, rows: slice) -> "Ragged":
        start, stop, _ = rows.indices(len(self))
        return Ragged(self.field, self.data, self.offsets[start : stop + 1], self.axes[start:stop])

    @property
    def nbytes(self) -> int:
        return int(self.offsets[-1] - self.offsets[0])

    @property
    def elements(self) -> NDArray[Any]:
        """The elements of all the arrays, flat, as a view."""
        return self.data[self.offsets[0] : self.offsets[-1]].view(self.field.numpy_dtype)

    @property
    def bounds(self) -> NDArray[np.int64]:
        """Where each array starts in `elements`, and where the last ends."""
        bounds: NDArray[np.int64] = (self.offsets - self.offsets[0]) // self.field.numpy_dtype.itemsize
        return bounds

    @property
    def shapes(self) -> NDArray[np.int64]:
        """A fresh row for each array, with all its axes."""
        shapes = np.empty((len(self), len(self.field.shape)), np.int64)
        shapes[:] = [n or 0 for n in self.field.shape]
        shapes[:, [n is None for n in self.field.shape]] = self.axes
        return shapes

    @property
    def is_stack(self) -> bool:
        """Whether only the first axis varies, so that the arrays can be joined along it."""
        return None not in self.field.shape[1:]

    def stacked(self) -> NDArray[Any]:
        """The arrays joined along their first axis, as a view. Needs `is_stack`."""
        inner: Any = self.field.shape[1:]
        return self.elements.reshape(-1, *inner) if inner else self.elements

    def tolist(self) -> list[Any]:
        """The values. Arrays are writable views of `data`."""
        if not self.field.is_array:
            return kernel.split(self.data, self.offsets, self.field.dtype == "str")
        elements = self.elements
        flat = [elements[start:end] for start, end in pairwise(self.bounds.tolist())]
        return flat if len(self.field.shape) == 1 else list(map(np.ndarray.reshape, flat, self.shapes.tolist()))

    @classmethod
    def interleave(cls, parts: Sequence["Ragged"], order: NDArray[np.intp]) -> "Ragged":
        """Join `parts` end to end, and take their values in `order`."""
        homes = np.arange(len(parts)).repeat([len(part) for part in parts])[order]
        starts = np.concatenate([part.offsets[:-1] for part in parts])[order]
        lengths = np.concatenate([np.diff(part.offsets) for part in parts])[order]
        offsets = np.concatenate([[0], lengths.cumsum()])
        data = buffers.empty(int(offsets[-1]))
        slots = np.stack([starts, lengths, np.zeros_like(starts)], axis=1)
        kernel.gather_values([part.data.data for part in parts], homes, False, ((slots, offsets, data),))
        return cls(parts[0].field, data, offsets, np.concatenate([part.axes for part in parts])[order])


def listed(values: Any) -> Any:
    """`values`, with a list in place of a `Ragged`."""
    return values.tolist() if isinstance(values, Ragged) else values
