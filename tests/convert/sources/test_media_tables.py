"""Folders of images or sounds, joined with the tables and text files that describe them."""

import io
import ntpath
import os
import wave
from collections import Counter

import fsspec
import pytest

import shardfmt
from shardfmt.storage.remote.store import Store
from tests.convert.inputs import contents, image_file, packed, save, warned


def save_images(*names):
    for seed, name in enumerate(names):
        save(f"in/{name}", image_file(seed))


def save_sounds(*names):
    for name in names:
        with wave.open(buffer := io.BytesIO(), "wb") as sound:
            sound.setparams((1, 2, 8000, 0, "NONE", ""))
            sound.writeframes(bytes(160))
        save(f"in/{name}", buffer.getvalue())


def rows(dataset, *names):
    return list(zip(*(contents(dataset)[name][1] for name in names), strict=True))


@pytest.mark.parametrize(
    "files",
    [
        {"images/1.txt": "one\n", "images/2.txt": "two"},
        {"captions/1.txt": "one", "captions/2.txt": "two"},
        {"labels.csv": "id,text\n1,one\n2,two\n"},
        {"labels.tsv": "text\tfile\none\timages\\1.jpg\ntwo\timages\\2.jpg\n"},
        {"captions.txt": "image,text\n1.jpg,one\n2.jpg,two\n"},
        {"captions.txt": "1.jpg one\n2.jpg two\n"},
        {"text": "1 one\n2 two\n"},
        {"metadata.csv": "1|one\n2|two\n"},
        {"notes/a.jsonl": '{"id": 1, "text": "one"}', "notes/b.jsonl": '{"id": 2, "text": "two"}'},
        {"data.json": '[{"image": "1.jpg", "text": "one"}, {"image": "2.jpg", "text": "two"}]'},
    ],
)
def test_texts_are_joined_with_the_images_that_they_name(files, caplog):
    save_images("images/1.jpg", "images/2.jpg")
    for name, content in files.items():
        save(f"in/{name}", content)
    assert packed("in") == {
        "image": ("image", [image_file(0), image_file(1)]),
        "path": ("str", ["images/1.jpg", "images/2.jpg"]),
        "text": ("str", ["one", "two"]),
    }
    assert not warned(caplog)


def test_an_image_with_no_caption_is_refused_skipped_or_nullable():
    save_images("a.jpg", "b.jpg")
    save("in/a.txt", "A")
    with pytest.raises(shardfmt.InputError, match=r"b\.jpg: it has no text file"):
        packed("in")
    assert packed("in", on_error="skip")["text"] == ("str", ["A"])
    assert packed("in", types={"text": "str?"})["text"] == ("str?", ["A", None])


def test_a_row_whose_file_is_absent_is_named_by_its_line():
    save_images("a.jpg", "b.jpg")
    save("in/t.csv", "id,n\na,1\ngone,2\nb,3\n")
    with pytest.raises(shardfmt.InputError, match=r"t\.csv: line 3.*gone"):
        packed("in")
    assert packed("in", on_error="skip")["n"][1] == [1, 3]


def test_tables_named_after_splits_divide_the_sounds(caplog):
    save_sounds("clips/a.wav", "clips/b.wav", "clips/c.wav")
    save("in/train.tsv", 'user\tpath\tsentence\nu1\ta.wav\t"Come," he said.\nu2\tb.wav\t"Go."\n')
    save("in/test.tsv", "user\tpath\tsentence\nu3\tc.wav\tNo.\n")
    save("in/validated.tsv", "user\tpath\tsentence\nu3\tc.wav\tNo.\n")
    made = shardfmt.pack("in", "out")
    assert list(made["train"].schema) == ["audio", "path", "seconds", "user", "sentence"]
    assert rows(made["train"], "path", "sentence") == [("clips/a.wav", '"Come," he said.'), ("clips/b.wav", '"Go."')]
    assert rows(made["test"], "path", "sentence") == [("clips/c.wav", "No.")]
    assert "validated.tsv" in warned(caplog)


def test_transcripts_are_joined_and_speakers_are_no_classes(caplog):
    for speaker, chapter in ((1, 30), (2, 40)):
        save_sounds(f"{speaker}/{chapter}/{speaker}-0.wav")
        save(f"in/{speaker}/{chapter}/{speaker}.trans.txt", f"{speaker}-0 WELL, SAID {speaker}\n")
    found = packed("in")
    assert list(found) == ["audio", "path", "seconds", "text"]
    assert found["text"][1] == ["WELL, SAID 1", "WELL, SAID 2"]
    assert not warned(caplog)


def test_numbered_folders_beside_a_table_are_no_classes_unless_declared():
    save_sounds("audio/fold1/a.wav", "audio/fold2/b.wav")
    save("in/t.csv", "file,kind\na.wav,dog\nb.wav,bird\n")
    assert list(packed("in")) == ["audio", "path", "seconds", "kind"]
    assert packed("in", types={"label": "label"})["label"] == ("label", [0, 1])


def test_among_numbers_that_match_the_column_named_id_is_the_key():
    save_images("0.jpg", "1.jpg")
    save("in/t.csv", ",id,y\n0,1,0\n1,0,1\n")
    assert packed("in")["path"][1] == ["1.jpg", "0.jpg"]


def test_a_table_is_not_skipped_for_the_picture_beside_it():
    save_images("plot.png")
    save("in/data.csv", "x,y\n1,2\n")
    with pytest.raises(shardfmt.InputError, match=r'Name the tables to pack, such as "data\.csv"'):
        packed("in")


def test_a_split_without_class_folders_takes_its_labels_from_its_table():
    save_images("train/n1/images/a.jpg", "train/n2/images/b.jpg", "val/images/v0.jpg", "val/images/v1.jpg")
    save("in/val/annotations.txt", "v0.jpg\tn2\t7\nv1.jpg\tn1\t7\n")
    validation = shardfmt.pack("in", "out")["val"]
    assert validation.classes("label") == ["n1", "n2"]
    assert rows(validation, "path", "label") == [("images/v0.jpg", 1), ("images/v1.jpg", 0)]


def test_tables_beside_split_folders_describe_their_own_split():
    save_images("train/1.jpg", "train/2.jpg", "test/1.jpg")
    save("in/train.csv", "id,y\n2,b\n1,a\n")
    save("in/sample_submission.csv", "id,y\n1,a\n")
    made = shardfmt.pack("in", "out")
    assert rows(made["train"], "image", "y") == [(image_file(1), "b"), (image_file(0), "a")]
    assert list(made["test"].schema) == ["image", "path"]


def test_one_table_may_describe_every_split():
    save_images("train/a.jpg", "train/c.jpg", "test/b.jpg")
    save("in/labels.csv", "id,y\na,1\nb,2\nc,3\n")
    made = shardfmt.pack("in", "out")
    assert rows(made["train"], "path", "y") == [("a.jpg", 1), ("c.jpg", 3)]
    assert rows(made["test"], "path", "y") == [("b.jpg", 2)]


def test_numbers_that_match_by_chance_join_nothing(caplog):
    save_images(*(f"{number}.jpg" for number in range(6)))
    save("in/classes.csv", "id,name\n0,cat\n1,dog\n")
    assert list(packed("in")) == ["image", "path"]
    assert "classes.csv" in warned(caplog)


@pytest.mark.parametrize(
    ("files", "says"),
    [
        ({"one.csv": "f,x\na.jpg,1\nb.jpg,2\n", "two.csv": "f,x\na.jpg,3\n"}, 'both list "a.jpg"'),
        ({"pairs.csv": "left,right\na.jpg,b.jpg\n"}, '"left" and "right" both name files'),
    ],
)
def test_a_join_that_could_be_made_in_two_ways_is_refused(files, says):
    save_images("a.jpg", "b.jpg")
    for name, content in files.items():
        save(f"in/{name}", content)
    with pytest.raises(shardfmt.InputError, match=says):
        packed("in")


def test_a_remote_folder_is_listed_once_and_its_names_have_slashes_on_windows(monkeypatch, tmp_path):
    root = f"memory://{tmp_path.name}"
    for name in ("cat/a.jpg", "dog/b.jpg"):
        fsspec.filesystem("memory").pipe(f"{root}/train/{name}", image_file())
    listed = Counter()
    list_folder = Store.list
    monkeypatch.setattr(Store, "list", lambda store: listed.update([store.name]) or list_folder(store))
    with monkeypatch.context() as windows:
        fake_os = type(os)("os")
        vars(fake_os).update(vars(os), sep="\\", path=ntpath)
        for module in ("input_files", "sources.media.image_folder", "sources.detect"):
            windows.setattr(f"shardfmt.convert.{module}.os", fake_os)
        made = shardfmt.pack(root, "out", resume=True)
    assert rows(made["train"], "path", "label") == [("cat/a.jpg", 0), ("dog/b.jpg", 1)]
    assert sorted(listed.values()) == [1, 1, 1, 1]
