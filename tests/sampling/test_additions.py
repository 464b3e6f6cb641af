"""Mixtures, buckets, splits by key and sequences are what spec/order.md says."""

import re

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import shardfmt
from shardfmt.read.dataset import reader_of
from shardfmt.sampling.mix import TurnPattern
from shardfmt.sampling.shuffle import Permutations
from tests.sampling import specified
from tests.support import ROOT, write

SEEDS = st.integers(0, 2**64 - 1)
WEIGHTS = st.lists(st.floats(1e-12, 1e3), min_size=1, max_size=9)


def order(data, **options):
    return np.concatenate(list(shardfmt.Loader(data, fields="id", **{"batch_size": 64} | options))).tolist()


@given(
    st.lists(st.tuples(st.integers(1, 2**62) | st.integers(1, 300), SEEDS), min_size=1, max_size=4), st.integers(1, 99)
)
def test_many_permutations_at_once_are_the_single_ones(pairs, count):
    sizes, keys = zip(*pairs, strict=True)
    which = np.arange(count) % len(pairs)
    positions = np.array([(7919 * i) % sizes[w] for i, w in enumerate(which)])
    found = Permutations(np.array(sizes), np.array(keys, np.uint64))(which, positions)
    assert found.tolist() == [specified.permute(*pairs[w], p) for w, p in zip(which, positions.tolist(), strict=True)]


@given(WEIGHTS, st.integers(0, 2**50))
def test_quotas_are_the_specified_ones_and_nearly_exact_in_every_run(weights, run):
    before, after = TurnPattern(weights, 0)._quotas(np.array([run, run + 1]))
    assert before.tolist() == specified.quotas(weights, run)
    assert np.abs(after - before - 1024 * np.divide(weights, sum(weights))).max() < 4


@settings(max_examples=40)
@given(st.data(), SEEDS, st.sampled_from([False, True, "blocks"]), st.integers(1, 5), st.integers(0, 2**40))
def test_a_mixture_is_the_specified_one(ids, data, seed, shuffle, lanes, epoch):
    cuts = sorted(data.draw(st.sets(st.integers(1, 102), max_size=3)))
    parts = {"bé!a"[i]: shardfmt.open(ids)[a:b] for i, (a, b) in enumerate(zip([0, *cuts], [*cuts, 103], strict=True))}
    weights = {name: data.draw(st.floats(0.01, 1)) for name in parts}
    blocks = {name: [n for n in reader_of(part).view.blocks().tolist() if n] for name, part in parts.items()}
    options = {"lanes": lanes} if shuffle == "blocks" else {}
    found = order(
        shardfmt.concat(parts), weights=weights, seed=seed, shuffle=shuffle, epoch=epoch, epoch_size=60, **options
    )
    draws = (specified.draw(blocks, weights, seed, shuffle, options.get("lanes", 1), 60 * epoch + p) for p in range(60))
    assert found == [parts[name][number]["id"] for name, number in draws]


@settings(max_examples=40)
@given(SEEDS, st.sampled_from([False, True, "blocks"]), st.integers(1, 12))
def test_buckets_are_the_specified_ones(ids, seed, shuffle, step):
    data = shardfmt.open(ids).with_columns({"length": np.arange(103) * 37 % 11})
    beneath, key = order(data, seed=seed, shuffle=shuffle), specified.key("buckets", seed, 0, 0)
    expected = specified.pool(beneath, lambda record: record * 37 % 11, step, 8 if shuffle == "blocks" else 1, key)
    assert order(data, seed=seed, shuffle=shuffle, bucket_by="length", batch_size=step) == expected


def test_the_vectors_hold_for_the_text_and_for_the_code(ids, out):
    vectors = re.findall(r"^\| [^|]+ \| `([\d ,]+)` \|$", (ROOT / "spec/order.md").read_text("utf-8"), re.MULTILINE)
    data, weights, blocks = shardfmt.open(ids), {"a": 3, "b": 1}, {"a": [2, 3], "b": [3]}
    text = [[i for i in range(20) if specified.key_point(b"%d" % i, 0) >= 0.75 * 2**53]]
    code = [data[:20].split([0.75, 0.25], key="id")[1].column("id").tolist()]
    mixed = shardfmt.concat({"a": shardfmt.concat([data[:2], data[2:5]]), "b": data[5:8]})
    for shuffle, options in ((False, {}), (True, {}), ("blocks", {"lanes": 2})):
        draws = (specified.draw(blocks, weights, 0, shuffle, options.get("lanes", 1), d) for d in range(16))
        text.append([number + 5 * (name == "b") for name, number in draws])
        code.append(order(mixed, weights=weights, shuffle=shuffle, epoch_size=16, **options))
    draws = (specified.draw(blocks, weights, 5, True, 1, d) for d in range(10**6, 10**6 + 8))
    text.append([number + 5 * (name == "b") for name, number in draws])
    code.append(mixed.mix(10**7, weights, seed=5)[10**6 :][:8].column("id").tolist())
    lengths = [5, 1, 4, 2, 8, 3, 7]
    text.append(specified.pool(range(7), lengths.__getitem__, 2, 1, specified.key("buckets", 0, 0, 0)))
    code.append(order(data[:7].with_columns({"n": lengths}), bucket_by="n", batch_size=2))
    documents = [[1] * n for n in (3, 11, 5, 2, 4)]
    segments = ([n for n, part in enumerate(row, 1) for _ in part] for row in specified.rows(documents, 8, whole=True))
    text.append([n for row in segments for n in row + [0] * (8 - len(row))])
    stored = shardfmt.open(write(out, {"tokens": "int32[*]"}, ({"tokens": d} for d in documents)))
    code.append(stored.sequences(8, whole=True).column("segment_ids").ravel().tolist())
    assert text == code
    assert text == [list(map(int, re.findall(r"\d+", vector))) for vector in vectors]
