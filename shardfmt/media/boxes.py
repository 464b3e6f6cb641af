"""Bounding boxes: rows of x1, y1, x2, y2 in pixels, which move with their image."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardfmt.media.geometry import Geometry


def box_problem(boxes: NDArray[Any]) -> str | None:
    """What is wrong with the first box that is not valid, if there is one."""
    finite = np.isfinite(boxes).all(axis=1)
    for row in np.flatnonzero(~finite | (boxes[:, 2:] < boxes[:, :2]).any(axis=1)):
        box = f"the box [{', '.join(f'{float(n):g}' for n in boxes[row])}]"
        if not finite[row]:
            return f"{box} has a number that is not finite"
        return (
            f"{box} has x2 < x1 or y2 < y1. Boxes are x1, y1, x2, y2: if these are x, y, width, height, "
            "add x to the width and y to the height"
        )
    return None


def move_boxes(
    boxes: NDArray[Any], counts: Sequence[int], geometries: Sequence[Geometry]
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """The boxes of several records, `counts` of each, moved and clipped; and the share of each box that is left.

    A box with no area counts as wholly visible if it lies in the window.
    """
    facts = np.array([(*g.window, *g.inner[::-1], *g.corner[::-1], g.flip) for g in geometries]).repeat(counts, axis=0)
    start, end, size, corner = (facts[:, None, at : at + 2] for at in range(0, 8, 2))
    points = boxes.reshape(-1, 2, 2).astype(np.float64)
    kept = points.clip(start, end)
    before, after = (each[:, 1] - each[:, 0] for each in (points, kept))
    shares = np.divide(after, before, out=(kept == points).all(axis=1).astype(np.float64), where=before > 0)
    moved = (kept - start) / (end - start) * size
    flipped = facts[:, 8] > 0
    moved[flipped, :, 0] = size[flipped, :, 0] - moved[flipped, ::-1, 0]
    return (moved + corner).reshape(-1, 4).astype(np.float32), shares.prod(axis=1).astype(np.float32)
