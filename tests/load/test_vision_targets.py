"""Maps, points and instance masks follow their image, and what would be left behind is refused."""

import io
import struct
import zlib

import numpy as np
import pytest
import tifffile

import shardfmt
from shardfmt import UsageError
from shardfmt.augment import Affine, RandAugment, Shift, TrivialAugment
from shardfmt.kernel.image_twin import Step
from tests.load.test_vision import GEOMETRIES, first
from tests.media.scenes import COLOURS, saved, scene, scene_record
from tests.support import bits, write

SCHEMA = {"image": "image", "mask": "mask", "boxes": "boxes", "depth": "map", "masks": "mask[*]", "points": "points"}
WARPS = [[Affine(25, (0.1, 0.1), (0.7, 1.2), 10)], [Shift(9)], [Shift(5), Affine(20, interpolation="bilinear")]]


def record(i):
    """Each instance has a point just inside its left edge, and one just inside its right edge."""
    ids, boxes = scene(i)
    points = [[[x1 + 4, (y1 + y2) / 2, 2], [x2 - 4, (y1 + y2) / 2, 1], [0, 0, 0]] for x1, y1, x2, y2 in boxes]
    masks = [(ids == number + 1) * np.uint8(255) for number in range(len(boxes))]
    targets = {"depth": ids * np.float32(1000.5), "masks": masks, "points": points}
    return {name: (scene_record(i) | targets)[name] for name in SCHEMA}


def write_all(path, **options):
    return write(path, SCHEMA, map(record, range(12)), **{"metadata": {"flip_pairs": [[0, 1]]}} | options)


def tiff(values, **settings):
    tifffile.imwrite(file := io.BytesIO(), values, **settings)
    return file.getvalue()


def npy(values):
    np.save(file := io.BytesIO(), values)
    return file.getvalue()


def deep_png(values):
    height, width, bands = values.shape
    header = b"IHDR" + struct.pack(">IIBBxxx", width, height, 16, {2: 4, 3: 2, 4: 6}[bands])
    pixels = b"IDAT" + zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in values))
    chunks = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in (header, pixels, b"IEND"))
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunks)


@pytest.mark.parametrize("options", [*GEOMETRIES, *({"augment": each} for each in WARPS)], ids=str)
@pytest.mark.parametrize("flip", [False, True])
def test_every_target_follows_its_image(out, options, flip):
    batch = first(write_all(out), flip=flip, **options)
    seen = 0
    for row, (image, ids, depth, masks) in enumerate(
        zip(*(batch[n] for n in ("image", "mask", "depth", "masks")), strict=True)
    ):
        objects = np.where(ids == 255, 0, ids)
        assert (abs(image.astype(int) - COLOURS[objects]).max(axis=2) > 215).mean() < 0.002
        assert (depth.dtype, masks.dtype, masks.shape) == (np.float32, np.uint8, (row % 4, *ids.shape))
        assert np.array_equal(depth, objects * 1000.5)
        assert batch["points"][row].shape == (row % 4, 3, 3)
        for number, (mask, box, points) in enumerate(
            zip(masks, batch["boxes"][row], batch["points"][row], strict=True)
        ):
            assert np.array_equal(mask, objects == number + 1)
            rows, columns = np.nonzero(mask)
            assert ((box[0] - 1 <= columns) & (columns <= box[2]) & (box[1] - 1 <= rows) & (rows <= box[3])).all()
            assert points[0, 0] < points[1, 0]  # The left point is still the left one.
            assert points[2].tolist() == [0, 0, 0]
            for x, y, visibility in points[:2]:
                if 1 < x < ids.shape[1] - 1 and 1 < y < ids.shape[0] - 1 and visibility:
                    seen += 1
                    assert mask[int(y), int(x)]
                assert not visibility or (0 <= x <= ids.shape[1] and 0 <= y <= ids.shape[0])
    assert seen > 8


@pytest.mark.parametrize("policy", [RandAugment(3, 30), TrivialAugment()], ids=str)
def test_a_policy_moves_a_mask_with_exactly_the_pixels(out, policy, monkeypatch):
    """Black and white stay two levels under every change of colour but that of sharpness."""
    monkeypatch.setattr(type(policy), "_KINDS", np.where(policy._KINDS == Step.SHARPNESS, 0, policy._KINDS))
    ids = np.random.default_rng(0).integers(1, 3, (6, 8)).repeat(8, 0).repeat(8, 1)
    one = {"image": saved(((ids - 1) * 255).astype(np.uint8)), "mask": ids}
    batch = first(
        shardfmt.open(write(out, {"image": "image", "mask": "mask"}, [one])).select([0] * 100),
        100,
        augment=policy,
        channels=1,
    )
    for image, mask in zip(batch["image"], batch["mask"], strict=True):
        dark, bright = (np.median(image[mask == n]) if (mask == n).any() else None for n in (1, 2))
        if None not in (dark, bright) and dark != bright:
            is_bright = abs(image[..., 0] - bright) < abs(image[..., 0] - dark)
            assert (is_bright == (mask == 2))[mask < 255].all()
    assert 20 < sum((mask == 255).any() for mask in batch["mask"]) < 90


def test_a_box_that_a_warp_pushes_out_loses_its_visible_share(out):
    one = {"image": np.zeros((20, 20, 3), "u1"), "boxes": [[0, 0, 8, 4], [6, 8, 14, 12]]}
    write(out, {"image": "image[20,20,3]", "boxes": "boxes"}, [one])
    batch = first(out, augment=[Affine((90, 90), scale=(2, 2))])
    np.testing.assert_allclose(batch["boxes"][0], [[20, 0, 20, 6], [6, 2, 14, 18]], atol=1e-4)
    assert batch["boxes__visible"][0].tolist() == pytest.approx([0, 1])


def test_a_flip_of_points_needs_their_pairs(out):
    write_all(out, metadata=None)
    with pytest.raises(UsageError, match="flip_pairs"):
        first(out, flip=True)
    assert bits(first(out, flip=True, flip_pairs=[(1, 0)])) == bits(first(write_all(out.with_name("known")), flip=True))
    for pairs, says in (([(0, 3)], "3 points"), ([(0, 1), (1, 2)], "one pair"), ([0, 1], "pairs of"), ("no", "pairs")):
        with pytest.raises(UsageError, match=says):
            first(out, flip=True, flip_pairs=pairs)


BANDS = np.random.default_rng(0).integers(0, 60_000, (5, 7, 6)).astype(np.uint16)
MAPS = {
    "16-bit PNG": (saved(BANDS[..., 0]), BANDS[..., 0]),
    **{f"16-bit PNG of {n} bands": (deep_png(BANDS[..., :n]), BANDS[..., :n]) for n in (2, 3, 4)},
    "rotated PNG": (saved(np.rot90(BANDS[..., 0]).copy(), turn=6), BANDS[..., 0]),
    "floats": (tiff(BANDS[..., 0] / np.float32(-7)), BANDS[..., 0] / np.float32(-7)),
    "bands in each pixel": (tiff(BANDS, photometric="minisblack", planarconfig="contig", compression="lzw"), BANDS),
    "bands as planes": (tiff(BANDS.transpose(2, 0, 1), photometric="minisblack", planarconfig="separate"), BANDS),
    "pages": (tiff(BANDS.transpose(2, 0, 1), photometric="minisblack", metadata=None, byteorder=">"), BANDS),
    "BigTIFF": (tiff(BANDS[..., 0], bigtiff=True), BANDS[..., 0]),
    "npy": (npy(np.asfortranarray(BANDS.astype(">f8"))), BANDS),
    "array": (BANDS, BANDS),
}


@pytest.mark.parametrize("name", MAPS)
def test_a_map_has_every_value_and_band(out, name):
    value, expected = MAPS[name]
    (found,) = first(write(out, {"x": "map"}, [{"x": value}]), fields="x")
    assert bits(found) == bits(expected.astype(np.float32))
    assert first(out, fields="x", image_size=(4, 9)).shape == (1, 4, 9, *expected.shape[2:])


@pytest.mark.parametrize(
    ("value", "says"),
    [
        (npy(np.zeros((5, 7, 2))), "other maps"),
        (npy(np.zeros(5)), "its shape is"),
        (npy(np.zeros((5, 7), complex)), "real numbers"),
        (npy(np.zeros((5, 7)))[:-8], "broken"),
        (tiff(BANDS[..., 0])[:100], "broken"),
        (npy(np.zeros((5, 7))).replace(b"(5, 7), }     ", b"(5, 99999999)}"), "limit"),
    ],
    ids=range(6),
)
def test_a_bad_map_names_its_record(out, value, says):
    with pytest.raises(shardfmt.CorruptError, match=f'record 1, field "x": .*{says}'):
        first(write(out, {"x": "map"}, [{"x": np.zeros((5, 7))}, {"x": value}]))


@pytest.mark.parametrize(
    "value", [saved(BANDS[..., 0] // 16), tiff(BANDS[..., 0] * np.float32(1))], ids=["png", "tiff"]
)
def test_deep_files_that_were_packed_as_images_are_refused_and_can_be_read_as_maps(out, value):
    write(out, {"x": "image"}, [{"x": value}] * 2)
    with pytest.raises(UsageError, match=r'types=\{"x": "map"\}'):
        first(out)
    assert len(np.unique(first(shardfmt.open(out, types={"x": "map"}))["x"][0])) > 30


def test_a_photograph_of_16_bits_and_a_dark_one_among_others_are_images(out):
    assert first(write(out, {"x": "image"}, [{"x": saved(BANDS[..., 0])}]))["x"][0].max() > 200
    mixed = [{"x": saved(BANDS[..., 0] // 16)}, {"x": saved(COLOURS[None])}]
    assert first(write(out.with_name("mixed"), {"x": "image"}, mixed), 1)["x"][0].max() < 16


@pytest.mark.parametrize(
    ("name", "stored", "meaning"),
    [
        ("depth", "float64[*,*]", "map"),
        ("mask", "uint8[*,*]", "mask"),
        ("masks", "uint8[*,*,*]", "mask[*]"),
        ("keypoints", "float32[*,3,3]", "points"),
        ("bbox", "float32[*,4]", "boxes"),
    ],
)
def test_an_undeclared_target_is_refused_when_the_image_moves_and_follows_once_declared(out, name, stored, meaning):
    typed_name = {"keypoints": "points", "bbox": "boxes"}.get(name, name)

    def undeclared(i):
        ids = scene(i)[0]
        values = record(i) | {"mask": ids, "masks": np.array(record(i)["masks"], "u1").reshape(-1, *ids.shape)}
        return {"image": values["image"], name: values[typed_name]}

    write(out, {"image": "image", name: stored}, map(undeclared, range(12)))
    assert len(first(out, normalize=True)[name]) == 12
    for options in ({"flip": True}, {"image_size": 16}, {"augment": [Shift(1)]}):
        with pytest.raises(UsageError) as refusal:
            first(out, **options)
        assert f'types={{"{name}": "{meaning}"}}' in str(refusal.value)
    options = {"image_size": 32, "resize": "random_crop", "flip": True, "flip_pairs": [(0, 1)], "augment": WARPS[0]}
    declared = first(shardfmt.open(out, types={name: meaning}), **options)[name]
    assert bits(declared) == bits(first(write_all(out.with_name("typed")), **options)[typed_name])


def test_other_arrays_and_boxes_as_fractions_of_a_stretched_image_are_not_refused(out):
    schema = {"image": "image", "camera": "float32[3,3]", "box": "float32[*,4]"}
    write(out, schema, [{"image": scene_record(1)["image"], "camera": np.eye(3), "box": [[0.1, 0.2, 0.5, 1]]}])
    assert first(out, image_size=8, resize="stretch")["box"][0][0, 3] == 1
    assert first(out, fields=["image", "camera"], image_size=8, flip=True)["camera"].shape == (1, 3, 3)


@pytest.mark.parametrize(("levels", "border"), [((0, 255), 0), ((0, 128, 255), 0), ((0, 1, 255), 255)])
def test_the_border_is_never_an_object(out, levels, border):
    write(out, {"mask": "mask?"}, [{"mask": np.resize(levels, (4, 9))}, {}])
    assert first(out, fields="mask", image_size=9, resize="pad")[:, 0].tolist() == [[border] * 9, [border or -1] * 9]


def test_masks_that_are_not_in_line_with_the_boxes_are_refused(out):
    write(out, SCHEMA, [record(3) | {"masks": record(3)["masks"][:2]}])
    with pytest.raises(shardfmt.SchemaError, match=r"2 masks .* 3 boxes"):
        first(out)


def test_missing_targets_and_images_leave_the_others_in_place(out):
    schema = {name: kind + "?" for name, kind in SCHEMA.items()}
    write(out, schema, [record(3), *(record(3) | {name: None} for name in SCHEMA), {}])
    batch = first(out, image_size=20, augment=[Affine((30, 30))], pad={"masks": 0, "points": 0})
    for name in SCHEMA:
        rows = np.flatnonzero(batch[name + "__present"])
        assert len(rows) == 6
        assert all(np.array_equal(batch[name][row], batch[name][0]) for row in rows), name


@pytest.mark.parametrize(
    ("kind", "value", "says"),
    [
        ("points", [[[1, np.nan, 2]]], "not labelled"),
        ("map", np.zeros(3), "its shape"),
        ("mask[*]", np.zeros((3, 3)), "not a list"),
    ],
)
def test_the_writer_refuses_a_bad_target(out, kind, value, says):
    with pytest.raises(shardfmt.SchemaError, match=says):
        write(out, {"x": kind}, [{"x": value}])
