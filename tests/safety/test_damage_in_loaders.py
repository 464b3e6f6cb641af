"""Damage reaches a training loop as an error that names the shard, and never as data."""

import numpy as np
import pytest

import shardfmt
from tests.damage import DAMAGE, IDS, rows, write_target
from tests.support import shard_paths


def core(path):
    return shardfmt.Loader(path, batch_size=4), shardfmt.Error


def pytorch(path):
    from torch.utils.data import DataLoader

    import adapters.torch

    return DataLoader(adapters.torch.ShardDataset(path), batch_size=4), shardfmt.Error


def tensorflow(path):
    import tensorflow as tf

    import adapters.tf

    return adapters.tf.dataset(path, batch_size=4), tf.errors.OpError


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("loader", [core, pytorch, tensorflow])
def test_an_epoch_gives_right_records_until_it_stops_at_the_damage(out, loader, damage):
    name = shard_paths(write_target(out))[1].name
    DAMAGE[damage](out)
    (batches, error), seen = loader(out), []
    with pytest.raises(error, match=name):
        seen.extend(batches)
    assert len(seen) < 60 / 4
    for step, batch in enumerate(seen):
        ids = IDS[step * 4 :][:4]
        assert np.array_equal(batch["id"].tolist() if loader is pytorch else batch["id"], ids)
        assert np.array_equal(batch["x"].tolist() if loader is pytorch else batch["x"], rows(ids))
