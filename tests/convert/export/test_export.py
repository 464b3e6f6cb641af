import os

import numpy as np
import pyarrow.parquet as pq
import pytest

import shardfmt
from tests.convert.inputs import image_file, save
from tests.support import bits, files, python, write

RARE = {
    "big": ("uint64", [2**64 - 1, 0]),
    "exact": ("float64[2]?", [[0.1, np.inf], None]),
    "flag": ("bool", [True, False]),
    "maybe": ("int16[*]?", [[], None]),
    "mask": ("uint8[*,*]", [np.ones((2, 3), np.uint8), np.ones((0, 5), np.uint8)]),
    "wide": ("float16[2,*]", [np.ones((2, 1), np.float16), np.ones((2, 0), np.float16)]),
    "image": ("image?", [None, image_file()]),
    "kinds": ("label[*]", [["b", "a"], []]),
    "day": ("datetime64[D]", [np.datetime64("2024-02-01"), np.datetime64("1960-01-01")]),
    "blobs": ("bytes[*]", [[b"", b"\0"], []]),
    "note": ("json?", ["text", None]),
}


@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize("to", ["tfrecord", "parquet"])
def test_packing_an_export_gives_the_same_files(mixed, to, compress):
    shardfmt.export(mixed, "exported", to=to, compress=compress, shard_size=1500)
    shardfmt.pack("exported", "again", shard_size=2000)
    assert files("again") == files(mixed)


@pytest.mark.parametrize("to", ["tfrecord", "parquet"])
@pytest.mark.parametrize("count", [0, 2])
def test_every_type_and_value_comes_back(to, count):
    records = [{name: values[row] for name, (_, values) in RARE.items()} for row in range(count)]
    if count and to == "parquet":  # Nested lists have no room for the axes inside an empty one.
        records[1]["mask"] = np.ones((0, 0), np.uint8)
    first = shardfmt.open(write("first", {name: kind for name, (kind, _) in RARE.items()}, records, metadata={"k": 1}))
    shardfmt.export(first, "exported", to=to)
    again = shardfmt.pack("exported", "again")
    assert (again.schema, again.metadata, again.classes("kinds")) == (first.schema, {"k": 1}, first.classes("kinds"))
    assert bits(list(again)) == bits(list(first))


def test_arrow_reads_the_parquet(mixed):
    shardfmt.export(mixed, "t.parquet", to="parquet", fields=["score", "boxes", "words"])
    assert pq.read_table("t.parquet").to_pylist()[2:4] == [
        {"score": 0.5, "boxes": [[2] * 4] * 2, "words": ["w0", "w1"]},
        {"score": None, "boxes": [], "words": ["w0", "w1", "w2"]},
    ]


def test_numpy_reads_the_npz(mixed):
    fields = ["pixels", "score", "kind", "when"]
    shardfmt.export(mixed, "t.npz", to="npz", fields=fields, compress=True)
    expected = shardfmt.open(mixed, fields=fields).take(range(20))
    with np.load("t.npz") as arrays:
        assert bits({name: arrays[name] for name in expected}) == bits(expected)
    assert shardfmt.pack("t.npz", "again").classes("kind") == ["cat", "dog", "猫"]
    with pytest.raises(shardfmt.UnsupportedError, match=r'"tokens".*fields='):
        shardfmt.export(mixed, "all.npz", to="npz")
    assert sorted(os.listdir()) == ["again", "t.npz"]


@pytest.mark.parametrize("unit", ["s", "D"])
def test_a_time_that_parquet_cannot_hold_is_refused(unit):
    dataset = shardfmt.pack({"time": np.array([0, 2**62], f"M8[{unit}]")}, "times")
    with pytest.raises(shardfmt.UnsupportedError, match="beyond Parquet's times"):
        shardfmt.export(dataset, "times.parquet", to="parquet")


@pytest.mark.parametrize("unit", ["h", "D"])
def test_a_time_that_arrow_cannot_hold_is_refused(unit):
    dataset = shardfmt.pack({"time": np.array([0, 2**62], f"M8[{unit}]")}, "times")
    with pytest.raises(shardfmt.UnsupportedError, match="and Arrow's"):
        dataset.to_pandas()


def test_only_an_earlier_export_is_overwritten(mixed):
    shardfmt.export(mixed, "out", to="tfrecord", shard_size=1500)
    with pytest.raises(shardfmt.ExistsError, match="overwrite"):
        shardfmt.export(mixed, "out", to="tfrecord")
    shardfmt.export(mixed, "out", to="tfrecord", overwrite=True)
    assert sorted(os.listdir("out")) == ["data-00000-of-00001.tfrecord", "schema.json"]
    save("out/thesis.tex", "precious")
    with pytest.raises(shardfmt.ExistsError, match="other files"):
        shardfmt.export(mixed, "out", to="tfrecord", overwrite=True)


@pytest.mark.parametrize("names", [["../x"], ["/x"], ["a\0b"], ["a", "a.npy"], ["schema.json"], ["a\\b"]])
def test_an_npz_refuses_a_name_that_would_escape_or_hide_another(out, tmp_path, names):
    write(out, dict.fromkeys(names, "int8"), [dict.fromkeys(names, 1)])
    with pytest.raises(shardfmt.UnsupportedError, match="name"):
        shardfmt.export(out, tmp_path / "x.npz", to="npz")
    assert not (tmp_path / "x.npz").exists()


def test_an_npz_of_more_fields_than_descriptors(out, tmp_path):
    shardfmt.pack({f"image/{i}": np.arange(3) + i for i in range(300)}, out)
    code = "import resource, shardfmt, sys; resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64)); "
    python(code + "shardfmt.export(*sys.argv[1:], to='npz')", out, tmp_path / "x.npz")
    with np.load(tmp_path / "x.npz") as arrays:
        assert (len(arrays), arrays["image/299"].tolist()) == (300, [299, 300, 301])


def test_an_npz_refuses_to_pad_short_texts_to_one_long_one(out, tmp_path):
    shardfmt.pack({"text": ["x" * 50_000, *"y" * 1000]}, out)
    with pytest.raises(shardfmt.UnsupportedError, match="pads every text"):
        shardfmt.export(out, tmp_path / "x.npz", to="npz")
