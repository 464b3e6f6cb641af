"""The record options and `pad`, in ShardLoader and ShardDataset."""

import pickle

import numpy as np
import pytest
import torch
from torch.utils.data import ConcatDataset, DataLoader

from adapters.torch import ShardDataset, ShardLoader
from shardfmt import Loader
from tests.media.scenes import COLOURS, tone, write_scenes
from tests.support import write

LENGTHS = [5, 5, 2, 9]


@pytest.fixture
def documents(out):
    return write(
        out, {"tokens": "int32[*]", "text": "str"}, [{"tokens": np.arange(n), "text": "a" * n} for n in LENGTHS]
    )


def same(tensors, arrays):
    assert list(tensors) == list(arrays)
    for name, values in arrays.items():
        found = [row.permute(1, 2, 0) if name == "image" else row for row in tensors[name]]
        assert [row.tolist() for row in found] == [row.tolist() for row in values], name


@pytest.mark.parametrize("pad", [None, {"boxes": 0, "label": -1}])
def test_shard_loader_gives_the_batches_of_loader(out, pad):
    options = {"image_size": 3, "resize": "random_crop", "flip": True, "normalize": True, "index": True, "pad": pad}
    options |= {"batch_size": 12, "batch_transform": lambda batch, rng: batch | {"image": batch["image"][::-1]}}
    same(next(iter(ShardLoader(write_scenes(out), **options))), next(iter(Loader(out, **options))))


@pytest.mark.parametrize("transform", [None, lambda record: dict(record)])
@pytest.mark.parametrize("wrap", [lambda data: data, lambda data: ConcatDataset([data])], ids=["whole", "one by one"])
def test_shard_dataset_gives_the_batches_of_loader(out, transform, wrap):
    options = {"image_size": (8, None), "normalize": "imagenet", "index": True, "truncate": {"boxes": 2, "label": 2}}
    options["pad"] = {"image": 0, "mask": 255, "boxes": 0, "label": (-1, 4)}
    dataset = wrap(ShardDataset(write_scenes(out), transform=transform, **options))
    same(next(iter(DataLoader(dataset, 12))), next(iter(Loader(out, batch_size=12, **options))))


def test_a_pickled_shard_dataset_draws_one_crop_and_flip_for_each_record(out):
    dataset = ShardDataset(write_scenes(out), image_size=32, resize="random_crop", flip=True, pad={"boxes": 0})
    (batch,) = DataLoader(pickle.loads(pickle.dumps(dataset)), 12)
    assert abs(batch["image"].permute(0, 2, 3, 1).numpy().astype(int) - COLOURS[batch["mask"].numpy()]).max() < 215


def test_shard_dataset_pads_what_a_transform_makes_along_the_axis_that_varies(documents):
    dataset = ShardDataset(
        documents, fields="text", transform=lambda record: {"mel": torch.ones(80, len(record["text"]))}, pad={"mel": 0}
    )
    batches = list(DataLoader(dataset, 2))
    assert [tuple(batch["mel"].shape) for batch in batches] == [(2, 80, 5), (2, 80, 9)]
    assert torch.cat([batch["mel__length"] for batch in batches]).tolist() == LENGTHS


def test_a_field_with_a_star_is_a_list_in_every_batch_and_finding_that_out_draws_no_random_number(documents):
    torch.manual_seed(0)
    dataset = ShardDataset(documents, fields="tokens", transform={"tokens": lambda tokens: tokens + torch.rand(())})
    batches = list(DataLoader(dataset, 2))
    torch.manual_seed(0)
    expected = list(DataLoader(dataset, None))
    assert set(map(type, batches)) == {list}
    assert [row.tolist() for batch in batches for row in batch] == [row.tolist() for row in expected]


def test_shard_dataset_decodes_audio(out):
    write(out, {"audio": "audio"}, [{"audio": tone(seconds, 8000)} for seconds in (0.5, 1)])
    (batch,) = DataLoader(ShardDataset(out, sample_rate=16_000, pad={"audio": 0}), 2)
    assert (batch["audio"].dtype, batch["audio__length"].tolist()) == (torch.float32, [8000, 16_000])
