"""Each recipe, as options of a `ShardLoader` and as torchvision's transforms."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from shardfmt.augment import Blur, ColorJitter, Erase, Grayscale, RandAugment, Shift

SIDE = 224
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)

_CROP = {"image_size": SIDE, "resize": "random_crop", "flip": True}


class Recipe(NamedTuple):
    name: str
    options: dict[str, Any]
    transform: Callable[[Any], Any]  # From the module `torchvision.transforms.v2`.
    shape: tuple[int, ...] = (3, SIDE, SIDE)


def _crop(v2: Any) -> list[Any]:
    return [v2.RandomResizedCrop(SIDE, antialias=True), v2.RandomHorizontalFlip()]


def _normalize(v2: Any) -> list[Any]:
    return [v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD, inplace=True)]


def _two_crops(v2: Any) -> Callable[[Any], Any]:
    colours = [
        v2.RandomApply([v2.ColorJitter(0.4, 0.4, 0.2, 0.1)], 0.8),
        v2.RandomGrayscale(0.2),
        v2.RandomApply([v2.GaussianBlur(23)], 0.5),
    ]
    one = v2.Compose([*_crop(v2), *colours, *_normalize(v2)])
    return lambda image: torch.stack([one(image), one(image)])


CROP = Recipe("crop, flip", _CROP, lambda v2: v2.Compose([*_crop(v2), v2.ToImage(), v2.ToPureTensor()]))
NORMALIZED = Recipe(
    "crop, flip, normalise", _CROP | {"normalize": "imagenet"}, lambda v2: v2.Compose(_crop(v2) + _normalize(v2))
)
AUGMENTED = Recipe(
    "crop, flip, RandAugment, normalise, erase",
    NORMALIZED.options | {"augment": [RandAugment(), Erase(0.25, value="random")]},
    lambda v2: v2.Compose(
        [*_crop(v2), v2.RandAugment(), *_normalize(v2), v2.RandomErasing(0.25, value="random", inplace=True)]
    ),
)
TWO_CROPS = Recipe(
    "two crops with jitter, grey and blur",
    NORMALIZED.options
    | {
        "crops": {"image": {"count": 2}},
        "augment": [ColorJitter(0.4, 0.4, 0.2, 0.1, p=0.8), Grayscale(0.2), Blur(23, p=0.5)],
    },
    _two_crops,
    (2, 3, SIDE, SIDE),
)
SMALL = Recipe(
    "32x32: shift, flip, normalise",
    {"augment": [Shift(4)], "flip": True, "normalize": "imagenet"},
    lambda v2: v2.Compose([v2.RandomCrop(32, 4), v2.RandomHorizontalFlip(), *_normalize(v2)]),
    (3, 32, 32),
)
