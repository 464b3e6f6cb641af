"""`min_count`: rare names, and those that the training split lacks, get the class <unk>."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import shardfmt
from shardfmt import UsageError
from shardfmt.write.renumber import natural
from tests.convert.inputs import save
from tests.support import cli

TRAIN = ["cat", "bee", "ant", "cat", "7", "ant", "cat"]
TEST = ["asp", "asp", "asp", "bee", "bee", "cat", "7"]
CLASSES = ["ant", "cat", "<unk>"]
OPTIONS = {"types": {"y": "label"}, "min_count": 2}

pytestmark = pytest.mark.usefixtures("small_chunks")


def names_of(dataset):
    return [None if row["y"] is None else dataset.classes("y")[row["y"]] for row in dataset]


def expected(names, classes=CLASSES):
    return [name if name in (None, *classes) else "<unk>" for name in names]


def as_csv(name, names):
    return save(f"d/{name}.csv", "text,y\n" + "".join(f"{'x' * 150},{each or ''}\n" for each in names))


def as_jsonl(name, names):
    return save(f"d/{name}.jsonl", "".join(json.dumps({"y": each}) + "\n" for each in names))


def as_parquet(name, names):
    pq.write_table(pa.table({"y": names}), path := save(f"d/{name}.parquet", ""), row_group_size=2)
    return path


def keep(batch):
    return batch


@pytest.mark.parametrize("transform", [None, keep])
@pytest.mark.parametrize("make", [as_csv, as_jsonl, as_parquet])
def test_only_the_training_split_is_counted_however_the_splits_are_packed(make, transform):
    train, test = make("train", TRAIN), make("test", TEST)
    options = OPTIONS | {"transform": transform}
    together = shardfmt.pack("d", "together", **options)
    beside = {"train": shardfmt.pack(train, "beside/train", **options)}
    beside["test"] = shardfmt.pack(test, "beside/test", **options)
    named = {
        "train": shardfmt.pack(train, "a", **options),
        "test": shardfmt.pack(test, "b", classes_from="a", **options),
    }
    for splits in (together, beside, named):
        assert splits["train"].classes("y") == splits["test"].classes("y") == CLASSES
        assert names_of(splits["train"]) == expected(TRAIN)
        assert names_of(splits["test"]) == expected(TEST)


def test_the_flag_works_and_unk_is_a_class_even_if_no_name_is_rare():
    done = cli("pack", as_csv("all", TRAIN), "--type", "y=label", "--min-count", "1", "-o", "out")
    assert done.returncode == 0, done.stderr
    assert shardfmt.open("out").classes("y") == ["7", "ant", "bee", "cat", "<unk>"]


def test_a_missing_label_stays_missing_and_a_name_unk_is_that_class():
    names = ["a", None, "<unk>", "b", "a", "<unk>", None]
    ds = shardfmt.pack(as_csv("all", names), "out", types={"y": "label?"}, min_count=2)
    assert sorted(ds.classes("y")) == ["<unk>", "a"]
    assert names_of(ds) == expected(names, ["a"])


@pytest.mark.parametrize("make", [as_csv, as_jsonl, as_parquet])
def test_whole_numbers_are_names_too(make):
    train, test = [10, 9, -1, 10, 9, -1, 5], [5, 1, 10]
    make("train", train)
    make("test", test)
    splits = shardfmt.pack("d", "out", **OPTIONS)
    assert splits["test"].classes("y") == ["9", "10", "-1", "<unk>"]
    assert names_of(splits["train"]) == [*map(str, train[:-1]), "<unk>"]
    assert names_of(splits["test"]) == ["<unk>", "<unk>", "10"]


@pytest.mark.parametrize("make", [as_csv, as_jsonl, as_parquet])
@pytest.mark.parametrize("kinds", [(float, int), (int, float), (float, float)], ids=["train", "test", "both"])
def test_an_id_is_the_same_where_a_missing_one_made_floats_of_all(make, kinds):
    train = make("train", [None, *map(kinds[0], [10, 20, 10, 20, 7])])
    test = make("test", [None, *map(kinds[1], [20, 7, 10])])
    options = {"types": {"y": "label?"}, "min_count": 2}
    together = shardfmt.pack("d", "out", **options)
    assert names_of(together["train"]) == [None, "10", "20", "10", "20", "<unk>"]
    alone = shardfmt.pack(test, "alone", classes_from="out/train", **options)
    assert names_of(together["test"]) == names_of(alone) == [None, "20", "<unk>", "10"]
    assert shardfmt.pack(train, "out/train", append=True, **options).classes("y") == ["10", "20", "<unk>"]


def test_a_nan_among_the_labels_of_a_frame_is_a_missing_one():
    frame = pd.DataFrame({"y": [10, None, 20, 10]})
    counted = shardfmt.pack(frame, "counted", types={"y": "label?"}, min_count=2)
    assert names_of(counted) == ["10", None, "<unk>", "10"]
    assert [row["y"] for row in shardfmt.pack(frame, "bare", types={"y": "label?"})] == [10, None, 20, 10]


def test_both_spellings_of_an_id_count_together_but_other_names_keep_their_point():
    ids = shardfmt.pack(as_csv("a", ["5", "5.0", "6.0"]), "ids", **OPTIONS)
    assert names_of(ids) == ["5", "5", "<unk>"]
    given = shardfmt.pack(as_csv("a", ["5", "6.0"]), "given", classes={"y": ["5.0", "6"]}, **OPTIONS)
    assert names_of(given) == ["5.0", "6"]
    versions = ["1.0", "1.0", "1.5", "1.5", "1"]
    assert names_of(shardfmt.pack(as_csv("a", versions), "versions", **OPTIONS)) == [*versions[:-1], "<unk>"]


def test_lists_of_labels_are_counted_by_item():
    ds = shardfmt.pack({"y": [["a", "b"], [], ["c", "a"]]}, "out", types={"y": "label[*]"}, min_count=2)
    assert (ds.classes("y"), [row.tolist() for row in ds.column("y")]) == (["a", "<unk>"], [[0, 1], [], [1, 0]])


def test_an_input_with_classes_of_its_own_keeps_their_order():
    first = shardfmt.pack({"y": TRAIN}, "first", classes={"y": ["unused", "cat", "bee", "7", "ant"]})
    ds = shardfmt.pack(first, "out", min_count=2)
    assert ds.classes("y") == ["cat", "ant", "<unk>"]
    assert names_of(ds) == expected(TRAIN)


def test_an_append_keeps_every_class_and_adds_its_own_frequent_names():
    shardfmt.pack(as_csv("a", TRAIN), "out", **OPTIONS)
    ds = shardfmt.pack(as_csv("b", TEST), "out", append=True, **OPTIONS)
    assert ds.classes("y") == [*CLASSES, "asp", "bee"]
    assert names_of(ds) == expected(TRAIN) + expected(TEST, ["asp", "bee", "cat"])


def test_a_shuffled_pack_has_the_same_labels():
    assert sorted(names_of(shardfmt.pack(as_csv("a", TRAIN), "out", shuffle=True, **OPTIONS))) == sorted(
        expected(TRAIN)
    )


def test_parts_and_a_generator_need_the_classes_of_a_data_set():
    paths = [as_csv("a", TRAIN), as_csv("b", TEST)]
    with pytest.raises(UsageError, match=r"a part has only its own share.*classes_from"):
        shardfmt.pack(paths, "parts", part=(0, 2), **OPTIONS)
    with pytest.raises(UsageError, match=r"can be read only once.*classes_from"):
        shardfmt.pack(({"y": name} for name in TRAIN), "once", **OPTIONS)
    options = OPTIONS | {"classes_from": shardfmt.pack(paths[0], "sample", **OPTIONS)}
    shardfmt.commit("parts", [shardfmt.pack(paths, "parts", part=(part, 2), **options) for part in range(2)])
    assert names_of(shardfmt.open("parts")) == expected(TRAIN + TEST)
    assert names_of(shardfmt.pack(({"y": name} for name in TEST), "once", **options)) == expected(TEST)


@pytest.mark.parametrize(
    ("out", "options", "says"),
    [
        ("data/test", OPTIONS, "the training split decides"),
        ("out", {"min_count": 2}, "no field is a label"),
        ("out", OPTIONS | {"min_count": 0}, "at least 1"),
    ],
)
def test_what_cannot_be_counted_is_refused(out, options, says):
    with pytest.raises(UsageError, match=says):
        shardfmt.pack(as_csv("all", TRAIN), out, **options)


def test_many_names_get_the_numbers_that_sorting_them_gives():
    rng = np.random.default_rng(0)
    names = [f"{number * 2654435761 % 2**32:x}" for number in rng.integers(30_000, size=60_000).tolist()]
    ds = shardfmt.pack(pa.table({"y": names}), "out", **OPTIONS)
    distinct, counts = np.unique(names, return_counts=True)
    frequent = sorted(distinct[counts > 1].tolist(), key=natural)
    assert ds.classes("y") == [*frequent, "<unk>"]
    numbers = {name: number for number, name in enumerate(frequent)}
    assert ds.column("y").tolist() == [numbers.get(name, len(frequent)) for name in names]
