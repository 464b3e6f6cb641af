import json
from pathlib import Path

import pytest

import shardfmt
from tests import pages, ranks
from tests.support import write_ids


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """The data set has one record more than two steps of four ranks hold."""
    data = write_ids((folder := tmp_path_factory.mktemp("trainers")) / "data/train", 33)
    code = json.dumps([text for _, text in pages.blocks("docs/trainers.md")])
    return data, list(
        map(json.loads, ranks.run(Path(__file__).with_name("trainers_job.py"), code, ranks=4, cwd=folder))
    )


def test_with_accelerate_the_schedule_steps_once_for_each_rank_and_each_record_is_gathered_once(job):
    for seen in job[1]:
        assert seen["rates"] == pytest.approx([0.1 * max(0, 1 - 4 * step / 18) for step in range(6)])
        assert seen["gathered"] == seen["distinct"] == 33


def test_ranks_that_share_a_model_get_the_same_batches(job):
    for rank, seen in enumerate(job[1]):
        loader = shardfmt.Loader(job[0], batch_size=4, shuffle=True, fields="id", rank=rank // 2, world_size=2)
        assert seen["loader"] == seen["sampler"] == [i for batch in loader for i in batch.tolist()]
        assert seen["attributes"] == [rank // 2, 2, 17 - rank // 2, 33, 0]


def test_a_loader_without_a_group_is_refused_beside_a_mesh(job):
    for seen in job[1]:
        beside_two_axes, beside_one, with_one_rank = seen["refusals"]
        assert "group=mesh" in beside_two_axes
        assert "rank=0 and world_size=1" in beside_one
        assert with_one_rank is None
