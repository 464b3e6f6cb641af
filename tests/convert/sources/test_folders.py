"""Which files of a folder or an archive are packed, and into which splits and classes."""

import bz2
import gzip
import http.server
import io
import json
import lzma
import os
import tarfile
import threading
import zipfile

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image

import shardfmt
from shardfmt.format.heap import zstd
from tests.convert.inputs import contents, image_file, packed, save, warned
from tests.media.sounds import chirps, sound_file


def zipped(members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def tarred(members):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return buffer.getvalue()


def numbers(made):
    return {split: dataset.column("x").tolist() for split, dataset in made.items()}


@pytest.mark.parametrize(
    "name", ["{}.csv", "data/{}-00000-of-00001.csv", "mnist-{}.csv", "data/{}/0.csv", "{}Data.csv", "{}2017.csv"]
)
def test_splits_in_file_names_are_packed_apart(name, caplog):
    save("in/" + name.format("train"), "x\n1\n2\n")
    save("in/" + name.format("test"), "x\n3\n")
    assert numbers(shardfmt.pack("in", "out")) == {"train": [1, 2], "test": [3]}
    assert not warned(caplog)


def test_a_word_that_only_contains_a_splits_name_is_no_split(caplog):
    for name in ("train", "latest", "constraints", "TRAINS", "value"):
        save(f"in/{name}.csv", "x\n1\n")
    assert len(shardfmt.pack("in", "out")) == 5
    assert not warned(caplog)


@pytest.mark.parametrize("source", [["in/test.csv", "in/train.csv"], "in/*.csv", "nested/*/*.csv", "x=arrays/*.npy"])
def test_named_files_and_globs_keep_splits_apart(source, caplog):
    for split, value in {"train": 1, "test": 3}.items():
        save(f"in/{split}.csv", f"x\n{value}\n")
        save(f"nested/{split}/0.csv", f"x\n{value}\n")
        np.save(save(f"arrays/{split}.npy", ""), [value])
    assert numbers(shardfmt.pack(source, "out")) == {"train": [1], "test": [3]}
    assert not warned(caplog)


def test_splits_are_joined_only_by_appending_each_alone():
    names = [save(f"in/{name}.csv", f"x\n{value}\n") for value, name in enumerate(["train", "test", "more"])]
    with pytest.raises(shardfmt.InputError, match="Append each alone"):
        shardfmt.pack("in", "out", append=True)
    with pytest.raises(shardfmt.InputError, match=r'"more.csv" is in none'):
        shardfmt.pack(names, "out")
    shardfmt.pack(names[0], "out")
    assert shardfmt.pack(names[1], "out", append=True).column("x").tolist() == [0, 1]


def test_files_whose_columns_differ_are_refused_unless_those_may_be_missing():
    names = [save("a.csv", "x,y\n1,2\n"), save("b.csv", "x\n3\n")]
    with pytest.raises(shardfmt.InputError, match=r'column "y".*fields='):
        packed(names)
    assert packed(names, fields=["x"]) == {"x": ("int64", [1, 3])}
    assert packed(names, types={"y": "int8?"})["y"] == ("int8?", [2, None])


def test_a_named_file_is_never_skipped_and_others_are_counted(caplog):
    caplog.set_level("INFO")
    names = [save("in/cars.csv", "x\n1\n"), save("in/license_plates.csv", "x\n2\n")]
    save("in/README.md", "Cars.")
    assert packed(names) == packed("in") == {"x": ("int64", [1, 2])}
    assert "README.md" in caplog.text
    with pytest.raises(shardfmt.InputError, match="different formats"):
        packed([*names, "in/README.md"])


def test_a_manifest_decides_the_files_and_the_splits():
    for split in ("a", "b"):
        save(f"in/{split}/state.json", json.dumps({"_data_files": [{"filename": "data.csv"}]}))
        save(f"in/{split}/data.csv", "x\n1\n")
        save(f"in/{split}/cache-1.csv", "x\n2\n")
    save("in/dataset_dict.json", '{"splits": ["a", "b"]}')
    assert numbers(shardfmt.pack("in", "out")) == {"a": [1], "b": [1]}


def test_metadata_is_joined_with_the_media_beside_it(caplog):
    for seed, name in enumerate("abc"):
        save(f"in/{name}.jpg", image_file(seed))
    save("in/metadata.jsonl", '{"file_name": "b.jpg", "text": "B"}\n{"file_name": "./a.jpg", "text": "A"}\n')
    with pytest.raises(shardfmt.InputError, match=r'c.jpg: it is not in "in/metadata.jsonl"'):
        packed("in")
    assert packed("in", types={"text": "str?"}) == {
        "image": ("image", [image_file(1), image_file(0), image_file(2)]),
        "path": ("str", ["b.jpg", "a.jpg", "c.jpg"]),
        "text": ("str?", ["B", "A", None]),
    }
    assert not warned(caplog)
    m4a = sound_file(chirps(0.128), kind="ipod")
    save("sound/clips/a.m4a", m4a)
    save("sound/metadata.csv", "file_name,n\nclips/a.m4a,4\n")
    assert packed("sound") == {
        "audio": ("audio", [m4a]),
        "path": ("str", ["clips/a.m4a"]),
        "seconds": ("float64", [0.128]),
        "n": ("int64", [4]),
    }


def save_all(names):
    for name in names:
        save(f"in/{name}", image_file() if name.endswith("jpg") else "")


@pytest.mark.parametrize(
    ("names", "says", "options"),
    [
        (["a/x/1.jpg", "a/y/1.jpg", "b/x/1.jpg", "b/y/1.jpg"], "hold only folders", {"types": {"label": "label"}}),
        (["a_train/1.jpg", "a_val/1.jpg", "b/1.jpg"], "look like splits", {"types": {"label": "label"}}),
        (["images/train/1.jpg", "labels/train/1.txt"], "YOLO", {"fields": ["image", "path"]}),
        (["images/1.jpg", "segmentation/1.jpg"], "mask=in/segmentation", {"types": {"label": "label"}}),
        (["train/a/1.jpg", "train/b/1.jpg", "val/a/1.jpg", "val/B/1.jpg"], '"B" is "b"', {"types": {"label": "label"}}),
    ],
)
def test_folders_that_may_not_be_classes_are_refused_with_the_option_that_settles_it(names, says, options):
    save_all(names)
    with pytest.raises(shardfmt.InputError, match=f"{says}.*{next(iter(options))}="):
        shardfmt.pack("in", "out")
    made = shardfmt.pack("in", "out", **options)
    count = sum(map(len, made.values())) if isinstance(made, dict) else len(made)
    assert count == sum(name.endswith("jpg") for name in names)


@pytest.mark.parametrize(
    ("names", "classes", "labels"),
    [
        (["photos/1.jpg"], ["photos"], {"": [0]}),
        (["images/1.jpg"], [], {"": None}),
        (["a/1.jpg", "b/.keep", "c/1.jpg"], ["a", "b", "c"], {"": [0, 2]}),
        (["all/a/1.jpg", "all/b/1.jpg"], ["a", "b"], {"": [0, 1]}),
        (["bullet_train/1.jpg", "test_tube/1.jpg"], ["bullet_train", "test_tube"], {"": [0, 1]}),
        (["train/a/images/1.jpg", "train/b/images/1.jpg"], ["a", "b"], {"train": [0, 1]}),
        (["train/a/1.jpg", "train/b/1.jpg", "test/1.jpg"], ["a", "b"], {"train": [0, 1], "test": None}),
        (["d/train/a/1.jpg", "d/train/b/1.jpg", "d/val/b/1.jpg"], ["a", "b"], {"train": [0, 1], "val": [1]}),
        (["s_train/a/1.jpg", "s_train/b/1.jpg", "s_test/b/1.jpg"], ["a", "b"], {"train": [0, 1], "test": [1]}),
        (["train2017/1.jpg", "val2017/1.jpg"], [], {"train": None, "val": None}),
    ],
)
def test_folders_give_the_right_splits_and_classes_quietly(names, classes, labels, caplog):
    save_all(names)
    made = shardfmt.pack("in", "out")
    made = made if isinstance(made, dict) else {"": made}
    assert {split: contents(data).get("label", [None, None])[1] for split, data in made.items()} == labels
    assert all(data.classes("label") == classes for data in made.values() if "label" in data.schema)
    assert not warned(caplog)


def test_a_split_with_no_class_folders_shifts_no_label(caplog):
    for name in ("train/n01/images", "train/n02/images", "val/images"):
        save(f"in/{name}/1.jpg", image_file())
    made = shardfmt.pack("in", "out")
    assert (made["train"].classes("label"), list(made["val"].schema)) == (["n01", "n02"], ["image", "path"])
    assert not warned(caplog)


def test_images_are_detected_by_content():
    images = {"a.jp2": image_file(kind="JPEG2000"), "b.mpo": image_file(), "c": image_file(kind="PNG")}
    for name, data in images.items():
        save(f"in/{name}", data)
    assert packed("in")["image"][1] == list(images.values())


def test_float_images_that_decoding_would_clip_are_refused():
    for value, name in ((0.5, "fine"), (80, "wide")):
        Image.fromarray(np.full((2, 2), value, np.float32)).save(save(f"{name}/a.tif", ""))
    assert packed("fine")["image"][0] == packed("wide")["image"][0] == "map"
    assert packed("fine", types={"image": "image"})["image"][0] == "image"
    os.rename("fine/a.tif", "wide/b.tif")
    with pytest.raises(shardfmt.InputError, match=r'out of the range 0 to 1.*types=\{"image": "map"\}'):
        packed("wide", types={"image": "image"})
    os.remove("wide/b.tif")
    with open("wide/a.tif", "rb") as file:
        assert packed("wide", types={"image": "bytes"})["image"] == ("bytes", [file.read()])


def test_text_files_in_class_folders_are_records_with_labels(caplog):
    save("in/pos/0.txt", "Good.\r\n\r\n  Loved it.\r\n")
    save("in/neg/0.txt", "Dull.")
    texts = ("str", ["Dull.", "Good.\n\n  Loved it."])
    paths = ("str", ["neg/0.txt", "pos/0.txt"])
    assert packed("in/*/*.txt", per_file=True) == {"text": texts, "path": paths}
    assert packed("in", format="text") == {"text": ("str", ["Dull.", "Good.", "  Loved it."])}
    assert packed("in") == {"text": texts, "label": ("label", [0, 1]), "path": paths}
    assert shardfmt.open("out").classes("label") == ["neg", "pos"]
    assert not warned(caplog)


def test_a_split_with_one_class_of_texts_shares_the_class_list():
    for name in ("train/neg", "train/pos", "test/pos"):
        save(f"in/{name}/0.txt", "One.\nTwo.")
    test = shardfmt.pack("in", "out")["test"]
    assert (test.classes("label"), test.column("label").tolist()) == (["neg", "pos"], [1])


def test_a_zip_that_does_not_mark_its_names_as_utf_8_keeps_them():
    archive = zipped({"XXXXX/a.jpg": image_file(), "YYY/a.jpg": image_file()})
    archive = archive.replace(b"XXXXX", "the\u0301".encode()).replace(b"YYY", "猫".encode())
    assert shardfmt.pack(save("a.zip", archive), "out").classes("label") == ["thé", "猫"]


@pytest.mark.parametrize(("make", "options"), [(zipped, {}), (tarred, {}), (tarred, {"format": "images"})])
def test_an_archive_of_class_folders_packs_as_the_folder_does(make, options, caplog):
    members = {"top/dog/a.jpg": image_file(1), "top/cat/b.jpg": image_file(2), "__MACOSX/._top": b"x"}
    for name, data in members.items():
        save(name, data)
    assert packed(save("archive", make(members)), **options) == packed("top")
    assert not warned(caplog)
    with pytest.raises(shardfmt.InputError, match="damaged"):
        packed(save("cut", make(members)[:-200]), **options)


def test_a_tar_of_images_with_dots_in_their_names_is_refused_until_its_format_is_given():
    save("a.tar.gz", tarred(dict.fromkeys(["a.0.jpg", "a.1.jpg"], image_file())))
    with pytest.raises(shardfmt.InputError, match=r'dots.*format="images".*format="webdataset"'):
        packed("a.tar.gz")
    assert packed("a.tar.gz", format="images")["path"][1] == ["a.0.jpg", "a.1.jpg"]
    assert list(packed("a.tar.gz", format="webdataset")) == ["__key__", "0.jpg", "1.jpg"]


def test_a_zip_of_tables_has_splits():
    save("a.zip", zipped({"train.csv": "x\n1\n", "test.csv": "x\n2\n"}))
    assert numbers(shardfmt.pack("a.zip", "out")) == {"train": [1], "test": [2]}


SQUEEZE = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda data: zstd.compress(data[:9]) + zstd.compress(data[9:]),
    "zip": lambda data: zipped({"t.csv": data}),
}


@pytest.mark.parametrize("kind", SQUEEZE)
def test_a_compressed_file_reads_as_the_plain_one_and_a_cut_one_is_refused(kind):
    data = SQUEEZE[kind](b"x\n" + b"".join(b"%d\n" % n for n in range(5000)))
    assert packed(save(f"t.csv.{kind}", data)) == {"x": ("int64", list(range(5000)))}
    with pytest.raises(shardfmt.InputError, match="damaged or cut short"):
        packed(save(f"cut.csv.{kind}", data[:-9]))


def test_an_http_input_with_no_length_is_read():
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(200 if self.path.endswith(".jsonl") else 404)
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(b'{"x": 2}\n')

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            found = packed([save("a.jsonl", '{"x": 1}'), f"http://127.0.0.1:{server.server_port}/b.jsonl"])
        finally:
            server.shutdown()
    assert found == {"x": ("int64", [1, 2])}


def test_two_data_sets_are_joined_and_keep_their_class_names():
    shardfmt.pack(pa.table({"y": ["cat", "dog"]}), "a", types={"y": "label"})
    shardfmt.pack(pa.table({"y": ["ant", "dog"]}), "b", types={"y": "label"})
    both = shardfmt.pack(["a", "b"], "out")
    assert (both.classes("y"), contents(both)) == (["cat", "dog", "ant"], {"y": ("label", [0, 1, 2, 1])})


def test_records_that_a_generator_takes_from_a_data_set_keep_their_types(caplog):
    columns = {"n": [1, 2], "image": [image_file()] * 2, "y": ["dog", "cat"], "j": [1, 2]}
    dataset = shardfmt.pack(columns, "a", types={"image": "image", "y": "label", "j": "json"})
    assert packed(record for record in dataset) == contents(dataset)
    found = packed({"kind": record["y"], "z": 1} for record in dataset if record["n"] > 1)
    assert found == {"kind": ("label", [0]), "z": ("int64", [1])}
    assert shardfmt.open("out").classes("kind") == ["cat", "dog"]
    assert packed({"both": [record["y"]] * 2} for record in dataset) == {"both": ("int64[2]", [[1, 1], [0, 0]])}
    assert packed([{"image": image_file()}])["image"][0] == "image"
    assert not warned(caplog)


def test_a_label_that_a_generator_changes_or_takes_from_two_class_lists_is_refused():
    first = shardfmt.pack({"y": ["cat", "dog"]}, "a", types={"y": "label"})
    second = shardfmt.pack({"y": ["ant"]}, "b", types={"y": "label"})
    for records in (({"y": 1 - record["y"]} for record in first), (r for part in (first, second) for r in part)):
        with pytest.raises(shardfmt.InputError, match=r'field "y".*classes_from='):
            packed(records)
    assert packed(({"y": 1 - record["y"]} for record in first), classes_from=first)["y"] == ("label", [1, 0])
