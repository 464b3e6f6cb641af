import datetime
import decimal
import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import shardfmt
from tests.convert.inputs import contents, image_file, packed, save

NOON = datetime.datetime(2024, 2, 1, 12)


def feather(table, path):
    with pa.ipc.new_file(path, table.schema) as writer:
        writer.write_table(table)


@pytest.mark.parametrize("write", [pq.write_table, feather])
@pytest.mark.usefixtures("small_chunks")
def test_arrow_types_become_fields(write):
    columns = {
        "id": pa.array([2**63 - 1, None]),
        "v": pa.array([[1, 2], [3, 4]], pa.list_(pa.float32())),
        "boxes": pa.array([[], [[1, 2], [3, 4]]]),
        "meta": pa.array([{"a": {"b": "x"}}, None]),
        "objects": pa.array([[{"k": 1}, {"k": 2}], []]),
        "when": pa.array([NOON, NOON], pa.timestamp("us", "UTC")),
        "kind": pa.array(["p", "q"]).dictionary_encode(),
        "price": pa.array([decimal.Decimal("0.10"), None]),
        "holes": pa.array([[1, None], [2]]),
        "grid": pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(8, dtype=np.int8).reshape(2, 2, 2)),
    }
    write(pa.table(columns).take([0] * 40 + [1]), "t")
    assert {name: (kind, values[-2:]) for name, (kind, values) in packed("t").items()} == {
        "id": ("int64?", [2**63 - 1, None]),
        "v": ("float32[2]", [[1, 2], [3, 4]]),
        "boxes": ("int64[*,2]", [[], [[1, 2], [3, 4]]]),
        "meta.a.b": ("str?", ["x", None]),
        "objects.k": ("int64[*]", [[1, 2], []]),
        "when": ("datetime64[us]", [NOON, NOON]),
        "kind": ("str", ["p", "q"]),
        "price": ("str?", ["0.10", None]),
        "holes": ("json", [[1, None], [2]]),
        "grid": ("int8[2,2]", [[[0, 1], [2, 3]], [[4, 5], [6, 7]]]),
    }


def test_a_partitioned_folder_keeps_the_columns_in_its_names():
    pq.write_to_dataset(pa.table({"year": [2023, 2024], "x": [1.5, 2.5]}), "in", ["year"])
    save("in/_SUCCESS", "")
    assert packed("in") == {"x": ("float64", [1.5, 2.5]), "year": ("int64", [2023, 2024])}


def test_a_cut_parquet_file_is_refused(tmp_path):
    pq.write_table(pa.table({"x": [1]}), "t")
    with pytest.raises(shardfmt.InputError, match="damaged or cut short"):
        packed(save("cut", (tmp_path / "t").read_bytes()[:-9]))


def test_hugging_face_images_and_class_labels():
    import datasets

    features = datasets.Features({"image": datasets.Image(), "label": datasets.ClassLabel(names=["dog", "cat"])})
    images = [{"bytes": image_file(0), "path": None}, {"bytes": image_file(1), "path": "b.jpg"}]
    table = datasets.Dataset.from_dict({"image": images, "label": [1, -1]}, features).select([1, 0])
    table.to_parquet("t.parquet")
    table.save_to_disk("saved")
    for source in (table, "t.parquet", "saved"):
        assert packed(source) == {"image": ("image", [image_file(1), image_file(0)]), "label": ("label?", [None, 1])}
        assert shardfmt.open("out").classes("label") == ["dog", "cat"]
    assert list(shardfmt.pack(datasets.DatasetDict(train=table, test=table), "splits")) == ["train", "test"]


def test_a_pandas_frame():
    columns = {
        "n": pd.array([2**62 + 1, None], "Int64"),
        "kind": pd.Categorical(["b", "a"], ["b", "a"]),
        "text": ["x", None],
        "v": [np.ones(2, np.float32), np.zeros(3, np.float32)],
    }
    assert packed(pd.DataFrame(columns, pd.Index([5, 6], name="id"))) == {
        "id": ("int64", [5, 6]),
        "n": ("int64?", [2**62 + 1, None]),
        "kind": ("label", [0, 1]),
        "text": ("str?", ["x", None]),
        "v": ("float32[*]", [[1, 1], [0, 0, 0]]),
    }


def test_a_torch_data_set_of_tuples():
    import torch

    image = Image.open(io.BytesIO(image_file()))

    class Photos(torch.utils.data.Dataset):
        def __init__(self):
            self.classes = ["cat", "dog"]

        def __len__(self):
            return 3

        def __getitem__(self, number):
            return image, torch.ones(number + 1, requires_grad=True), number % 2

    ds = shardfmt.pack(Photos(), "out", fields=["image", "ones", "label"])
    assert [str(field) for field in ds.schema.values()] == ["image", "float32[*]", "label"]
    assert (ds.classes("label"), contents(ds)["label"][1]) == (["cat", "dog"], [0, 1, 0])
    assert np.array_equal(Image.open(io.BytesIO(ds[2]["image"])), image)


def test_a_generator_may_reuse_its_buffer():
    def generate(buffer):
        for buffer[0] in range(3):
            yield {"x": buffer}

    assert packed(generate(np.zeros(1, np.int8))) == {"x": ("int8[1]", [[0], [1], [2]])}


@pytest.mark.usefixtures("small_chunks")
def test_a_generator_that_outgrows_its_types_says_what_to_declare():
    records = [{"x": 1}] * 100 + [{"x": 0.5}]
    with pytest.raises(shardfmt.SchemaError, match='"x": "float64"'):
        packed(iter(records))
    assert packed(records)["x"] == ("float64", [1] * 100 + [0.5])
