"""What every stage takes and gives."""

import dataclasses
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardfmt.format.field import Field
from shardfmt.storage.shards import Numbers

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
