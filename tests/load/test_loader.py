import numpy as np
import pytest

import shardfmt
from shardfmt import Loader
from shardfmt.sampling.keys import derive_key
from shardfmt.sampling.shuffle import Permutation
from tests.support import bits, flip, shard_paths, write, write_ids


def order(loader):
    return [int(i) for batch in loader for i in batch["id"]]


@pytest.mark.parametrize(("drop_last", "sizes"), [(False, [50, 50, 3]), (True, [50, 50])])
def test_batches_follow_the_stored_order(ids, drop_last, sizes):
    loader = Loader(ids, batch_size=50, drop_last=drop_last)
    assert [len(batch["x"]) for batch in loader] == sizes
    assert (len(loader), order(loader)) == (len(sizes), list(range(sum(sizes))))


def test_the_shuffle_is_the_specified_one_whatever_the_batch_size(out):
    expected = Permutation(40_000, derive_key("shuffle", 5, 2))(np.arange(40_000)).tolist()
    write_ids(out, 40_000, shard_size="100kB")
    for batch_size in (300, 20_000):
        assert order(Loader(out, batch_size=batch_size, shuffle=True, seed=5, epoch=2)) == expected


def test_fields_and_target_shape_the_element(mixed):
    def first(**options):
        return bits(next(iter(Loader(mixed, batch_size=2, **options))))

    whole = bits(shardfmt.open(mixed).take([0, 1]))
    assert first() == whole
    assert first(fields="id") == whole["id"]
    assert first(fields="pixels", target="kind") == [whole["pixels"], whole["kind"]]
    assert first(fields=["id", "kind"], target="kind") == [{"id": whole["id"]}, whole["kind"]]
    assert first(fields="id", target=["score"])[1] == {name: whole[name] for name in ("score", "score__present")}
    assert first(target="kind")[0].keys() == whole.keys() - {"kind"}


def test_a_field_is_never_hidden_by_a_companion(out):
    write(out, {"x": "int8?", "x__present": "int8"}, [])
    with pytest.raises(shardfmt.UsageError, match="a field has that name"):
        Loader(out, batch_size=1)


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"batch_size": 0}, "batch_size is a whole number of at least 1"),
        ({"seed": -1}, "seed is"),
        ({"shuffle": "yes"}, "shuffle must be"),
        ({"shufle": True}, "Did you mean shuffle"),
        ({"fields": []}, "fields must be"),
        ({"target": "nope"}, 'no field "nope"'),
        ({"fields": "id", "target": "id"}, "no features"),
        ({"target": "blob"}, "can be missing"),
    ],
)
def test_a_bad_option_is_refused_at_once(mixed, options, says):
    with pytest.raises(shardfmt.Error, match=says):
        Loader(mixed, **{"batch_size": 2} | options)


@pytest.mark.parametrize("options", [{}, {"drop_last": True}, {"rank": 2, "world_size": 3}, {"shuffle": "blocks"}])
def test_batches_read_together_are_those_read_one_by_one(out, options):
    x = np.random.default_rng(0).integers(0, 256, (3001, 700), np.uint8)
    shardfmt.pack({"id": np.arange(3001), "x": x}, out, shard_size="500kB")
    options = {"batch_size": 20, "shuffle": True} | options
    loader, found = Loader(out, **options), []
    for batch in loader:
        found.append((bits(batch), loader.state_dict()))
        assert (batch["x"] == x[batch["id"]]).all()
        batch["x"][:] = 0  # Its neighbours must not notice.
    loader = Loader(out, prefetch=0, **options)
    assert found == [(bits(batch), loader.state_dict()) for batch in loader]


def test_every_batch_before_a_damaged_record_is_delivered(out):
    write_ids(out, 1000, shard_size="1MB")
    (shard,) = shard_paths(out)
    flip(shard, shard.read_bytes().index(np.float32([777, -777]).tobytes()))
    batches = iter(Loader(out, batch_size=10))
    assert [number for _ in range(77) for number in next(batches)["id"]] == list(range(770))
    with pytest.raises(shardfmt.CorruptError, match="record 777"):
        next(batches)
