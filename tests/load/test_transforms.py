"""`transform`, `truncate`, `index` and `batch_transform`."""

import numpy as np
import pytest

import shardfmt
from shardfmt import Loader
from tests.support import bits, write

LENGTHS = [5, 5, 5, 5, 2, 9, 0, 7]


@pytest.fixture
def documents(out):
    records = [{"tokens": np.arange(n), "text": "a" * n, "y": n % 2} for n in LENGTHS]
    return write(out, {"tokens": "int32[*]", "text": "str", "y": "int64"}, records)


def first(path, batch_size=8, **options):
    return next(iter(Loader(path, batch_size=batch_size, **options)))


def spectrogram(record, _):
    return {"mel": np.ones((80, len(record["text"])), np.float32)}


@pytest.mark.parametrize("transform", [None, lambda record, _: {"tokens": record["tokens"].tolist()}])
def test_truncate_comes_before_pad(documents, transform):
    options = {"fields": ["tokens"], "transform": transform, "truncate": {"tokens": 3}}
    assert [row.tolist() for row in first(documents, **options)["tokens"]] == [[0, 1, 2][:n] for n in LENGTHS]
    batch = first(documents, pad={"tokens": (-1, 3)}, **options)
    assert batch["tokens"][3:5].tolist() == [[0, 1, 2], [0, 1, -1]]
    assert batch["tokens__length"].tolist() == [min(n, 3) for n in LENGTHS]


def test_truncate_cuts_the_axes_that_vary_or_else_the_first(out):
    schema = {"a": "int8[2,*]", "b": "int8[*,*]", "c": "int8[6,2]", "d": "int16[*,3]"}
    shapes = {"a": (2, 6), "b": (6, 6), "c": (6, 2), "d": (6, 3)}
    write(out, schema, [{name: np.ones(shape, np.int8) for name, shape in shapes.items()}] * 40)
    for batch in Loader(out, batch_size=2, truncate={"a": 4, "b": (1, 5), "c": 4, "d": 4}):
        assert [values[1].shape for values in batch.values()] == [(2, 4), (1, 5), (4, 2), (4, 3)]


@pytest.mark.parametrize("truncate", [{"text": 3}, {"y": 3}, {"tokens": -1}, {"tokens": (1, 2)}, {"other": 1}, 3])
def test_a_truncate_that_makes_no_sense_is_refused_at_once(documents, truncate):
    with pytest.raises((shardfmt.UsageError, shardfmt.FieldError), match=r"truncate|no field"):
        Loader(documents, batch_size=1, truncate=truncate)


@pytest.mark.parametrize("batch_size", [1, 4, 8])
def test_pad_finds_the_axis_that_varies_even_in_a_batch_where_it_does_not(documents, batch_size):
    batch = first(documents, batch_size, transform=spectrogram, pad={"mel": (0, 6)}, truncate={"mel": 6})
    assert batch["mel"].shape == (batch_size, 80, 6)
    assert batch["mel__length"].tolist() == [min(n, 6) for n in LENGTHS[:batch_size]]


def test_pad_follows_a_transform_that_transposes_a_stored_field(out):
    write(out, {"x": "float32[*,3]"}, [{"x": np.ones((n, 3), np.float32)} for n in (4, 4, 6)])
    batch = first(out, 2, transform=lambda record, _: {"x": record["x"].T}, pad={"x": (0, 8)})
    assert (batch["x"].shape, batch["x__length"].tolist()) == ((2, 3, 8), [4, 4])


def test_a_field_with_a_star_is_a_list_in_every_batch_unless_the_transform_fixes_its_shape(documents):
    def kinds(change):
        loader = Loader(
            documents, batch_size=2, fields="tokens", transform=lambda r, _: {"tokens": change(r["tokens"])}
        )
        return set(map(type, loader))

    assert kinds(lambda tokens: tokens + 1) == {list}
    assert kinds(lambda tokens: np.resize(tokens, 4)) == {np.ndarray}


def test_one_name_in_fields_gives_the_dict_of_a_transform_that_renames(documents):
    def count(record, _):
        return {"n": len(record["text"]), "y": record.get("y", 0)}

    assert first(documents, fields="text", transform=count)["n"].tolist() == LENGTHS
    features, target = first(documents, fields="text", target="y", transform=count)
    assert (list(features), target.tolist()) == (["n"], [n % 2 for n in LENGTHS])


@pytest.mark.parametrize("transform", [lambda image: image, {"image": abs}])
def test_a_transform_of_one_argument_points_to_shard_dataset(documents, transform):
    with pytest.raises(shardfmt.UsageError, match=r"f\(record, rng\).*ShardDataset"):
        Loader(documents, batch_size=1, transform=transform)


@pytest.mark.parametrize("transform", [None, lambda record, _: {"text": record["text"]}])
def test_index_is_the_number_in_the_view_that_the_loader_was_given(documents, transform):
    view = shardfmt.open(documents).select([5, 4, 7, 0])
    batch = first(view, shuffle=True, index=True, transform=transform)
    assert (batch["__index__"].dtype, batch["text"]) == (np.int64, view.take(batch["__index__"])["text"])
    with pytest.raises(shardfmt.UsageError, match="no room for index"):
        first(view, fields="text", index=True)


def test_batch_transform_comes_after_pad_and_before_target(documents):
    def change(batch, _):
        return {"share": 0.5, "tokens": batch["tokens"][:, ::-1], "y": batch["y"] + batch["tokens__length"]}

    features, target = first(documents, pad={"tokens": 0}, target="y", batch_transform=change)
    assert (features["tokens"][4].tolist(), features["share"]) == ([0] * 7 + [1, 0], 0.5)
    assert target.tolist() == [n + n % 2 for n in LENGTHS]
    with pytest.raises(shardfmt.UsageError, match="returns the batch as a dict"):
        first(documents, batch_transform=lambda batch, _: None)


def test_the_randomness_of_a_batch_follows_seed_epoch_step_and_rank_and_survives_a_resume(ids):
    def loader(**options):
        noisy = {"batch_transform": lambda batch, rng: batch | {"r": rng.random(1)}, "world_size": 2}
        return Loader(ids, batch_size=4, fields=["id"], **noisy | options)

    def draws(**options):
        return [batch["r"][0] for batch in loader(**options)]

    found = draws()
    assert found == draws(threads=0, prefetch=0)
    others = [*found, *draws(seed=1), *draws(epoch=1), *draws(rank=1)]
    assert len(set(others)) == len(others)
    stopped, resumed = loader(), loader()
    for _ in zip(range(3), stopped, strict=False):
        pass
    resumed.load_state_dict(stopped.state_dict())
    assert bits([batch["r"][0] for batch in resumed]) == bits(found[3:])
