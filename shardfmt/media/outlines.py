"""Instance masks from COCO's polygons and run lengths, pixel for pixel as pycocotools draws them."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from shardfmt.arrays import enumerate_runs
from shardfmt.errors import CorruptError
from shardfmt.media.geometry import Size

_FINENESS = 5  # Edges are walked on a grid that is this much finer than the pixels.
_MOST_STEPS = 2**26


def fill_polygons(polygons: Sequence[NDArray[np.float64]], size: Size) -> NDArray[np.bool_]:
    """Their union. Each has rows of x and y, in pixels."""
    mask = np.zeros(size, bool)
    for corners in polygons:
        mask |= _from_changes(_crossings(corners, size), size)
    return mask


def _crossings(corners: NDArray[np.float64], size: Size) -> NDArray[np.int64]:
    """Each time that the outline crosses the centre of a column: the first pixel below, counted down the columns."""
    height, width = size
    starts = np.trunc(_FINENESS * corners + 0.5)
    ends = np.roll(starts, -1, axis=0)
    lengths = np.abs(ends - starts)
    counts = lengths.max(axis=1)
    if not counts.sum() < _MOST_STEPS:
        raise CorruptError("an outline reaches far outside its image")

    # An edge is walked along its longer axis, and is rounded from its lower end on that axis, whichever way it runs.
    edges = np.arange(len(starts))
    axes = (lengths[:, 1] > lengths[:, 0]).astype(np.intp)
    runs_back = starts[edges, axes] > ends[edges, axes]
    lows = np.where(runs_back[:, None], ends, starts)
    slopes = (np.where(runs_back[:, None], starts, ends) - lows) / np.maximum(counts, 1)[:, None]
    edge, step = enumerate_runs(counts.astype(np.int64) + 1)
    distances = np.where(runs_back[edge], counts[edge] - step, step)[:, None]
    exact = lows[edge] + slopes[edge] * distances
    x, y = np.where(axes[edge, None] == [0, 1], exact, np.trunc(exact + 0.5)).T

    moves = np.flatnonzero(x[1:] != x[:-1]) + 1
    columns = (np.where(x[moves] < x[moves - 1], x[moves], x[moves] - 1) + 0.5) / _FINENESS - 0.5
    rows = np.ceil(((np.minimum(y[moves], y[moves - 1]) + 0.5) / _FINENESS - 0.5).clip(0, height))
    is_centre = (columns == np.floor(columns)) & (columns >= 0) & (columns < width)
    crossings: NDArray[np.int64] = (columns * height + rows)[is_centre].astype(np.int64)
    return crossings


def fill_runs(runs: Sequence[int] | str, size: Size) -> NDArray[np.bool_]:
    """From the lengths of runs outside and inside the object in turn, down the columns; or from COCO's text of them."""
    lengths = _lengths_in(runs) if isinstance(runs, str) else runs
    are_counts = all(type(length) in (int, float) and length >= 0 and length % 1 == 0 for length in lengths)
    if not are_counts or sum(lengths) != size[0] * size[1]:
        raise CorruptError(f"the runs of a mask do not add up to the {size[1]:,} by {size[0]:,} pixels of its image")
    return _from_changes(np.cumsum(lengths, dtype=np.int64), size)


def _lengths_in(text: str) -> list[int]:
    """Each character has 5 bits of a signed number, lowest first, and a sixth that says whether more follow.

    From the fourth on, a number is the difference to the last run of the same kind.
    """
    lengths: list[int] = []
    number = 0
    bits = 0
    for character in text:
        code = ord(character) - ord("0")
        number |= (code & 31) << min(bits, 64)
        bits += 5
        if not code & 32:
            number -= bool(code & 16) << min(bits, 64)
            lengths.append(number + (lengths[-2] if len(lengths) > 2 else 0))
            number = 0
            bits = 0
    return lengths


def _from_changes(places: NDArray[np.int64], size: Size) -> NDArray[np.bool_]:
    """At each of `places`, counted column by column, the mask changes between outside and inside."""
    height, width = size
    lengths: NDArray[np.int64] = np.diff(np.concatenate([[0], np.sort(places), [height * width]]))
    return np.resize([False, True], len(lengths)).repeat(lengths).reshape(width, height).T
