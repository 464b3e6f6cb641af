"""What makes boxes and points valid. Boxes are rows of x1, y1, x2, y2, and points of x, y, visibility, in pixels."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

POINTS_NAME = re.compile(r"key_?points?|landmarks?|joints|kpts", re.IGNORECASE)  # Of a field that may hold them.


def box_problem(boxes: NDArray[Any]) -> str | None:
    """What is wrong with the first box that is not valid, if there is one."""
    finite = np.isfinite(boxes).all(axis=1)
    for row in np.flatnonzero(~finite | (boxes[:, 2:] < boxes[:, :2]).any(axis=1)):
        box = f"the box {_shown(boxes[row])}"
        if not finite[row]:
            return f"{box} has a number that is not finite"
        return (
            f"{box} has x2 < x1 or y2 < y1. Boxes are x1, y1, x2, y2: if these are x, y, width, height, "
            "add x to the width and y to the height"
        )
    return None


def point_problem(points: NDArray[Any]) -> str | None:
    """What is wrong with the first point that is not valid, if there is one."""
    points = points.reshape(-1, 3)
    for row in np.flatnonzero(~np.isfinite(points).all(axis=1) | (points[:, 2] < 0)):
        return (
            f"the point {_shown(points[row])} is not a finite x and y with a visibility from 0 up. "
            "Write 0, 0, 0 for a point that is not labelled"
        )
    return None


def _shown(numbers: NDArray[Any]) -> str:
    return f"[{', '.join(f'{float(n):g}' for n in numbers)}]"
