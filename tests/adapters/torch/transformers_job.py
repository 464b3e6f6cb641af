"""One of two ranks. `Trainer` runs on a mixture, is stopped in its second epoch, and resumes."""

import json
import os
import sys

import torch
from torch import distributed
from transformers import Trainer, TrainerCallback, TrainingArguments

import shardfmt
from adapters.torch import ShardDataset

data, folder = shardfmt.open(sys.argv[1]), sys.argv[2]
mixture = shardfmt.concat({"a": data[:30], "b": data[30:]}).mix(48, {"a": 3, "b": 1})


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(1))
        self.seen = []

    def forward(self, id):
        self.seen += id.tolist()
        return {"loss": self.weight.sum()} if self.training else {"logits": id}


class Stop(TrainerCallback):
    def on_step_end(self, args, state, control, **_):
        control.should_save = control.should_training_stop = state.global_step == 8


def trainer(dataset, **options):
    quiet = {"report_to": [], "disable_tqdm": True, "logging_strategy": "no", "save_strategy": "no", "use_cpu": True}
    arguments = TrainingArguments(folder, num_train_epochs=3, per_device_train_batch_size=4, **quiet)
    return Trainer(Model(), arguments, train_dataset=ShardDataset(dataset), **options)


runs = {"plain": trainer(data[:48]), "unbroken": trainer(mixture), "stopped": trainer(mixture, callbacks=[Stop()])}
for each in runs.values():
    each.train()
distributed.barrier()
runs["resumed"] = trainer(mixture)
runs["resumed"].train(resume_from_checkpoint=True)
seen = {name: each.model.seen for name, each in runs.items()}
seen["predicted"] = trainer(data).predict(ShardDataset(data)).predictions.tolist()
print(json.dumps(seen), flush=True)
distributed.barrier()
os._exit(0)  # Accelerate keeps the group alive, and a gloo thread that outlives the interpreter can abort it.
