"""Folders in the layouts of COCO, YOLO and Pascal VOC, and images beside masks."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from pycocotools import mask as coco_mask

import shardfmt
from shardfmt import InputError, pack
from shardfmt.media.mask import decode_mask
from shardfmt.media.outlines import fill_polygons, fill_runs
from tests.load.test_vision import first
from tests.media.scenes import palette, saved
from tests.support import bits

pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation")  # From pycocotools.

PHOTO = saved(np.zeros((40, 60, 3), np.uint8), "JPEG")


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def files(contents):
    for name, content in contents.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        content = json.dumps(content) if isinstance(content, dict) else content
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)


def pycocotools_mask(polygons, height, width):
    return coco_mask.decode(coco_mask.merge(coco_mask.frPyObjects(polygons, height, width)))


def test_outlines_and_runs_are_pixel_for_pixel_those_of_pycocotools():
    rng = np.random.default_rng(0)
    for trial in range(1500):
        size = tuple(rng.integers(1, 70, 2).tolist())
        polygons = [rng.uniform(-15, 85, (rng.integers(3, 9), 2)).round(trial % 3) for _ in range(1 + trial % 2)]
        polygons[0][1] = polygons[0][0] if trial % 7 == 0 else polygons[0][1]
        expected = pycocotools_mask([each.ravel().tolist() for each in polygons], *size)
        assert np.array_equal(fill_polygons(polygons, size), expected), trial
        assert np.array_equal(fill_runs(coco_mask.encode(expected)["counts"].decode(), size), expected), trial


def coco(name, annotations, **category):
    images = [{"id": 4071, "file_name": name, "width": 60, "height": 40}]
    categories = [{"id": 3, "name": "kite"}, {"id": 17, "name": "heron", **category}]
    return {
        "images": images,
        "annotations": [{"image_id": 4071, **each} for each in annotations],
        "categories": categories,
    }


TRIANGLE = [10, 10, 30, 10, 30, 30]
HERON = {"category_id": 17, "bbox": [10, 10, 20, 20], "segmentation": [TRIANGLE]}
CROWD = {
    "category_id": 3,
    "bbox": [1, 0, 1, 40],
    "iscrowd": 1,
    "segmentation": {"size": [40, 60], "counts": [40, 40, 2320]},
}


def test_a_whole_coco_folder_gives_splits_with_outlines_keypoints_captions_and_ids():
    for split in ("train2017", "val2017"):
        pose = coco(
            "a.jpg", [HERON | {"keypoints": [12, 12, 2, 28, 12, 1, 0, 0, 0]}], keypoints=["leftEye", "rightEye", "beak"]
        )
        captions = coco("a.jpg", [{"caption": "a heron"}, {"caption": "a wall"}])
        del captions["categories"]
        files({f"d/{split}/a.jpg": PHOTO, f"d/annotations/instances_{split}.json": coco("a.jpg", [CROWD, HERON])})
        files({f"d/annotations/person_keypoints_{split}.json": pose, f"d/annotations/captions_{split}.json": captions})
    files({"d/test2017/z.jpg": PHOTO, "d/annotations/image_info_test2017.json": coco("z.jpg", [])})
    splits = pack("d", "out")
    assert (list(splits), list(splits["test"].schema)) == (["train", "val", "test"], ["image", "path"])
    data = splits["val"]
    batch = first(data)
    assert (batch["image_id"].tolist(), batch["category_id"][0].tolist(), batch["label"][0].tolist()) == (
        [4071],
        [3, 17],
        [0, 1],
    )
    assert data.metadata == {"category_ids": {"kite": 3, "heron": 17}, "flip_pairs": [[0, 1]]}
    assert batch["captions"] == [["a heron", "a wall"]]
    assert batch["points"][0].tolist() == [[[0, 0, 0]] * 3, [[12, 12, 2], [28, 12, 1], [0, 0, 0]]]
    assert np.array_equal(batch["masks"][0][1], pycocotools_mask([TRIANGLE], 40, 60))
    assert np.argwhere(batch["masks"][0][0].any(axis=0)).tolist() == [[1]]

    small = first(pack("d", "small", resize=20)["val"])
    assert small["points"][0][1].tolist() == [[6, 6, 2], [14, 6, 1], [0, 0, 0]]
    assert np.array_equal(small["masks"][0], batch["masks"][0][:, 1::2, 1::2])


@pytest.mark.parametrize(
    ("annotations", "image", "splits"),
    [
        ("{split}/_annotations.coco.json", "{split}/a.jpg", ["train", "valid"]),
        ("annotations/{split}.json", "images/{split}/a.jpg", ["train", "valid"]),
        ("{split}.json", "images/a.jpg", ["train", "valid"]),
        ("labels.json", "data/a.jpg", [""]),
    ],
)
def test_other_layouts_of_coco(annotations, image, splits):
    for split in splits:
        files({"d/" + annotations.format(split=split): coco("a.jpg", [HERON]), "d/" + image.format(split=split): PHOTO})
    pack("d", "out")
    assert [shardfmt.open(Path("out", split))[0]["boxes"].tolist() for split in splits] == [[[10, 10, 30, 30]]] * len(
        splits
    )


def test_an_image_with_an_object_that_has_only_a_box_has_no_masks():
    document = coco("a.jpg", [HERON, HERON | {"segmentation": []}])
    files({"c.json": document, "a.jpg": PHOTO})
    assert pack("c.json", "out")[0]["masks"] is None


@pytest.mark.parametrize("names", [["a", "b"], ["left_eye", "nose"], None])
def test_flip_pairs_are_not_guessed(names):
    files({"c.json": coco("a.jpg", [HERON | {"keypoints": [1, 1, 2] * 2}], keypoints=names), "a.jpg": PHOTO})
    with pytest.raises(shardfmt.UsageError, match="flip_pairs"):
        first(pack("c.json", "out"), flip=True)


@pytest.mark.parametrize(
    ("change", "says"),
    [
        ({"segmentation": [[1, 2, 3]]}, "segmentation"),
        ({"segmentation": {"size": [40, 60], "counts": [5]}}, "do not add up"),
        ({"segmentation": {"size": [4, 6], "counts": [24]}}, '"size"'),
        ({"segmentation": [[0, 0, 1e12, 0, 5, 5]]}, "far outside"),
        ({"keypoints": [1, 2]}, "keypoints"),
    ],
    ids=str,
)
def test_a_bad_outline_or_keypoint_names_its_image(change, says):
    files({"c.json": coco("a.jpg", [HERON | change]), "a.jpg": PHOTO})
    with pytest.raises(InputError, match=f'image "a.jpg".*{says}'):
        pack("c.json", "out")


def test_two_files_for_one_split_are_refused():
    files({f"d/annotations/instances_train{year}.json": coco("a.jpg", []) for year in (2014, 2017)})
    with pytest.raises(InputError, match="same split"):
        pack("d", "out")


@pytest.mark.parametrize(
    ("description", "images", "labels"),
    [
        ("train: train/images\nval: val/images", "{}/images", "{}/labels"),
        ("train: ../train/images\nval: ../val/images\ntest: ../test/images", "{}/images", "{}/labels"),
        ("path: /content/datasets/birds\ntrain: images/train\nval: [images/val]\ntest:", "images/{}", "labels/{}"),
        ("path: inner\ntrain: train\nval: val", "inner/{}", "inner/{}"),
        ("train: C:\\data\\images\\train\nval: images\\val", "images/{}", "labels/{}"),
        ("train: train.txt\nval: val.txt", "images/{}", "labels/{}"),
    ],
    ids=range(6),
)
def test_yolo_in_the_layouts_that_people_have(description, images, labels):
    files({"d/data.yaml": description + "\nnames:\n  0: no\n  1: heron\n"})
    for split in ("train", "val"):
        inner = images.format(split)
        files(
            {
                f"d/{inner}/a.jpg": PHOTO,
                f"d/{inner}/empty.jpg": PHOTO,
                f"d/{split}.txt": f"./{inner}/a.jpg\n./{inner}/empty.jpg",
            }
        )
        files({f"d/{labels.format(split)}/a.txt": "1 0.5 0.5 0.25 0.5\r\n\r\n"})
    shutil.make_archive("d", "zip", ".", "d")
    for number, source in enumerate(("d", "d/data.yaml", "d.zip")):
        splits = pack(source, f"out{number}")
        assert list(splits) == ["train", "val"]
        for data in splits.values():
            assert [record["boxes"].tolist() for record in data] == [[[22.5, 10, 37.5, 30]], []]
            assert (data.classes("label"), data[0]["label"].tolist()) == (["no", "heron"], [1])


def yolo(line, more=""):
    files({"d/data.yaml": f"train: images\nnames: [kite]\n{more}", "d/images/a.jpg": PHOTO, "d/labels/a.txt": line})
    return pack("d", "out", overwrite=True)["train"]


def test_yolos_outlines_and_keypoints():
    batch = first(yolo("0 0.25 0.25 0.5 0.25 0.5 0.75"))
    assert batch["boxes"][0].tolist() == [[15, 10, 30, 30]]
    assert np.array_equal(batch["masks"][0][0], pycocotools_mask([[15, 10, 30, 10, 30, 30]], 40, 60))
    data = yolo("0 .5 .5 1 1 .25 .5 2 0 0 0 .5 .5 1", "kpt_shape: [3, 3]\nflip_idx: [2, 1, 0]")
    assert data[0]["points"].tolist() == [[[15, 20, 2], [0, 0, 0], [30, 20, 1]]]
    assert data.metadata["flip_pairs"] == [[0, 2]]
    assert yolo("0 .5 .5 1 1 .25 .5 -1 -1", "kpt_shape: [2, 2]")[0]["points"].tolist() == [[[15, 20, 1], [0, 0, 0]]]


def test_yolos_boxes_are_for_the_upright_image():
    yolo("0 0.5 0.25 1 0.5")
    files({"d/images/a.jpg": saved(np.zeros((40, 60), np.uint8), "JPEG", turn=6)})
    assert pack("d", "turned")["train"][0]["boxes"].tolist() == [[0, 0, 40, 30]]
    assert pack("d", "plain", exif=False)["train"][0]["boxes"].tolist() == [[0, 0, 60, 20]]


@pytest.mark.parametrize(
    ("line", "more", "says"),
    [
        ("1 .5 .5 .5 .5", "", "line 1: there is no class 1"),
        ("0 30 20 10 10", "", "fractions"),
        ("\n0 .5 .5 .5 .5 .9", "", "line 2: .* found 5 numbers"),
        ("0 0,5 0,5 0,5 0,5", "", "only numbers"),
        ("0 .5 .5 .5 .5", "kpt_shape: [2, 3]", "expected 10 numbers"),
        ("", "nc: 2", "nc is 2"),
        ("", "val: elsewhere", "no images at"),
        ("", "val: ../outside", "no images at"),
        ("", "val: [", "not valid YAML"),
        ("", "kpt_shape: [2, 3]\nflip_idx: [0, 0]", "flip_idx"),
    ],
)
def test_bad_yolo_is_refused(line, more, says):
    files({"outside/a.jpg": PHOTO, "outside/a.txt": ""})
    with pytest.raises(InputError, match=says):
        yolo(line, more)


def voc(*objects, size="<size><width>60</width><height>40</height></size>"):
    corners = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
    part = f"<part><name>head</name><bndbox>{corners.format(3, 3, 4, 4)}</bndbox></part>"
    inner = "".join(
        f"<object>{part}<name> {name} </name><difficult>1</difficult><bndbox>{corners.format(*box)}</bndbox></object>"
        for name, *box in objects
    )
    return f'<?xml version="1.0" encoding="utf-8"?>\n<annotation><filename>old.jpg</filename>{size}{inner}</annotation>'


def test_pascal_voc_has_the_splits_of_its_lists_and_counts_pixels_from_one():
    top = "d/VOCdevkit/VOC2012"
    for name, label in (("a", "kite"), ("b", "héron"), ("c", "kite")):
        files({f"{top}/JPEGImages/{name}.jpg": PHOTO, f"{top}/Annotations/{name}.xml": voc((label, 1, 2, 60, 8.5))})
    lists = {"train": "a\n", "val": "b\n", "trainval": "a\nb\n", "kite_train": "a 1\n", "test": "unseen\n"}
    files({f"{top}/ImageSets/Main/{name}.txt": text for name, text in lists.items()})
    files({f"{top}/SegmentationClass/a.png": palette(np.zeros((40, 60)))})
    splits = pack("d", "out")
    assert {split: data.column("path") for split, data in splits.items()} == {
        "train": ["VOCdevkit/VOC2012/JPEGImages/a.jpg"],
        "val": ["VOCdevkit/VOC2012/JPEGImages/b.jpg"],
    }
    record = splits["train"][0]
    assert (record["boxes"].tolist(), record["difficult"].tolist()) == ([[0, 1, 60, 8.5]], [True])
    assert (splits["train"].classes("label"), record["label"].tolist()) == (["héron", "kite"], [1])


def test_xml_beside_the_images_of_split_folders_and_corners_that_count_from_zero():
    for split, left in (("train", 0), ("valid", 5)):
        files({f"d/{split}/a.jpg": PHOTO, f"d/{split}/a.xml": voc(("kite", left, 2, 9, 8), size="")})
    assert [data[0]["boxes"].tolist() for data in pack("d", "out").values()] == [[[0, 2, 9, 8]], [[5, 2, 9, 8]]]


@pytest.mark.parametrize(
    ("text", "says"),
    [
        (voc(("kite", 9, 2, 3, 8)), "ends before"),
        (voc(("kite", "", 2, 3, 8)), "no bndbox"),
        (voc()[:-5], "not XML"),
        (voc(("kite", 1, 2, 3, 8)).replace("60", "90"), "annotations say 90"),
        ('<!DOCTYPE a [<!ENTITY b "c">]><annotation/>', "entities"),
    ],
    ids=range(5),
)
def test_bad_voc_is_refused(text, says):
    files({"d/a.jpg": PHOTO, "d/a.xml": text})
    with pytest.raises(InputError, match=f"a.xml.*{says}"):
        pack("d", "out")


@pytest.mark.parametrize("layout", ["{kind}/{split}", "{split}/{kind}"])
def test_images_beside_masks_and_depths_are_paired_with_no_option(layout):
    for number, split in enumerate(("train", "val"), 1):
        contents = {
            "images": PHOTO,
            "masks": palette(np.full((40, 60), number)),
            "depth": saved(np.full((40, 60), 999, "u2")),
        }
        files({f"d/{layout.format(kind=kind, split=split)}/a.png": content for kind, content in contents.items()})
    splits = pack("d", "out", resize=20)
    assert {name: str(field) for name, field in splits["val"].schema.items()} == {
        "image": "image",
        "mask": "mask",
        "depth": "map",
        "path": "str",
    }
    assert decode_mask(splits["val"][0]["mask"]).tolist() == np.full((20, 30), 2).tolist()
    assert first(splits["train"])["depth"][0].tolist() == np.full((20, 30), 999).tolist()


def test_classes_named_mask_and_no_mask_stay_classes():
    files({"d/mask/a.jpg": PHOTO, "d/no_mask/b.jpg": PHOTO})
    assert pack("d", "out").classes("label") == ["mask", "no_mask"]


def test_coco_with_a_point_after_every_number_gives_the_same():
    text = json.dumps(coco("a.jpg", [CROWD, HERON]))
    files({"a.jpg": PHOTO, "whole.json": text, "points.json": json.loads(text, parse_int=float)})
    whole, points = pack("whole.json", "whole"), pack("points.json", "points")
    assert (bits(points[0]), points.metadata) == (bits(whole[0]), whole.metadata)


def test_every_class_has_its_category_id_after_splits_or_appends_with_other_categories():
    objects = [{"category_id": 3, "bbox": [6, 3, 4, 6]}]
    others = [{"id": 3, "name": "kite"}, {"id": 20, "name": "swift"}]
    files({"d/train/a.jpg": PHOTO, "d/train/c.json": coco("a.jpg", objects)})
    files({"d/val/a.jpg": PHOTO, "d/val/c.json": coco("a.jpg", objects) | {"categories": others}})
    pack("d", "splits")
    pack("d/train/c.json", "both")
    pack("d/val/c.json", "both", append=True)
    for path in ("splits/train", "splits/val", "both"):
        data = shardfmt.open(path)
        assert [data.metadata["category_ids"][name] for name in data.classes("label")] == [3, 17, 20]


def test_yolo_inside_a_folder_that_holds_nothing_else():
    files({"d/birds/data.yaml": "{train: images, names: [kite]}", "d/birds/images/a.jpg": PHOTO})
    files({"d/birds/labels/a.txt": "0 0.5 0.5 0.5 0.5"})
    pack("d", "out")
    assert shardfmt.open("out/train")[0]["boxes"].tolist() == [[15, 10, 45, 30]]


def test_points_in_different_orders_are_not_joined():
    for name, pairs in {"a": [[0, 1]], "b": [[1, 2]], "c": [[1, 0]]}.items():
        pack([{"p": np.ones((1, 3, 3))}], name, types={"p": "points[*,3,3]"}, metadata={"flip_pairs": pairs})
    for join in (shardfmt.concat, lambda paths: pack(paths[1], paths[0], append=True)):
        with pytest.raises(shardfmt.SchemaError, match="other flip_pairs"):
            join(["a", "b"])
        assert len(join(["a", "c"])) == 2
