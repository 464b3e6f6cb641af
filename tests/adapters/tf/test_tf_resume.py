import keras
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


def test_the_callback_catches_a_pass_that_is_cut_short_but_not_early_stopping(ids):
    short = adapters.tf.dataset(ids, batch_size=10).take(3)
    with pytest.warns(UserWarning, match="epoch_size"):
        fit(short, epochs=2, callbacks=[adapters.tf.EpochCallback(short)])
    whole = adapters.tf.dataset(ids, batch_size=10)
    stop = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda *_, **__: setattr(stop.model, "stop_training", True)
    )
    assert len(fit(whole, callbacks=[stop, adapters.tf.EpochCallback(whole)])) == 10
