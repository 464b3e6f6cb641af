import numpy as np
import pytest
from torch.utils.data import DataLoader

import adapters.tf
import shardfmt
from adapters.torch import ShardDataset, ShardLoader
from tests.support import write

LOADERS = {
    "Loader": lambda data, **options: shardfmt.Loader(data, batch_size=9, **options),
    "ShardLoader": lambda data, **options: ShardLoader(data, batch_size=9, **options),
    "TensorFlow": lambda data, **options: adapters.tf.dataset(data, batch_size=9, **options),
    "ShardDataset": lambda data, **options: DataLoader(ShardDataset(data, **options), 9),
}


@pytest.fixture(params=LOADERS)
def batch_of(request):
    return lambda data, **options: next(iter(LOADERS[request.param](data, **options)))


@pytest.fixture
def gaps(out):
    records = [{"x": 1.5, "n": 0, "y": "cat"}, {"x": None, "n": None, "y": None}, {"x": 2, "n": 7, "y": "dog"}]
    return write(out, {"x": "float32?", "n": "int32?", "y": "label?"}, records)


def values(array):
    return np.asarray(array).tolist()


def test_a_missing_label_is_minus_one(gaps, batch_of):
    batch = batch_of(gaps)
    assert (values(batch["y"]), values(batch["y__present"])) == ([0, -1, 1], [True, False, True])
    assert values(batch_of(gaps, cast={"y": "int8"})["y"]) == values(shardfmt.open(gaps).take([0, 1, 2])["y"])
    assert values(batch_of(gaps, fill={"y": -100})["y"]) == [0, -100, 1]
    with pytest.raises(shardfmt.UsageError, match="signed type"):
        batch_of(gaps, cast={"y": "uint8"})


def test_a_missing_mask_has_the_id_that_losses_ignore(out, batch_of):
    write(out, {"mask": "mask?"}, [{"mask": np.ones((2, 2), np.uint8)}, {"mask": None}])
    assert values(batch_of(out, image_size=2, fields="mask")) == [[[1, 1]] * 2, [[255, 255]] * 2]


def test_an_export_to_tfrecords_follows_the_same_rules(gaps, tmp_path):
    shardfmt.export(gaps, folder := tmp_path / "export", to="tfrecord")
    ((features, labels),) = adapters.tf.tfrecord_dataset(folder, batch_size=9, fields="x", target="y")
    assert (values(np.isnan(np.asarray(features))), values(labels)) == ([False, True, False], [0, -1, 1])
    with pytest.raises(shardfmt.UsageError, match="can be missing"):
        adapters.tf.tfrecord_dataset(folder, target="n")


def test_a_bare_array_may_have_missing_values_only_if_they_show(gaps, batch_of):
    features, labels = batch_of(gaps, fields="x", target="y")
    assert (values(np.isnan(np.asarray(features))), values(labels)) == ([False, True, False], [0, -1, 1])
    assert values(batch_of(gaps, fields="n", fill=-5)) == [0, -5, 7]
    for options in ({"fields": "n"}, {"fields": "x", "target": "n"}, {"fields": "x", "cast": {"x": "int32"}}):
        with pytest.raises(shardfmt.UsageError, match=r"can be missing.*fill="):
            batch_of(gaps, **options)


@pytest.mark.parametrize("fields", [None, "x", ["x"]])
def test_the_target_may_be_what_a_transform_made(ids, batch_of, fields):
    def transform(record, *_):
        return {"x": record["x"], "y": record["x"][0] * 2}

    features, targets = batch_of(ids, fields=fields, target="y", transform=transform)
    assert values(targets) == list(range(0, 18, 2))
    assert values(features if fields == "x" else features["x"])[1] == [1, -1]


def test_the_target_may_be_what_a_batch_transform_made_and_must_be_there(ids):
    options = {"batch_size": 2, "fields": "id", "target": "y"}
    _, targets = next(iter(shardfmt.Loader(ids, batch_transform=lambda b, _: b | {"y": -b["id"]}, **options)))
    assert targets.tolist() == [0, -1]
    with pytest.raises(shardfmt.UsageError, match='must return "y"'):
        next(iter(shardfmt.Loader(ids, batch_transform=lambda batch, _: batch, **options)))
