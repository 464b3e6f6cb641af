import itertools
import json
from collections import Counter

import numpy as np
import pytest

import shardfmt
from shardfmt import Loader
from tests.media.scenes import tone
from tests.support import flip, shard_paths, write

LENGTHS = np.random.default_rng(0).lognormal(3, 0.8, 6000).astype(int)


@pytest.fixture(scope="module")
def documents(tmp_path_factory):
    columns = {
        "id": np.arange(6000),
        "tokens": [np.ones(n, np.int32) for n in LENGTHS],
        "text": ["é" * n for n in LENGTHS],
    }
    return shardfmt.pack(
        columns, tmp_path_factory.mktemp("buckets") / "d", types={"tokens": "int32[*]"}, shard_size="64KiB"
    )


def loader(data, **options):
    return Loader(data, **{"batch_size": 4, "fields": "id", "shuffle": True, "bucket_by": "tokens"} | options)


def padding(steps):
    return 1 - sum(LENGTHS[step].sum() for step in steps) / sum(LENGTHS[step].max() * len(step) for step in steps)


def together(ranks, count=None):
    return [np.concatenate(step) for step in itertools.islice(zip(*ranks, strict=True), count)]


@pytest.mark.parametrize(("shuffle", "most"), [(False, 0.05), (True, 0.05), ("blocks", 0.2)])
@pytest.mark.parametrize("field", ["tokens", "text"])
def test_all_ranks_of_a_step_get_similar_lengths_and_steps_come_shuffled(documents, field, shuffle, most):
    steps = together([loader(documents, bucket_by=field, shuffle=shuffle, rank=r, world_size=4) for r in range(4)])
    assert sorted(np.concatenate(steps)) == list(range(6000))
    assert padding(steps) < most
    assert abs(np.corrcoef(range(256), [LENGTHS[step].mean() for step in steps[:256]])[0, 1]) < 0.2


def test_drop_last_leaves_out_the_same_records_as_without_buckets(documents):
    kept = [
        set(np.concatenate(list(loader(documents, batch_size=64, drop_last=True, bucket_by=b))))
        for b in ("tokens", None)
    ]
    assert kept[0] == kept[1]


def test_a_resume_with_other_steps_finishes_the_pool_and_then_has_sorted_steps_again(documents):
    first = loader(documents)
    before, unbroken = together([first], 100), np.concatenate(list(loader(documents)))
    state = json.loads(json.dumps(first.state_dict()))
    assert (
        np.concatenate(list(loader(documents, state=state, batch_size=7)))[:1648].tolist()
        == unbroken[400:2048].tolist()
    )
    after = together([loader(documents, state=state, batch_size=5, rank=r, world_size=2) for r in range(2)])
    assert sorted(np.concatenate(before + after)) == list(range(6000))
    assert padding(after[165:]) < 0.05


@pytest.mark.filterwarnings("ignore:Resuming with changes")
def test_new_weights_apply_from_the_next_pool_even_after_a_second_resume(documents):
    data = shardfmt.concat({"a": documents[:3000], "b": documents[3000:]})
    each = loader(data, weights={"a": 3, "b": 1})
    records = np.concatenate(together([each], 10)).tolist()
    for count in (10, 492, 200):
        each = loader(data, weights={"a": 0, "b": 1}, state=json.loads(json.dumps(each.state_dict())))
        records += np.concatenate(together([each], count)).tolist()
    assert len(set(records)) == 2848
    assert [Counter(i // 3000 for i in some) for some in (records[:2048], records[2048:])] == [
        {0: 1536, 1: 512},
        {1: 800},
    ]


def test_a_group_of_the_open_pool_cannot_leave_the_data(documents):
    each = loader(shardfmt.concat({"a": documents[:9], "b": documents[9:]}), mix_by="__source__")
    together([each], 2)
    with pytest.raises(shardfmt.UsageError, match=r'records of "a"\. To remove a group, keep it'):
        loader(shardfmt.concat({"b": documents[9:]}), mix_by="__source__", state=each.state_dict())


def test_sorting_reads_no_value_and_survives_a_missing_one(out):
    values = [np.ones(3, np.int32), None, np.ones(9, np.int32), np.ones(1, np.int32)]
    shardfmt.pack({"id": np.arange(4), "tokens": values}, out, types={"tokens": "int32[*]?"})
    flip(shard_paths(out)[0], 70)
    assert sorted(batch.tolist() for batch in loader(out, batch_size=2)) == [[0, 2], [1, 3]]


@pytest.mark.parametrize("stored_as", ["audio?", "bytes?"])
def test_audio_is_sorted_by_duration_whatever_its_rate_and_encoding(out, stored_as):
    files = [
        None,
        b"junk",
        tone(0.2, 48_000, subtype="FLOAT", channels=2),
        tone(0.3, 8000, "OGG"),
        tone(0.4, 44_100),
        tone(0.5, 8000, "MP3"),
        tone(0.6, 8000, "FLAC"),
        tone(0.7, 48_000),
    ]
    records = [{"id": n, "audio": files[n]} for n in (7, 2, 5, 0, 3, 6, 1, 4)]
    write(out, {"id": "int64", "audio": stored_as}, records, compress=True)
    data = shardfmt.open(out, types={"audio": "audio"})
    batches = loader(data, batch_size=2, bucket_by="audio")
    assert sorted(sorted(batch.tolist()) for batch in batches) == [[0, 1], [2, 3], [4, 5], [6, 7]]


def test_a_pool_of_audio_that_release_0_2_opened_is_finished_in_its_order_by_size(out):
    files = [tone(0.01 * (9 + n % 7), (8000, 48_000)[n % 2]) for n in range(40)]
    write(out, {"id": "int64", "audio": "audio"}, [{"id": n, "audio": data} for n, data in enumerate(files)])
    plain = write(out.with_name("plain"), {"id": "int64", "audio": "bytes"}, shardfmt.open(out))
    for sorted_as in (out, plain):
        expected = [batch.tolist() for batch in loader(sorted_as, bucket_by="audio")]
        first = loader(out, bucket_by="audio")
        together([first], 3)
        state = json.loads(json.dumps(first.state_dict()))
        if sorted_as == plain:
            del state["pool"]["by_duration"]
        assert [batch.tolist() for batch in loader(out, bucket_by="audio", state=state)] == expected[3:]
