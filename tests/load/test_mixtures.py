import itertools
import json
import pickle
import warnings
from collections import Counter

import numpy as np
import pytest

import shardfmt
from shardfmt import Loader
from shardfmt.read.dataset import reader_of
from shardfmt.read.groups import groups_of
from tests.support import flip, shard_paths, write_ids

WEIGHTS = {"web": 0.7, "code": 0.2, "books": 0.1}
SHUFFLES = [False, True, "blocks"]


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    data = shardfmt.open(write_ids(tmp_path_factory.mktemp("mixture") / "ids", 4000, shard_size=4000))
    return {
        name: data[1000 * i : 1000 * i + n]
        for i, (name, n) in enumerate({"web": 900, "code": 333, "books": 41, "new": 200}.items())
    }


def three(parts):
    return shardfmt.concat({name: parts[name] for name in WEIGHTS})


def loader(data, **options):
    return Loader(data, **{"batch_size": 16, "fields": "id", "shuffle": True} | options)


def order(batches):
    return [i for batch in batches for i in batch.tolist()]


def saved(each):
    return json.loads(json.dumps(each.state_dict()))


def assert_in_passes(records, parts):
    for number, part in enumerate(parts.values()):
        ours = [i for i in records if i // 1000 == number]
        assert all(len(set(some := ours[at : at + len(part)])) == len(some) for at in range(0, len(ours), len(part)))


@pytest.mark.parametrize("shuffle", [False, True])
def test_shares_are_exact_in_any_stretch_and_each_group_is_read_in_passes(parts, shuffle):
    records = order(loader(three(parts), weights=WEIGHTS, shuffle=shuffle, epoch_size=9000))
    for group, weight in enumerate(WEIGHTS.values()):
        ahead = np.cumsum(np.array(records) // 1000 == group) - weight * np.arange(1, 9001)
        assert np.ptp(ahead) < 8
    assert_in_passes(records, parts)
    books = [i for i in records if i // 1000 == 2]
    assert (books[:41] == books[41:82] == list(range(2000, 2041))) != shuffle


def test_every_rank_gets_its_share_of_each_group(parts):
    for weights in ({"web": 1, "code": 1, "books": 0}, {"web": 7, "code": 1, "books": 0}):
        records = np.array(order(loader(three(parts), weights=weights, epoch_size=2**18, batch_size=4096)))
        assert np.allclose((records.reshape(-1, 8) >= 1000).mean(axis=0), 1 / sum(weights.values()), atol=0.015)


def test_a_tiny_weight_is_not_rounded_to_nothing_even_with_frequent_changes(parts):
    state, seen = None, 0
    for turn in range(40):
        weights = {"web": 1 + turn % 2, "code": 2 - turn % 2, "books": 3e-4}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            each = loader(three(parts), weights=weights, epoch_size=1000, batch_size=1000, state=state)
        seen, state = seen + sum(i >= 2000 for i in order(each)), saved(each)
    assert seen == 4


def test_mix_by_alone_balances_the_classes_that_have_records(out):
    labels = ["a"] * 90 + ["b"] * 9 + ["d"]
    data = shardfmt.pack({"id": np.arange(100), "y": labels}, out, types={"y": "label"}, classes={"y": list("abcd")})
    each = loader(out, mix_by="y", epoch_size=3072)
    assert Counter(labels[i] for i in order(each)) == {"a": 1024, "b": 1024, "d": 1024}
    assert each.stats()["groups"]["b"] == {"records": 1024, "passes": 1024 / 9}
    with pytest.raises(shardfmt.UsageError, match='"c", which has no records'):
        loader(data, mix_by="y", weights={"a": 1, "b": 1, "c": 1, "d": 1})


def test_weights_must_name_every_group_that_has_records(out):
    labels = ["a"] * 90 + ["b"] * 9 + ["d"]
    shardfmt.pack({"id": np.arange(100), "y": labels}, out, types={"y": "label"}, classes={"y": list("abcd")})
    with pytest.raises(shardfmt.UsageError, match=r'no share for "a", "b".*0 leaves one out'):
        loader(out, mix_by="y", weights={"d": 5})
    each = loader(out, mix_by="y", weights={"a": 0, "b": 1, "d": 3}, epoch_size=1024)
    assert Counter(labels[i] for i in order(each)) == {"b": 256, "d": 768}


def test_a_groups_blocks_are_its_records_in_each_shard(out):
    labels = np.random.default_rng(0).choice([0, 1, 2, 4], 300, p=[0.6, 0.3, 0.09, 0.01])
    data = shardfmt.pack({"y": labels}, out, types={"y": "label"}, classes={"y": list("abcde")}, shard_size=400)
    reader = reader_of(data)
    shards = np.split(labels, reader.view.blocks().cumsum()[:-1])
    expected = [[count for shard in shards if (count := (shard == group).sum())] for group in range(5)]
    assert len(shards) > 9
    assert [sizes.tolist() for sizes in groups_of(reader, "y", "mix_by").blocks] == expected


@pytest.mark.parametrize("shuffle", SHUFFLES)
def test_epoch_size_cuts_the_plain_epochs_anew(ids, shuffle):
    plain, short = loader(ids, shuffle=shuffle), loader(ids, shuffle=shuffle, epoch_size=40)
    expected = [i for _ in range(8) for i in order(plain)]
    assert (len(short), [i for _ in range(5) for i in order(short)]) == (3, expected[:200])
    assert order(loader(ids, shuffle=shuffle, epoch_size=800)) == expected[:800]


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_job_resumes_with_other_weights_groups_and_ranks_and_every_group_continues(parts, shuffle):
    first = loader(three(parts), weights=WEIGHTS, shuffle=shuffle)
    records = order(itertools.islice(first, 33))
    data, weights = (
        shardfmt.concat({name: parts[name] for name in ("new", "books", "web")}),
        {"web": 1, "books": 1, "new": 2},
    )
    with pytest.warns(
        UserWarning, match='"web" goes from 0.7 to 0.25; added: "new"; removed: "code"; an epoch has 1,141'
    ):
        ranks = [
            loader(data, weights=weights, shuffle=shuffle, state=saved(first), rank=r, world_size=3) for r in range(3)
        ]
    for _ in range(2):
        records += [
            i
            for step in zip(*ranks, strict=True)
            for turn in itertools.zip_longest(*step)
            for i in turn
            if i is not None
        ]
    assert len(records) == 2 * 1141
    with pytest.warns(UserWarning, match='added: "code"'):
        last = loader(three(parts), weights=WEIGHTS, shuffle=shuffle, state=saved(ranks[0]))
    assert_in_passes(records + order(last) + order(last), parts)
    assert last.stats()["groups"]["code"]["records"] == pytest.approx(0.2 * (33 * 16 + 2 * 1274), abs=4)


def test_set_epoch_keeps_a_change_of_weights(parts):
    first = loader(three(parts), weights=WEIGHTS)
    order(itertools.islice(first, 5))
    with pytest.warns(UserWarning, match="Resuming with changes"):
        onward, jumping = (loader(three(parts), mix_by="__source__", state=saved(first), epoch_size=90) for _ in "ab")
    epochs = [order(onward) for _ in range(3)]
    jumping.set_epoch(2)
    assert order(jumping) == epochs[2]
    jumping.set_epoch(0)
    assert len(order(jumping)) == 90
    assert all(min(group["counts"]) >= 0 for group in saved(jumping)["groups"].values())


def test_a_group_whose_data_changed_is_refused_and_leaves_the_loader_as_it_was(parts):
    first = loader(three(parts), weights=WEIGHTS)
    order(itertools.islice(first, 5))
    other = loader(shardfmt.concat(parts | {"code": parts["code"][1:]}), weights=WEIGHTS | {"new": 0})
    before = saved(other)
    with pytest.raises(shardfmt.UsageError, match=r'"code" has other data .*332 records now, 333 then'):
        other.load_state_dict(saved(first))
    assert saved(other) == before


@pytest.mark.parametrize(
    ("before", "after", "says"),
    [
        ({}, {"weights": WEIGHTS}, "has mix_by None"),
        ({"weights": WEIGHTS}, {}, "has mix_by '__source__'"),
        ({"shuffle": "blocks", "lanes": 4}, {"shuffle": "blocks", "lanes": 6}, "lanes 4"),
        ({"bucket_by": "id"}, {"bucket_by": "id", "epoch_size": 5}, "Pass epoch_size if"),
    ],
)
def test_a_state_of_another_kind_of_order_is_refused(parts, before, after, says):
    with pytest.raises(shardfmt.UsageError, match=says):
        loader(three(parts), **after, state=saved(loader(three(parts), **before)))


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"weights": {"webb": 1}}, 'names "webb", but the groups are "web"'),
        ({"weights": {"web": -1}}, 'weight of "web" must be'),
        ({"weights": {"web": float("nan")}}, 'weight of "web" must be'),
        ({"weights": {"web": 0}}, "above 0"),
        ({"weights": [1, 2]}, "a dict"),
        ({"mix_by": "x"}, "single labels"),
        ({"bucket_by": "x"}, "length varies"),
        ({"epoch_size": 0}, "epoch_size"),
        ({"lanes": 4}, '"blocks" for lanes=4'),
        ({"weights": WEIGHTS, "state": {"version": 2}}, "Expected what"),
    ],
)
def test_a_bad_option_is_refused_at_once(parts, options, says):
    with pytest.raises(shardfmt.UsageError, match=says):
        loader(three(parts), **options)


def test_weights_without_named_parts_say_how_to_name_them(ids):
    with pytest.raises(shardfmt.UsageError, match="concat"):
        loader(ids, weights={"web": 1})


def test_a_repeated_record_gets_new_randomness_that_other_groups_do_not_change(parts):
    def draws(data):
        transform = lambda record, rng: {"id": record["id"], "u": rng.random()}  # noqa: E731
        weights = {name: int(name == "books") for name in data.classes("__source__")}
        (batch,) = Loader(data, batch_size=500, epoch_size=500, weights=weights, transform=transform)
        return batch["u"].tolist()

    assert len(set(found := draws(three(parts)))) == 500
    assert found == draws(shardfmt.concat({"books": parts["books"]}))


def test_a_stand_in_comes_from_the_damaged_records_own_group(tmp_path):
    data = shardfmt.open(write_ids(tmp_path / "a", 500, shard_size="1MiB"))
    small = write_ids(tmp_path / "b", 4)
    flip(shard_paths(small)[0], shardfmt.open(small)._source.shards.open(0).table)
    mixed = shardfmt.concat({"a": data, "b": small})
    with pytest.warns(UserWarning, match="damaged"):
        (batch,) = Loader(mixed, batch_size=1024, epoch_size=1024, mix_by="__source__", on_corrupt="replace")
    assert Counter(batch["__source__"].tolist()) == {0: 512, 1: 512}
    assert set(batch["id"][batch["__source__"] == 1]) == {1, 2, 3}


def test_by_blocks_a_rank_keeps_its_shards_over_passes_and_epochs(parts):
    weights = {"web": 1, "code": 0, "books": 0}
    data, options = three(parts), {"shuffle": "blocks", "lanes": 3, "world_size": 3, "weights": weights}
    ranks = [loader(data, epoch_size=1001, rank=rank, **options) for rank in range(3)]
    seen = [{i for _ in range(5) for i in order(rank)} for rank in ranks]
    assert list(map(len, seen)) == [300] * 3
    assert len(set().union(*seen)) == 900


def test_a_loader_of_a_mixture_pickles(parts):
    each = loader(three(parts), weights=WEIGHTS, shuffle="blocks", bucket_by="id")
    order(each)
    assert order(pickle.loads(pickle.dumps(each))) == order(each)
