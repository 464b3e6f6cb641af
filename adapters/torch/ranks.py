"""This process's place among the ranks."""

import copy
from collections.abc import Mapping
from typing import Any

from torch import distributed

from shardfmt.errors import UsageError
from shardfmt.load.order_options import OrderSettings


def without_unset_ranks(options: Mapping[str, Any]) -> dict[str, Any]:
    """`options` without a `rank` and `world_size` of `None`. The two come together, or not at all."""
    kept = {name: value for name, value in options.items() if value is not None or name not in ("rank", "world_size")}
    if ("rank" in kept) != ("world_size" in kept) and kept.get("world_size") != 1:
        raise UsageError("Give both rank and world_size, or neither to take them from torch.distributed.")
    return kept


def placed(options: OrderSettings, given: bool) -> OrderSettings:
    """`options` with the ranks of torch.distributed, unless they were `given`. Its group may start after a loader."""
    if given or not (distributed.is_available() and distributed.is_initialized()):
        return options
    options = copy.copy(options)
    options.rank, options.world_size = distributed.get_rank(), distributed.get_world_size()
    return options
