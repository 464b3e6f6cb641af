"""Each operation and each policy's distribution, compared with torchvision's. `make test-vision` runs these."""

import inspect
from collections import Counter

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.datasets import load_sample_image

import shardfmt
from adapters.torch import ShardDataset, ShardLoader
from shardfmt import augment
from tests.load.test_augment import copies
from tests.load.test_vision import first
from tests.load.test_vision_targets import write_all
from tests.media.scenes import SCHEMA, scene_record
from tests.support import write

torchvision, v2 = pytest.importorskip("torchvision"), pytest.importorskip("torchvision.transforms.v2")

PHOTO = Image.fromarray(load_sample_image("china.jpg")).resize((53, 38))
PIXELS = np.array(PHOTO)
TENSOR = torch.from_numpy(PIXELS).permute(2, 0, 1)
COUNTERPARTS = {
    "RandAugment": "RandAugment",
    "TrivialAugment": "TrivialAugmentWide",
    "ColorJitter": "ColorJitter",
    "Grayscale": "RandomGrayscale",
    "Blur": "GaussianBlur",
    "Solarize": "RandomSolarize",
    "Affine": "RandomAffine",
    "Erase": "RandomErasing",
}


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def ours(out, operation, count=1):
    return first(copies(out, PIXELS, count), count, fields="image", augment=operation)


def theirs(transform, count=1, image=PHOTO):
    made = (transform(image) for _ in range(count))
    return np.stack([each.permute(1, 2, 0) if image is TENSOR else np.asarray(each) for each in made])


def both(name, *arguments, **options):
    return getattr(augment, name)(*arguments, **options), getattr(v2, COUNTERPARTS[name])(*arguments, **options)


def largest_gap(first_sample, second_sample):
    """Between the two cumulative distributions, as in the test of Kolmogorov and Smirnov."""
    places = np.concatenate([first_sample, second_sample])
    first_shares, second_shares = (
        np.searchsorted(np.sort(s), places, "right") / len(s) for s in (first_sample, second_sample)
    )
    return abs(first_shares - second_shares).max()


@pytest.mark.parametrize("name", COUNTERPARTS)
def test_arguments_and_defaults_are_torchvisions(name):
    own = inspect.signature(getattr(augment, name)).parameters
    expected = inspect.signature(getattr(v2, COUNTERPARTS[name])).parameters
    assert list(own)[: len(expected)] == list(expected)
    for argument, parameter in expected.items():
        assert own[argument].default == getattr(parameter.default, "value", parameter.default)


@pytest.mark.parametrize(
    ("name", "options", "image", "tolerance"),
    [
        *(
            ("ColorJitter", {kind: (n, n)}, PHOTO, 0)
            for kind in ("brightness", "contrast", "saturation")
            for n in (0.6, 1.7)
        ),
        *(("ColorJitter", {"hue": (n, n)}, TENSOR, 1) for n in (-0.5, -0.07, 0.2)),
        ("Grayscale", {"p": 1}, PHOTO, 0),
        ("Solarize", {"threshold": 100, "p": 1}, PHOTO, 0),
        *(("Blur", {"kernel_size": size, "sigma": n}, PHOTO, 1) for size in (23, (3, 9)) for n in (0.3, 2.0)),
        *(
            ("Affine", {"degrees": (20, 20), "scale": (1.2, 1.2), "shear": (9, 9, -4, -4), **others}, PHOTO, tolerance)
            for others, tolerance in [
                ({}, 0),
                ({"center": [3, 30], "fill": (1, 200, 3)}, 0),
                ({"interpolation": v2.InterpolationMode.BILINEAR}, 1),
                ({"interpolation": v2.InterpolationMode.BICUBIC}, 1),
            ]
        ),
    ],
    ids=lambda value: str(value) if isinstance(value, str | dict) else "",
)
def test_an_operation_gives_torchvisions_pixels(out, name, options, image, tolerance):
    operation, transform = both(name, **options)
    assert abs(ours(out, operation).astype(int) - theirs(transform, image=image)).max() <= tolerance


def same_images_as_often(found, expected):
    """torchvision has its strengths as float32, which moves a level or a pixel that lies just on an edge."""
    expected = Counter(image.tobytes() for image in expected)
    kinds = np.array([np.frombuffer(key, np.uint8) for key in expected], int)
    counts = np.zeros(len(kinds))
    for key, count in Counter(image.tobytes() for image in found).items():
        differences = abs(kinds - np.frombuffer(key, np.uint8))
        nearest = differences.sum(axis=1).argmin()
        assert (differences[nearest] > 1).mean() < 0.02
        counts[nearest] += count
    wanted = np.array(list(expected.values()))
    assert counts.all()
    assert (abs(counts - wanted) < 4.5 * np.sqrt(counts + wanted)).all()


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *(("RandAugment", {"num_ops": 1, "magnitude": n}) for n in (0, 9, 30)),
        ("RandAugment", {"num_ops": 1, "magnitude": 7, "num_magnitude_bins": 10, "fill": 128}),
        ("TrivialAugment", {"num_magnitude_bins": 4}),
        ("ColorJitter", {"brightness": (1.5, 1.5), "contrast": (0.5, 0.5), "saturation": (1.8, 1.8)}),
        ("Grayscale", {}),
        ("Solarize", {"threshold": 128}),
    ],
    ids=str,
)
def test_a_policy_gives_the_same_images_as_often(out, name, options):
    operation, transform = both(name, **options)
    same_images_as_often(ours(out, operation, 2500), theirs(transform, 2500))


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric"])
def test_shift_is_a_padded_random_crop(out, mode):
    transform = v2.RandomCrop((38, 53), [2, 1, 0, 3], fill=9, padding_mode=mode)
    same_images_as_often(ours(out, augment.Shift([2, 1, 0, 3], 9, mode), 600), theirs(transform, 600))


@pytest.mark.parametrize(
    ("name", "options", "image"),
    [
        ("RandAugment", {}, PHOTO),
        ("TrivialAugment", {}, PHOTO),
        ("ColorJitter", {"brightness": 0.4, "contrast": 0.4, "saturation": 0.4}, PHOTO),
        ("Blur", {"kernel_size": 9}, PHOTO),
        ("Affine", {"degrees": 30, "translate": (0.2, 0.1), "scale": (0.7, 1.3), "shear": 15}, PHOTO),
        ("Erase", {}, TENSOR),
    ],
    ids=lambda value: str(value) if isinstance(value, str | dict) else "",
)
def test_the_results_have_torchvisions_distribution(out, name, options, image):
    def measures(images):
        change = abs(images.astype(int) - PIXELS)
        return [change.mean(axis=(1, 2, 3)), *(images[:, *part].mean(axis=(1, 2, 3)) for part in parts)]

    parts = [(slice(None), slice(9)), (slice(9), slice(None)), (slice(15, 25), slice(20, 35))]
    operation, transform = both(name, **options)
    for found, expected in zip(
        measures(ours(out, operation, 3000)), measures(theirs(transform, 3000, image)), strict=True
    ):
        assert largest_gap(found, expected) < 0.05  # One distribution exceeds this once in 900 times.


def test_boxes_are_warped_as_in_torchvision(out):
    write(out, SCHEMA, [scene_record(3)])
    operation, transform = both("Affine", (25, 25), scale=(1.3, 1.3), shear=(10, 10))
    found, expected = ShardDataset(out, augment=operation)[0], ShardDataset(out, transform=transform)[0]
    torch.testing.assert_close(found["boxes"], expected["boxes"], atol=1e-3, rtol=0)


def test_maps_and_instance_masks_follow_a_v2_transform_and_keep_their_values(out):
    fields = ["image", "depth", "masks"]
    before = ShardDataset(write_all(out), fields=fields)[3]
    steps = v2.Compose([v2.RandomHorizontalFlip(1), v2.ColorJitter(0.5)])
    after = ShardDataset(out, fields=fields, transform=steps)[3]
    assert all(torch.equal(after[name], before[name].flip(-1)) for name in fields[1:])


@pytest.mark.parametrize(
    ("fields", "transform", "says"),
    [
        (["image", "mask"], {"image": v2.RandomHorizontalFlip()}, 'leaves "mask" as it is'),
        (["image", "boxes"], {"image": v2.RandomApply([v2.RandomRotation(9)], 0.01)}, 'leaves "boxes" as it is'),
        (["image", "depth"], lambda r: r | {"image": torchvision.transforms.RandomCrop(9)(r["image"])}, '"depth"'),
        (["image", "points"], v2.Resize(9), 'cannot move "points"'),
        (["image", "boxes"], {"image": v2.Compose([v2.Resize(12), v2.CenterCrop(9)])}, 'CenterCrop, and leaves "b'),
    ],
    ids=range(5),
)
def test_a_transform_that_leaves_a_target_behind_is_refused(out, fields, transform, says):
    with pytest.raises(shardfmt.UsageError, match=says):
        ShardDataset(write_all(out), fields=fields, transform=transform)


def test_colours_and_a_plain_resize_of_the_image_alone_are_not_refused(out):
    assert ShardDataset(write_all(out), transform=v2.ColorJitter(0.5))[1]["points"].shape == (1, 3, 3)
    assert ShardDataset(out, fields=["image", "mask"], transform={"image": v2.Resize((9, 9))})[0]["image"].shape[1] == 9


def test_shard_loader_refuses_torchvision_on_arrays_and_takes_it_on_tensors_and_in_augment(out):
    data, flip = copies(out, PIXELS, 1), v2.Compose([v2.RandomHorizontalFlip(1)])
    with pytest.raises(shardfmt.UsageError, match="RandomHorizontalFlip a NumPy array"):
        ShardLoader(data, batch_size=1, transform=lambda record, rng: flip(record))
    on_tensors = v2.Compose([v2.ToImage(), flip])
    for options in ({"transform": lambda record, rng: on_tensors(record)}, {"augment": flip}):
        (batch,) = ShardLoader(data, batch_size=1, **options)
        assert torch.equal(batch["image"][0], TENSOR.flip(-1))
