"""On two real ranks, our loaders give what a stock DataLoader gives."""

import json
from pathlib import Path

import pytest

import shardfmt
from tests import ranks

OURS = ["loader", "sampler", "batch sampler"]


@pytest.fixture(scope="module")
def job(ids, tmp_path_factory):
    printed = ranks.run(Path(__file__).with_name("accelerate_job.py"), ids, tmp_path_factory.mktemp("saved"), ranks=2)
    return list(map(json.loads, printed))


def mixed_epochs(ids):
    data = shardfmt.open(ids)
    mixture = shardfmt.concat({"a": data[:30], "b": data[30:]})
    loader = shardfmt.Loader(mixture, batch_size=103, shuffle=True, weights={"a": 1, "b": 1}, fields="id")
    return [batch.tolist() for _ in range(3) for batch in loader]


@pytest.mark.parametrize("kind", OURS)
def test_a_schedule_sized_before_prepare_and_accumulation_run_as_with_a_stock_loader(job, kind):
    for seen in job:
        assert seen["train"][kind] == seen["train"]["stock"]
        plain, accumulated = seen["train"][kind]
        assert plain["length"] == 7
        assert all(rate > 0 for rate, _ in plain["steps"][:-1])
        assert [is_synced for _, is_synced in accumulated["steps"]] == [0, 0, 1, 0, 0, 1, 1] * 2


@pytest.mark.parametrize("kind", OURS)
def test_gathered_tensors_have_each_record_once_and_in_order(job, kind):
    for seen in job:
        assert seen["evaluate"][kind] == [list(range(count)) for count in (1, 16, 17, 103)]
        assert sorted(seen["shuffled"][kind]) == sorted(seen["evaluate sorted"]) == list(range(103))


def test_a_mixture_resumes_by_load_state_by_skip_first_batches_or_by_both(job, ids):
    for seen in job:
        assert all(resumed == unbroken for unbroken, resumed in seen["resume"])
    for number, expected in enumerate(mixed_epochs(ids)):
        steps = zip(*(seen["resume"][0][0][7 * number :][:7] for seen in job), strict=True)
        assert sorted([i for step in steps for batch in step for i in batch][:103]) == sorted(expected)


@pytest.mark.parametrize("kind", OURS)
def test_short_passes_take_new_epochs_though_one_rank_peeks(job, ids, kind):
    for number, expected in enumerate(mixed_epochs(ids)):
        assert sorted(i for seen in job for i in seen["short passes"][kind][number]) == sorted(expected[:32])


def test_a_loader_that_is_left_out_of_prepare_divides_the_records_itself(job):
    assert [seen["unprepared"] for seen in job] == [[7, list(range(103))]] * 2


def test_a_length_that_was_misunderstood_is_refused_before_the_first_step(job):
    left_out, model_first, split = job[0]["refusals"]
    assert "Pass it and the scheduler to accelerator.prepare" in left_out
    assert "len(loader) * accelerator.num_processes" in model_first
    assert "split_batches" in split


@pytest.mark.parametrize("kind", OURS)
def test_each_fold_of_one_accelerator_gets_the_schedule_of_a_stock_loader(job, kind):
    for seen in job:
        assert seen["folds"][kind] == seen["folds"]["stock"]


def test_a_length_from_before_the_accelerator_was_made_is_refused_with_a_prepared_scheduler(job):
    assert ["len(loader) * accelerator.num_processes" in message for message in job[0]["early"]] == [True, True]


def test_a_prepared_data_loader_goes_on_with_the_samplers_epoch_after_load_state(job):
    for seen in job:
        assert [resumed == unbroken for unbroken, resumed in seen["sampler resume"]] == [True] * 10


def test_load_state_resumes_a_training_loop_that_was_left_but_not_an_evaluation(job):
    for seen in job:
        for next_evaluation, training_steps_left, resumed_evaluation in seen["after a break"]:
            assert training_steps_left == 4
            assert resumed_evaluation == next_evaluation
