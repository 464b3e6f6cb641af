import keras
import numpy as np
import pytest
import tensorflow as tf

import adapters.tf
import shardfmt
from shardfmt.read.stored import Stored
from shardfmt.storage import buffers
from tests.support import flip, python, shard_paths, write_ids

# Keras's own use of NumPy.
pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning")


def order(batches):
    return [int(i) for batch in batches for i in np.atleast_1d(batch["id"])]


def epoch_order(path, epoch):
    return order(shardfmt.Loader(path, batch_size=7, shuffle=True, epoch=epoch))


@pytest.mark.parametrize(("drop_last", "rows", "steps"), [(False, None, 3), (True, 8, 2)])
def test_element_spec_and_cardinality_are_exact(mixed, drop_last, rows, steps):
    dataset = adapters.tf.dataset(mixed, batch_size=8, drop_last=drop_last, target="kind")
    features, target = dataset.element_spec
    assert len(dataset) == len(list(dataset)) == steps
    assert target == features["when"] == tf.TensorSpec([rows], tf.int64)
    assert features["pixels"] == tf.TensorSpec([rows, 2, 3], tf.uint8)
    assert features["text"] == features["extra"] == tf.TensorSpec([rows], tf.string)
    assert features["score__present"] == tf.TensorSpec([rows], tf.bool)
    assert features["boxes"] == tf.RaggedTensorSpec([rows, None, 4], tf.float32, ragged_rank=1)
    assert features["words"] == tf.RaggedTensorSpec([rows, None], tf.string)


def test_single_records_are_dense_and_batch_as_usual(mixed):
    dataset = adapters.tf.dataset(mixed, fields=["id", "boxes"])
    assert dataset.element_spec == {"id": tf.TensorSpec([], tf.int64), "boxes": tf.TensorSpec([None, 4], tf.float32)}
    assert (len(dataset), next(iter(dataset.padded_batch(3)))["boxes"].shape) == (20, (3, 2, 4))


@pytest.mark.parametrize("batch_size", [None, 10, 200])
def test_each_pass_takes_the_next_epoch_but_a_peek_does_not(ids, batch_size):
    dataset = adapters.tf.dataset(ids, batch_size=batch_size, shuffle=True, epoch=3)
    iter(dataset)
    list(dataset.take(2))
    if batch_size != 200:  # With one step, a peek is the whole pass.
        next(iter(dataset))
    assert order(dataset) == epoch_order(ids, 4)
    assert order(dataset.repeat(2)) == epoch_order(ids, 5) + epoch_order(ids, 6)


@pytest.mark.parametrize("ranks", [1, 2])
def test_peeks_in_a_row_give_new_batches_only_in_a_job_of_one_rank(ids, ranks):
    dataset = adapters.tf.dataset(ids, batch_size=10, shuffle=True, world_size=ranks)
    assert len({tuple(order(dataset.take(1))) for _ in range(5)}) == (4 if ranks == 1 else 1)
    assert dataset.epoch == 0


class Recorder(keras.Model):
    def __init__(self):
        super().__init__()
        self.seen = []

    def call(self, x):
        return x

    def train_step(self, data):
        tf.numpy_function(lambda ids: self.seen.extend(ids.tolist()), [data["id"]], [])
        return {"loss": tf.constant(0.0)}


def test_fit_sees_a_new_order_each_epoch(ids):
    model = Recorder()
    model.compile(jit_compile=False)
    model.fit(adapters.tf.dataset(ids, batch_size=10, shuffle=True), epochs=3, shuffle=False, verbose=0)
    assert model.seen == [i for epoch in range(3) for i in epoch_order(ids, epoch)]


@pytest.mark.parametrize("with_callback", [False, True])
def test_fit_on_a_few_steps_sees_new_records_each_epoch(ids, with_callback):
    model = Recorder()
    model.compile(jit_compile=False)
    short = adapters.tf.dataset(ids, batch_size=4, shuffle=True).take(5)
    model.fit(short, epochs=6, shuffle=False, verbose=0, callbacks=[adapters.tf.EpochCallback(short)] * with_callback)
    assert model.seen == [i for epoch in range(6) for i in epoch_order(ids, epoch)[:20]]


def test_fit_takes_class_weights(out):
    shardfmt.pack({"x": np.eye(2, dtype=np.float32)[[0, 1] * 8], "y": np.array([0, 1] * 8)}, out)
    model = keras.Sequential([keras.layers.Dense(2, "softmax")])
    model.compile(keras.optimizers.SGD(1.0), "sparse_categorical_crossentropy")
    dataset = adapters.tf.dataset(out, batch_size=4, fields="x", target="y")
    losses = model.fit(dataset, epochs=3, class_weight={0: 1, 1: 2}, shuffle=False, verbose=0).history["loss"]
    assert losses[2] < losses[0]


@pytest.mark.parametrize(("batch_size", "steps"), [(10, 0), (10, 4), (10, 10), (10, 11), (None, 70)])
def test_a_restored_iterator_goes_on_where_it_was_saved(ids, tmp_path, batch_size, steps):
    def make():
        return adapters.tf.dataset(ids, batch_size=batch_size, shuffle=True)

    list(dataset := make())
    iterator = iter(dataset)
    before = order(next(iterator) for _ in range(steps))

    def checkpoint():  # In mid-pass the iterator is enough.
        return tf.train.Checkpoint(iterator=iterator, **{"epoch": dataset.epoch} if steps in (0, 11) else {})

    saved = checkpoint().save(tmp_path / "checkpoint")
    iterator = iter(dataset := make())
    checkpoint().restore(saved).assert_consumed()
    assert before + order(iterator) == epoch_order(ids, 1)
    assert order(dataset) == epoch_order(ids, 2)


def test_the_smallest_floats_are_not_rounded_to_zero(out):
    shardfmt.pack({"json": [{"x": 1e-308}], "x": [1e-40]}, out)
    (batch,) = adapters.tf.dataset(out, batch_size=1, cast={"x": "float32"}).as_numpy_iterator()
    assert (batch["json"][0], batch["x"].tobytes()) == (b'{"x":1e-308}', np.float32(1e-40).tobytes())


def test_a_large_batch_is_not_copied(out, monkeypatch):
    shardfmt.pack({"x": np.ones((4, 5 * 2**20), np.uint8)}, out)
    made, empty = [], buffers.empty
    monkeypatch.setattr(buffers, "empty", lambda size: made.append(empty(size)) or made[-1])
    delivered = [np.asarray(memoryview(x)) for x in adapters.tf.dataset(out, batch_size=2, fields="x")]
    assert [any(np.shares_memory(x, buffer) for buffer in made) for x in delivered] == [True, True]


def test_damage_stops_the_pipeline_with_our_message(out):
    flip(shard_paths(write_ids(out, 10))[0], 70)
    with pytest.raises(tf.errors.OpError, match="record 0: checksum"):
        list(adapters.tf.dataset(out, batch_size=4))


@pytest.mark.parametrize("threads", [0, 2])
def test_a_program_that_stops_while_a_batch_is_being_read_exits_cleanly(ids, threads):
    code = f"""
import adapters.tf, sys, time
slow = lambda record, _: time.sleep(0.003) or record
batches = iter(adapters.tf.dataset(sys.argv[1], batch_size=1, transform=slow, threads={threads}))
print(len(next(batches)))
"""
    assert python(code, ids) == "2\n"


def test_read_ahead_stops_for_warm_data_though_each_call_comes_from_a_new_thread_state(out, monkeypatch):
    write_ids(out, 3000, shard_size="1MiB")
    requests = []
    monkeypatch.setattr(Stored, "advise", lambda _, numbers, names: requests.append(numbers))
    monkeypatch.setattr("shardfmt.load.readahead.disk_activity", lambda: 0)
    assert len(order(adapters.tf.dataset(out, batch_size=1, shuffle=True))) == 3000
    assert 0 < sum(map(len, requests)) < 3000
