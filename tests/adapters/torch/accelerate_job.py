"""One rank of some programs that follow Accelerate's tutorials. It prints what each of them saw."""

import json
import os
import sys
from itertools import islice

import numpy as np
import torch
from accelerate import Accelerator, DataLoaderConfiguration
from torch import distributed
from torch.utils.data import DataLoader

import shardfmt
from adapters.torch import ShardDataset, ShardLoader, ShardSampler

data, folder = shardfmt.open(sys.argv[1]), sys.argv[2]
mixture = shardfmt.concat({"a": data[:30], "b": data[30:]})
MIXED = {"shuffle": True, "weights": {"a": 1, "b": 1}}
LOADERS = {
    "stock": lambda data, **_: DataLoader(ShardDataset(data), 8),
    "loader": lambda data, **options: ShardLoader(data, batch_size=8, **options),
    "sampler": lambda data, **options: DataLoader(ShardDataset(data), 8, sampler=ShardSampler(data, **options)),
    "batch sampler": lambda data, **options: DataLoader(
        ShardDataset(data), batch_sampler=ShardSampler(data, batch_size=8, **options)
    ),
}
accelerators = []


def new_accelerator(**options):
    """As in a new program, in which no other has prepared anything."""
    if accelerators:
        accelerators.pop().free_memory()
    accelerators.append(Accelerator(cpu=True, **options))
    return accelerators[-1]


def order(batches):
    return [batch["id"].tolist() for batch in batches]


def train(kind, accumulate):
    """The learning rate and the syncs, with a schedule that is sized before `prepare`."""
    accelerator = new_accelerator(gradient_accumulation_steps=accumulate)
    loader, model = LOADERS[kind](data), torch.nn.Linear(2, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-6)
    scheduler = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, total_iters=2 * -(-len(loader) // accumulate))
    model, optimizer, loader, scheduler = accelerator.prepare(model, optimizer, loader, scheduler)
    steps = []
    for _ in range(2):
        for batch in loader:
            with accelerator.accumulate(model):
                accelerator.backward(model(batch["x"]).mean())
                steps.append([scheduler.get_last_lr()[0], accelerator.sync_gradients])
                optimizer.step()
                scheduler.step()
                optimizer.zero_grad()
    return {"steps": steps, "length": len(loader), "totals": [loader.total_batch_size, loader.total_dataset_length]}


def evaluate(kind, count, **options):
    accelerator = new_accelerator()
    loader = accelerator.prepare(LOADERS[kind](data[:count], **options))
    return [i for batch in loader for i in accelerator.gather_for_metrics(batch["id"]).tolist()]


def resume(stop, load, skip, kind="loader"):
    """The batches of three epochs of a mixture, with a checkpoint after `stop` steps."""
    accelerator = new_accelerator()
    loader = accelerator.prepare(LOADERS[kind](mixture, **MIXED))
    steps = (batch for _ in range(3) for batch in loader)
    before = order(islice(steps, stop))
    accelerator.save_state(folder)
    accelerator.wait_for_everyone()
    unbroken = before + order(steps)
    accelerator = new_accelerator()
    loader = accelerator.prepare(LOADERS[kind](mixture, **MIXED))
    first_epoch, done = divmod(stop, len(loader))
    if load:
        accelerator.load_state(folder)
    else:
        loader.set_epoch(first_epoch)
    for epoch in range(first_epoch, 3):
        before += order(accelerator.skip_first_batches(loader, done) if skip and epoch == first_epoch else loader)
    accelerator.wait_for_everyone()
    return [unbroken, before]


def saves_after_a_break(shuffle):
    """The first ids of a training loop and of an evaluation that were both cut short, and those after a resume."""
    found = []
    for is_resumed in (False, True):
        accelerator = new_accelerator()
        optimizer = torch.optim.SGD(torch.nn.Linear(2, 1).parameters())
        loaders = (LOADERS["loader"](data, shuffle=shuffle) for _ in range(2))
        optimizer, training, validation = accelerator.prepare(optimizer, *loaders)
        if is_resumed:
            accelerator.load_state(folder)
            found += [len(order(training)), order(validation)]
        else:
            for _ in islice(training, 3):
                optimizer.step()
            order(islice(validation, 4))
            accelerator.save_state(folder)
            found.append(order(validation))
        accelerator.wait_for_everyone()
    return found


def short_passes(kind):
    accelerator = new_accelerator()
    loader = accelerator.prepare(LOADERS[kind](mixture, **MIXED))
    if accelerator.is_main_process:
        next(iter(loader))
    return [np.ravel(order(islice(loader, 2))).tolist() for _ in range(3)]


def refusal(program):
    try:
        program()
    except shardfmt.UsageError as error:
        return str(error)


def leaves_the_loader_out():
    accelerator = new_accelerator()
    loader, model = LOADERS["loader"](data), torch.nn.Linear(2, 1)
    len(loader)
    accelerator.prepare(model, torch.optim.SGD(model.parameters()))
    next(iter(loader))


def prepares_the_model_first():
    accelerator = new_accelerator()
    loader, model = LOADERS["loader"](data), accelerator.prepare(torch.nn.Linear(2, 1))
    optimizer = torch.optim.SGD(model.parameters())
    scheduler = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, total_iters=len(loader))
    next(iter(accelerator.prepare(optimizer, loader, scheduler)[1]))


def divides_the_records_itself():
    accelerator = new_accelerator()
    loader, model = ShardLoader(data, batch_size=8, device=accelerator.device), torch.nn.Linear(2, 1)
    accelerator.prepare(model, torch.optim.SGD(model.parameters()))
    gathered = [i for batch in loader for i in accelerator.gather_for_metrics(batch["id"].tolist(), True)]
    return [len(loader), sorted(gathered)]


def rates(accelerator, loader, steps):
    model = torch.nn.Linear(2, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=1)
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: max(0, 1 - step / steps))
    model, optimizer, loader, scheduler = accelerator.prepare(model, optimizer, loader, scheduler)
    found = []
    for _ in loader:
        found.append(scheduler.get_last_lr()[0])
        optimizer.step()
        scheduler.step()
    return found


def folds(kind):
    accelerator, found = new_accelerator(), []
    for _ in range(3):
        loader, validation, unprepared = (LOADERS[kind](data, shuffle=shuffle) for shuffle in (True, False, False))
        len(validation)
        validation = accelerator.prepare(validation)
        found.append(rates(accelerator, loader, len(loader)))
        list(validation), list(unprepared)
    return found


def splits_batches():
    new_accelerator(dataloader_config=DataLoaderConfiguration(split_batches=True)).prepare(LOADERS["loader"](data))


distributed.init_process_group("gloo")
early = {kind: LOADERS[kind](data) for kind in ("loader", "sampler")}
early_lengths = {kind: len(loader) for kind, loader in early.items()}
seen = {
    "early": [refusal(lambda kind=kind: rates(new_accelerator(), early[kind], early_lengths[kind])) for kind in early],
    "folds": {kind: folds(kind) for kind in LOADERS},
    "train": {kind: [train(kind, accumulate) for accumulate in (1, 3)] for kind in LOADERS},
    "evaluate": {kind: [evaluate(kind, count) for count in (1, 16, 17, 103)] for kind in LOADERS},
    "evaluate sorted": evaluate("loader", 103, shuffle="blocks", bucket_by="id"),
    "shuffled": {kind: evaluate(kind, 103, shuffle=True) for kind in ("loader", "sampler", "batch sampler")},
    "resume": [resume(stop, *how) for stop in (1, 7, 10) for how in ((True, False), (True, True), (False, True))],
    "sampler resume": [
        resume(stop, True, True, kind) for kind in ("sampler", "batch sampler") for stop in (1, 7, 8, 10, 14)
    ],
    "after a break": [saves_after_a_break(shuffle) for shuffle in (False, True)],
    "short passes": {kind: short_passes(kind) for kind in ("loader", "sampler", "batch sampler")},
    "unprepared": divides_the_records_itself(),
    "refusals": [refusal(each) for each in (leaves_the_loader_out, prepares_the_model_first, splits_batches)],
}
print(json.dumps(seen), flush=True)
distributed.barrier()
os._exit(0)  # Accelerate keeps the group alive, and a gloo thread that outlives the interpreter can abort it.
