"""Packing masks, boxes, decoded images and audio."""

import io
import json
import logging
import os
import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import shardfmt
from shardfmt.media.image import decode_image
from shardfmt.media.mask import decode_mask
from tests.convert.inputs import contents, image_file, packed, save, warned
from tests.media.scenes import COLOURS, SCHEMA, palette, saved, scene, tone, write_scenes

IDS = np.array([[0, 1, 2, 255]] * 3)


@pytest.mark.parametrize("decoded", [False, True])
def test_resize_keeps_masks_and_boxes_on_their_objects(decoded):
    write_scenes("scenes", scale=3)
    small = shardfmt.pack("scenes", "out", resize=60, decoded=decoded, fields=["boxes", "mask", "image", "label"])
    assert str(small.schema["image"]) == ("image[*,*,3]" if decoded else "image")
    for number, record in enumerate(small):
        pixels, ids = record["image"] if decoded else decode_image(record["image"]), decode_mask(record["mask"])
        assert (min(ids.shape), pixels.shape[:2], len(record["boxes"])) == (60, ids.shape, number % 4)
        assert (abs(COLOURS[ids] - pixels.astype(int)) < 40).mean() > 0.95
        for n, box in enumerate(record["boxes"]):
            rows, columns = np.nonzero(ids == n + 1)
            assert box == pytest.approx([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1], abs=0.51)


def test_resize_takes_arrays_as_it_takes_files():
    ids, boxes = scene(3, 2)
    records = [{"image": COLOURS[ids], "mask": ids, "boxes": boxes.tolist()}]
    types = {"image": "image[*,*,3]", "mask": "mask", "boxes": "boxes"}
    files = [{"image": saved(COLOURS[ids]), "mask": palette(ids), "boxes": boxes}]
    assert packed(records, types=types, resize=32) == packed(files, types=types, resize=32)
    grey = packed({"x": np.full((2, 8, 6, 1), 9, np.uint8)}, types={"x": "image[8,6,1]"}, resize=3)
    assert grey == {"x": ("image[4,3,1]", np.full((2, 4, 3, 1), 9).tolist())}


def test_targets_that_cannot_follow_their_image_are_refused():
    record = {"image": image_file(), "mask": palette(IDS), "boxes": [[0, 0, 4, 4]]}
    with pytest.raises(shardfmt.InputError, match='the mask is 4 by 3, but field "image" is 40 by 30'):
        packed([record], types={"image": "image", "mask": "mask", "boxes": "boxes"}, resize=8)
    options = {"fields": ["image", "boxes"], "resize": 15}
    with pytest.raises(shardfmt.UsageError, match='"boxes" may hold boxes'):
        packed([record], types={"image": "image"}, **options)
    assert packed([record], types={"image": "image", "boxes": "boxes"}, **options)["boxes"][1] == [[[0, 0, 2, 2]]]
    assert packed([record], types={"image": "image", "boxes": "int64[1,4]"}, **options)["boxes"][1] == [[[0, 0, 4, 4]]]
    with pytest.raises(shardfmt.UsageError, match='"boxes" would no longer match'):
        packed([record], types={"image": "image", "boxes": "boxes"}, pixels="8x8")


@pytest.mark.parametrize("to", ["tfrecord", "parquet"])
def test_every_media_type_survives_export_and_packing_again(to):
    ids, boxes = scene(3)
    types = SCHEMA | {"audio": "audio?", "pixels": "image[*,*,3]", "small": "image[2,3]"}
    record = {
        "image": image_file(size=ids.shape[::-1]),
        "mask": ids,
        "boxes": boxes,
        "label": ["a", "b", "c"],
        "audio": tone(0.1),
    }
    record |= {"pixels": COLOURS[ids], "small": np.arange(6, dtype=np.uint8).reshape(2, 3)}
    data = shardfmt.pack([record, record | {"boxes": [], "label": [], "audio": None}], "data", types=types)
    shardfmt.export(data, "exported", to=to)
    assert packed("exported") == packed("data") == contents(data)


def test_a_table_lists_masks_and_a_declared_type_is_not_doubted(caplog):
    save("a.png", saved(COLOURS[IDS % 4]))
    save("m.png", palette(IDS))
    save("t.csv", 'image,seg,boxes\na.png,m.png,"[[0, 1, 2, 3]]"\na,m,[]\n')
    found = packed("t.csv", types={"image": "image[3,4,3]", "seg": "mask", "boxes": "boxes"})
    assert [decode_mask(data)[0].tolist() for data in found["seg"][1]] == [[0, 1, 2, 255]] * 2
    assert (found["image"][1], found["boxes"][1]) == ([COLOURS[IDS % 4].tolist()] * 2, [[[0, 1, 2, 3]], []])
    assert packed("t.csv", types={"image": "image", "seg": "image"})["seg"] == ("image", [palette(IDS)] * 2)
    assert not warned(caplog)
    assert decode_mask(packed("t.csv", types={"image": "mask"})["image"][1][0])[0].tolist() == [0, 3, 2, 1]


def test_decoded_images_can_be_appended_to():
    save("photos/a.jpg", image_file())
    shardfmt.pack("photos", "out", decoded=True)
    both = shardfmt.pack("photos", "out", append=True)
    assert [record["image"].tolist() for record in both] == [decode_image(image_file()).tolist()] * 2


def test_folders_are_paired_by_name_and_a_lone_file_is_named(caplog):
    for number, name in enumerate(["10", "2", "x/2", "3"]):
        save(f"images/{name}.jpg", image_file(number, size=(4, 3)))
        save(f"masks/{name if number < 3 else '.hidden'}.png", palette(IDS + number))
    given, types = ["image=images/", "mask=masks"], {"mask": "mask"}
    with pytest.raises(shardfmt.InputError, match=r'images/3.jpg: it has no partner, because "mask" has no file'):
        packed(given, types=types)
    found = packed(given, types=types, on_error="skip")
    assert found["path"] == ("str", ["2.jpg", "10.jpg", "x/2.jpg"])
    assert found["image"] == ("image", [image_file(n, size=(4, 3)) for n in (1, 0, 2)])
    assert found["mask"] == ("mask", [palette(IDS + n) for n in (1, 0, 2)])
    assert "skipped images/3.jpg" in warned(caplog)
    assert packed(["image=images/**/*.jpg", "mask=masks/**/*.png"], types=types, on_error="skip") == found
    assert packed(given, types={"mask": "mask?"})["mask"][1][1] is None
    save("images/2.png", palette(IDS))
    with pytest.raises(shardfmt.InputError, match="have one name"):
        packed(given)


def write_coco(indent=None, **first):
    for name in "abc":
        save(f"d/train2017/{name}.jpg", image_file(ord(name)))
    annotations = [
        {"image_id": 9, "bbox": [2, 4, 10, 20.5], "category_id": 90, "segmentation": [[1, 2]], **first},
        {"image_id": 5, "bbox": [0, 0, 1, 1], "category_id": 3, "iscrowd": 0},
        {"image_id": 9, "bbox": [0, 0, 40, 30], "category_id": 3, "iscrowd": 1},
    ]
    images = [{"id": key, "file_name": f"{name}.jpg"} for key, name in ((9, "a"), (7, "b"), (5, "c"))]
    categories = [{"id": 90, "name": "ant"}, {"id": 3, "name": "zèbre"}, {"id": 4, "name": "unused"}]
    document = {"info": {}, "images": images, "annotations": annotations, "categories": categories}
    return save("d/annotations/instances.json", json.dumps(document, indent=indent, ensure_ascii=False))


@pytest.mark.parametrize("indent", [None, 2])
def test_coco_gives_a_record_for_each_image(indent, caplog):
    assert packed(write_coco(indent), root="d/train2017") == {
        "image": ("image", [image_file(ord(name)) for name in "abc"]),
        "boxes": ("boxes", [[[2, 4, 12, 24.5], [0, 0, 40, 30]], [], [[0, 0, 1, 1]]]),
        "label": ("label[*]", [[2, 0], [], [0]]),
        "iscrowd": ("bool[*]", [[False, True], [], [False]]),
        "category_id": ("int64[*]", [[90, 3], [], [3]]),
        "masks": ("mask[*]?", [None, [], None]),
        "image_id": ("int64", [9, 7, 5]),
        "path": ("str", ["a.jpg", "b.jpg", "c.jpg"]),
    }
    assert (shardfmt.open("out").classes("label"), warned(caplog)) == (["zèbre", "unused", "ant"], "")
    assert packed(write_coco(), root="d/train2017", resize=15)["boxes"][1][0] == [[1, 2, 6, 12.25], [0, 0, 20, 15]]
    os.rename("d/annotations", "d/notes")
    with pytest.raises(shardfmt.InputError, match=r"COCO's annotations.*instances\.json.*root="):
        packed("d")
    assert list(packed("d", fields=["image", "path"])) == ["image", "path"]


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"bbox": [1, 1, -1, 1]}, "negative width"),
        ({"bbox": []}, "four numbers"),
        ({"category_id": 1}, "no category 1"),
        ({"iscrowd": "yes"}, "is not 0 or 1"),
    ],
)
def test_a_bad_coco_annotation_costs_its_whole_image(change, problem):
    with pytest.raises(shardfmt.InputError, match=f'image "a.jpg", annotation 0: .*{problem}'):
        packed(write_coco(**change), root="d/train2017")
    assert packed(write_coco(**change), root="d/train2017", on_error="skip")["path"][1] == ["b.jpg", "c.jpg"]


def changed_coco(change):
    with open(path := write_coco(), encoding="utf-8") as file:
        change(document := json.load(file))
    return save(path, json.dumps(document))


def set_all(key, **members):
    return lambda document: [item.update(members) for item in document[key]]


@pytest.mark.parametrize("options", [{}, {"resize": 15}, {"decoded": True}])
def test_a_coco_image_of_another_size_than_was_annotated_is_refused(options, caplog):
    path = changed_coco(set_all("images", width=40, height=30))
    packed(path, root="d/train2017", **options)
    assert not warned(caplog)
    save("d/train2017/b.jpg", image_file(size=(20, 15)))
    with pytest.raises(shardfmt.InputError, match=r'"b.jpg".* is 20 by 15, but its annotations say 40 by 30'):
        packed(path, root="d/train2017", **options)
    (exif := Image.Exif())[0x0112] = 6
    Image.new("RGB", (40, 30)).save("d/train2017/c.jpg", exif=exif)
    kept = packed(path, root="d/train2017", on_error="skip", **options)["path"][1]
    assert kept == ["a.jpg", "c.jpg"]  # Its stated size shows that its boxes ignore the rotation.
    assert next(iter(shardfmt.Loader("out", batch_size=2)))["image"][1].shape[1] in (40, 20)


@pytest.mark.parametrize(
    ("change", "says"),
    [
        (set_all("annotations", bbox=[0.5, 0.5, 0.25, 0.75]), "fractions of the image"),
        (
            lambda d: (set_all("images", width=40, height=30)(d), set_all("annotations", bbox=[20, 9, 39, 29])(d)),
            "corners",
        ),
    ],
)
def test_coco_boxes_that_may_not_be_what_was_meant_are_refused_unless_declared(change, says):
    with pytest.raises(shardfmt.InputError, match=says):
        packed(changed_coco(change), root="d/train2017")
    assert len(packed(changed_coco(change), root="d/train2017", types={"boxes": "boxes"})["boxes"][1]) == 3


def test_coco_without_annotations_has_no_boxes(caplog):
    path = changed_coco(lambda document: document.pop("annotations"))
    assert (packed(path, root="d/train2017")["boxes"][1], warned(caplog)) == ([[], [], []], "")


def test_coco_written_by_other_programs_keeps_its_meaning():
    def loosely(document):
        document["categories"] = [{"id": "10", "name": "b"}, {"id": "9", "name": "a"}]
        set_all("annotations", category_id="10", iscrowd="true")(document)
        document["images"][0]["file_name"] = "e\u0301.jpg"

    save("d/train2017/\xe9.jpg", image_file())
    found = packed(changed_coco(loosely), root="d/train2017")
    assert (found["image"][1][0], found["label"][1][0], found["iscrowd"][1][0]) == (image_file(), [1, 1], [True, True])
    with pytest.raises(shardfmt.InputError, match="the name of category 3 is not text"):
        packed(changed_coco(set_all("categories", name=None)), root="d/train2017")


def test_masks_that_would_spoil_training_are_refused_when_they_are_packed():
    for split in ("train", "val"):
        save(f"d/images/{split}/a.jpg", image_file())
        save(f"d/masks/{split}/a.png", saved(IDS.astype(np.uint8)))
    with pytest.raises(shardfmt.UsageError, match='Field "seg" has images with few distinct values'):
        packed(["image=d/images", "seg=d/masks"])
    assert list(shardfmt.pack(["image=d/images", "seg=d/masks"], "splits", types={"seg": "image"})) == ["train", "val"]
    with pytest.raises(shardfmt.InputError, match='the mask is 4 by 3, but field "image" is 40 by 30'):
        packed(["image=d/images", "seg=d/masks"], types={"seg": "mask"})
    with pytest.raises(shardfmt.InputError, match="the mask is 4 by 3"):
        packed("d")
    Image.new("L", (4, 4)).save(jpeg := io.BytesIO(), "JPEG")
    with pytest.raises(shardfmt.InputError, match="this mask is a JPEG"):
        packed([{"seg": jpeg.getvalue()}], types={"seg": "mask"})


@pytest.mark.parametrize("count", [1, 2])
def test_json_that_only_resembles_coco_keeps_its_records(count):
    save("t.json", '{"images": [{"file_name": "a.jpg"}]}\n' * count)
    lines = {"images": ("json", [[{"file_name": "a.jpg"}]] * count)}
    assert packed("t.json", format="jsonl") == lines
    assert packed("t.json") == (lines if count > 1 else {"file_name": ("str", ["a.jpg"])})


def test_a_folder_of_sounds_gets_labels_and_lengths_and_is_checked():
    files = {"bird/0.wav": "WAV", "bird/1.flac": "FLAC", "dog/0.mp3": "MP3", "dog/1.ogg": "OGG"}
    sounds = [tone((n + 1) / 4, kind=kind) for n, kind in enumerate(files.values())]
    for name, data in zip(files, sounds, strict=True):
        save(f"d/{name}", data)
    expected = {"audio": ("audio", sounds), "label": ("label", [0, 0, 1, 1]), "path": ("str", list(files))}
    assert packed("d") == expected | {"seconds": ("float64", [0.25, 0.5, 0.75, 1])}
    assert packed("d", fields=["seconds"], types={"seconds": "float32"}) == {
        "seconds": ("float32", [0.25, 0.5, 0.75, 1])
    }
    save("d/bird/metadata.csv", "file_name,text\n1.flac,b\n0.wav,a\n")
    assert packed("d/bird")["seconds"] == ("float64", [0.5, 0.25])
    save("d/dog/2.wav", sounds[0][:1000])
    with pytest.raises(shardfmt.InputError, match=r'2.wav, field "audio": the audio file is cut short'):
        packed("d/dog")
    assert packed("d/dog", on_error="skip")["path"][1] == ["0.mp3", "1.ogg"]


def _table(sound):
    save("a.wav", sound)
    return save("t.csv", "wav,n\na.wav,1\n"), {"wav": "str", "n": "int64"}


def _tar(sound):
    with tarfile.open("t.tar", "w") as archive:
        (member := tarfile.TarInfo("a.wav")).size = len(sound)
        archive.addfile(member, io.BytesIO(sound))
    return "t.tar", {"__key__": "str", "wav": "bytes"}


def _hub(sound):
    features = json.dumps({"info": {"features": {"wav": {"_type": "Audio"}}}})
    pq.write_table(pa.table({"wav": [{"bytes": sound, "path": "a.wav"}]}, metadata={"huggingface": features}), "t.pq")
    return "t.pq", {"wav.bytes": "bytes", "wav.path": "str"}


@pytest.mark.parametrize("make", [_table, _tar, _hub])
def test_sounds_in_other_inputs_keep_their_type_until_audio_is_declared(make, caplog):
    caplog.set_level(logging.INFO, "shardfmt")
    path, types = make(tone(0.1))
    assert {name: kind for name, (kind, _) in packed(path).items()} == types
    assert not caplog.text
    assert packed(path, types={"wav": "audio"})["wav"] == ("audio", [tone(0.1)])
    with pytest.raises(shardfmt.InputError, match="cut short"):
        packed(make(tone(0.1)[:999])[0], types={"wav": "audio"})
