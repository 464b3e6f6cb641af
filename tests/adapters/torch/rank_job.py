"""One rank of a job under torchrun. It saves the batches that it got in each way of loading."""

import json
import os
import sys
from pathlib import Path

import torch
from torch import distributed
from torch.utils.data import DataLoader

import shardfmt
from adapters.torch import ShardDataset, ShardLoader, ShardSampler

data, out, batch_size = sys.argv[1], Path(sys.argv[2]), int(sys.argv[3])
options = {"batch_size": batch_size, "shuffle": True}
dataset = ShardDataset(data, fields="id")
early = ShardLoader(data, fields="id", **options)  # Made before the group is.
distributed.init_process_group("gloo")
seen = {}


def drain(name, loader):
    for _ in range(2):
        for batch in loader:
            distributed.all_reduce(torch.ones(1))  # A rank with a step too many would hang here.
            seen.setdefault(name, []).append(batch.tolist())


def lightning(name, loader):
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.ones(1))

        def training_step(self, batch):
            seen.setdefault(name, []).append(batch.tolist())
            return self.weight.sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters())

    def trainer(**more):
        quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "default_root_dir": out}
        return lightning.Trainer(
            accelerator="cpu", strategy="ddp", devices=distributed.get_world_size(), **quiet, **more
        )

    if name != "lightning, resumed":
        trainer(max_epochs=2, enable_checkpointing=False).fit(Module(), loader())
        return
    saver = lightning.pytorch.callbacks.ModelCheckpoint(
        out, "stopped", every_n_train_steps=2, enable_version_counter=False
    )
    trainer(max_steps=2, callbacks=saver).fit(Module(), loader())
    distributed.barrier()
    trainer(max_epochs=2, enable_checkpointing=False).fit(Module(), loader(), ckpt_path=out / "stopped.ckpt")


def resumed_mixture():
    whole = shardfmt.open(data)
    parts = shardfmt.concat({"a": whole[:9], "b": whole[9:]})
    mixing = options | {"fields": "id", "weights": {"a": 1, "b": 1}}
    batches = iter(first := ShardLoader(parts, **mixing))
    before = [next(batches).tolist()]
    second = ShardLoader(parts, state=first.state_dict(), **mixing)
    return before + [batch.tolist() for batch in second]


def mean_id():
    totals = torch.zeros(2)
    for batch in ShardLoader(data, batch_size=batch_size, fields="id"):
        totals += torch.tensor([batch.sum(), len(batch)])
    distributed.all_reduce(totals)
    return float(totals[0] / totals[1])


drain("loader", early)
drain("batch sampler", DataLoader(dataset, batch_sampler=ShardSampler(dataset, **options)))
drain("sampler", DataLoader(dataset, batch_size + 1, sampler=ShardSampler(dataset, shuffle=True)))
for name in ("lightning", "lightning, resumed"):
    lightning(name, lambda: ShardLoader(data, fields="id", **options))
lightning(
    "lightning, sampler", lambda: DataLoader(dataset, batch_size + 1, sampler=ShardSampler(dataset, shuffle=True))
)
(out / f"{distributed.get_rank()}.json").write_text(json.dumps([seen, resumed_mixture(), mean_id()]))
distributed.barrier()
os._exit(0)  # The frameworks keep the group alive, and a gloo thread that outlives the interpreter can abort it.
