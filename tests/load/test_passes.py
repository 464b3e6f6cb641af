"""Which epoch a pass takes, in every loader that Python iterates."""

from itertools import islice

import pytest
from torch.utils.data import DataLoader

import shardfmt
from adapters.torch import ShardDataset, ShardLoader, ShardSampler

pytestmark = [
    pytest.mark.filterwarnings("ignore:.*fork"),
    pytest.mark.filterwarnings("ignore:This DataLoader will create"),
]


def own(kind):
    def make(path, **options):
        loader = kind(path, batch_size=5, fields="id", **{"shuffle": True} | options)
        return loader, loader

    return make


def stock(batched, **loader_options):
    def make(path, **options):
        dataset = ShardDataset(path, fields="id")
        sampler = ShardSampler(dataset, batch_size=5 if batched else None, **{"shuffle": True} | options)
        how = {"batch_sampler": sampler} if batched else {"sampler": sampler, "batch_size": 5}
        return DataLoader(dataset, **how, **loader_options), sampler

    return make


MAKERS = {
    "Loader": own(shardfmt.Loader),
    "ShardLoader": own(ShardLoader),
    "sampler": stock(False),
    "batch sampler": stock(True),
    "sampler with workers": stock(False, num_workers=2),
    "batch sampler with workers": stock(True, num_workers=1),
}


@pytest.fixture(params=MAKERS)
def make(request):
    """Gives what is iterated, and what has the state."""
    return MAKERS[request.param]


def order(batches):
    return [i for batch in batches for i in batch.tolist()]


def epoch(path, number, **options):
    return order(MAKERS["Loader"](path, epoch=number, **options)[0])


def test_a_pass_that_is_cut_short_is_followed_by_the_next_epoch(ids, make):
    loader, keeper = make(ids)
    assert order(islice(loader, 2)) == epoch(ids, 0)[:10]
    assert order(batch for _, batch in zip(range(len(loader)), loader, strict=False)) == epoch(ids, 1)
    assert order(loader) == epoch(ids, 2)
    keeper.set_epoch(0)
    assert order(loader) == epoch(ids, 0)


def test_a_peek_changes_no_epoch_even_if_its_iterator_is_kept(ids, make):
    loader, keeper = make(ids)
    before = keeper.state_dict()
    next(iter(loader))
    assert keeper.state_dict() == before
    assert order(loader) == epoch(ids, 0)
    next(kept := iter(loader))
    assert order(loader) == epoch(ids, 1)
    del kept
    assert order(loader) == epoch(ids, 2)


def test_ranks_agree_when_only_one_of_them_peeks(ids, make):
    loaders = [make(ids, rank=rank, world_size=2, drop_last=True)[0] for rank in range(2)]
    for number in range(2):
        for _ in range(3):
            next(iter(loaders[0]))
        assert sorted(i for loader in loaders for i in order(islice(loader, 4))) == sorted(epoch(ids, number)[:40])


def test_a_peek_in_mid_epoch_moves_neither_the_state_nor_the_next_epoch(ids, make):
    loader, keeper = make(ids)
    seen = []
    for step, batch in enumerate(loader, 1):
        seen += batch.tolist()
        if step in (3, 4, 5):
            next(kept := iter(loader))
            assert keeper.state_dict()["position"] == len(seen)
            del kept
        assert (keeper.state_dict()["epoch"], keeper.state_dict()["position"]) == (0, len(seen))
    assert seen + order(loader) == epoch(ids, 0) + epoch(ids, 1)


def test_peeks_keep_a_loaded_state(ids, make):
    loader, keeper = make(ids)
    before = order(islice(loader, 4))
    resumed, _ = make(ids, state=keeper.state_dict())
    for _ in range(3):
        assert next(iter(resumed)).tolist() == epoch(ids, 0)[20:25]
    assert before + order(resumed) + order(resumed) == epoch(ids, 0) + epoch(ids, 1)


def test_a_loop_of_peeks_gets_new_batches(ids, make):
    loader, _ = make(ids)
    assert len({tuple(next(iter(loader)).tolist()) for _ in range(6)}) == 5


def test_without_a_shuffle_peeks_move_nothing(ids):
    loader, _ = MAKERS["Loader"](ids, shuffle=False, epoch_size=20)
    assert [next(iter(loader))[0] for _ in range(40)] + order(loader) == [0] * 40 + list(range(20))


def test_any_number_of_peeks_changes_nothing_in_a_job_of_several_ranks(ids):
    loader, _ = MAKERS["Loader"](ids, world_size=2)
    for number in range(2):
        expected = epoch(ids, number, world_size=2)
        assert [next(iter(loader)).tolist() for _ in range(40)] == [expected[:5]] * 40
        seen = []
        for batch in loader:
            seen += batch.tolist()
            for _ in range(5):
                next(iter(loader))
        assert seen == expected


@pytest.mark.parametrize("batched", [False, True])
def test_persistent_workers_follow_the_same_rules(ids, batched):
    loader, sampler = stock(batched, num_workers=1, persistent_workers=True)(ids)
    next(iter(loader))
    assert order(islice(loader, 3)) == epoch(ids, 0)[:15]
    assert sampler.state_dict()["position"] == 15
    assert order(loader) + order(loader) == epoch(ids, 1) + epoch(ids, 2)


@pytest.mark.parametrize("batched", [False, True])
def test_an_epoch_chosen_after_the_workers_have_started_is_the_one_delivered(ids, batched):
    loader, sampler = stock(batched, num_workers=2)(ids)
    batches = iter(loader)
    sampler.set_epoch(3)
    assert order(batches) + order(loader) == epoch(ids, 3) + epoch(ids, 4)
