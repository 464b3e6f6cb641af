import keras
import numpy as np
import pytest

import adapters.tf
import shardfmt
from tests.adapters.tf.test_tf_dataset import Recorder

OPTIONS = {"batch_size": 10, "shuffle": True, "weights": {"a": 1, "b": 3}, "epoch_size": 45}


@pytest.fixture
def data(ids):
    return shardfmt.concat({"a": shardfmt.open(ids)[:30], "b": shardfmt.open(ids)[30:]})


def fit(dataset, **options):
    (model := Recorder()).compile(jit_compile=False)
    model.fit(dataset, shuffle=False, verbose=0, **options)
    return model.seen


def epochs(loader, count):
    return [i for _ in range(count) for batch in loader for i in batch["id"].tolist()]


@pytest.mark.parametrize(("steps", "done"), [(7, 65), (10, 90)])
def test_fit_resumes_from_a_state_with_another_batch_size_and_later_epochs_are_whole(data, steps, done):
    state = adapters.tf.dataset(data, **OPTIONS).state_after(steps)
    resumed = adapters.tf.dataset(data, **OPTIONS | {"batch_size": 4}, state=state)
    seen = fit(resumed, initial_epoch=state["epoch"], epochs=4, callbacks=[adapters.tf.EpochCallback(resumed)])
    assert seen == epochs(shardfmt.Loader(data, **OPTIONS), 4)[done:]
    stats = resumed.stats()
    assert (stats["records"], sum(group["records"] for group in stats["groups"].values())) == (180 - done, 180)


def test_a_state_resumes_on_other_ranks(data):
    state = adapters.tf.dataset(data, **OPTIONS, rank=1, world_size=2).state_after(1)
    ranks = [adapters.tf.dataset(data, **OPTIONS, rank=rank, world_size=3, state=state) for rank in range(3)]
    found = [i for rank in ranks for batch in rank for i in batch["id"].numpy().tolist()]
    assert sorted(found) == sorted(epochs(shardfmt.Loader(data, **OPTIONS), 1)[20:])


@pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning")
@pytest.mark.parametrize("built_on", [lambda dataset: dataset, lambda dataset: dataset.map(lambda *pair: pair)])
def test_after_a_resume_later_epochs_are_whole_in_a_pipeline_built_on_the_data_set(out, built_on):
    shardfmt.pack({"x": np.eye(2, dtype=np.float32)[[0, 1] * 32], "y": np.array([0, 1] * 32)}, out)
    options = {"batch_size": 4, "shuffle": True, "fields": "x", "target": "y"}
    resumed = adapters.tf.dataset(out, state=adapters.tf.dataset(out, **options).state_after(13), **options)
    model = keras.Sequential([keras.layers.Dense(2, "softmax")])
    model.compile("sgd", "sparse_categorical_crossentropy")
    totals = []
    count = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: totals.append(int(model.optimizer.iterations)))
    model.fit(built_on(resumed), epochs=4, class_weight={0: 1, 1: 2}, shuffle=False, verbose=0, callbacks=[count])
    assert np.diff(totals, prepend=0).tolist() == [3, 16, 16, 16]


def test_a_peek_through_a_prefetch_does_not_use_up_a_resumed_epoch(ids):
    options = {"batch_size": 4, "shuffle": True}
    resumed = adapters.tf.dataset(ids, state=adapters.tf.dataset(ids, **options).state_after(2), **options)
    list(resumed.take(3))
    assert epochs(resumed.as_numpy_iterator(), 1) == epochs(shardfmt.Loader(ids, **options), 1)[8:]


def test_state_after_follows_a_look_at_some_batches_and_refuses_steps_of_short_passes(ids):
    dataset = adapters.tf.dataset(ids, batch_size=1, shuffle=True)
    list(dataset.take(3))
    running = iter(dataset)
    for _ in range(5):
        next(running)
    state = dataset.state_after(5)
    assert (state["epoch"], state["position"]) == (1, 5)
    for _ in range(3):
        list(dataset.take(40))
    with pytest.raises(shardfmt.UsageError, match="epoch_size"):
        dataset.state_after(120)


@pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning")
def test_state_after_counts_only_the_passes_of_training(ids):
    dataset = adapters.tf.dataset(ids, batch_size=30, shuffle=True, fields="x", target="id")
    model = keras.Sequential([keras.layers.Dense(1)])
    model.compile(keras.optimizers.SGD(0.0), "mae", jit_compile=False)
    list(dataset)
    model.evaluate(dataset, verbose=0)
    model.fit(dataset, epochs=2, validation_data=dataset, shuffle=False, verbose=0)
    states = [dataset.state_after(steps) for steps in (3, 6)]
    assert [(state["epoch"], state["position"]) for state in states] == [(2, 90), (4, 60)]
