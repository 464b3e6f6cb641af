"""The options that say when each record comes, defined once, and their checks."""

import dataclasses
import math
import numbers
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

from shardfmt.arguments import Options, described
from shardfmt.errors import UsageError, quote
from shardfmt.sampling.lanes import LANES

SOURCE = "__source__"  # The label field that says which part of a named `concat` a record is from.

_MOST_LANES = 2**14


@dataclass(frozen=True, kw_only=True)
class OrderOptions(Options):
    """Which records each step of each rank delivers."""

    batch_size: int = described(1, "Records in each step of one rank.")
    shuffle: bool | Literal["blocks"] = described(
        False, '`True` shuffles all the records. `"blocks"` reads a few shards at a time.'
    )
    seed: int = described(0, "The seed of the shuffle and of random transforms.")
    epoch: int = described(0, "The epoch of the first pass.")
    drop_last: bool = described(False, "Leave out the last records of an epoch if they do not fill a step.")
    rank: int = described(
        0, "The number of this process among those that share the records. PyTorch's loaders look it up."
    )
    world_size: int = described(1, "How many processes share the records. PyTorch's loaders look it up.")
    weights: Mapping[Any, float] | None = described(
        None, 'Every group\'s share of the records, as in `{"web": 0.7, "code": 0.3}`.'
    )
    mix_by: str | None = described(
        None, "A label field whose classes are the groups. Without `weights`, they get equal shares."
    )
    epoch_size: int | None = described(
        None, "Records in an epoch, over all ranks; by default all. The next epoch continues from there."
    )
    bucket_by: str | None = described(None, "Give a step records of similar length, or value, in this field.")
    budget: float | None = described(
        None, "With `bucket_by`: the greatest size of a padded batch, in tokens, seconds or that field's value."
    )
    lanes: int = described(
        LANES, 'Shards in use at a time with `shuffle="blocks"`, at most 16,384. Make it a multiple of the machines.'
    )
    state: Mapping[str, Any] | None = described(None, "Start from what `state_dict()` gave.")

    def __post_init__(self) -> None:
        super().__post_init__()
        self._need("shuffle", self.shuffle in (False, True, "blocks"), 'False, True or "blocks"')
        self._set("shuffle", "blocks" if self.shuffle == "blocks" else bool(self.shuffle))
        self._need_booleans("drop_last")
        self._need_whole("batch_size", 1)
        self._need_whole("seed", 0, 2**64 - 1)
        self._need_whole("epoch", 0)
        self._need_whole("world_size", 1)
        self._need_whole("rank", 0, self.world_size - 1)
        self._need_whole("lanes", 1, _MOST_LANES)
        self._need("shuffle", self.lanes == LANES or self.shuffle == "blocks", f'"blocks" for lanes={self.lanes}')
        if self.epoch_size is not None:
            self._need_whole("epoch_size", 1)
        self._need("mix_by", isinstance(self.mix_by, str | None), "a field's name")
        self._need("bucket_by", isinstance(self.bucket_by, str | None), "a field's name")
        if self.budget is not None:
            is_number = isinstance(self.budget, numbers.Real) and not isinstance(self.budget, bool)
            self._need("budget", is_number and 0 < self.budget < math.inf, "a number above 0")
            self._need("bucket_by", self.bucket_by is not None, "the field whose lengths the budget counts")
            self._set("budget", float(self.budget))
        if self.weights is not None:
            self._set("weights", _checked_weights(self.weights))
            self._set("mix_by", self.mix_by or SOURCE)

    @property
    def order_lanes(self) -> int:
        """Only a shuffle by blocks has more than one lane."""
        return self.lanes if self.shuffle == "blocks" else 1

    @property
    def lane_sets(self) -> int:
        """The lanes fall into this many sets, and each run of neighbouring ranks reads one of them.

        With a budget there is one, because every rank must know the lengths in all the lanes.
        """
        return math.gcd(self.order_lanes, self.world_size) if self.budget is None else 1

    @property
    def is_continuous(self) -> bool:
        """Whether an epoch continues where the one before it stopped."""
        return self.mix_by is not None or self.epoch_size is not None

    def with_ranks(self, rank: int, world_size: int) -> Self:
        if (rank, world_size) == (self.rank, self.world_size):
            return self
        return dataclasses.replace(self, rank=rank, world_size=world_size)


def _checked_weights(given: object) -> dict[str, float]:
    """With the names as text."""
    if not isinstance(given, Mapping):
        raise UsageError(f'weights must be a dict such as {{"web": 0.7, "code": 0.3}}, found {given!r}.')
    for name, weight in given.items():
        if not isinstance(weight, numbers.Real) or not 0 <= float(weight) < math.inf:
            raise UsageError(f"The weight of {quote(name)} must be a number of at least 0, found {weight!r}.")
    if not any(given.values()):
        raise UsageError(f"weights must be above 0 for at least one group, found {given!r}.")
    return {str(name): float(weight) for name, weight in given.items()}
