"""Moving what describes an image as the image moves: arrays with a value for each pixel, boxes and points."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardfmt import kernel
from shardfmt.kernel.image_twin import CORNER, FLIP, INNER, KIND, MATRIX, SIZE, WINDOW, Step, Table
from shardfmt.media.geometry import Framing, Size
from shardfmt.media.recipe import Draws


class MovedBoxes(NamedTuple):
    boxes: NDArray[np.float32]
    visible: NDArray[np.float32]  # The share of each box's area that is left.


def place_values(values: NDArray[Any], frame: Table, steps: Table, fill: float, out: NDArray[Any]) -> None:
    """An array of height, width and perhaps bands, under a frame and the warps among `steps`.

    Each pixel takes the value nearest to its centre, so values are never blended. `out` is contiguous.
    """
    height, width = frame[INNER].astype(int).tolist()
    row, column = frame[CORNER].astype(int).tolist()
    left, top, right, bottom = frame[WINDOW].tolist()
    if (height, width) != out.shape[:2]:
        out[:] = fill
    rows = _nearest(top, bottom, height)
    columns = _nearest(left, right, width)[:: -1 if frame[FLIP] else 1]
    out[row : row + height, column : column + width] = values.take(rows, 0).take(columns, 1)
    for step in steps[steps[:, KIND] == Step.WARP]:
        kernel.warp_values(out.copy(), out.shape[:2], step, np.full(out.shape[2:], fill, out.dtype).tobytes(), out)


def stretched(values: NDArray[Any], size: Size) -> NDArray[Any]:
    """`place_values`, for a plain change of size."""
    out = np.empty((*size, *values.shape[2:]), values.dtype)
    place_values(values, Framing(size, "stretch").frame(values.shape[:2]), np.zeros((0, 1)), 0, out)
    return out


def _nearest(start: float, end: float, count: int) -> NDArray[np.intp]:
    return (start + (np.arange(count) + 0.5) * (end - start) / count).astype(np.intp)


def move_boxes(boxes: NDArray[Any], draws: Draws) -> MovedBoxes:
    """Each box, under its own row of `draws`, and clipped. After a warp it is the box around its corners."""
    windows = draws.frames[:, WINDOW].reshape(-1, 2, 2)
    corners, visible = _clipped(boxes.reshape(-1, 2, 2).astype(np.float64), windows[:, :1], windows[:, 1:])
    corners = np.sort(_framed(corners, draws.frames), axis=1)
    for steps in draws.steps.swapaxes(0, 1):
        rows = np.flatnonzero(steps[:, KIND] == Step.WARP)
        all_four = corners[rows].reshape(-1, 4)[:, [0, 1, 2, 1, 0, 3, 2, 3]].reshape(-1, 4, 2)
        around = np.sort(_warped(all_four, steps[rows]), axis=1)[:, ::3]
        corners[rows], left_over = _clipped(around, 0, draws.frames[rows, None, SIZE][..., ::-1])
        visible[rows] *= left_over
    return MovedBoxes(corners.reshape(-1, 4).astype(np.float32), visible.astype(np.float32))


def move_points(points: NDArray[Any], draws: Draws, mirrored_order: NDArray[np.intp]) -> NDArray[np.float32]:
    """The points of each instance, under its own row of `draws`. A flip puts them in `mirrored_order`.

    A point that has left the image gets the visibility 0. One that is all zeros, as an unlabelled one is, stays so.
    """
    points = np.where(draws.frames[:, FLIP, None, None] > 0, points[:, mirrored_order], points)
    places = points[..., :2].astype(np.float64)
    windows = draws.frames[:, WINDOW].reshape(-1, 2, 2)
    is_inside = _is_between(places, windows[:, :1], windows[:, 1:])
    places = _framed(places, draws.frames)
    for steps in draws.steps.swapaxes(0, 1):
        rows = np.flatnonzero(steps[:, KIND] == Step.WARP)
        places[rows] = _warped(places[rows], steps[rows])
        is_inside[rows] &= _is_between(places[rows], 0, draws.frames[rows, None, SIZE][..., ::-1])
    moved = np.concatenate([places, points[..., 2:] * is_inside[..., None]], axis=2, dtype=np.float32)
    moved[~points.any(axis=2)] = 0
    return moved


def _is_between(places: Table, starts: Any, ends: Any) -> NDArray[np.bool_]:
    return np.asarray(((starts <= places) & (places <= ends)).all(axis=2))


def _clipped(corners: Table, starts: Any, ends: Any) -> tuple[Table, Table]:
    """Boxes as pairs of corners, and the share of each that is left. One with no area counts if it lies inside."""
    kept = corners.clip(starts, ends)
    before = corners[:, 1] - corners[:, 0]
    after = kept[:, 1] - kept[:, 0]
    shares = np.divide(after, before, out=(kept == corners).all(axis=1).astype(np.float64), where=before > 0)
    return kept, shares.prod(axis=1)


def _framed(places: Table, frames: Table) -> Table:
    """For each frame, some places as x and y."""
    windows = frames[:, WINDOW].reshape(-1, 2, 2)
    sizes = frames[:, None, INNER][..., ::-1]
    moved = (places - windows[:, :1]) / (windows[:, 1:] - windows[:, :1]) * sizes
    moved[..., 0] = np.where(frames[:, FLIP, None] > 0, sizes[..., 0] - moved[..., 0], moved[..., 0])
    return moved + frames[:, None, CORNER][..., ::-1]


def _warped(places: Table, steps: Table) -> Table:
    """A step's matrix leads from the result back to the source, so this applies its inverse."""
    a, b, c, d, e, f = steps[:, MATRIX].T[..., None]
    x = places[..., 0] - c
    y = places[..., 1] - f
    warped: Table = np.stack([e * x - b * y, a * y - d * x], axis=2) / (a * e - b * d)[..., None]
    return warped
