"""Which files of a folder or an archive are packed, and into which splits and classes."""

import bz2
import gzip
import http.server
import io
import json
import lzma
import tarfile
import threading
import zipfile

import numpy as np
import pyarrow as pa
import pytest
import zstandard
from PIL import Image

import shardfmt
from tests.convert.inputs import contents, image_file, packed, save, warned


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


@pytest.mark.parametrize(
    ("source", "options"), [(["in/test.csv", "in/train.csv"], {}), ("in/*.csv", {}), ("in", {"append": True})]
)
def test_named_files_globs_and_appends_join_splits_with_a_warning(source, options, caplog):
    save("in/train.csv", "x\n1\n")
    save("in/test.csv", "x\n3\n")
    assert shardfmt.pack(source, "out", **options).column("x").tolist() == [3, 1]
    assert "different splits" in warned(caplog)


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
    assert packed("in") == {
        "image": ("image", [image_file(1), image_file(0), image_file(2)]),
        "path": ("str", ["b.jpg", "a.jpg", "c.jpg"]),
        "text": ("str?", ["B", "A", None]),
    }
    assert "not in the metadata" in warned(caplog)
    save("sound/clips/a.m4a", b"RIFF")
    save("sound/metadata.csv", "file_name,n\nclips/a.m4a,4\n")
    assert packed("sound") == {"audio": ("bytes", [b"RIFF"]), "path": ("str", ["clips/a.m4a"]), "n": ("int64", [4])}


@pytest.mark.parametrize(
    ("names", "says"),
    [
        (["seg_a/x/1.jpg", "seg_a/y/1.jpg", "seg_b/x/1.jpg", "seg_b/y/1.jpg"], "hold only folders"),
        (["train2017/1.jpg", "val2017/1.jpg"], "look like splits"),
        (["images/train/1.jpg", "labels/train/1.txt"], "YOLO"),
        (["photos/1.jpg"], "only class"),
        (["a/1.jpg", "b/.keep", "c/1.jpg"], '"b": a folder with no image'),
        (["train/a/1.jpg", "train/b/1.jpg", "val/a/1.jpg", "val/B/1.jpg"], "classes differ"),
        (["train/a/images/1.jpg", "train/b/images/1.jpg"], ""),
        (["train/a/1.jpg", "train/b/1.jpg", "test/1.jpg"], ""),
    ],
)
def test_folders_that_may_not_be_classes_get_a_warning(names, says, caplog):
    for name in names:
        save(f"in/{name}", image_file() if name.endswith("jpg") else "")
    shardfmt.pack("in", "out")
    assert says in warned(caplog) if says else not warned(caplog)


def test_a_split_with_no_class_folders_shifts_no_label(caplog):
    for name in ("train/n01/images", "train/n02/images", "val/images"):
        save(f"in/{name}/1.jpg", image_file())
    made = shardfmt.pack("in", "out")
    assert (made["train"].classes("label"), list(made["val"].schema)) == (["n01", "n02"], ["image", "path"])
    assert "no class folders" in warned(caplog)


def test_images_are_detected_by_content():
    images = {"a.jp2": image_file(kind="JPEG2000"), "b.mpo": image_file(), "c": image_file(kind="PNG")}
    for name, data in images.items():
        save(f"in/{name}", data)
    assert packed("in")["image"][1] == list(images.values())


def test_float_images_that_decoding_would_clip_are_refused():
    for value, name in ((0.5, "fine"), (80, "wide")):
        Image.fromarray(np.full((2, 2), value, np.float32)).save(save(f"{name}/a.tif", ""))
    assert packed("fine")["image"][0] == "image"
    with pytest.raises(shardfmt.InputError, match=r'out of the range 0 to 1.*types=\{"image": "bytes"\}'):
        packed("wide")
    with open("wide/a.tif", "rb") as file:
        assert packed("wide", types={"image": "bytes"})["image"] == ("bytes", [file.read()])


def test_text_in_class_folders_gets_a_warning(caplog):
    save("in/pos/0.txt", "Good.")
    save("in/neg/0.txt", "Dull.")
    assert packed("in") == {"text": ("str", ["Dull.", "Good."])}
    assert "are not kept" in warned(caplog)


@pytest.mark.parametrize(("make", "options"), [(zipped, {}), (tarred, {"format": "images"})])
def test_an_archive_of_class_folders_packs_as_the_folder_does(make, options, caplog):
    members = {"top/dog/a.jpg": image_file(1), "top/cat/b.jpg": image_file(2), "__MACOSX/._top": b"x"}
    for name, data in members.items():
        save(name, data)
    assert packed(save("archive", make(members)), **options) == packed("top")
    assert not warned(caplog)
    with pytest.raises(shardfmt.InputError, match="damaged"):
        packed(save("cut", make(members)[:-200]), **options)


@pytest.mark.parametrize(("names", "says"), [(["a/0.jpg", "b/0.jpg"], "labels"), (["a.0.jpg", "a.1.jpg"], "dots")])
def test_a_tar_of_images_that_is_read_as_webdataset_gets_a_warning(names, says, caplog):
    packed(save("a.tar.gz", tarred(dict.fromkeys(names, image_file()))))
    assert says in warned(caplog)


def test_a_zip_of_tables_has_splits():
    save("a.zip", zipped({"train.csv": "x\n1\n", "test.csv": "x\n2\n"}))
    assert numbers(shardfmt.pack("a.zip", "out")) == {"train": [1], "test": [2]}


SQUEEZE = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda data: zstandard.compress(data[:9]) + zstandard.compress(data[9:]),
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


def test_records_that_lose_their_types_in_a_generator_get_a_warning(caplog):
    dataset = shardfmt.pack({"image": [image_file()], "y": ["cat"]}, "a", types={"image": "image", "y": "label"})

    def records():
        for record in dataset:
            yield {**record, "z": 1}

    for source in (records(), ({**record} for record in dataset)):
        caplog.clear()
        packed(source)
        assert "stored as bytes" in warned(caplog)
        assert "class names are lost" in warned(caplog)
    caplog.clear()
    assert packed(records(), types={"image": "image"}, classes_from=dataset)["y"] == ("label", [0])
    assert not warned(caplog)
