"""Train a small classifier on several ranks, and go on from the last checkpoint if there is one.

    torchrun --nproc-per-node 2 examples/train_ddp.py data/digits/train data/ddp.pt

Stop it at any time and start it again, with any number of ranks: no record is lost or seen twice.
"""

import argparse
import os

import torch
import torch.distributed as dist
from torch import nn

import shardfmt
from adapters.torch import ShardLoader

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("train", help="a data set with the fields image (uint8) and label (0 to 9)")
parser.add_argument("checkpoint")
parser.add_argument("--steps", type=int, default=300, help="counting those before the checkpoint")
args = parser.parse_args()

dist.init_process_group("gloo")
torch.manual_seed(0)
data = shardfmt.open(args.train)
loader = ShardLoader(data, batch_size=128 // dist.get_world_size(), shuffle=True, drop_last=True)
model = nn.Sequential(nn.Flatten(), nn.Linear(data[0]["image"].size, 256), nn.ReLU(), nn.Linear(256, 10))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)

step, stateful = 0, {"loader": loader, "model": model, "optimizer": optimizer}
if os.path.exists(args.checkpoint):
    saved = torch.load(args.checkpoint)
    step = saved["step"]
    for name, each in stateful.items():
        each.load_state_dict(saved[name])

parallel = nn.parallel.DistributedDataParallel(model)
while step < args.steps:
    for batch in loader:  # Each pass takes the next epoch.
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(parallel(batch["image"] / 255), batch["label"].long())
        loss.backward()
        optimizer.step()
        step += 1
        if dist.get_rank() == 0 and (step % 50 == 0 or step == args.steps):  # The state is the same on every rank.
            states = {name: each.state_dict() for name, each in stateful.items()}
            torch.save({"step": step, **states}, f"{args.checkpoint}.new")
            os.replace(f"{args.checkpoint}.new", args.checkpoint)
            print(f"step {step}: loss {loss.item():.3f}")
        if step == args.steps:
            break
del parallel  # It would keep the threads of the group running while Python exits.
dist.destroy_process_group()
