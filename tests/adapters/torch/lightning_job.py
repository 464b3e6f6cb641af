"""One rank of some programs that follow Lightning's tutorials. It prints what each of them saw."""

import json
import os
import sys
from pathlib import Path

import lightning
import torch
import torchmetrics
from lightning.pytorch.callbacks import ModelCheckpoint
from torch import distributed
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

import shardfmt
from adapters.torch import ShardDataset, ShardLoader, ShardSampler, ranks

data, folder = shardfmt.open(sys.argv[1]), Path(sys.argv[2])
mixture = shardfmt.concat({"a": data[:30], "b": data[30:]})
dataset = ShardDataset(mixture)
MIXED = {"shuffle": True, "weights": {"a": 1, "b": 1}, "epoch_size": 48}
LOADERS = {
    "loader": lambda size=4: ShardLoader(mixture, batch_size=size, **MIXED),
    "batch sampler": lambda: DataLoader(dataset, batch_sampler=ShardSampler(dataset, batch_size=4, **MIXED)),
    "workers": lambda: DataLoader(dataset, 4, sampler=ShardSampler(dataset, **MIXED), num_workers=1),
    "stateful": lambda: StatefulDataLoader(dataset, 4, sampler=ShardSampler(dataset, **MIXED), num_workers=1),
}
del os.environ["LOCAL_WORLD_SIZE"]  # As under Lightning's own launcher.


class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(1))
        self.mean = torchmetrics.MeanMetric()
        self.seen = []

    def training_step(self, batch):
        self.seen += [[self.current_epoch, i] for i in batch["id"].tolist()]
        return self.weight.sum()

    def validation_step(self, batch):
        self.mean.update(batch["id"].float())
        self.log("mean", self.mean, batch_size=len(batch["id"]))

    def predict_step(self, batch):
        return batch["id"].tolist()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())


def trainer(**options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "default_root_dir": folder}
    options = {"enable_checkpointing": "callbacks" in options} | options
    return lightning.Trainer(accelerator="cpu", strategy="ddp", devices=2, **quiet, **options)


def resumed(kind, steps, *arguments):
    """Four epochs, stopped after `steps`. An epoch has six."""
    options = {"use_distributed_sampler": kind != "batch sampler"}
    every = {"every_n_train_steps": steps} if steps % 6 else {}
    saver = ModelCheckpoint(folder, "stopped", enable_version_counter=False, **every)
    trainer(max_steps=steps, callbacks=saver, **options).fit(before := Module(), LOADERS[kind]())
    distributed.barrier()
    trainer(max_epochs=4, **options).fit(
        after := Module(), LOADERS[kind](*arguments), ckpt_path=folder / "stopped.ckpt"
    )
    distributed.barrier()
    return before.seen + after.seen


seen = {f"{kind}, at an epoch's end": resumed(kind, 12) for kind in LOADERS}
seen |= {f"{kind}, in mid-epoch": resumed(kind, 10) for kind in ("loader", "stateful")}
seen |= {f"loader, with batches of {size}": resumed("loader", 10, size) for size in (2, 8)}
report = {
    "resumed": seen,
    "mean": trainer().validate(Module(), ShardLoader(data, batch_size=8), verbose=False)[0]["mean"],
    "predicted": [i for batch in trainer().predict(Module(), ShardLoader(data, batch_size=8)) for i in batch],
    "ranks here": ranks.ranks_sharing_cores(),
}
print(json.dumps(report), flush=True)
distributed.barrier()
os._exit(0)  # Lightning keeps the group alive, and a gloo thread that outlives the interpreter can abort it.
