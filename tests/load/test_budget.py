"""Steps by budget: the specified ones, full, within the budget, and the same after any resume."""

import itertools
import json
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.data import DataLoader

import shardfmt
from adapters.torch import ShardDataset, ShardSampler
from shardfmt import Loader
from tests.media.scenes import tone
from tests.sampling import specified
from tests.support import ROOT, flip, shard_paths, write

LENGTHS = np.random.default_rng(0).lognormal(3, 0.8, 2500).astype(int).clip(0, 150)


@pytest.fixture(scope="module")
def documents(tmp_path_factory):
    columns = {"id": np.arange(2500), "tokens": [np.ones(n, np.int32) for n in LENGTHS]}
    folder = tmp_path_factory.mktemp("budget") / "d"
    return shardfmt.pack(columns, folder, types={"tokens": "int32[*]"}, shard_size="32KiB")


def loader(data, **options):
    defaults = {"batch_size": 3, "fields": "id", "shuffle": True, "bucket_by": "tokens", "budget": 150, "threads": 0}
    return Loader(data, **defaults | options)


def on_ranks(data, ranks, **options):
    return [loader(data, rank=rank, world_size=ranks, **options) for rank in range(ranks)]


def dealt(step):
    """The records of a step, in the order in which they were dealt to the ranks."""
    return [int(i) for each in itertools.zip_longest(*step) for i in each if i is not None]


@settings(max_examples=60)
@given(
    st.integers(0, 2**64 - 1),
    st.sampled_from([False, True, "blocks"]),
    st.integers(0, 40) | st.integers(1020, 1030) | st.just(2500),
    st.sampled_from([1, 2, 50]),
    st.integers(1, 4),
    st.floats(150, 600),
    st.booleans(),
)
def test_steps_are_the_specified_ones(documents, seed, shuffle, size, batch_size, ranks, budget, drop_last):
    data = documents[:size]
    beneath = [int(i) for batch in Loader(data, batch_size=999, fields="id", shuffle=shuffle, seed=seed) for i in batch]
    expected = specified.budget_steps(beneath, LENGTHS.item, budget, batch_size, ranks, seed, 0, drop_last)
    options = {"shuffle": shuffle, "seed": seed, "batch_size": batch_size, "budget": budget, "drop_last": drop_last}
    loaders = on_ranks(data, ranks, **options)
    if expected is None:
        with pytest.raises(shardfmt.UsageError, match="Pass drop_last=True"):
            list(loaders[0])
        return
    assert len(loaders[-1]) == len(expected)
    assert list(map(dealt, zip(*loaders, strict=True))) == expected


def test_the_vectors_hold_for_the_text_and_for_the_code(ids):
    lengths = [5, 1, 4, 2, 8, 3, 7, 2, 1]
    rows = re.findall(
        r"^\| (\d) \| (\d+) \| (\d) \| `([\d ,]+)` \|$", (ROOT / "spec/order.md").read_text("utf-8"), re.M
    )
    assert len(rows) == 3
    for *numbers, vector in rows:
        ranks, budget, batch_size = map(int, numbers)
        steps = [list(map(int, step.split())) for step in vector.split(",")]
        assert specified.budget_steps(range(9), lengths.__getitem__, budget, batch_size, ranks, 0, 0) == steps
        data = shardfmt.open(ids)[:9].with_columns({"n": lengths})
        loaders = on_ranks(data, ranks, shuffle=False, bucket_by="n", budget=budget, batch_size=batch_size)
        assert list(map(dealt, zip(*loaders, strict=True))) == steps


def test_padded_batches_are_nearly_full_and_never_over(documents):
    batches = list(loader(documents, batch_size=999, budget=1000, fields=None, pad={"tokens": 0}, threads=2))
    assert max(batch["tokens"].size for batch in batches) <= 1000
    assert sum(batch["tokens"].sum() for batch in batches) == LENGTHS.sum() > 0.9 * 1000 * len(batches)
    assert all(np.array_equal(batch["tokens__length"], LENGTHS[batch["id"]]) for batch in batches)


@pytest.mark.parametrize("kind", ["loader", "sampler"])
def test_len_is_that_of_each_epoch_before_and_during_it(documents, kind):
    options = {"batch_size": 50, "shuffle": True, "bucket_by": "tokens", "budget": 150, "epoch_size": 200}
    each = Loader(documents, **options)
    if kind == "sampler":
        each = DataLoader(ShardDataset(documents), batch_sampler=ShardSampler(documents, **options))
    counts = set()
    for _ in range(5):
        before = len(each)
        assert [len(each) for _ in each] == [before] * before
        counts.add(before)
    assert len(counts) > 1


def test_the_first_batch_reads_the_lengths_of_one_pool_and_len_reads_them_once(documents, monkeypatch):
    read, counts = shardfmt.load.order._FieldLengths.__call__, []
    monkeypatch.setattr(
        "shardfmt.load.order._FieldLengths.__call__",
        lambda self, records, by_duration: counts.append(len(records)) or read(self, records, by_duration),
    )
    options = {"batch_size": 1, "shuffle": True, "bucket_by": "tokens", "budget": 150}
    each = Loader(documents, **options)
    next(iter(each))
    next(iter(ShardSampler(documents, **options)))
    assert counts == [512, 512]
    assert len(each) == len(each) == sum(counts[2:]) == 2500


JOBS = st.fixed_dictionaries(
    {
        "ranks": st.integers(1, 5),
        "batch_size": st.sampled_from([2, 3, 40]),
        "budget": st.sampled_from([300, 777.5, None]),
    }
)


@settings(max_examples=40)
@given(
    st.lists(st.tuples(JOBS, st.integers(0, 30) | st.integers(490, 520)), min_size=1, max_size=3),
    JOBS,
    st.sampled_from([True, "blocks"]),
    st.booleans(),
)
def test_resumes_with_other_ranks_and_budgets_neither_repeat_nor_skip(documents, stops, last, shuffle, is_mixed):
    options = {"shuffle": shuffle, "state": None}
    if is_mixed:
        documents = shardfmt.concat({"a": documents[:1000], "b": documents[1000:]})
        options |= {"weights": {"a": 1, "b": 2}, "epoch_size": 1400}
    expected = np.concatenate(list(loader(documents, **options, bucket_by=None, budget=None, batch_size=999)))
    records = []
    for job, count in [*stops, (last, None)]:
        loaders = on_ranks(documents, job["ranks"], batch_size=job["batch_size"], budget=job["budget"], **options)
        passes = list(map(iter, loaders))
        try:
            steps = list(itertools.islice(zip(*passes, strict=True), count))
        except shardfmt.UsageError:  # Too few records are left to give every rank one.
            assert 0 < len(expected) - len(records) < job["ranks"]
            return
        for batch in itertools.chain.from_iterable(steps):
            assert 1 <= len(batch) <= job["batch_size"]
            assert len(batch) * LENGTHS[batch].max() <= (job["budget"] or np.inf)
            records += batch.tolist()
        if len(records) == len(expected):
            break
        options["state"] = json.loads(json.dumps(loaders[0].state_dict()))
        assert loaders[-1].state_dict() == options["state"]
    assert sorted(records) == sorted(expected)


@pytest.mark.parametrize("ranks", [2, 3, 7])
def test_a_resume_at_a_pools_last_record_goes_on_with_more_ranks(documents, ranks):
    first = loader(documents, batch_size=2, budget=9999, rank=0, world_size=1)
    running = iter(first)
    before = np.concatenate(list(itertools.islice(running, 511)))
    after = list(zip(*on_ranks(documents, ranks, state=first.state_dict()), strict=True))
    assert sorted([*before, *itertools.chain.from_iterable(map(dealt, after))]) == list(range(2500))


def test_after_a_change_of_budget_the_rest_of_the_pool_is_full_and_resumes_exactly(documents):
    first = loader(documents, batch_size=999, budget=300)
    running = iter(first)
    list(itertools.islice(running, 9))
    second = loader(documents, batch_size=999, budget=1000, state=first.state_dict())
    running = iter(second)
    list(itertools.islice(running, 5))
    third = loader(documents, batch_size=999, budget=1000, state=json.loads(json.dumps(second.state_dict())))
    rest = [batch.tolist() for batch in running]
    assert [batch.tolist() for batch in third] == rest
    assert sum(LENGTHS[batch].sum() for batch in rest) > 0.85 * 1000 * len(rest)


def test_a_record_over_the_budget_names_truncate_and_then_costs_what_is_left(documents):
    with pytest.raises(shardfmt.UsageError, match=r'\.shard: record [\d,]+, field "tokens".*truncate={"tokens": 100}'):
        next(iter(loader(documents, budget=100)))
    form = {"truncate": {"tokens": 25}, "pad": {"tokens": 0}}
    batches = list(loader(documents, budget=100, batch_size=99, fields=None, **form))
    assert {batch["tokens"].shape for batch in batches if batch["tokens"].shape[1] == 25} == {(4, 25)}
    dataset = ShardDataset(documents, **form)
    sampler = ShardSampler(dataset, budget=100, batch_size=99, bucket_by="tokens", shuffle=True)
    assert list(sampler) == [batch["id"].tolist() for batch in batches]


def test_audio_is_counted_in_seconds(out):
    seconds = [0.1, 0.1, 0.2, 0.2, 0.1, 0.4, 0.8]
    write(out, {"id": "int64", "audio": "audio"}, [{"id": n, "audio": tone(s, 8000)} for n, s in enumerate(seconds)])
    options = {"bucket_by": "audio", "batch_size": 9, "fields": None, "budget": 0.45, "pad": {"audio": 0}}
    with pytest.raises(shardfmt.UsageError, match=r"record 6.*costs 0.8 seconds.*truncate"):
        list(loader(out, **options))
    for rate in (None, 16_000):
        batches = loader(out, **options, sample_rate=rate, truncate={"audio": (rate or 8000) * 4 // 10})
        assert sorted(sorted(batch["id"].tolist()) for batch in batches) == [[0, 1, 4], [2, 3], [5], [6]]


@pytest.mark.parametrize("short_records", [10, 200])
def test_a_stand_in_for_a_damaged_record_stays_within_the_budget(out, short_records):
    texts = ["hurt", *["four"] * (short_records - 1), *["long" * 10] * 3000]
    write(out, {"text": "bytes"}, [{"text": text.encode()} for text in texts])
    (path,) = shard_paths(out)
    flip(path, path.read_bytes().index(b"hurt"))
    with pytest.warns(UserWarning, match="stands in"):
        batches = list(loader(out, batch_size=50, fields="text", bucket_by="text", budget=40, on_corrupt="replace"))
    assert sum(map(len, batches)) == len(texts)
    assert max(len(batch) * max(map(len, batch)) for batch in batches) == 40


def test_a_damaged_length_is_reported_as_damage(out):
    write(out, {"n": "int64"}, [{"n": 0x0102030405}, *[{"n": 1}] * 3])
    (path,) = shard_paths(out)
    flip(path, path.read_bytes().index(bytes([5, 4, 3, 2, 1])))
    with pytest.raises(shardfmt.CorruptError):
        list(loader(out, bucket_by="n", fields="n"))


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"bucket_by": None}, "bucket_by must be the field"),
        *[({"budget": each}, "budget must be a number above 0") for each in (0, -1, "9", True, np.inf, np.nan)],
        ({"bucket_by": "id", "budget": 99}, "truncate does not change what this field costs"),
    ],
)
def test_a_budget_that_cannot_be_meant_is_refused(documents, options, problem):
    with pytest.raises(shardfmt.UsageError, match=problem):
        list(loader(documents, **options))
