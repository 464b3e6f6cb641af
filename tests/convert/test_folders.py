import io
import os
import subprocess
import sys
import tarfile
import time

import numpy as np
import pytest
from PIL import Image

import shardfmt
from tests.convert.inputs import contents, packed, picture, save
from tests.support import files


def test_classes_and_files_come_in_natural_order_without_clutter(caplog):
    caplog.set_level("INFO")
    names = ["c2/2.jpg", "c2/10.JPG", "c10/deep/a.Png", "猫/a.jpeg"]
    for seed, name in enumerate(names):
        save(f"in/{name}", picture(seed))
    for name in (".git/x.jpg", "__MACOSX/c2/._2.jpg", "c2/._2.jpg", "c2/Thumbs.db", "c2/notes.txt"):
        save(f"in/{name}", "junk")
    images = [picture(seed) for seed in range(4)]
    assert packed("in") == {"image": ("image", images), "label": ("label", [0, 0, 1, 2]), "path": ("str", names)}
    assert shardfmt.open("out").classes("label") == ["c2", "c10", "猫"]
    assert "4 hidden" in caplog.text
    assert "notes.txt" in caplog.text


def test_splits_share_one_class_list():
    for name in ("train/cat", "train/dog", "val/dog", "val/eel", "test"):
        save(f"in/{name}/a.jpg", picture())
    made = shardfmt.pack("in", "out")
    assert made["train"].classes("label") == made["val"].classes("label") == ["cat", "dog", "eel"]
    assert shardfmt.open("out/val").column("label").tolist() == [1, 2]
    assert list(made["test"].schema) == ["image", "path"]


def test_a_broken_image_stops_every_split_or_is_listed(caplog):
    save("in/train/a/good.jpg", picture())
    save("in/val/a/good.jpg", picture())
    save("in/val/a/cut.jpg", picture()[:-300])
    with pytest.raises(shardfmt.InputError, match=r"cut\.jpg.*--on-error skip"):
        shardfmt.pack("in", "out")
    assert not os.path.exists("out/train")
    assert len(shardfmt.pack("in", "out", on_error="skip")["val"]) == 1
    assert "skipped in/val/a/cut.jpg" in caplog.text


def test_resize_and_pixels():
    save("in/a.png", picture(kind="PNG"))
    assert Image.open(io.BytesIO(shardfmt.pack("in", "small", resize=15)[0]["image"])).size == (20, 15)
    shardfmt.pack("in", "raw", pixels="30x40")
    raw = shardfmt.pack("in", "raw", pixels=(30, 40), append=True)
    assert np.array_equal(raw[1]["image"], np.asarray(Image.open(io.BytesIO(picture(kind="PNG")))))


def test_the_number_of_workers_changes_no_byte():
    for seed in range(70):
        save(f"in/{seed % 3}/{seed}.jpg", picture(seed))
    shardfmt.pack("in", "one", workers=1)
    shardfmt.pack("in", "many", workers=5)
    assert files("one") == files("many")


def tar(path, members):
    with tarfile.open(path, "w") as archive:
        for name, data in members:
            (info := tarfile.TarInfo(name)).size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return path


def test_webdataset_tars_by_brace_pattern():
    np.save(array := io.BytesIO(), np.arange(3, dtype=np.int16))
    tar("t-08.tar", [("d/a.jpg", picture()), ("d/._a.jpg", b"x"), ("d/a.cls", b"3"), ("d/a.pkl", b"\x80.")])
    tar("t-09.tar", [("b.jpg", picture(1)), ("b.cls", b"4\n"), ("b.json", b'{"k": 1}'), ("b.e.npy", array.getvalue())])
    assert packed("t-{08..09}.tar") == {
        "__key__": ("str", ["d/a", "b"]),
        "cls": ("int64", [3, 4]),
        "jpg": ("image", [picture(), picture(1)]),
        "pkl": ("bytes?", [b"\x80.", None]),
        "e.npy": ("int16[3]?", [None, [0, 1, 2]]),
        "json": ("json?", [None, {"k": 1}]),
    }
    with pytest.raises(shardfmt.NotFoundError, match=r"t-10\.tar"):
        packed("t-{08..10}.tar")


def test_an_unsorted_or_cut_tar_is_refused(tmp_path):
    with pytest.raises(shardfmt.InputError, match="--sort=name"):
        packed(tar("t.tar", [("a.txt", b"1"), ("b.txt", b"2"), ("a.cls", b"3")]))
    with pytest.raises(shardfmt.InputError, match="cut short"):
        packed(save("cut.tar", (tmp_path / "t.tar").read_bytes()[:2048]))


@pytest.mark.usefixtures("small_chunks")
def test_raw_tokens_are_cut_into_blocks(caplog):
    tokens = np.arange(1003, dtype="<u2")
    found = packed(save("t.bin", tokens.tobytes()), blocks=10, dtype="uint16", eos=7)
    assert found == {"tokens": ("uint16[10]", tokens[:1000].reshape(-1, 10).tolist())}
    assert "last 4 tokens" in caplog.text
    with pytest.raises(shardfmt.UsageError, match="--dtype"):
        packed("t.bin", blocks=10)


def test_documents_are_joined_with_eos():
    save("t.jsonl", '{"t": [1, 2, 3], "url": "a"}\n{"t": [4], "url": "b"}\n{"t": [5, 300], "url": "c"}\n')
    assert packed("t.jsonl", blocks=4, eos=0, dtype="uint16") == {"t": ("uint16[4]", [[1, 2, 3, 0], [4, 0, 5, 300]])}
    with pytest.raises(shardfmt.InputError, match=r"line 3.*wider --dtype"):
        packed("t.jsonl", blocks=4, dtype="uint8")


# Stops for good once so many shards are staged, so that the kill does not depend on timing.
STALLING = """
import sys, time, shardfmt
from shardfmt.convert import delimited
from shardfmt.write.builder import ShardFile

delimited.CHUNK_SIZE, finish, done = 400, ShardFile.finish, []
def stalling(shard):
    if len(done) == int(sys.argv[1]):
        open("stalled", "w").close()
        time.sleep(100)
    done.append(shard)
    return finish(shard)
ShardFile.finish = stalling
shardfmt.pack("t.csv", "out", types={"y": "uint8"}, on_error=sys.argv[2], shard_size=2400)
"""


@pytest.mark.parametrize(
    ("last", "shards", "on_error"),
    [("1", 3, "raise"), ("1", 3, "skip"), ("0.5", 3, "raise"), ("0.5", 14, "raise")],
    ids=["plain", "with skips", "before types widen", "after types widen"],
)
@pytest.mark.usefixtures("small_chunks")
def test_a_killed_pack_resumes_to_the_files_of_an_unbroken_one(caplog, last, shards, on_error):
    caplog.set_level("INFO")
    rows = "".join(f"{i},{300 if on_error == 'skip' and i % 7 == 0 else 1}\n" for i in range(1000))
    save("t.csv", f"x,y\n{rows}{last},1\n")
    with subprocess.Popen([sys.executable, "-c", STALLING, str(shards), on_error]) as child:
        while not os.path.exists("stalled"):
            assert child.poll() is None
            time.sleep(0.02)
        child.kill()
    options = {"types": {"y": "uint8"}, "on_error": on_error, "shard_size": 2400}
    with pytest.raises(shardfmt.ConflictError):
        shardfmt.pack("t.csv", "out", resume=True, missing=["?"], **options)
    resumed = shardfmt.pack("t.csv", "out", resume=True, **options)
    assert "resuming after" in caplog.text
    assert contents(resumed) == contents(shardfmt.pack("t.csv", "whole", **options))
    assert files("out") == files("whole")
