"""With a budget, each epoch has its own number of steps. Trainers count them once, and must still get every batch."""

import json
import os
from pathlib import Path

import keras
import lightning
import pytest
import tensorflow as tf
import torch
from torch.utils.data import DataLoader
from transformers import Trainer, TrainingArguments

import adapters.keras
import adapters.tf
import shardfmt
from adapters.torch import ShardDataset, ShardLoader, ShardSampler
from tests import ranks
from tests.support import python

OPTIONS = {"batch_size": 8, "shuffle": True, "bucket_by": "id", "budget": 210, "epoch_size": 24}
EPOCHS = 5
QUIET = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "accelerator": "cpu"}


@pytest.fixture(scope="module")
def epochs(ids):
    loader = shardfmt.Loader(ids, fields="id", **OPTIONS)
    epochs = [[batch.tolist() for batch in loader] for _ in range(EPOCHS)]
    counts = list(map(len, epochs))
    assert min(counts) < counts[0] < max(counts)
    return epochs


class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(1))
        self.seen = [[] for _ in range(EPOCHS)]
        self.validated_after = []

    def training_step(self, batch):
        self.seen[self.current_epoch].append(batch["id"].tolist())
        return self.weight.sum()

    def validation_step(self, batch):
        pass

    def on_validation_end(self):
        self.validated_after.append(len(self.seen[self.current_epoch]))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())


def fit(*loaders, ckpt_path=None, **options):
    options = {
        "max_epochs": EPOCHS,
        "enable_checkpointing": "callbacks" in options,
        "num_sanity_val_steps": 0,
    } | options
    lightning.Trainer(**QUIET, **options).fit(module := Module(), *loaders, ckpt_path=ckpt_path)
    return module


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("workers", [None, 0, 1])
def test_lightning_takes_every_step_of_each_epoch_and_validates_after_the_last(ids, epochs, workers):
    loader = ShardLoader(ids, **OPTIONS)
    if workers is not None:
        loader = DataLoader(ShardDataset(ids), batch_sampler=ShardSampler(ids, **OPTIONS), num_workers=workers)
    module = fit(loader, ShardLoader(ids, batch_size=99, bucket_by="id", budget=999))
    assert module.seen == epochs
    assert module.validated_after == list(map(len, epochs))


@pytest.mark.filterwarnings("ignore")
def test_lightning_resumes_in_mid_epoch_with_another_budget(ids, epochs, tmp_path):
    steps = len(epochs[0]) + 2
    saver = lightning.pytorch.callbacks.ModelCheckpoint(tmp_path, "stopped", every_n_train_steps=steps)
    before = fit(ShardLoader(ids, **OPTIONS), max_steps=steps, callbacks=saver)
    after = fit(ShardLoader(ids, **OPTIONS | {"budget": 110}), ckpt_path=tmp_path / "stopped.ckpt")
    for first, second, expected in zip(before.seen, after.seen, epochs, strict=True):
        assert sorted(i for batch in first + second for i in batch) == sorted(i for batch in expected for i in batch)


@pytest.mark.filterwarnings("ignore")
def test_lightning_is_refused_where_it_would_cut_an_epoch(ids):
    for loaders in (
        [[ShardLoader(ids, **OPTIONS)] * 2],
        [ShardLoader(ids, batch_size=99), ShardLoader(ids, **OPTIONS)],
    ):
        with pytest.raises(shardfmt.UsageError, match="only a single training loader"):
            fit(*loaders)


@pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning")
@pytest.mark.parametrize("adapter", [adapters.keras, adapters.tf])
def test_keras_takes_every_step_of_each_epoch_and_resumes(ids, epochs, adapter):
    def steps_taken(dataset, count):
        counts = []
        model = keras.Sequential([keras.layers.Dense(1)])
        model.compile(loss="mse")
        counter = keras.callbacks.LambdaCallback(
            on_epoch_begin=lambda *_: counts.append(0),
            on_train_batch_end=lambda _, logs: counts.append(counts.pop() + 1),
        )
        model.fit(dataset, epochs=count, verbose=0, callbacks=[counter], shuffle=False)
        return counts

    counts = list(map(len, epochs))
    dataset = adapter.dataset(ids, fields="x", target="id", **OPTIONS)
    assert steps_taken(dataset, EPOCHS) == counts
    state = dataset.state_after(counts[0] + counts[1] + 2)
    resumed = adapter.dataset(ids, fields="x", target="id", state=state, **OPTIONS)
    assert steps_taken(resumed, 3) == [counts[2] - 2, *counts[3:]]
    again = adapter.dataset(ids, fields="id", **OPTIONS)
    assert [[list(map(int, batch)) for batch in again] for _ in range(EPOCHS)] == epochs


def test_the_trainer_of_transformers_is_refused_where_it_would_cut_an_epoch(ids, tmp_path):
    class WithLoader(Trainer):
        def get_train_dataloader(self):
            return ShardLoader(ids, **OPTIONS)

    arguments = TrainingArguments(tmp_path, use_cpu=True, disable_tqdm=True, report_to=[])
    with pytest.raises(shardfmt.UsageError, match="Trainer would cut"):
        WithLoader(torch.nn.Linear(2, 1), arguments).train()


def test_keras_on_jax_takes_every_step_too(ids, epochs):
    code = f"""
import keras, sys, adapters.keras
model = keras.Sequential([keras.layers.Dense(1)])
model.compile("sgd", "mse", run_eagerly=True)
dataset = adapters.keras.dataset(sys.argv[1], fields="x", target="id", **{OPTIONS})
model.fit(dataset, epochs={EPOCHS}, verbose=0)
print(int(model.optimizer.iterations))
"""
    printed = python(code, ids, env=os.environ | ranks.ON_THE_CPU | {"KERAS_BACKEND": "jax"})
    assert int(printed.split()[-1]) == sum(map(len, epochs))


def test_tensorflow_knows_the_length_only_if_every_epoch_has_it(ids):
    assert adapters.tf.dataset(ids, **OPTIONS).cardinality() == tf.data.UNKNOWN_CARDINALITY
    whole = adapters.tf.dataset(ids, **OPTIONS | {"epoch_size": None})
    assert [len(list(whole)) for _ in range(3)] == [len(whole)] * 3


def test_accelerate_gathers_each_record_once_on_two_ranks_and_resumes(ids, tmp_path):
    printed = ranks.run(Path(__file__).with_name("budget_job.py"), ids, tmp_path, ranks=2)
    for seen in map(json.loads, printed):
        assert [sorted(each) for each in seen["gathered"]] == [list(range(count)) for count in (1, 17, 102, 103)]
        assert seen["resumed"] == seen["unbroken"]
        assert "ShardLoader" in seen["refusal"]
