import json
import os
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import adapters.tf
import shardfmt
from tests.adapters.tf.test_tf_dataset import Recorder, epoch_order
from tests.load.images import pixels_of, write_images
from tests.loopback import free_port
from tests.support import bits, write_ids

pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning")


@pytest.mark.parametrize(
    "options",
    [
        {"image_size": 6, "resize": "random_crop", "threads": 2},
        {"image_size": 6, "cast": {"image": "float32"}, "prefetch": 0},
        {"pad": {"image": 0}},
        {"transform": lambda record, _: {"tokens": [1, 2, int(record["id"])]}},
        {"pad": {"image": (0, 12, 16)}, "rank": 1, "world_size": 2},
        {"transform": lambda record, rng: {"image": record["image"][:2] / 255, "noise": rng.random(3)}},
        {"transform": lambda record, _: {"steps": np.arange(record["id"])}, "pad": {"steps": -1}},
    ],
)
def test_options_mean_what_they_mean_to_the_loader(out, options):
    options = options | {"batch_size": 2, "shuffle": True}
    dataset = adapters.tf.dataset(write_images(out), **options)
    assert bits(list(dataset.as_numpy_iterator())) == bits(list(shardfmt.Loader(out, **options)))


def test_images_of_different_sizes_are_ragged_or_left_to_tensorflow(out):
    (batch,) = adapters.tf.dataset(write_images(out, 3), batch_size=3, fields="image")
    assert batch.to_list() == [pixels_of(i).tolist() for i in range(3)]
    decoded = adapters.tf.dataset(out, fields="image", decode=False).map(tf.io.decode_image)
    assert bits(list(decoded.as_numpy_iterator())) == bits([pixels_of(i) for i in range(3)])


def test_a_transform_that_changes_its_type_is_refused(ids):
    dataset = adapters.tf.dataset(ids, batch_size=1, transform=lambda r, _: {"y": np.zeros(1 + (r["id"] == 101))})
    with pytest.raises(tf.errors.OpError, match=r"float64\[2\], but float64\[1\]"):
        list(dataset)


def test_a_checkpoint_of_another_order_is_refused(ids, tmp_path):
    first, second = (iter(adapters.tf.dataset(ids, batch_size=2, shuffle=True, seed=seed)) for seed in (0, 1))
    next(first)
    tf.train.Checkpoint(iterator=second).restore(tf.train.Checkpoint(iterator=first).save(tmp_path / "saved"))
    with pytest.raises(tf.errors.OpError, match="seed 0, but this loader has 1"):
        list(second)


def test_the_epoch_callback_keeps_the_order_across_a_restart(ids, tmp_path):
    def fit(*callbacks):
        dataset = adapters.tf.dataset(ids, batch_size=10, shuffle=True).map(lambda batch: batch).prefetch(1)
        model.compile(jit_compile=False)
        model.build(None)
        backup = keras.callbacks.BackupAndRestore(tmp_path)
        model.fit(
            dataset,
            epochs=3,
            shuffle=False,
            verbose=0,
            callbacks=[backup, adapters.tf.EpochCallback(dataset), *callbacks],
        )

    model = Recorder()
    with pytest.raises(ZeroDivisionError):
        fit(keras.callbacks.LambdaCallback(on_epoch_begin=lambda epoch, _: 1 / (epoch - 1)))
    model = Recorder()
    fit()
    assert model.seen == epoch_order(ids, 1) + epoch_order(ids, 2)


@pytest.mark.parametrize("workers", [1, 2])
def test_distributed_workers_get_each_record_once_and_none_hangs(out, workers):
    write_ids(out, 25, shard_size="1MiB")
    cluster = {"worker": [f"127.0.0.1:{free_port()}" for _ in range(workers)]}
    configs = [
        {"TF_CONFIG": json.dumps({"cluster": cluster, "task": {"type": "worker", "index": n}})} for n in range(workers)
    ]
    command = [sys.executable, Path(__file__).with_name("worker_job.py"), out]
    jobs = [
        subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | (c if workers > 1 else {})) for c in configs
    ]
    try:
        printed = [job.communicate(timeout=300)[0] for job in jobs]
    finally:
        for job in jobs:
            job.kill()
    for rank, text in enumerate(printed):
        loader = shardfmt.Loader(out, batch_size=4, shuffle=True, fields="id", rank=rank, world_size=workers)
        assert json.loads(text) == [[25, [i for batch in loader for i in batch.tolist()]] for _ in range(2)]


def test_the_epoch_callback_refuses_epochs_that_are_not_passes(ids):
    dataset, model = adapters.tf.dataset(ids, batch_size=10).repeat(), Recorder()
    model.compile(jit_compile=False)
    with pytest.raises(shardfmt.UsageError, match="one pass of 11 steps, found 3"):
        model.fit(dataset, steps_per_epoch=3, shuffle=False, verbose=0, callbacks=[adapters.tf.EpochCallback(dataset)])
