"""docs/tables.md trains a model that learns, on a test split with names that the training split lacks."""

from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
import torch

import shardfmt
from tests import pages
from tests.tables import compact_shards


def write_clicks(path, count, seed):
    """A click follows from one number and one category, so a model that lacks either is often wrong."""
    rng = np.random.default_rng(seed)
    number, site = rng.integers(-9, 10, count), rng.integers(20, size=count)
    table = pd.DataFrame({"click": (number + np.where(site % 2, 5, -5) > 0).astype(int), "I1": number})
    table["I2"] = pd.Series(rng.integers(1000, size=count), dtype="Int64").mask(rng.random(count) < 0.3)
    table["C1"] = [f"site-{each}" for each in site]
    table["C2"] = [f"{seed}-user-{each}" for each in rng.zipf(1.5, count)]
    table["C3"] = pd.Series(rng.choice(["phone", "desk"], count)).mask(rng.random(count) < 0.2)
    table.to_csv(path, index=False)


@pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning")
def test_both_models_learn_from_csv_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("clicks").mkdir()
    write_clicks("clicks/train.csv", 4000, 0)
    write_clicks("clicks/test.csv", 1000, 1)
    torch.manual_seed(0)
    keras.utils.set_random_seed(0)
    made = {}
    pages.run(pages.blocks("docs/tables.md"), keep=made)
    test = shardfmt.open("data/clicks/test")
    assert compact_shards("data/clicks/test") == [True]
    assert {test.classes("C2")[number] for number in test.column("C2")} == {"<unk>"}
    assert min(made["torch_accuracy"], made["keras_accuracy"]) > 0.9
