"""`augment`, `crops`, `interpolation` and `image[*]`. tests/media/test_torchvision.py compares each operation."""

import math
import pickle
from random import Random

import numpy as np
import pytest
from PIL import Image, ImageOps

import shardfmt
from shardfmt import Loader, UsageError
from shardfmt.augment import Affine, Blur, ColorJitter, Erase, Grayscale, RandAugment, Shift, Solarize, TrivialAugment
from shardfmt.sampling.keys import derive_key
from tests.load.images import pixels_of, png, write_images
from tests.load.test_vision import first
from tests.media.scenes import saved, write_scenes
from tests.support import bits, write

EVERYTHING = [
    RandAugment(interpolation="bilinear"),
    TrivialAugment(),
    ColorJitter(0.4, 0.4, 0.2, 0.1, p=0.8),
    Grayscale(0.2),
    Blur(5, p=0.5),
    Solarize(128, 0.2),
    Affine(10, (0.1, 0.1), (0.9, 1.1), 5),
    Shift(2, padding_mode="reflect"),
    Erase(value="random"),
]
RANDOM = {"image_size": 12, "resize": "random_crop", "flip": True}


def copies(path, pixels, count):
    field = shardfmt.Field("uint8", pixels.shape, meaning="image")
    return shardfmt.open(write(path, {"image": field}, [{"image": pixels}])).select([0] * count)


def by_record(path, epoch=0, **options):
    loader = Loader(path, index=True, augment=EVERYTHING, normalize=True, **RANDOM, **options)
    loader.set_epoch(epoch)
    return {int(n): image.tobytes() for batch in loader for n, image in zip(batch["id"], batch["image"], strict=True)}


def test_a_record_depends_only_on_seed_epoch_and_its_number(out):
    write_images(out, 40)
    expected = by_record(out, batch_size=40, threads=0)
    assert by_record(out, batch_size=7, shuffle=True, threads=3) == expected
    halves = [by_record(out, batch_size=4, shuffle=True, rank=rank, world_size=2) for rank in (0, 1)]
    assert halves[0] | halves[1] == expected
    for other in (by_record(out, 1, batch_size=40), by_record(out, batch_size=40, seed=1)):
        assert sum(other[n] == expected[n] for n in expected) < 4  # A long shift leaves some all black.


def test_small_stored_images_that_are_made_many_steps_at_a_time_get_the_same_draws(out):
    data = copies(out, pixels_of(0), 600)
    options = {"fields": "image", "augment": [Shift(2), Erase()], "flip": True, "normalize": True}
    assert bits(np.concatenate(list(Loader(data, batch_size=8, **options)))) == bits(first(data, 600, **options))


def test_a_seed_gives_the_crops_and_flips_that_the_order_specifies(out):
    """The draws of `spec/order.md`, made one by one."""
    height, width = 37, 61
    places = np.arange(height * width).reshape(height, width)
    data = shardfmt.open(write(out, {"m": "mask"}, [{"m": places}])).select([0] * 300)
    masks = first(data, 300, fields="m", image_size=(128, 64), resize="random_crop", flip=True, seed=5)
    for number, mask in enumerate(masks):
        key = derive_key("augment", 5, 0, number)
        random, aspect = Random(derive_key("crop", key)).random, 0.5 * height / width
        tall, wide, above, before = 1, aspect, 0, (1 - aspect) / 2
        for _ in range(10):
            area, ratio = 0.08 + 0.92 * random(), aspect * (4 / 3) ** (2 * random() - 1)
            if max(area / ratio, area * ratio) <= 1:
                tall, wide = math.sqrt(area / ratio), math.sqrt(area * ratio)
                above, before = (1 - tall) * random(), (1 - wide) * random()
                break
        rows, columns = round(tall * height), round(wide * width)
        top, left = min(round(above * height), height - rows), min(round(before * width), width - columns)
        assert (mask.min(), mask.max()) == (places[top, left], places[top + rows - 1, left + columns - 1])
        assert (mask[0, 0] > mask[0, -1]) == derive_key("flip", key) % 2


def test_p_is_the_share_of_records_and_each_operation_draws_alone(out):
    data = copies(out, np.full((4, 4, 3), (200, 100, 0), np.uint8), 4000)
    corners = first(data, 4000, fields="image", augment=[Solarize(150, 0.3), Grayscale(0.5)])[:, 0, 0]
    colours, counts = np.unique(corners, axis=0, return_counts=True)
    assert colours.tolist() == [[55, 100, 0], [75, 75, 75], [118, 118, 118], [200, 100, 0]]
    assert counts / 4000 == pytest.approx([0.15, 0.15, 0.35, 0.35], abs=0.025)


def test_shift_pads_and_crops_with_every_offset(out):
    pixels = pixels_of(0)
    padded = np.pad(pixels, [(2, 2), (1, 1), (0, 0)], constant_values=7)
    expected = {padded[top : top + 10, left : left + 16].tobytes() for top in range(5) for left in range(3)}
    images = first(copies(out, pixels, 300), 300, fields="image", augment=Shift((1, 2), fill=7))
    assert {image.tobytes() for image in images} == expected


@pytest.mark.parametrize("transform", [None, lambda record, rng: record], ids=["alone", "after a transform"])
def test_erase_comes_last_wherever_it_stands(out, transform):
    data = copies(out, np.full((40, 40, 3), 255, np.uint8), 200)
    options = {"fields": "image", "normalize": (0.5, 0.005), "transform": transform}
    blank = first(data, 200, augment=[Erase(1), Solarize(0, 1)], **options)
    assert np.unique(blank).tolist() == [-100, 0]
    noisy = first(data, 200, augment=[Erase(1, value="random"), Solarize(0, 1)], **options)
    assert np.array_equal(noisy > -99, blank == 0)
    assert (noisy[blank == 0].mean(), noisy[blank == 0].std()) == pytest.approx((0, 1), abs=0.02)


def test_a_transform_changes_nothing_about_the_other_steps(out):
    write_images(out)
    options = {"augment": EVERYTHING, "normalize": "imagenet", **RANDOM}
    assert bits(first(out, transform=lambda record, rng: record, **options)) == bits(first(out, **options))


@pytest.mark.parametrize("size", [None, 8])
def test_a_function_gets_and_gives_a_pillow_image_between_operations(out, size):
    write_images(out)
    options = {"image_size": size, "normalize": True, "flip": True}
    with_function = [Shift(1), ImageOps.invert, Grayscale(1), lambda image: image.convert("L"), Erase()]
    without = [Shift(1), Solarize(0, 1), Grayscale(1), Grayscale(1), Erase()]
    assert bits(first(out, augment=with_function, **options)) == bits(first(out, augment=without, **options))


@pytest.mark.parametrize("function", [np.asarray, lambda image: image.resize((3, 3))])
def test_a_function_that_gives_something_else_is_refused(out, function):
    with pytest.raises(UsageError, match="must return a Pillow image of the size"):
        first(write_images(out), augment=[function])


def test_bicubic_is_pillows(out):
    pixels = pixels_of(0) // 2 + 64
    image = first(copies(out, pixels, 1), fields="image", image_size=(25, 9), resize="stretch", interpolation="bicubic")
    assert abs(image[0].astype(int) - np.asarray(Image.fromarray(pixels).resize((9, 25), Image.BICUBIC))).max() <= 1


CROPS = {
    "global": {"count": 2, "image_size": 16, "crop_scale": (0.4, 1), "augment": [Solarize(0, 1)]},
    "local": {"count": 3, "image_size": (6, 8), "normalize": None},
    "whole": {"image_size": 16, "resize": "stretch", "flip": False},
}


@pytest.mark.parametrize("kind", ["PNG", "JPEG"])
@pytest.mark.parametrize("transform", [None, lambda record, rng: record], ids=["alone", "with a transform"])
def test_crops_override_the_image_options_and_each_draws_alone(out, kind, transform):
    ramp = np.add.outer(np.arange(60), np.arange(60)).astype(np.uint8)
    write(out, {"image": "image", "id": "int64"}, [{"image": saved(ramp, kind), "id": n} for n in range(5)])
    options = {"resize": "random_crop", "crop_scale": (0.05, 0.4), "flip": True, "normalize": True}
    crops, ids = first(out, fields="image", target="id", crops=CROPS, transform=transform, **options)
    assert {name: (values.shape, values.dtype.name) for name, values in crops.items()} == {
        "global": ((5, 2, 16, 16, 3), "float32"),
        "local": ((5, 3, 6, 8, 3), "uint8"),
        "whole": ((5, 1, 16, 16, 3), "float32"),
    }
    assert ids.tolist() == [0, 1, 2, 3, 4]
    assert crops["global"].min() > 0.5 > crops["whole"].max()
    assert len({crop.tobytes() for record in crops["local"] for crop in record}) == 15
    assert np.ptp(crops["whole"], axis=0).max() < 0.01  # The smallest crop sets the scale of the one decode.


def test_adding_crops_leaves_the_others_as_they_were_and_a_loader_with_them_pickles(out):
    write_images(out)
    loader = Loader(out, batch_size=12, crops=CROPS, resize="random_crop")
    alone = first(out, crops={"global": CROPS["global"]}, resize="random_crop")
    assert bits(next(iter(pickle.loads(pickle.dumps(loader))))["global"]) == bits(alone["global"])


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"crops": {"a": {"count": 2, "image_size": 8}}}, "all be the same"),
        ({"crops": {"a": {"count": 2}}}, '"a": image_size must be given'),
        ({"crops": {"a": {"size": 2}}}, "no option size"),
        ({"crops": {"label": {"image_size": 2}}, "fields": ["image", "label"]}, "name of a field"),
        ({"crops": {"a": {"image_size": 2}}}, "no target follows"),
        ({"crops": [2]}, "a dict such as"),
        ({"augment": [RandAugment]}, "a list such as"),
        ({"augment": "RandAugment"}, "a list such as"),
        ({"augment": [ImageOps.mirror]}, "could not follow"),
        ({"augment": [Shift(2, padding_mode="reflect")]}, "twice"),
        ({"augment": [Shift(2)], "fields": "label"}, "augment is for image fields"),
        ({"augment": [Shift(2)], "decode": False}, "decode=False"),
        ({"interpolation": "cubic"}, "bicubic"),
    ],
)
def test_options_that_cannot_work_are_refused(out, options, says):
    with pytest.raises(UsageError, match=says):
        Loader(write_scenes(out), batch_size=2, **options)


@pytest.mark.parametrize(
    ("operation", "arguments", "name"),
    [
        (RandAugment, {"magnitude": 31}, "magnitude"),
        (RandAugment, {"p": 2}, "p"),
        (TrivialAugment, {"interpolation": "lanczos"}, "interpolation"),
        (ColorJitter, {"hue": 0.6}, "hue"),
        (ColorJitter, {"brightness": (1.2, 0.8)}, "brightness"),
        (Solarize, {"threshold": 0.5}, "threshold"),
        (Blur, {"kernel_size": 22}, "kernel_size"),
        (Affine, {"degrees": -5}, "degrees"),
        (Affine, {"degrees": 0, "translate": (5, 5)}, "translate"),
        (Affine, {"degrees": 0, "fill": (1, 2)}, "fill"),
        (Shift, {"padding": (1, 2, 3)}, "padding"),
        (Erase, {"value": "noise"}, "value"),
    ],
    ids=str,
)
def test_a_bad_argument_is_named(operation, arguments, name):
    with pytest.raises(UsageError, match=f"{operation.__name__}: {name} must be"):
        operation(**arguments)


def test_several_images_are_a_list_or_with_a_size_a_stack_under_one_draw(out):
    write(out, {"views": "image[*]?"}, [{"views": [png(0), png(1), png(0)]}, {"views": []}, {}, {"views": [png(2)]}])
    views = first(out)["views"]
    assert bits(views[0]) == bits([pixels_of(0), pixels_of(1), pixels_of(0)])
    assert list(map(len, views)) == [3, 0, 0, 1]
    batch = first(out, augment=EVERYTHING, pad={"views": 0}, **RANDOM)
    assert (batch["views"].shape, batch["views__length"].tolist()) == ((4, 3, 12, 12, 3), [3, 0, 0, 1])
    assert np.array_equal(batch["views"][0, 0], batch["views"][0, 2])


def test_a_broken_image_among_several_names_its_record(out):
    write(out, {"views": "image[*]"}, [{"views": [png(0), png(1)]}, {"views": [png(0), b"junk"]}])
    with pytest.raises(shardfmt.CorruptError, match='record 1, field "views"'):
        first(out)
