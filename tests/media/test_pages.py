"""The recipes on the pages about vision and audio run, and give what the pages say."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from tests import pages
from tests.media.scenes import palette, tone
from tests.support import write


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def first_batches(page, *loaders):
    found = []
    pages.run([*pages.blocks(page), ("python", f"found += [{', '.join(loaders)}]")], found=found)
    return [next(iter(loader)) for loader in found]


def test_the_recipes_for_vision():
    for name, shade in (("cat", 0), ("dog", 255)):
        Path("photos", name).mkdir(parents=True)
        Image.new("RGB", (400, 300), (shade,) * 3).save(f"photos/{name}/0.jpg")
    images = [{"id": n, "file_name": f"{name}/0.jpg"} for n, name in enumerate(("cat", "dog"))]
    boxes = [{"image_id": 0, "bbox": [x, 20, 100, 150], "category_id": 1} for x in (10, 220)]
    coco = {"images": images, "annotations": boxes, "categories": [{"id": 1, "name": "cat"}]}
    Path("instances.json").write_text(json.dumps(coco))
    shutil.copytree("photos/cat", "images")
    Path("masks").mkdir()
    Path("masks/0.png").write_bytes(palette(np.full((300, 400), 7)))
    write(
        Path("data/cifar"),
        {"image": "image[32,32,3]", "label": "label"},
        [{"image": np.zeros((32, 32, 3), "u1"), "label": 0}],
    )
    names = "train", "val", "mixed", "detection", "segmentation", "ocr"
    train, val, mixed, detection, (_, masks), ocr = first_batches("docs/vision.md", *names)
    assert train[0].shape == val[0].shape == mixed[0].shape == (2, 3, 224, 224)
    assert val[0][:, 0, 0, 0].tolist() == pytest.approx([-0.485 / 0.229, 0.515 / 0.229])
    assert (mixed[0][:, 0, 0, 0] * 0.229 + 0.485).tolist() == pytest.approx(mixed[1][:, 1].tolist(), abs=1e-5)
    assert [tuple(boxes.shape) for boxes in detection["boxes"]] == [(2, 4), (0, 4)]
    assert (masks.dtype, masks.unique().tolist()) == (torch.int64, [7, 255])
    assert (ocr["image"].shape, ocr["image__length"].tolist()) == ((2, 1, 32, 43), [43, 43])


def test_the_recipes_for_audio():
    Path("clips").mkdir()
    for seconds in (1, 31):
        Path(f"clips/{seconds}.flac").write_bytes(tone(seconds, 8000, "FLAC"))
    Path("speech.csv").write_text("audio,text\n1.flac,a tone\n31.flac,a long tone\n")
    shutil.copytree("clips", "sounds")
    speech, features = first_batches("docs/audio.md", "speech", "features")
    assert sorted(speech["audio__length"].tolist()) == [16_000, 480_000]
    assert (features["power"].shape, features["power__length"].tolist()) == ((2, 201, 3101), [101, 3101])
    assert features["power"][0, :, 50].argmax() == 440 / 40
