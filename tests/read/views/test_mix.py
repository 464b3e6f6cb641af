import pickle
import tracemalloc
from collections import Counter

import numpy as np
import pytest

import shardfmt

WEIGHTS = {"a": 3, "b": 1, "c": 0}


@pytest.fixture
def parts(ids):
    data = shardfmt.open(ids)
    return shardfmt.concat({"a": data[:30], "b": data[30:90], "c": data[90:]})


def test_a_mix_is_the_start_of_the_loaders_mixture_in_any_order_of_reading(parts):
    (expected,) = shardfmt.Loader(parts, batch_size=5000, epoch_size=5000, shuffle=True, seed=7, weights=WEIGHTS)
    mixed = parts.mix(5000, WEIGHTS, seed=7)
    numbers = np.random.default_rng(0).integers(0, 5000, 300)
    assert mixed.column("id").tolist() == expected["id"].tolist()
    assert mixed.take(numbers)["__source__"].tolist() == expected["__source__"][numbers].tolist()
    assert [pickle.loads(pickle.dumps(mixed))[n]["id"] for n in numbers[:9]] == expected["id"][numbers[:9]].tolist()
    assert mixed[4000:].take([])["id"].tolist() == []


def test_by_a_label_alone_it_balances_the_classes(out):
    data = shardfmt.pack({"y": ["a"] * 90 + ["b"] * 9 + ["c"]}, out, types={"y": "label"})
    assert Counter(data.mix(3072, by="y").column("y").tolist()) == {0: 1024, 1: 1024, 2: 1024}


@pytest.mark.parametrize("shuffle", [True, "blocks"])
def test_a_mix_of_any_size_takes_no_memory_and_resumes(parts, shuffle):
    tracemalloc.start()
    mixed = parts.mix(10**15, WEIGHTS)
    assert tracemalloc.get_traced_memory()[1] < 100_000
    tracemalloc.stop()
    batches = iter(loader := shardfmt.Loader(mixed, batch_size=8, shuffle=shuffle, fields="id"))
    next(batches)
    resumed = shardfmt.Loader(mixed, batch_size=8, shuffle=shuffle, fields="id", state=loader.state_dict())
    assert next(iter(resumed)).tolist() == next(batches).tolist()
    with pytest.raises(shardfmt.UsageError, match="fingerprint"):
        shardfmt.Loader(parts.mix(10**15, WEIGHTS, seed=1), batch_size=8, shuffle=shuffle, state=loader.state_dict())


def test_a_split_of_a_mix_would_leak_and_is_refused_unless_it_goes_by_a_key(parts):
    mixed = parts.mix(1000, WEIGHTS)
    for view in (mixed, mixed[:500], shardfmt.concat([mixed, parts])):
        with pytest.raises(shardfmt.UsageError, match="Split first"):
            view.split([0.5, 0.5])
    first, second = (set(part.column("id").tolist()) for part in mixed.split([0.5, 0.5], key="id"))
    assert (first & second, len(first | second)) == (set(), 90)


@pytest.mark.parametrize(
    ("arguments", "says"),
    [((0,), "size is"), ((9, {"a": 1}), 'no share for "b"'), ((9, [1]), "a dict"), ((9, None, "x"), "by needs")],
)
def test_bad_arguments_are_named(parts, arguments, says):
    with pytest.raises(shardfmt.UsageError, match=says):
        parts.mix(*arguments)
