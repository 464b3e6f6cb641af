import json
import os
import pickle
from pathlib import Path

import numpy as np
import pytest

import adapters.keras
import shardfmt
from adapters.keras import internals
from tests import ranks
from tests.support import python

MIXED = {"batch_size": 10, "shuffle": True, "weights": {"a": 1, "b": 3}, "epoch_size": 45}
WITHOUT_TENSORFLOW = "import sys; sys.modules['tensorflow'] = None\n"


@pytest.fixture(scope="module", params=["jax", "torch", "tensorflow"])
def job(request, ids):
    code = Path(__file__).with_name("backend_job.py").read_text("utf-8")
    code = code if request.param == "tensorflow" else WITHOUT_TENSORFLOW + code
    environment = os.environ | ranks.ON_THE_CPU | {"KERAS_BACKEND": request.param}
    seen = json.loads(python(code, ids, json.dumps(MIXED), env=environment).splitlines()[-1])
    assert seen["has TensorFlow"] == (request.param == "tensorflow")
    return seen


@pytest.fixture(scope="module")
def epochs(ids):
    data = shardfmt.open(ids)
    loader = shardfmt.Loader(shardfmt.concat({"a": data[:30], "b": data[30:]}), fields="id", **MIXED)
    return [list(loader) for _ in range(3)]


def logged(*epochs):
    return [[round(float(np.concatenate(each[: n + 1]).mean()), 2) for n in range(len(each))] for each in epochs]


def test_fit_gets_the_loaders_batches_in_their_order_though_it_shuffles_indices(job, epochs):
    assert job["fit"] == logged(*epochs)
    assert job["short epochs"] == logged(*([step] for step in epochs[0] + epochs[1]))


def test_fit_resumes_a_mixture_in_mid_epoch_and_later_epochs_are_whole(job, epochs):
    assert (job["state"]["epoch"], job["state"]["position"]) == (1, 20)
    assert job["resumed"] == [logged(epochs[1][2:], epochs[2]), logged(epochs[2])]


def test_evaluation_and_prediction_see_each_record_once(job):
    assert (job["evaluated"], job["predicted"]) == (pytest.approx(51), list(range(103)))


def test_evaluating_on_the_training_set_changes_neither_its_epochs_nor_its_state(job, epochs):
    assert job["reused"] == logged(*epochs)
    assert job["reused state"] == job["state"]


def test_initial_epoch_and_a_backup_get_the_order_of_their_epoch(job, epochs):
    assert job["later start"] == [logged(epochs[2])] * 2


def test_a_wrapper_gets_the_batches_that_it_asks_for_and_new_ones_in_each_epoch(job, epochs):
    assert job["wrapped"] == logged(epochs[1][::-1], epochs[2][::-1])


def test_a_loop_over_indices_gets_the_next_epoch_after_on_epoch_end_also_from_a_pickle(ids):
    dataset = adapters.keras.dataset(ids, batch_size=10, shuffle=True, fields="id")
    loader = shardfmt.Loader(ids, batch_size=10, shuffle=True, fields="id")
    for _ in range(3):
        assert [dataset[index].tolist() for index in range(len(dataset))] == [batch.tolist() for batch in loader]
        dataset.on_epoch_end()
        dataset = pickle.loads(pickle.dumps(dataset))


def test_the_workers_of_keras_are_refused_because_they_would_repeat_batches(ids):
    dataset = adapters.keras.dataset(ids, batch_size=10)
    dataset.workers = 2
    with pytest.raises(shardfmt.UsageError, match="threads="):
        dataset.on_epoch_begin()


def test_a_field_that_would_be_a_list_is_refused(mixed):
    with pytest.raises(shardfmt.UsageError, match=r'"tokens" would be a list.*pad='):
        adapters.keras.dataset(mixed, batch_size=4, fields=["id", "tokens"])[0]
    padded = adapters.keras.dataset(mixed, batch_size=4, fields=["when", "tokens"], pad={"tokens": 0})[1]
    assert (padded["tokens"].shape, padded["when"].tolist()) == ((4, 4), [4000, 5000, 6000, 7000])


def test_if_keras_renames_its_loop_each_epoch_still_has_new_batches(ids):
    assert internals.request_to(None).place is None
    dataset = adapters.keras.dataset(ids, batch_size=10, shuffle=True, fields="id")
    loader = shardfmt.Loader(ids, batch_size=10, shuffle=True, fields="id")
    for _ in range(2):
        dataset.on_epoch_begin()
        backwards = [dataset[index].tolist() for index in reversed(range(dataset.num_batches))]
        dataset.on_epoch_end()
        assert backwards[::-1] == [batch.tolist() for batch in loader]


def test_under_a_distribution_of_two_processes_each_record_arrives_once_or_the_run_is_refused(ids, monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", "jax")
    printed = ranks.run(Path(__file__).with_name("process_job.py"), ids, ranks=2)
    first, second = (json.loads(text.splitlines()[-1]) for text in printed)
    for name in ("TensorFlow", "Keras", "TensorFlow with ranks alone", "Keras with ranks alone"):
        assert sorted(i for batch in first[name] + second[name] for i in batch) == list(range(96)), name
    assert first["Keras"] == first["Keras with ranks alone"]
    assert all("auto_shard_dataset=False" in first[f"{name} with ranks"] for name in ("TensorFlow", "Keras"))
    assert "drop_last=True" in first["Keras with an odd record"]
