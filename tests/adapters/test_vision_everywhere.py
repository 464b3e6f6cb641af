"""Augmented images and their targets are the same in every framework, each in its own layout."""

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import adapters.tf
import shardfmt
from adapters.torch import ShardDataset, ShardLoader
from shardfmt.augment import Erase, RandAugment
from tests.load.images import pixels_of, png, write_images
from tests.load.test_vision import first
from tests.load.test_vision_targets import SCHEMA, record
from tests.support import write

OPTIONS = {
    "image_size": 16,
    "resize": "random_crop",
    "flip": True,
    "augment": [RandAugment(), Erase()],
    "normalize": True,
}
CHANNELS_FIRST = {"image", "bands", "views"}


@pytest.fixture
def everything(out):
    def more(i):
        return {"bands": np.dstack([record(i)["depth"]] * 5), "views": [png(i)] * (i % 3)}

    schema = SCHEMA | {"bands": "map", "views": "image[*]"}
    return write(out, schema, (record(i) | more(i) for i in range(6)), metadata={"flip_pairs": [[0, 1]]})


def test_every_loader_gives_the_same_values(everything):
    expected = first(everything, 6, **OPTIONS)
    (tensors,) = ShardLoader(everything, batch_size=6, **OPTIONS)
    (in_tf,) = adapters.tf.dataset(everything, batch_size=6, **OPTIONS)
    assert expected.keys() == tensors.keys() == in_tf.keys()
    for name, values in expected.items():
        for row, value in enumerate(values):
            tensor = tensors[name][row]
            assert np.array_equal(tensor.movedim(-3, -1) if name in CHANNELS_FIRST else tensor, value), name
            flat = getattr(in_tf[name][row], "flat_values", in_tf[name][row])
            assert np.array_equal(np.ravel(flat), value.ravel()), name


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("transform", [None, dict], ids=["alone", "with a transform"])
def test_a_data_loader_gets_every_type_and_repeats_for_a_seed(everything, workers, transform):
    def batch(seed):
        torch.manual_seed(seed)
        return next(iter(DataLoader(ShardDataset(everything, transform=transform, **OPTIONS), 6, num_workers=workers)))

    found = batch(0)
    assert (found["bands"].shape, found["depth"].shape) == ((6, 5, 16, 16), (6, 16, 16))
    assert [tuple(each.shape) for each in found["views"][:3]] == [(n, 3, 16, 16) for n in range(3)]
    assert [tuple(each.shape) for each in found["masks"][:3]] == [(n, 16, 16) for n in range(3)]
    assert torch.equal(found["bands"][:, 4], found["depth"])
    assert torch.equal(batch(0)["image"], found["image"])
    assert not torch.equal(batch(1)["image"], found["image"])


@pytest.mark.parametrize("transform", [None, dict], ids=["alone", "with a transform"])
def test_images_of_several_sizes_are_lists_in_pytorch_and_refused_in_tensorflow(everything, transform):
    (tensors,) = ShardLoader(everything, batch_size=6, fields=["views"])
    (collated,) = DataLoader(ShardDataset(everything, fields=["views"], transform=transform, normalize=True), 6)
    for batch, scale in ((tensors, 1), (collated, 255)):
        assert list(map(len, batch["views"])) == [0, 1, 2] * 2
        assert np.allclose(batch["views"][2][1].movedim(0, -1) * scale, pixels_of(2))
    with pytest.raises(shardfmt.UsageError, match="image_size"):
        adapters.tf.dataset(everything, batch_size=6, fields=["views"])


def test_crops_come_with_their_count_and_can_be_cast(out):
    options = {"fields": "image", "target": "id", "resize": "random_crop", "normalize": True}
    options |= {"crops": {"local": {"count": 4, "image_size": 8}}, "cast": {"local": "float16"}}
    ((crops, _),) = ShardLoader(write_images(out), batch_size=12, **options)
    ((collated, _),) = DataLoader(ShardDataset(out, **options), 12)
    assert (crops["local"].shape, crops["local"].dtype) == (collated["local"].shape, torch.float16)
    assert crops["local"].shape == (12, 4, 3, 8, 8)
    assert adapters.tf.dataset(out, batch_size=12, **options).element_spec[0]["local"].shape[1:] == (4, 8, 8, 3)


def test_a_transforms_image_has_its_channels_first_under_any_name(everything):
    def renamed(record, rng):
        image = record["image"]
        return {"pixel_values": image / 255, "pair": np.stack([image] * 2), "keypoints": record["points"][:1]}

    data = shardfmt.open(everything).select([1, 2, 3])
    (batch,) = ShardLoader(data, batch_size=3, image_size=(8, 6), transform=renamed)
    assert (batch["pixel_values"].shape, batch["pair"].shape) == ((3, 3, 8, 6), (3, 2, 3, 8, 6))
    assert batch["keypoints"][:, 0, :, 2].max() == 2
