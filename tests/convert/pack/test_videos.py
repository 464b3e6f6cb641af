"""Videos from class folders, tables, tars and Hugging Face."""

import tarfile

import datasets
import numpy as np
import pytest
from PIL import Image

import shardfmt
from shardfmt import InputError, pack
from shardfmt.media import video as scanning
from tests.convert.sources.test_annotations import _in_a_new_folder, files  # noqa: F401
from tests.load.test_vision import first
from tests.media.videos import all_frames, video, with_sound
from tests.support import cli

FILES = {
    "d/run/a.mp4": video(50, g="250"),
    "d/run/b.MOV": video(10, "mov"),
    "d/walk/c.webm": video(11, "webm", "libvpx-vp9", deadline="realtime"),
    "d/walk/d.mkv": video(12, "matroska"),
    "d/walk/e.avi": video(13, "avi", "mpeg4"),
}


def test_class_folders_keep_their_bytes_and_the_summary_says_what_seeking_costs():
    files(FILES)
    done = cli("pack", "d", "-o", "out")
    assert "other frames of up to 64x48" in done.stdout
    data = shardfmt.open("out")
    assert list(map(str, data.schema.values())) == ["video", "label", "str", "float64"]
    assert data.column("video") == list(FILES.values())
    assert (data.classes("label"), data.column("label").tolist()) == (["run", "walk"], [0, 0, 1, 1, 1])
    assert data.column("seconds").tolist() == pytest.approx([2, 0.4, 0.44, 0.48, 0.52])
    assert "50 frames of 64x48 in 2.0 s" in cli("head", "out").stdout
    assert "--resize 256" in cli("pack", "video=d/run/a.mp4", "-o", "one").stdout


def test_resize_encodes_again_for_seeking_and_workers_change_nothing():
    files(FILES)
    data = pack("d", "out", resize=24, workers=2)
    assert data[0]["video"].frames.key_frames.tolist() == [0, 16, 32, 48]
    assert [clip.shape for clip in first(data)["video"]] == [(n, 24, 32, 3) for n in (50, 10, 11, 12, 13)]
    assert pack(pack("d", "whole"), "again", resize=24, workers=1).column("video") == data.column("video")


def test_resize_says_that_it_leaves_the_sound_out_and_how_to_keep_it():
    files(FILES | {"e/a.mp4": with_sound(video(25)), "t.csv": "video,sound\ne/a.mp4,e/a.mp4\n"})
    assert "sound" not in cli("pack", "d", "--resize", "24", "-o", "silent").stderr
    assert "--resize 24 leaves the sound out" in cli("pack", "e", "--resize", "24", "-o", "out").stderr
    batch = first(pack("t.csv", "both", resize=24, types={"video": "video", "sound": "audio"}))
    assert (len(batch["video"][0]), len(batch["sound"][0])) == (25, pytest.approx(8000, abs=1024))


def test_a_table_of_paths_and_a_tar():
    files(FILES | {"t.csv": "clip,text\nd/run/a.mp4,one\nd/walk/e,two\n", "0.cls": "3"})
    assert pack("t.csv", "table", types={"clip": "video"}).column("clip") == list(FILES.values())[::4]
    with tarfile.open("t.tar", "w") as tar:
        tar.add("0.cls")
        tar.add("d/run/a.mp4", "0.mp4")
    assert np.array_equal(first(pack("t.tar", "tar"))["mp4"][0], all_frames(FILES["d/run/a.mp4"]))
    with tarfile.open("classes.tar", "w") as tar:
        tar.add("d")
    assert pack("classes.tar", "classes").classes("label") == ["run", "walk"]


def test_a_video_column_of_hugging_face():
    files(FILES)
    rows = [{"bytes": FILES["d/run/a.mp4"], "path": None}, {"bytes": None, "path": "d/walk/e.avi"}]
    hub = datasets.Dataset.from_dict({"clip": rows}).cast_column("clip", datasets.Video(decode=False))
    data = pack(hub, "out")
    assert (str(data.schema["clip"]), data.column("clip")) == ("video", list(FILES.values())[::4])


def test_a_broken_file_is_found_when_it_is_packed():
    files(FILES | {"d/walk/d.mkv": FILES["d/walk/d.mkv"][:-300]})
    for options in ({}, {"resize": 24}):
        with pytest.raises(InputError, match=r"d\.mkv.*cut short"):
            pack("d", "out", **options)
    assert len(pack("d", "out", on_error="skip")) == 4
    with pytest.raises(shardfmt.SchemaError, match="not an MP4"), shardfmt.Writer("w", schema={"x": "video"}) as writer:
        writer.write({"x": b"junk"})


def test_copies_are_not_scanned_again_and_an_export_has_the_plain_files(monkeypatch):
    files(FILES)
    data = pack("d", "out")
    shardfmt.export(data, "exported", to="parquet")
    assert pack("exported", "imported").column("video") == list(FILES.values())
    monkeypatch.setattr(scanning, "scan", None)
    for options in ({"shuffle": True}, {"transform": dict}):
        assert sorted(pack(data, "copy", overwrite=True, **options).column("video")) == sorted(FILES.values())


def test_show_and_the_notebook_draw_four_frames_of_each():
    files(FILES)
    data = pack("d", "out")
    assert cli("show", "out", "--records", "0", "--size", "128").returncode == 0
    corners = np.asarray(Image.open("sheet.png"))[6 + 16 + 8 :: 48, 6 + 8 :: 64, 0][:2, :2]
    assert corners.ravel().tolist() == pytest.approx([2 * n for n in (6, 18, 31, 43)], abs=5)
    assert data._repr_html_().count("<img") == 5
