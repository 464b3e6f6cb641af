"""A class has one number in every split."""

import errno
import json
import os
from pathlib import Path

import pandas as pd
import pytest

import shardfmt
from shardfmt.storage.draft import Draft
from shardfmt.write.shard_file import ShardFile
from tests.convert.inputs import image_file, save
from tests.support import write

NAMES = {"train": ["ant", "bee", "cat"], "test": ["cat", "bee", "asp"]}
AS_LABEL = {"y": "label"}


def names_of(dataset):
    return [dataset.classes("y")[number] for number in dataset.column("y")]


def as_csv(split, names):
    return save(f"d/{split}.csv", "n,y\n" + "".join(f"1,{name}\n" for name in names))


def as_jsonl(split, names):
    save(f"d/{split}.jsonl", "".join(json.dumps({"y": name}) + "\n" for name in names))


def as_parquet(split, names):
    pd.DataFrame({"y": names}).to_parquet(save(f"d/{split}.parquet", ""))


def as_metadata(split, names):
    for number in range(len(names)):
        save(f"d/{split}/{number}.jpg", image_file())
    save(f"d/{split}/metadata.csv", "file_name,y\n" + "".join(f"{n}.jpg,{name}\n" for n, name in enumerate(names)))


def check(made, classes=("ant", "asp", "bee", "cat")):
    for split, names in NAMES.items():
        assert made[split].classes("y") == list(classes)
        assert names_of(made[split]) == names


@pytest.mark.parametrize("form", [as_csv, as_jsonl, as_parquet, as_metadata])
def test_splits_that_are_packed_together_share_one_list(form, caplog):
    for split, names in NAMES.items():
        form(split, names)
    check(shardfmt.pack("d", "out", types=AS_LABEL))
    assert not caplog.text


def test_so_do_those_of_a_dataset_dict():
    datasets = pytest.importorskip("datasets")
    splits = datasets.DatasetDict({split: datasets.Dataset.from_dict({"y": names}) for split, names in NAMES.items()})
    check(shardfmt.pack(splits, "texts", types=AS_LABEL))
    check(shardfmt.pack(splits.class_encode_column("y"), "encoded"), ["ant", "bee", "cat", "asp"])


def test_a_transform_sees_and_makes_one_numbering():
    for split, names in NAMES.items():
        as_csv(split, names)
    made = shardfmt.pack("d", "seen", types=AS_LABEL, transform=lambda batch: {**batch, "number": batch["y"] + 0})
    check(made)
    assert made["test"].column("number").tolist() == [3, 2, 1]
    options = {"types": {"z": "label"}, "rename": {"z": "y2"}, "transform": lambda batch: {"z": batch["y"]}}
    made = shardfmt.pack("d", "made", **options)
    assert [split.column("y2").tolist() for split in made.values()] == [[0, 2, 3], [3, 2, 1]]


def test_a_split_with_numerals_alone_or_no_labels_takes_the_names_of_the_others():
    as_csv("train", ["2", "1", "x"])
    as_csv("val", ["2", "1"])
    as_csv("test", ["", ""])
    made = shardfmt.pack("d", "out", types={"y": "label?"})
    assert [split.classes("y") for split in made.values()] == [["1", "2", "x"]] * 3
    assert made["val"].column("y").tolist() == [1, 0]


def test_numbers_in_one_split_and_names_in_another_are_refused():
    as_jsonl("train", ["a", "b"])
    as_jsonl("test", [1, 0])
    with pytest.raises(shardfmt.InputError, match="numbers as labels in one split, and names in another"):
        shardfmt.pack("d", "out", types=AS_LABEL)
    assert not os.path.exists("out")


def by_pack(folder, names, overwrite=False):
    shardfmt.pack({"y": names}, folder, types=AS_LABEL, overwrite=overwrite)


def by_categories(folder, names):
    shardfmt.pack(pd.DataFrame({"y": pd.Categorical(names)}), folder)


def by_writer(folder, names):
    write(folder, AS_LABEL, [{"y": name} for name in names])


def by_parts(folder, names):
    receipts = []
    for part, name in enumerate(names):
        with shardfmt.PartWriter(folder, AS_LABEL, job="j", part=part) as writer:
            writer.write({"y": name})
        receipts.append(writer.receipt)
    shardfmt.commit(folder, receipts)


def by_shares(folder, names):
    shardfmt.commit(folder, [shardfmt.pack({"y": names}, folder, types=AS_LABEL, part=(k, 2)) for k in range(2)])


@pytest.mark.parametrize("make", [by_pack, by_categories, by_writer, by_parts, by_shares])
@pytest.mark.parametrize(("first", "second"), [("train", "test"), ("test", "train")])
def test_a_split_that_is_written_alone_takes_the_list_beside_it(make, first, second):
    for split in (first, second):
        make(f"data/{split}", NAMES[split])
    earlier, later = shardfmt.open(f"data/{first}"), shardfmt.open(f"data/{second}")
    assert later.classes("y")[:3] == earlier.classes("y")
    assert names_of(later) == NAMES[second]


def overwrite(how, folder, names):
    if how == "pack":
        by_pack(folder, names, overwrite=True)
    elif how == "categories":
        shardfmt.pack(pd.DataFrame({"y": pd.Categorical(names)}), folder, overwrite=True)
    elif how == "writer":
        with shardfmt.Writer(folder, AS_LABEL, mode="overwrite") as writer:
            writer.write_batch({"y": names})
    else:
        receipts = [shardfmt.pack({"y": names}, folder, types=AS_LABEL, part=(k, 2)) for k in range(2)]
        shardfmt.commit(folder, receipts, mode="overwrite")
    made = shardfmt.open(folder)
    assert names_of(made) == names
    return made.classes("y")


@pytest.mark.parametrize("how", ["pack", "categories", "writer", "shares"])
def test_splits_that_are_overwritten_with_other_classes_start_a_new_list(how):
    for split in ("train", "val", "test"):
        by_pack(f"data/{split}", ["cat", "dog"])
    with pytest.raises(shardfmt.UsageError, match="overwrite the training split first"):
        overwrite(how, "data/test", ["neg", "pos"])
    assert names_of(shardfmt.open("data/test")) == ["cat", "dog"]
    for _ in range(2):
        assert overwrite(how, "data/train", ["neg", "pos"]) == ["neg", "pos"]
    assert overwrite(how, "data/test", ["pos", "pos"]) == ["neg", "pos"]
    assert overwrite(how, "data/val", ["unseen", "unseen"]) == ["neg", "pos", "unseen"]


@pytest.mark.parametrize("how", ["pack", "categories", "writer", "shares"])
def test_an_overwrite_that_keeps_some_classes_keeps_their_numbers(how):
    by_pack("data/train", ["cat", "dog"])
    by_pack("data/test", ["owl"])
    assert overwrite(how, "data/test", ["owl", "owl"]) == ["cat", "dog", "owl"]
    assert overwrite(how, "data/train", ["ant", "dog"]) == ["cat", "dog", "owl", "ant"]


def test_two_writers_that_are_open_at_once_agree():
    with shardfmt.Writer("pets-Train", AS_LABEL) as train, shardfmt.Writer("pets-Val", AS_LABEL) as validation:
        train.write_batch({"y": NAMES["train"]})
        validation.write_batch({"y": NAMES["test"]})
    assert shardfmt.open("pets-Train").classes("y") == ["cat", "bee", "asp", "ant"]
    assert names_of(shardfmt.open("pets-Train")) == NAMES["train"]


def test_an_append_takes_the_classes_that_the_other_split_has_added():
    by_pack("data/train", NAMES["train"])
    by_pack("data/test", NAMES["test"])
    train = shardfmt.pack({"y": ["zebu"]}, "data/train", append=True)
    assert train.classes("y") == ["ant", "bee", "cat", "asp", "zebu"]


def test_a_given_list_bare_numbers_and_other_folders_follow_nobody():
    by_pack("data/train", NAMES["train"])
    assert shardfmt.pack({"y": ["cat"]}, "data/test", classes={"y": ["cat"]}).classes("y") == ["cat"]
    assert shardfmt.open(write("data/dev", AS_LABEL, [{"y": 7}])).classes("y") == []
    assert shardfmt.pack({"y": [7]}, "data/val", types=AS_LABEL).classes("y") == []
    assert shardfmt.pack({"y": ["cat"]}, "data/latest", types=AS_LABEL).classes("y") == ["cat"]


def test_an_unknown_name_is_refused_without_listing_the_classes_for_every_row(monkeypatch):
    known = shardfmt.pack({"y": [f"c{n}" for n in range(5000)]}, "known", types=AS_LABEL)
    quoted = []
    monkeypatch.setattr("shardfmt.errors.quote", lambda name: quoted.append(name) or name)
    with pytest.raises(shardfmt.SchemaError, match=r'line 3, field "y".* "x0" is not among .* and 4,988 more'):
        shardfmt.pack(as_csv("new", ["c1", *(f"x{n}" for n in range(5000))]), "out", classes_from=known)
    assert len(quoted) < 100


def test_a_mark_for_missing_among_numbers_is_refused_until_it_is_named():
    with pytest.raises(shardfmt.InputError, match=r'whole numbers as labels, and also "\?"'):
        shardfmt.pack(as_csv("t", ["1", "2", "?"]), "out", types=AS_LABEL)
    assert shardfmt.pack("d/t.csv", "out", types={"y": "label?"}, missing="?").column("y").tolist() == [1, 2, None]


@pytest.mark.parametrize(
    "folders", [("trainset", "testset"), ("train/data", "test/data"), ("train", "test-clean"), ("test_a", "train")]
)
def test_splits_are_found_under_the_usual_names(folders):
    first = shardfmt.pack({"y": ["b", "c"]}, f"data/{folders[0]}", types={"y": "label"})
    second = shardfmt.pack({"y": ["a", "c"]}, f"data/{folders[1]}", types={"y": "label"})
    assert list(second.classes("y")) == [*first.classes("y"), "a"]


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize(
    "cells", [["0", "ant"], ["0"] * 300 + ["ant"], ["ant"] * 300 + ["0"]], ids=["near", "first", "last"]
)
def test_digits_beside_the_names_of_given_classes_are_not_taken_for_a_class_number(cells):
    options = {"types": AS_LABEL, "classes": {"y": NAMES["train"]}}
    with pytest.raises(shardfmt.InputError, match='the names of classes, and also "0"'):
        shardfmt.pack(save("t.csv", "x,y\n" + "".join(f"1,{cell}\n" for cell in cells)), "out", **options)
    assert names_of(shardfmt.pack(save("t.csv", "x,y\n1,2\n1,0\n"), "out", **options)) == ["cat", "ant"]


def test_no_split_is_committed_while_another_has_a_shard_to_write(monkeypatch):
    save("in/train.csv", "x\n1\n2\n")
    save("in/test.csv", "x\n3\n")
    finish = ShardFile.finish

    def stop_in_train(shard):
        entry = finish(shard)
        if entry.records == 2:
            raise KeyboardInterrupt
        return entry

    monkeypatch.setattr(ShardFile, "finish", stop_in_train)
    with pytest.raises(KeyboardInterrupt):
        shardfmt.pack("in", "out")
    monkeypatch.setattr(ShardFile, "finish", finish)
    assert not list(Path("out").glob("*/index.msgpack"))
    assert {split: len(ds) for split, ds in shardfmt.pack("in", "out", resume=True).items()} == {"train": 2, "test": 1}


def test_a_failure_between_the_commits_of_two_splits_names_the_one_that_stays(monkeypatch):
    for split in ("train", "test"):
        Path(f"{split}.csv").write_text("x\n1\n")
    publish = Draft.publish
    calls = []

    def publish_once(draft, *arguments):
        calls.append(draft.target.name)
        if len(calls) > 1:
            raise OSError(errno.ENOSPC, "No space left on device")
        return publish(draft, *arguments)

    monkeypatch.setattr(Draft, "publish", publish_once)
    with pytest.raises(shardfmt.StorageError, match="overwrite=True") as caught:
        shardfmt.pack(["train.csv", "test.csv"], "out")
    assert f'committed before that: "{calls[0]}".' in str(caught.value)
    assert len(shardfmt.open(calls[0])) == 1
