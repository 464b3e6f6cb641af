"""The options that say when each record comes, defined once, and their checks."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, TypedDict

from shardfmt.errors import whole
from shardfmt.options import Option, Settings
from shardfmt.order.blocks import LANES
from shardfmt.read.groups import checked_weights
from shardfmt.read.views.source import SOURCE

_MOST_LANES = 2**14


class OrderOptions(TypedDict, total=False):
    """Which records each step of each rank delivers."""

    shuffle: Annotated[
        bool | Literal["blocks"], Option(False, 'True is a global shuffle; "blocks" reads a few shards at a time.')
    ]
    seed: Annotated[int, Option(0, "The seed of the shuffle and of random transforms.")]
    epoch: Annotated[int, Option(0, "The epoch of the first pass.")]
    drop_last: Annotated[bool, Option(False, "Leave out the last records of an epoch if they do not fill a step.")]
    rank: Annotated[int | None, Option(0, "The number of this process among those that share the records.")]
    world_size: Annotated[int | None, Option(1, "How many processes share the records.")]
    weights: Annotated[
        Mapping[Any, float] | None,
        Option(None, 'Every group\'s share of the records, as in {"web": 0.7, "code": 0.3}.'),
    ]
    mix_by: Annotated[str | None, Option(None, "A label field whose classes are the groups. Alone, it balances them.")]
    epoch_size: Annotated[int | None, Option(None, "Records in an epoch, over all ranks. The next epoch continues.")]
    bucket_by: Annotated[str | None, Option(None, "Give a step records of similar length, or value, in this field.")]
    lanes: Annotated[int, Option(LANES, 'Shards in use at a time with shuffle="blocks": a multiple of the machines.')]
    state: Annotated[Mapping[str, Any] | None, Option(None, "Start from what state_dict() gave.")]


class OrderSettings(Settings):
    def __init__(self, batch_size: int, given: Mapping[str, Any]) -> None:
        self._take(OrderOptions, given)
        self._check_order(batch_size)

    def _check_order(self, batch_size: int) -> None:
        self._need("shuffle", self.shuffle in (False, True, "blocks"), 'False, True or "blocks"')
        self._need_booleans("drop_last")
        self.shuffle: bool | str = "blocks" if self.shuffle == "blocks" else bool(self.shuffle)
        self.batch_size = whole("batch_size", batch_size, 1)
        self.seed: int = whole("seed", self.seed, 0, 2**64 - 1)
        self.epoch: int = whole("epoch", self.epoch, 0)
        self.world_size: int = whole("world_size", self.world_size, 1)
        self.rank: int = whole("rank", self.rank, 0, self.world_size - 1)
        self.lanes: int = whole("lanes", self.lanes, 1, _MOST_LANES)
        self._need("shuffle", self.lanes == LANES or self.shuffle == "blocks", f'"blocks" for lanes={self.lanes}')
        self.epoch_size: int | None = None if self.epoch_size is None else whole("epoch_size", self.epoch_size, 1)
        for name in ("mix_by", "bucket_by"):
            self._need(name, isinstance(getattr(self, name), str | None), "a field's name")
        if self.weights is not None:
            self.weights: Any = checked_weights(self.weights)
            self.mix_by: Any = self.mix_by or SOURCE

    @property
    def order_lanes(self) -> int:
        """Only a shuffle by blocks has more than one lane."""
        return self.lanes if self.shuffle == "blocks" else 1

    @property
    def is_continuous(self) -> bool:
        """Whether an epoch continues where the one before it stopped."""
        return self.mix_by is not None or self.epoch_size is not None

    @property
    def is_extended(self) -> bool:
        """Whether the order is one that a state of version 1 cannot describe."""
        return self.is_continuous or self.bucket_by is not None or self.lanes != LANES
