"""The recipes on the pages about vision and audio run, and give what the pages say."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from tests import pages
from tests.media.scenes import palette, saved, tone
from tests.media.videos import video
from tests.support import write


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def first_batches(page, *loaders, **names):
    found = []
    pages.run([*pages.blocks(page), ("python", f"made += [{', '.join(loaders)}]")], made=found, **names)
    return [next(iter(loader)) for loader in found]


def write_inputs_for_vision():
    for name, shade in (("cat", 0), ("dog", 255)):
        Path("photos", name).mkdir(parents=True)
        Image.new("RGB", (400, 300), (shade,) * 3).save(f"photos/{name}/0.jpg")
    images = [{"id": 40 + n, "file_name": f"{name}/0.jpg"} for n, name in enumerate(("cat", "dog"))]
    cat = {"image_id": 40, "category_id": 17, "iscrowd": 0, "area": 7500}
    cats = [
        cat | {"id": x, "bbox": [x, 80, 100, 150], "segmentation": [[x, 80, x + 100, 80, x, 230]]} for x in (90, 220)
    ]
    cats = [each | {"keypoints": [each["id"] + 20, 130, 2, each["id"] + 50, 130, 2]} for each in cats]
    categories = [{"id": 17, "name": "cat", "keypoints": ["left_ear", "right_ear"]}, {"id": 18, "name": "dog"}]
    Path("coco/annotations").mkdir(parents=True)
    for split in ("train2017", "val2017"):
        shutil.copytree("photos", f"coco/{split}")
        document = {"info": {}, "images": images, "annotations": cats, "categories": categories}
        Path(f"coco/annotations/instances_{split}.json").write_text(json.dumps(document))
    shutil.copytree("photos/cat", "scenes/images")
    for name, file in (("masks", palette(np.full((300, 400), 7))), ("depth", saved(np.full((300, 400), 1234, "u2")))):
        Path("scenes", name).mkdir()
        Path("scenes", name, "0.png").write_bytes(file)
    small = {"image": np.zeros((32, 32, 3), "u1"), "label": 0}
    write(Path("data/cifar"), {"image": "image[32,32,3]", "label": "label"}, [small])


def perfect_model(images):
    """What a detector of torchvision's would give for the images above, if it made no mistake."""
    boxes = torch.tensor([[90.0, 80, 190, 230], [220, 80, 320, 230]])
    counts = [2 * int(image.mean() < 0.5) for image in images]
    return [{"boxes": boxes[:n], "labels": torch.ones(n, dtype=int), "scores": torch.ones(n)} for n in counts]


def test_the_recipes_for_vision():
    write_inputs_for_vision()
    names = "train val deit cifar dino mixed detection instances pose segmentation depth ocr [scores]"
    found = dict(zip(names.split(), first_batches("docs/vision.md", *names.split(), model=perfect_model), strict=True))
    assert {found[name][0].shape for name in ("train", "val", "deit", "mixed")} == {(2, 3, 224, 224)}
    assert found["val"][0][:, 0, 0, 0].tolist() == pytest.approx([-0.485 / 0.229, 0.515 / 0.229])
    images, shares = found["mixed"]
    assert (images[:, 0, 0, 0] * 0.229 + 0.485).tolist() == pytest.approx(shares[:, 1].tolist(), abs=1e-5)
    assert found["cifar"][0]["image"].unique().tolist() == [-2]
    assert [crops.shape for crops in found["dino"].values()] == [(2, 2, 3, 224, 224), (2, 6, 3, 96, 96)]
    assert sorted(tuple(boxes.shape) for boxes in found["detection"]["boxes"]) == [(0, 4), (2, 4)]
    assert found["[scores]"].stats[0] == pytest.approx(1)
    assert sorted(tuple(masks.shape) for masks in found["instances"]["masks"]) == [(0, 640, 640), (2, 640, 640)]
    points = torch.cat(found["pose"]["points"])
    assert (points[:, 0, 0] < points[:, 1, 0]).tolist() == [True, True]
    assert (found["segmentation"][1].dtype, found["segmentation"][1].unique().tolist()) == (torch.int64, [7, 255])
    assert found["depth"][1].unique().tolist() == [1234]
    assert (found["ocr"]["image"].shape, found["ocr"]["image__length"].tolist()) == ((2, 1, 32, 43), [43, 43])


def test_the_recipes_for_audio():
    Path("clips").mkdir()
    for seconds in (1, 31):
        Path(f"clips/{seconds}.flac").write_bytes(tone(seconds, 8000, "FLAC"))
    Path("speech.csv").write_text("audio,text\n1.flac,a tone\n31.flac,a long tone\n")
    shutil.copytree("clips", "sounds")
    speech, clips, features = first_batches("docs/audio.md", "speech", "clips", "features")
    assert (clips["audio"].shape, sorted(clips["audio__length"].tolist())) == ((2, 80_000), [16_000, 80_000])
    assert sorted(speech["audio__length"].tolist()) == [16_000, 480_000]
    assert (features["power"].shape, features["power__length"].tolist()) == ((2, 201, 3101), [101, 3101])
    assert features["power"][0, :, 50].argmax() == 440 / 40


def test_the_recipe_for_video():
    for name in ("run", "walk"):
        Path("videos", name).mkdir(parents=True)
        Path("videos", name, "0.mp4").write_bytes(video(35))
    ((clips, labels),) = first_batches("docs/video.md", "clips")
    assert (clips.shape, sorted(labels.tolist())) == ((2, 8, 3, 224, 224), [0, 1])
