"""One of four ranks. It runs the two recipes of the manual's page on trainers, and prints what it saw."""

import gc
import json
import os
import sys

import torch
from torch import distributed
from torch.distributed.device_mesh import init_device_mesh

import shardfmt
from adapters.torch import ShardLoader, ShardSampler

accelerate, parallel = json.loads(sys.argv[1])
rates, step = [], torch.optim.SGD.step
torch.optim.SGD.step = lambda self, *more: rates.append(self.param_groups[0]["lr"]) or step(self, *more)
exec(accelerate, names := {"model": torch.nn.Linear(2, 1)})
seen = {"rates": rates, "gathered": len(names["predictions"]), "distinct": len({x for (x,) in names["predictions"]})}

exec(parallel, names := {})
sampler = ShardSampler("data/train", shuffle=True, group=names["mesh"]["dp"].get_group())
seen["loader"], seen["sampler"] = [i for batch in names["loader"] for i in batch["id"].tolist()], list(sampler)
seen["attributes"] = [sampler.rank, sampler.num_replicas, sampler.num_samples, sampler.total_size, sampler.epoch]


def refusal(**options):
    try:
        next(iter(ShardLoader("data/train", batch_size=4, **options)))
    except shardfmt.UsageError as error:
        return str(error)


seen["refusals"] = [refusal()]
del names, sampler
gc.collect()
whole_world = init_device_mesh("cpu", (4,), mesh_dim_names=("tp",))
seen["refusals"] += [refusal(), refusal(rank=0, world_size=1)]
print(json.dumps(seen), flush=True)
distributed.barrier()
os._exit(0)  # Accelerate keeps the group alive, and a gloo thread that outlives the interpreter can abort it.
