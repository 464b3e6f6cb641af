"""A record's images, masks and boxes get one geometry."""

import pickle
from itertools import islice

import numpy as np
import pytest
from PIL import Image, ImageOps

import shardfmt
from shardfmt import Loader
from tests.media.scenes import COLOURS, SCHEMA, palette, saved, scene, scene_record, write_scenes
from tests.support import bits, write

GEOMETRIES = [
    {},
    {"image_size": 48},
    {"image_size": (40, 64), "crop_fraction": 0.6},
    {"image_size": 48, "resize": "random_crop", "crop_scale": (0.2, 0.7)},
    {"image_size": (51, 80), "resize": "pad", "mask_fill": 0},
    {"image_size": (150, 70), "resize": "stretch"},
    {"image_size": (32, None)},
    {"image_size": (None, 40)},
]


def first(path, batch_size=12, **options):
    return next(iter(Loader(path, batch_size=batch_size, **options)))


def check_together(batch):
    """Each mask covers its own colour, and each box is the outline of its id."""
    for image, ids, boxes, visible in zip(
        *(batch[n] for n in ("image", "mask", "boxes", "boxes__visible")), strict=True
    ):
        assert (ids.dtype, ids.shape, boxes.dtype) == (np.int64, image.shape[:2], np.float32)
        assert abs(image.astype(int) - COLOURS[ids]).max() < 215
        for number, (box, share) in enumerate(zip(boxes, visible, strict=True), 1):
            rows, columns = np.nonzero(ids == number)
            if len(rows):
                assert abs(box - [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]).max() <= 0.501
                assert 0 < share <= 1
            else:
                assert min(box[2:] - box[:2]) < 1
                assert share < 0.2


@pytest.mark.parametrize("options", GEOMETRIES, ids=str)
@pytest.mark.parametrize("flip", [False, True])
def test_masks_and_boxes_follow_their_image(out, options, flip):
    batch = first(write_scenes(out), flip=flip, **options)
    check_together(batch)
    assert [len(boxes) for boxes in batch["boxes"]] == [i % 4 for i in range(12)]


@pytest.mark.parametrize("turn", range(1, 9))
def test_they_follow_a_large_jpeg_that_is_rotated_and_decoded_at_a_reduced_scale(out, turn):
    def record(i):
        undone = {6: 8, 8: 6}.get(turn, turn)
        (image := Image.fromarray(COLOURS[scene(i, 7)[0]])).getexif()[0x0112] = undone
        stored = np.asarray(ImageOps.exif_transpose(image))
        return scene_record(i, 7) | {"image": saved(stored, "JPEG", turn, quality=98, subsampling=0)}

    write(out, SCHEMA, map(record, (2, 3, 7, 11)))
    check_together(first(out, image_size=40, resize="random_crop", crop_scale=(0.5, 1), flip=True))
    exact = write(out.with_name("png"), SCHEMA, (scene_record(i, 7) for i in (2, 3, 7, 11)))
    ours, theirs = (first(path, image_size=50, resize="stretch")["image"].astype(int) for path in (out, exact))
    assert abs(ours - theirs).max() < 40


def test_visible_is_the_share_of_each_box_that_the_crop_leaves(out):
    boxes = [[20, 0, 30, 10], [0, 0, 20, 20], [0, 0, 5, 5], [15, 5, 15, 5], [2, 2, 2, 2], [10, -10, 30, 30]]
    write(out, {"image": "image[20,40,3]", "boxes": "boxes"}, [{"image": np.zeros((20, 40, 3), "u1"), "boxes": boxes}])
    _, target = first(out, image_size=10, target=["boxes"], pad={"boxes": (-1, 7)})
    assert target["boxes__visible"].tolist() == [[1, 0.5, 0, 1, 0, 0.5, 0]]
    assert target["boxes"][0, [0, 1, 2, 6]].tolist() == [[5, 0, 10, 5], [0, 0, 5, 10], [0, 0, 0, 2.5], [-1] * 4]
    assert list(target) == ["boxes", "boxes__visible", "boxes__length"]
    assert first(out, image_size=10, truncate={"boxes": 2})["boxes__visible"][0].tolist() == [1, 0.5]


def test_half_of_the_records_are_flipped_by_seed_and_the_crops_stay(out):
    data = shardfmt.open(write_scenes(out)).select([3] * 200)
    plain, flipped, again, other = (
        first(data, 200, fields="image", image_size=8, resize="random_crop", **options)
        for options in ({}, {"flip": True}, {"flip": True, "threads": 0}, {"flip": True, "seed": 1})
    )
    mirrored, kept = ((flipped == each).all(axis=(1, 2, 3)) for each in (plain[:, :, ::-1], plain))
    assert (mirrored | kept).all()
    assert 70 < (mirrored & ~kept).sum() < 130
    assert np.array_equal(flipped, again)
    assert not np.array_equal(flipped, other)


def test_crop_fraction_resizes_and_then_takes_the_centre(out):
    pixels = np.random.default_rng(0).integers(0, 256, (375, 500, 3), np.uint8)
    write(out, {"image": "image"}, [{"image": saved(pixels)}])
    expected = np.asarray(Image.fromarray(pixels).resize((341, 256), Image.BILINEAR))[16:240, 58:282]
    assert abs(first(out, fields="image", image_size=224, crop_fraction=0.875)[0].astype(int) - expected).max() <= 1


@pytest.mark.parametrize("options", [{}, {"image_size": (30, 90), "resize": "pad"}], ids=str)
@pytest.mark.parametrize(
    ("normalize", "mean", "std"),
    [(True, 0, 1), ((0.5, 0.25), 0.5, 0.25), ("imagenet", [0.485, 0.456, 0.406], [0.229, 0.224, 0.225])],
)
def test_normalize_gives_floats(out, options, normalize, mean, std):
    write_scenes(out)
    for plain, image in zip(
        first(out, **options)["image"], first(out, normalize=normalize, **options)["image"], strict=True
    ):
        assert image.dtype == np.float32
        np.testing.assert_allclose(image, (plain / 255 - mean) / std, atol=1e-6)


def test_the_border_of_a_mask_is_mask_fill(out):
    ids = first(write_scenes(out, 1), fields="mask", image_size=(10, 100), resize="pad")[0]
    assert (ids[5, 0], ids[5, 50], ids[5, -1]) == (255, 0, 255)


def test_one_side_of_none_keeps_the_aspect_and_pad_gives_the_widths(out):
    write(out, {"image": "image"}, [{"image": saved(np.full(size, 9, np.uint8))} for size in ((64, 200), (16, 20))])
    batch = first(out, image_size=(32, None), channels=1, pad={"image": 255})
    assert (batch["image"].shape, batch["image__length"].tolist()) == ((2, 32, 100, 1), [100, 40])
    assert batch["image"][1, 0, 39:41, 0].tolist() == [9, 255]


@pytest.mark.parametrize("options", [*GEOMETRIES[:4], {"channels": 1}, {"flip": True, "normalize": True}], ids=str)
def test_a_decoded_image_gives_what_its_file_does(out, options):
    records = [scene_record(i) | {"image": COLOURS[scene(i)[0]]} for i in range(12)]
    decoded = write(out.with_name("decoded"), SCHEMA | {"image": "image[*,*,3]"}, records)
    assert bits(first(decoded, **options)) == bits(first(write_scenes(out), **options))


@pytest.mark.parametrize("shape", [(4, 6), (4, 6, 1), (4, 6, 3)])
def test_decoded_images_of_one_shape_are_stacked(out, shape):
    field = shardfmt.Field("uint8", shape, nullable=True, meaning="image")
    write(out, {"x": field}, [{"x": np.full(shape, 7, np.uint8)}, {}])
    for channels in (1, 3):
        batch = first(out, channels=channels)
        assert (batch["x"].shape, batch["x"].max(axis=(1, 2, 3)).tolist()) == ((2, 4, 6, channels), [7, 0])
    assert shardfmt.open(out)[0]["x"].shape == first(out, decode=False)["x"].shape[1:] == shape


def test_missing_values_leave_the_rest_of_a_record_in_place(out):
    schema = {name: kind + "?" for name, kind in SCHEMA.items()}
    write(
        out, schema, [scene_record(3) | dict.fromkeys(names) for names in ([], ["image"], ["boxes"], ["image", "mask"])]
    )
    batch = first(out, image_size=20)
    assert np.array_equal(batch["mask"][1], batch["mask"][0])
    assert bits(batch["boxes"][1:]) == bits([batch["boxes"][0], np.zeros((0, 4), "f4"), scene(3)[1]])
    assert [len(shares) for shares in batch["boxes__visible"]] == [3, 3, 0, 3]


def test_a_mask_of_another_size_is_an_error_that_names_both(out):
    write(
        out,
        {"photo": "image", "seg": "mask"},
        [{"photo": saved(np.zeros((4, 6), "u1"), turn=6), "seg": palette(np.zeros((4, 6)))}],
    )
    with pytest.raises(
        shardfmt.CorruptError, match=r'"seg": the mask is 6 by 4, but field "photo" is 4 by 6.*exif=False'
    ):
        first(out)
    assert first(out, exif=False)["seg"][0].shape == (4, 6)


def test_a_loader_with_every_stage_pickles(out):
    loader = Loader(write_scenes(out), batch_size=12, image_size=8, flip=True, normalize=True, pad={"boxes": 0})
    (expected,) = islice(loader, 1)
    (found,) = islice(pickle.loads(pickle.dumps(loader)), 1)
    np.testing.assert_array_equal(found["image"], expected["image"])


def test_bytes_and_arrays_that_are_already_packed_take_a_meaning_and_bad_boxes_are_refused(out):
    records = [scene_record(i) for i in range(12)]
    records[11]["boxes"][0] = 10, 20, 5, 5
    schema = {"image": "bytes", "mask": "bytes", "boxes": "float32[*,4]", "label": "label[*]"}
    data = shardfmt.open(write(out, schema, records, compress=True), types={name: name for name in list(schema)[:3]})
    options = {"image_size": 20, "resize": "random_crop", "flip": True}
    assert bits(first(data, 11, **options)) == bits(first(write_scenes(out.with_name("typed")), 11, **options))
    with pytest.raises(shardfmt.SchemaError, match=r'record 11, field "boxes".*x, y, width, height'):
        first(data)


def test_small_jpegs_are_decoded_several_steps_at_once_with_the_same_result(out):
    rng = np.random.default_rng(0)
    files = [saved(Image.fromarray(rng.integers(0, 256, (12, 16, 3), np.uint8)), "JPEG") for _ in range(200)]
    write(out, {"image": "image?"}, [{"image": None if n % 17 == 3 else file} for n, file in enumerate(files)])
    options = {"batch_size": 4, "shuffle": True, "image_size": 8, "resize": "random_crop", "flip": True, "threads": 0}
    together = Loader(out, **options)
    assert bits(list(together)) == bits(list(Loader(out, prefetch=0, **options)))
    are_together = all(stage.has_little_work for stage in together._pipeline.stages)
    assert are_together == (together.stats()["kernel"] == "c")  # The twin leaves each file to Pillow.
