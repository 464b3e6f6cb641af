import io
import os

import numpy as np
import pytest
from PIL import Image

import shardfmt
from tests.convert.inputs import image_file, packed, save
from tests.support import files


def test_classes_and_files_come_in_natural_order_without_clutter(caplog):
    caplog.set_level("INFO")
    names = ["c2/2.jpg", "c2/10.JPG", "c10/deep/a.Png", "猫/a.jpeg"]
    for seed, name in enumerate(names):
        save(f"in/{name}", image_file(seed))
    for name in (".git/x.jpg", "__MACOSX/c2/._2.jpg", "c2/._2.jpg", "c2/Thumbs.db", "c2/notes.txt"):
        save(f"in/{name}", "junk")
    images = [image_file(seed) for seed in range(4)]
    assert packed("in") == {"image": ("image", images), "label": ("label", [0, 0, 1, 2]), "path": ("str", names)}
    assert shardfmt.open("out").classes("label") == ["c2", "c10", "猫"]
    assert "4 hidden" in caplog.text
    assert "notes.txt" in caplog.text


def test_splits_share_one_class_list():
    for name in ("train/cat", "train/dog", "val/dog", "val/eel", "test"):
        save(f"in/{name}/a.jpg", image_file())
    made = shardfmt.pack("in", "out")
    assert made["train"].classes("label") == made["val"].classes("label") == ["cat", "dog", "eel"]
    assert shardfmt.open("out/val").column("label").tolist() == [1, 2]
    assert list(made["test"].schema) == ["image", "path"]


def test_a_broken_image_stops_every_split_or_is_listed(caplog):
    save("in/train/a/good.jpg", image_file())
    save("in/val/a/good.jpg", image_file())
    save("in/val/a/cut.jpg", image_file()[:-300])
    with pytest.raises(shardfmt.InputError, match=r'cut\.jpg.*on_error="skip"'):
        shardfmt.pack("in", "out")
    assert not os.path.exists("out/train")
    assert len(shardfmt.pack("in", "out", on_error="skip")["val"]) == 1
    assert "skipped in/val/a/cut.jpg" in caplog.text


def test_resize_and_pixels():
    save("in/a.png", image_file(kind="PNG"))
    assert Image.open(io.BytesIO(shardfmt.pack("in", "small", resize=15)[0]["image"])).size == (20, 15)
    shardfmt.pack("in", "raw", pixels="30x40")
    raw = shardfmt.pack("in", "raw", pixels=(30, 40), append=True)
    assert np.array_equal(raw[1]["image"], np.asarray(Image.open(io.BytesIO(image_file(kind="PNG")))))


def test_the_number_of_workers_changes_no_byte():
    for seed in range(70):
        save(f"in/{seed % 3}/{seed}.jpg", image_file(seed))
    shardfmt.pack("in", "one", workers=1)
    shardfmt.pack("in", "many", workers=5)
    assert files("one") == files("many")
