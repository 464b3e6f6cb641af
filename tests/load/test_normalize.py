"""A transform gets levels from 0 to 255, and `normalize` comes after it, in every loader."""

import numpy as np
import pytest
from torch.utils.data import DataLoader

import adapters.tf
import shardfmt
from adapters.torch import ShardDataset, ShardLoader

PIXELS = np.random.default_rng(0).integers(0, 256, (4, 6, 5, 3), np.uint8)
MEAN = np.array([0.485, 0.456, 0.406])
STD = np.array([0.229, 0.224, 0.225])
INVERTED = ((255 - PIXELS) / 255 - MEAN) / STD


def from_loader(data, **options):
    return next(iter(shardfmt.Loader(data, batch_size=4, **options)))["image"]


def from_tensorflow(data, **options):
    return next(iter(adapters.tf.dataset(data, batch_size=4, **options)))["image"].numpy()


def from_shard_loader(data, **options):
    return next(iter(ShardLoader(data, batch_size=4, **options)))["image"].movedim(1, -1).numpy()


def from_data_set(data, transform, **options):
    (batch,) = DataLoader(ShardDataset(data, transform=lambda record: transform(record, None), **options), 4)
    return batch["image"].movedim(1, -1).numpy()


every_loader = pytest.mark.parametrize("load", [from_loader, from_tensorflow, from_shard_loader, from_data_set])


@pytest.fixture
def data(out):
    return shardfmt.pack({"image": PIXELS}, out, types={"image": "image[6,5,3]"})


def invert(record, _):
    return {"image": 255 - record["image"]}


@every_loader
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_the_transform_comes_before_normalize_and_the_cast_after_it(data, load, dtype):
    images = load(data, transform=invert, normalize="imagenet", cast={"image": dtype})
    assert images.dtype == dtype
    np.testing.assert_allclose(images, INVERTED, atol=2e-3)


@every_loader
def test_images_are_padded_after_they_are_normalised(out, load):
    rows = [PIXELS[0], PIXELS[1, :4], PIXELS[2], PIXELS[3]]
    data = shardfmt.pack({"image": rows}, out, types={"image": "image[*,5,3]"})
    images = load(data, transform=invert, normalize="imagenet", pad={"image": -9.5})
    np.testing.assert_allclose(images[1, :4], INVERTED[1, :4], atol=1e-5)
    assert (images[1, 4:] == -9.5).all()


@every_loader
@pytest.mark.parametrize(
    ("transform", "says"),
    [
        (lambda record, _: {"image": record["image"] / 2}, '"image" as float'),
        (lambda record, _: {"x": record["image"]}, 'no "image"'),
        (lambda record, _: record | {"view": record["image"]}, 'another image as "view"'),
        (lambda record, _: {"image": record["image"].reshape(-1)}, "without its 3 channels"),
    ],
)
def test_an_image_that_normalize_would_get_wrong_or_miss_is_refused(data, load, transform, says):
    with pytest.raises(shardfmt.UsageError, match=says):
        load(data, transform=transform, normalize=True)
