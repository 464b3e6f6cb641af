"""The record options and `batch_transform`, in TensorFlow."""

import numpy as np
import pytest
import tensorflow as tf

import adapters.tf
import shardfmt
from shardfmt import Loader
from tests.media.scenes import tone, write_scenes
from tests.support import write


def same(path, **options):
    dataset = adapters.tf.dataset(path, **options)
    for tensors, arrays in zip(dataset, Loader(path, **options), strict=True):
        assert tensors.keys() == arrays.keys()
        for name, values in arrays.items():
            found = (
                tensors[name].to_list()
                if isinstance(tensors[name], tf.RaggedTensor)
                else tensors[name].numpy().tolist()
            )
            assert found == [row.tolist() for row in values], name
    return dataset.element_spec


@pytest.mark.parametrize("pad", [None, {"boxes": 0, "label": -1}])
def test_images_masks_and_boxes_are_those_of_loader(out, pad):
    options = {"image_size": 6, "resize": "random_crop", "flip": True, "normalize": "imagenet", "index": True}
    spec = same(write_scenes(out), batch_size=5, shuffle=True, truncate={"label": 2}, pad=pad, **options)
    assert (spec["mask"], spec["boxes"].shape[2]) == (tf.TensorSpec([None, 6, 6], tf.int64), 4)


def test_audio_is_that_of_loader(out):
    write(out, {"audio": "audio"}, [{"audio": tone(seconds)} for seconds in (0.01, 0.02, 0.03)])
    same(out, batch_size=2, sample_rate=8000)


def test_the_axis_that_a_transform_varies_is_the_ragged_one(out):
    write(out, {"n": "int64"}, [{"n": n} for n in (3, 3, 5)])
    spec = same(out, batch_size=2, transform=lambda record, _: {"mel": np.ones((4, record["n"]))})
    assert spec["mel"].shape.as_list() == [None, 4, None]


def test_batch_transform_gives_the_batches_of_loader_even_when_steps_are_read_together(ids):
    def noisy(batch, rng):
        return {"x": batch["id"][:, None] + rng.random(3)}

    assert same(ids, batch_size=4, batch_transform=noisy)["x"] == tf.TensorSpec([None, 3], tf.float64)
    with pytest.raises(shardfmt.UsageError, match="one row for each record"):
        adapters.tf.dataset(ids, batch_size=4, batch_transform=lambda batch, _: batch | {"share": 0.5})


def test_what_batch_transform_makes_of_a_padded_field_is_dense(out):
    write(out, {"x": "int32[*]"}, [{"x": np.arange(n)} for n in (3, 4, 9, 2, 5)])
    spec = same(out, batch_size=2, pad={"x": -1}, batch_transform=lambda batch, _: batch | {"mask": batch["x"] >= 0})
    assert (spec["x"], spec["mask"]) == (tf.TensorSpec([None, None], tf.int32), tf.TensorSpec([None, None], tf.bool))


@pytest.mark.parametrize("field", ["tokens", "text"])
def test_one_short_record_among_many_makes_an_axis_ragged_and_fails_no_batch(out, field):
    lengths = [2 if i == 101 else 9 for i in range(300)]
    write(out, {"tokens": "int32[*]", "text": "str"}, [{"tokens": np.arange(n), "text": "a" * n} for n in lengths])
    options = {"fields": [field], "transform": lambda record, _: {"x": np.ones(len(record[field][:4]))}}
    assert isinstance(same(out, batch_size=50, **options)["x"], tf.RaggedTensorSpec)
