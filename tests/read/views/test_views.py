import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import shardfmt
from tests.support import bits, write, write_ids


def ids_of(view):
    found = view.column("id").tolist()
    assert found == [record["id"] for record in view]
    return found


@given(st.data())
def test_views_of_views_act_as_lists_do(ids, data):
    view, expected = shardfmt.open(ids), list(range(103))
    shard_of = np.repeat(*zip(*enumerate(view._source.blocks()), strict=True))
    for kind in data.draw(st.lists(st.sampled_from(["slice", "select", "concat", "pickle"]), max_size=4)):
        if kind == "slice":
            cut = data.draw(st.slices(len(view) + 2))
            view, expected = view[cut], expected[cut]
        elif kind == "select" and expected:
            rows = data.draw(st.lists(st.integers(-len(view), len(view) - 1), max_size=30))
            view, expected = view.select(rows), [expected[row] for row in rows]
        elif kind == "concat":
            view, expected = shardfmt.concat([view, ids]), [*expected, *range(103)]
        else:
            view = pickle.loads(pickle.dumps(view))
    assert ids_of(view) == expected
    assert view.take(range(len(view))[::-1])["id"].tolist() == expected[::-1]
    blocks = np.split(shard_of[expected], np.cumsum(view._source.blocks()))
    assert not len(blocks[-1])
    assert all(len(set(block)) <= 1 for block in blocks)


def test_concat_interleaves_every_kind_of_field(mixed):
    ds = shardfmt.open(mixed)
    assert bits(shardfmt.concat([ds[10:], ds[:10]]).take([15, 2, 13, 0])) == bits(ds.take([5, 12, 3, 10]))


def test_concat_takes_class_lists_that_agree_and_refuses_others(tmp_path):
    a, ab, b, bare = (write(tmp_path / str(y), {"y": "label"}, [{"y": v} for v in y]) for y in ("a", "ab", "b", [0]))
    assert shardfmt.concat([a, ab]).classes("y") == ["a", "b"]
    for other in (b, bare):
        with pytest.raises(shardfmt.SchemaError, match="one class list"):
            shardfmt.concat([ab, other])
    with pytest.raises(shardfmt.SchemaError, match=r'"y" is label in .* but int64'):
        shardfmt.concat([a, write(tmp_path / "c", {"y": "int64"}, [])])


@pytest.mark.parametrize("stratify", [None, "kind", "name", "nullable"])
def test_a_split_shares_out_every_record_and_an_append_moves_none(out, stratify):
    def columns(ids):
        kind = (ids * 7919 % 100 > 9) + (ids % 50 == 0) * 2 + (ids > 1050) * -9
        return {"id": ids, "kind": kind, "name": list(map(str, kind)), "nullable": np.ma.masked_equal(kind, 0)}

    ds = shardfmt.pack(columns(np.arange(1000)), out)
    before = [part.column("id") for part in ds.split([0.7, 0.2, 0.1], seed=3, stratify=stratify)]
    assert sorted(np.concatenate(before)) == list(range(1000))
    strata = ds.column("kind") if stratify else np.zeros(1000)
    for part, share in zip(before, [0.7, 0.2, 0.1], strict=True):
        for value in set(strata):
            assert abs(sum(strata[part] == value) - share * sum(strata == value)) < 4
    after = shardfmt.pack(columns(np.arange(1000, 1100)), out, append=True).split(
        [0.7, 0.2, 0.1], seed=3, stratify=stratify
    )
    assert [[i for i in ids_of(part) if i < 1000] for part in after] == [part.tolist() for part in before]


def test_another_seed_gives_an_unrelated_split_and_a_split_pickles_small(out):
    ds = shardfmt.open(write_ids(out, 100_000, shard_size="1MiB"))
    first, second = (ds.split([0.9, 0.1], seed=seed)[1] for seed in (0, 1))
    assert 500 < len(np.intersect1d(first.column("id"), second.column("id"))) < 2000
    assert np.bincount(first.column("id") % 8).min() > 1000
    assert len(pickled := pickle.dumps(first)) < 3000
    assert repr(pickle.loads(pickled)) == repr(first) != repr(second)


@pytest.mark.parametrize("arguments", [{"fractions": [9, 1]}, {"fractions": 0.5}, {"fractions": [1], "stratify": "x"}])
def test_a_bad_split_is_refused(ids, arguments):
    with pytest.raises(shardfmt.UsageError):
        shardfmt.open(ids).split(**arguments)
