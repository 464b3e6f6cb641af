"""What every stage takes and gives."""

import dataclasses
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardfmt.errors import UsageError, quote
from shardfmt.format.field import Field, format_shape
from shardfmt.storage import buffers
from shardfmt.storage.shards import Numbers
from shardfmt.storage.size import format_size

MAX_STACK = 2**34  # Bytes of one resized or padded field in a batch.

Batch = dict[str, Any]  # For each name, a stacked array, a `Ragged` or a list.
Schema = dict[str, Field]  # For each name in a batch, the type of one record's share.
Spread = Callable[[Callable[[int], Any], int], Iterable[Any]]  # Calls a function for each row, perhaps on threads.


def in_turn(work: Callable[[int], Any], count: int) -> Iterable[Any]:
    return map(work, range(count))


@dataclass(slots=True)
class Work:
    """What goes along with a batch while it is made."""

    numbers: Numbers  # The record in each row.
    key: Callable[[int], int]  # For a record's row, the key of its randomness.
    spread: Spread = in_turn
    upcoming: Numbers | None = None  # Records of later batches that the disk may start on.
    present: dict[str, NDArray[np.bool_]] = dataclasses.field(default_factory=dict)  # For each nullable field.


# A stage may change the batch that it is given. Threads share it, and it pickles.
BatchStage = Callable[[Batch, Work], Batch]


def run(stages: Iterable[BatchStage], batch: Batch, work: Work) -> Batch:
    for stage in stages:
        batch = stage(batch, work)
    return batch


def stacked(name: str, shape: tuple[int, ...], dtype: np.dtype[Any], option: str) -> NDArray[Any]:
    """Room for a field of a batch, whose `shape` comes from `option`."""
    if (size := math.prod(shape) * dtype.itemsize) > MAX_STACK:
        raise UsageError(
            f"{option}: a batch of field {quote(name)} would be {dtype.name}{format_shape(shape)}, which is "
            f"{format_size(size)}; the limit is {format_size(MAX_STACK)}. Choose a smaller {option} or batch_size."
        )
    return buffers.array(shape, dtype)
