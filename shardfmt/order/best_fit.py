"""Packing whole documents into rows of one length."""

from bisect import bisect_left, insort

import numpy as np
from numpy.typing import NDArray


def pool_size(length: int) -> int:
    """The documents that are packed together. Each pool ends with one row that may be nearly empty."""
    return max(4096, length)


def best_fit(sizes: NDArray[np.int64], length: int) -> tuple[NDArray[np.intp], NDArray[np.int64]]:
    """Pack pieces of 1 to `length` tokens. Gives the pieces row by row, and how many each row has.

    The longest goes first, each into the row with the least room that is enough, or the earliest of several.
    """
    order, count = np.argsort(-sizes, kind="stable"), len(sizes)
    rooms: list[int] = []  # For each row that is not full: its room times `count`, plus its number. Sorted.
    rows, opened, whole = [], 0, length * count
    for need in (sizes[order] * count).tolist():
        if rooms and rooms[-1] >= need:
            room = rooms.pop(bisect_left(rooms, need)) - need
        else:
            room, opened = whole + opened - need, opened + 1
        rows.append(room)
        if room >= count:
            insort(rooms, room)
    homes = np.array(rows, np.int64) % max(1, count)
    return order[homes.argsort(kind="stable")], np.bincount(homes)
