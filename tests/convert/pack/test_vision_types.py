"""What `pack` makes of deep images, masks in colour, lists of images, rotations, and targets that it is not told of."""

import io
import json
import tarfile
from pathlib import Path

import datasets
import numpy as np
import pytest
from PIL import Image

import shardfmt
from shardfmt import InputError, UsageError, pack
from shardfmt.media.image import decode_image
from shardfmt.media.rotation import rotation_of, without_rotation
from tests.convert.sources.test_annotations import PHOTO, _in_a_new_folder, coco, files  # noqa: F401
from tests.load.images import pixels_of, png
from tests.load.test_vision import first
from tests.load.test_vision_targets import BANDS, MAPS, SCHEMA, record, tiff, write_all
from tests.media.scenes import COLOURS, palette, saved, scene
from tests.support import bits, cli, write

FOUR_BANDS = (BANDS[..., :4] % 200).astype(np.uint8)
DEEP = {name: MAPS[name] for name in MAPS if name not in ("npy", "array")} | {
    "a fourth band": (tiff(FOUR_BANDS, photometric="rgb", extrasamples=[0]), FOUR_BANDS),
    "a fourth band marked as alpha": (tiff(FOUR_BANDS, photometric="rgb"), FOUR_BANDS),
    "pages of 8 bits": (tiff(FOUR_BANDS.transpose(2, 0, 1), photometric="minisblack"), FOUR_BANDS),
}


@pytest.mark.parametrize("name", DEEP)
def test_a_folder_of_deep_files_is_a_map_with_every_value(name):
    file, expected = DEEP[name]
    files({f"d/{n}.{'png' if 'PNG' in name else 'tif'}": file for n in range(2)})
    assert bits(first(pack("d", "out"))["image"][1]) == bits(expected.astype(np.float32))
    small = first(pack("d", "small", resize=2))["image"][0]
    assert (small.shape[:2], np.isin(small, expected).all()) == ((2, 3), True)


def test_a_tiff_with_real_transparency_is_an_image():
    files(
        {
            "d/a.tif": tiff(
                np.dstack([FOUR_BANDS[..., :3], (FOUR_BANDS[..., 3] > 99) * np.uint8(255)]), photometric="rgb"
            )
        }
    )
    assert str(pack("d", "out").schema["image"]) == "image"


def test_measurements_are_never_crushed_to_an_image_but_a_deep_photograph_may_be():
    files({"d/a.png": saved(BANDS[..., 0] // 16)})
    with pytest.raises(UsageError, match='"image": "map"'):
        pack("d", "out", types={"image": "image"})
    files({"d/b.jpg": PHOTO})
    with pytest.raises(InputError, match=r'a\.png.*"image": "map"'):
        pack("d", "out")
    files({"d/a.png": saved(BANDS[..., 0])})
    assert str(pack("d", "out").schema["image"]) == "image"


def test_pillow_images_become_maps_masks_and_lists_by_their_content_and_name():
    ids = np.eye(5, 7, dtype=np.uint8)
    one = {"depth": Image.fromarray(BANDS[..., 0]), "mask": Image.fromarray(ids), "views": [Image.fromarray(ids)] * 2}
    data = pack(iter([one]), "out")
    assert list(map(str, data.schema.values())) == ["map", "mask", "image[*]"]
    assert first(data)["mask"][0].tolist() == ids.tolist()


def test_lists_of_images_come_from_paths_tars_and_hugging_face():
    names = [["0.png", "1.png", "2.png"], ["1.png"]]
    files(
        {f"{n}.png": png(n) for n in range(3)} | {"t.jsonl": "\n".join(json.dumps({"images": each}) for each in names)}
    )
    with tarfile.open("t.tar", "w") as tar:
        for key, members in enumerate(names):
            for place, name in reversed(list(enumerate(members))):
                tar.add(name, f"{key}.{place * 5}.png")
    hub = datasets.Dataset.from_dict({"images": names}, datasets.Features({"images": [datasets.Image()]}))
    declared = {"types": {"images": "image[*]"}}
    for number, (source, options) in enumerate([("t.jsonl", declared), ("t.tar", declared), (hub, {})]):
        data = pack(source, f"out{number}", **options)
        assert bits(first(data)["images"]) == bits([[pixels_of(n) for n in range(3)], [pixels_of(1)]])
        small = first(pack(source, f"small{number}", resize=5, **options))["images"]
        assert [image.shape[0] for image in small[0]] == [5, 5, 5]
    with pytest.raises(InputError, match=r"image\[\*\]"):
        pack("t.tar", "refused")


def test_shrinking_a_data_set_keeps_every_target_with_its_image():
    data = shardfmt.open(write_all("whole"))
    expected, found = (
        first(data.select([3]), image_size=(47, 30), resize="stretch"),
        first(pack(data.select([3]), "out", resize=30)),
    )
    for name in SCHEMA.keys() - {"image"}:
        np.testing.assert_allclose(found[name][0], expected[name][0], atol=1e-4, err_msg=name)


@pytest.mark.parametrize(("name", "meaning"), [("depth", "map"), ("masks", "mask[*]"), ("keypoints", "points")])
def test_an_undeclared_target_is_refused_under_resize_and_follows_once_declared(name, meaning):
    typed_name = "points" if name == "keypoints" else name
    records = [{"image": Image.open(io.BytesIO(record(3)["image"])), name: np.array(record(3)[typed_name])}]
    with pytest.raises(UsageError) as refusal:
        pack(records, "out", resize=30)
    assert f'"{name}": "{meaning}"' in str(refusal.value)
    expected = first(shardfmt.open(write_all("whole")).select([3]), image_size=(47, 30), resize="stretch")[typed_name][
        0
    ]
    np.testing.assert_allclose(
        first(pack(records, "out", resize=30, types={name: meaning}))[name][0], expected, atol=1e-4
    )


def painted(folder, *ids):
    files({f"{folder}/images/a.png": saved(COLOURS[[ids]]), f"{folder}/masks/a.png": saved(COLOURS[[ids]])})


def test_colours_become_classes_that_splits_and_appends_share():
    painted("d/train", 0, 0)
    painted("d/val", 1, 3)
    splits = pack("d", "out")
    assert splits["train"].classes("mask") == splits["val"].classes("mask") == ["#000000", "#0000fa", "#fa0000"]
    assert first(splits["val"])["mask"][0].tolist() == [[2, 1]]
    painted("more", 2, 1)
    assert first(pack("more", "out/val", append=True))["mask"][1].tolist() == [[3, 2]]
    assert first(pack("more", "other", classes_from="out/train"))["mask"][0].tolist() == [[3, 2]]
    assert first(pack("more", "given", classes={"mask": ["#FA0000", "#00FA00"]}))["mask"][0].tolist() == [[1, 0]]
    with pytest.raises(InputError, match="#00fa00, which is no class"):
        pack("more", "refused", classes={"mask": ["#fa0000"]})


def test_masks_whose_ids_stand_for_other_colours_are_never_joined():
    painted("a", 0, 1)
    painted("b", 0, 2)
    pack("a", "data/train")
    assert pack("b", "data/test").classes("mask") == ["#000000", "#fa0000", "#00fa00"]
    assert len(shardfmt.concat(["data/train", "data/test"]).classes("mask")) == 3
    pack("b", "alone")
    for join in (shardfmt.concat, lambda paths: shardfmt.merge(paths, "merged"), lambda paths: pack(paths, "packed")):
        with pytest.raises(shardfmt.SchemaError, match="other colours"):
            join(["data/train", "alone"])


def test_a_mask_with_smoothed_colours_is_refused():
    noise = np.random.default_rng(0).integers(0, 256, (40, 60, 3), np.uint8)
    files({"d/images/a.jpg": PHOTO, "d/masks/a.png": saved(noise)})
    with pytest.raises(InputError, match="over 255 colours"):
        pack("d", "out")


CORNER = np.zeros((16, 32), np.uint8)
CORNER[:8, :8] = 1


@pytest.mark.parametrize("resize", [None, 8])
@pytest.mark.parametrize(
    ("turn", "mask", "exif"),
    [
        (3, palette(CORNER), False),
        (3, palette(np.rot90(CORNER, 2)), True),
        (3, saved(CORNER, turn=3), None),
        (6, palette(CORNER), None),
        (6, palette(np.rot90(CORNER, -1)), None),
    ],
    ids=range(5),
)
def test_a_mask_stays_on_its_object_in_a_rotated_image_or_is_refused(turn, mask, exif, resize):
    files({"d/images/a.jpg": saved(CORNER * 255, "JPEG", turn), "d/masks/a.png": mask})
    if exif is not None:
        with pytest.raises(InputError, match=r"exif=False.*exif=True"):
            pack("d", "out", resize=resize)
    batch = first(pack("d", "out", resize=resize, exif=exif))
    assert np.array_equal(batch["image"][0][..., 0] > 127, batch["mask"][0])


@pytest.mark.parametrize("resize", [None, 20])
def test_boxes_whose_stated_size_ignores_a_rotation_stay_on_their_object(resize):
    pixels = np.zeros((40, 60), np.uint8)
    pixels[:16, :8] = 255
    files({"a.jpg": saved(pixels, "JPEG", 6), "c.json": coco("a.jpg", [{"category_id": 3, "bbox": [0, 0, 8, 16]}])})
    batch = first(pack("c.json", "out", resize=resize))
    rows, columns = np.nonzero(batch["image"][0][..., 0] > 127)
    assert batch["boxes"][0].tolist() == [[0, 0, columns.max() + 1, rows.max() + 1]]
    files({"a.jpg": saved(pixels, "JPEG", 3)})
    with pytest.raises(InputError, match="either way"):
        pack("c.json", "refused")


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("turn", [3, 5, 6])
def test_taking_out_a_rotation_changes_no_stored_pixel(kind, turn):
    plain = without_rotation(saved(pixels_of(0), kind, turn))
    assert rotation_of(plain) == 1
    assert np.array_equal(decode_image(plain), decode_image(saved(pixels_of(0), kind)))


@pytest.mark.parametrize("way", ["parquet", "tfrecord", "transform", "shuffle", "generator"])
def test_every_new_type_survives_being_packed_again(way):
    schema = SCHEMA | {"views": "image[*]", "bands": "map[*,*,2]"}
    more = {"views": [png(0), png(1)], "bands": np.ones((*scene(3)[0].shape, 2))}
    data = shardfmt.open(write(Path("whole"), schema, [record(3) | more] * 2))
    if way in ("parquet", "tfrecord"):
        shardfmt.export(data, "exported", to=way)
        again = pack("exported", "out")
    else:
        options = {"transform": {"transform": dict}, "shuffle": {"shuffle": True}}.get(way, {})
        again = pack(iter(data) if way == "generator" else data, "out", **options)
    assert again.schema == data.schema
    assert bits(again[0]) == bits(data[0])
    assert "a map file" in cli("head", "out").stdout
    assert again._repr_html_().count("<img") >= 8
