"""One rank of a program that has Accelerate prepare loaders with a budget. It prints what it saw."""

import json
import os
import sys
from itertools import islice

from accelerate import Accelerator
from torch import distributed
from torch.utils.data import DataLoader

import shardfmt
from adapters.torch import ShardDataset, ShardLoader, ShardSampler

OPTIONS = {"batch_size": 8, "shuffle": True, "bucket_by": "id", "budget": 210}
data = shardfmt.open(sys.argv[1])
distributed.init_process_group("gloo")
accelerator = Accelerator(cpu=True)


def prepared(view):
    accelerator.free_memory()
    return accelerator.prepare(ShardLoader(view, fields="id", **OPTIONS))


seen = {"gathered": []}
for count in (1, 17, 102, 103):
    seen["gathered"].append(
        [i for batch in prepared(data[:count]) for i in accelerator.gather_for_metrics(batch).tolist()]
    )

seen["unbroken"] = [batch.tolist() for batch in prepared(data)]
running = iter(prepared(data))
seen["resumed"] = [batch.tolist() for batch in islice(running, 5)]
accelerator.save_state(sys.argv[2])
accelerator.wait_for_everyone()
running.close()
loader = prepared(data)
accelerator.load_state(sys.argv[2])
seen["resumed"] += [batch.tolist() for batch in loader]

try:
    accelerator.prepare(DataLoader(ShardDataset(data), batch_sampler=ShardSampler(data, **OPTIONS)))
except shardfmt.UsageError as error:
    seen["refusal"] = str(error)
print(json.dumps(seen), flush=True)
distributed.barrier()
os._exit(0)  # Accelerate keeps the group alive, and a gloo thread that outlives the interpreter can abort it.
