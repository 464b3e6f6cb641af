"""This process's place among the ranks."""

import copy
import gc
import math
import sys
import warnings
from collections.abc import Mapping
from typing import Any

from torch import distributed

from shardfmt.errors import UsageError
from shardfmt.load.order_options import OrderSettings

_MODEL_AXES = {"tp", "cp", "sp", "pp", "mp", "tensor_parallel", "context_parallel", "pipeline_parallel", "model"}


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
        self.options, self._is_checked = kept, False

    def placed(self, options: OrderSettings) -> OrderSettings:
        """`options` with the ranks of torch.distributed, unless they were given. It may start after a loader."""
        if "world_size" in self.options or not (distributed.is_available() and distributed.is_initialized()):
            return options
        options = copy.copy(options)
        options.rank, options.world_size = distributed.get_rank(), distributed.get_world_size()
        if not self._is_checked:
            self._is_checked = True
            _warn_of_meshes()
        return options


def _warn_of_meshes() -> None:
    """PyTorch keeps no list of device meshes, so they are looked for among all objects, if there is a second group."""
    module = sys.modules.get("torch.distributed.device_mesh")
    if module is None or distributed.get_pg_count() < 2:
        return
    for mesh in (each for each in gc.get_objects() if type(each) is module.DeviceMesh):
        names = getattr(mesh, "mesh_dim_names", None) or ()
        if math.prod(mesh.size(axis) for axis, name in enumerate(names) if name.lower() in _MODEL_AXES) > 1:
            warnings.warn(
                f"This job has a device mesh with the axes {names}, but every rank gets different records. Ranks "
                'that share one copy of the model need the same batch: pass group=mesh["dp"].get_group().',
                stacklevel=2,
            )
            return
