"""The options that say when each record comes, defined once, and their checks."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, TypedDict

from shardfmt.errors import whole
from shardfmt.options import Option, Settings


class OrderOptions(TypedDict, total=False):
    """Which records each step of each rank delivers."""

    shuffle: Annotated[
        bool | Literal["blocks"], Option(False, 'True is a global shuffle; "blocks" reads 8 shards at a time.')
    ]
    seed: Annotated[int, Option(0, "The seed of the shuffle and of random transforms.")]
    epoch: Annotated[int, Option(0, "The epoch of the first pass.")]
    drop_last: Annotated[bool, Option(False, "Leave out the last records of an epoch if they do not fill a step.")]
    rank: Annotated[int | None, Option(0, "The number of this process among those that share the records.")]
    world_size: Annotated[int | None, Option(1, "How many processes share the records.")]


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
