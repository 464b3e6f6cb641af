import json
import os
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


def test_a_field_that_would_be_a_list_is_refused(mixed):
    with pytest.raises(shardfmt.UsageError, match=r'"tokens" would be a list.*pad='):
        adapters.keras.dataset(mixed, batch_size=4, fields=["id", "tokens"])[0]
    padded = adapters.keras.dataset(mixed, batch_size=4, fields=["when", "tokens"], pad={"tokens": 0})[1]
    assert (padded["tokens"].shape, padded["when"].tolist()) == ((4, 4), [4000, 5000, 6000, 7000])


def test_if_keras_renames_its_loop_each_epoch_still_has_new_batches(ids):
    assert internals.place_in_pass() is None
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
