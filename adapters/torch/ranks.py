"""This process's place among the ranks."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import distributed

from shardfmt.arguments import described
from shardfmt.errors import UsageError
from shardfmt.sampling.order_options import OrderOptions
from shardfmt.storage.machine import ranks_here

from . import internals

Placed = TypeVar("Placed", bound=OrderOptions)

_MODEL_AXES = {"tp", "cp", "sp", "pp", "mp", "tensor_parallel", "context_parallel", "pipeline_parallel", "model"}


@dataclass(frozen=True, kw_only=True)
class RankOptions(OrderOptions):
    """How a loader or a sampler of this adapter is told its ranks. It only gives them their signature."""

    rank: int | None = described(None, "The number of this process. None takes torch.distributed's.")  # type: ignore[assignment]
    world_size: int | None = described(None, "How many processes share the records.")  # type: ignore[assignment]
    group: "distributed.ProcessGroup | None" = described(None, "The process group whose ranks get different records.")


class Ranks:
    """From `rank` and `world_size`, from `group`, or else from all of torch.distributed. `options` has no `None`s."""

    def __init__(self, options: Mapping[str, Any], group: Any) -> None:
        kept = {key: value for key, value in options.items() if value is not None or key not in ("rank", "world_size")}
        if ("rank" in kept) != ("world_size" in kept) and kept.get("world_size") != 1:
            raise UsageError("Give both rank and world_size, or neither to take them from torch.distributed.")
        if group is not None:
            if "world_size" in kept:
                raise UsageError("Give group, or rank and world_size, but not both.")
            if not isinstance(group, distributed.ProcessGroup):
                raise UsageError(
                    f'group is a process group with this rank in it, as mesh["dp"].get_group(); found {group!r}.'
                )
            kept |= {"rank": distributed.get_rank(group), "world_size": distributed.get_world_size(group)}
        self.options = kept
        self.are_given = "world_size" in kept
        self._has_checked_meshes = False

    def placed(self, options: Placed) -> Placed:
        """`options` with the ranks of torch.distributed, unless they were given. It may start after a loader."""
        if self.are_given or _world_size() == 1:
            return options
        return options.with_ranks(distributed.get_rank(), _world_size())

    def check_meshes(self) -> None:
        """Refuse to give different records to ranks that hold one copy of the model together."""
        if self.are_given or self._has_checked_meshes or _world_size() == 1:
            return
        for mesh in internals.device_meshes():
            names = getattr(mesh, "mesh_dim_names", None) or ()
            if math.prod(mesh.size(axis) for axis, name in enumerate(names) if name.lower() in _MODEL_AXES) > 1:
                raise UsageError(
                    f"This job has a device mesh with the axes {names}. Ranks that share one copy of the model need "
                    'the same batch: pass the data-parallel axis, as in group=mesh["dp"].get_group(), or if there '
                    "is none, rank=0 and world_size=1."
                )
        self._has_checked_meshes = True


def ranks_sharing_cores() -> int:
    """Lightning's launcher and `torch.multiprocessing.spawn` do not say how many ranks they start on a machine."""
    if ranks_here() or _world_size() == 1:
        return ranks_here()
    if os.environ.get("SLURM_NTASKS") == str(_world_size()):  # Slurm gives each task cores of its own.
        return 1
    return min(_world_size(), torch.cuda.device_count() or _world_size())


def _world_size() -> int:
    return distributed.get_world_size() if distributed.is_available() and distributed.is_initialized() else 1
