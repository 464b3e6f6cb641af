import json
from collections import Counter
from pathlib import Path

import pytest

import shardfmt
from tests import ranks


@pytest.fixture(scope="module")
def job(ids, tmp_path_factory):
    printed = ranks.run(Path(__file__).with_name("transformers_job.py"), ids, tmp_path_factory.mktemp("runs"), ranks=2)
    return [json.loads(text.splitlines()[-1]) for text in printed]


def test_each_epoch_has_the_whole_data_set_or_mixture_in_a_new_order(job, ids):
    data = shardfmt.open(ids)
    mixed = shardfmt.concat({"a": data[:30], "b": data[30:]}).mix(48, {"a": 3, "b": 1}).column("id").tolist()
    for name, expected in (("plain", range(48)), ("unbroken", mixed)):
        epochs = [tuple(i for seen in job for i in seen[name][start : start + 24]) for start in (0, 24, 48)]
        assert [Counter(epoch) for epoch in epochs] == [Counter(expected)] * 3
        assert len(set(epochs)) == 3


def test_a_mixture_that_is_resumed_in_its_second_epoch_goes_on_as_if_it_had_not_stopped(job):
    for seen in job:
        assert len(seen["stopped"]) == 32
        assert seen["stopped"] + seen["resumed"] == seen["unbroken"]


def test_prediction_has_each_record_once(job):
    assert job[0]["predicted"] == list(range(103))
