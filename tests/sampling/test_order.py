import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

from shardfmt.sampling.keys import derive_key
from shardfmt.sampling.lanes import BlockShuffle
from shardfmt.sampling.shuffle import Permutation
from shardfmt.sampling.split import split_points
from tests.sampling.specified import key, permute, point
from tests.support import ROOT

SPEC = (ROOT / "spec" / "order.md").read_text("utf-8")
VECTORS = re.findall(r"^\| (\d+) \| (\d+) \| (\d+) \| `(\w{16})` \| (\d+) \| ([\d ]+) \|$", SPEC, re.MULTILINE)


def test_the_vectors_in_the_spec_hold_for_its_text_and_for_the_code():
    assert len(VECTORS) == 8
    for size, seed, epoch, key_hex, first, records in VECTORS:
        expected = list(map(int, records.split()))
        positions = np.arange(len(expected)) + int(first)
        assert derive_key("shuffle", int(seed), int(epoch)) == key("shuffle", int(seed), int(epoch)) == int(key_hex, 16)
        assert Permutation(int(size), int(key_hex, 16))(positions).tolist() == expected
        assert [permute(int(size), int(key_hex, 16), p) for p in positions.tolist()] == expected


@given(st.integers(1, 2**62), st.integers(0, 2**64 - 1), st.data())
def test_the_fast_permutation_is_the_plain_one(size, key, data):
    positions = data.draw(st.lists(st.integers(0, size - 1), max_size=4))
    assert Permutation(size, key)(np.array(positions, np.int64)).tolist() == [permute(size, key, p) for p in positions]


@given(st.integers(0, 5000), st.integers(0, 2**64 - 1))
def test_every_record_comes_exactly_once(size, key):
    assert sorted(Permutation(size, key)(np.arange(size))) == list(range(size))


@pytest.mark.parametrize("size", [3, 10, 33])
def test_every_pair_of_records_is_as_likely_to_come_first(size):
    counts = np.zeros((size, size))
    for epoch in range(3000):
        counts[tuple(Permutation(size, derive_key("shuffle", 0, epoch))(np.arange(2)))] += 1
    assert chisquare(counts[~np.eye(size, dtype=bool)]).pvalue > 0.001


def by_blocks(sizes, k):
    row = []
    for i in range(len(sizes)):
        b = permute(len(sizes), k, i)
        row += [sum(sizes[:b]) + permute(sizes[b], key("block", k, b), j) for j in range(sizes[b])]
    lanes = np.array_split(row, 8)
    return [lanes[p % 8][p // 8] for p in range(len(row))]


@given(st.lists(st.integers(1, 9), max_size=6), st.integers(0, 2**64 - 1))
def test_the_shuffle_by_blocks_is_the_specified_one(sizes, k):
    assert BlockShuffle(np.array(sizes, np.int64), k)(np.arange(sum(sizes))).tolist() == by_blocks(sizes, k)


@given(st.integers(0, 2**40), st.integers(0, 2**64 - 1))
def test_a_split_point_is_the_specified_one(i, k):
    assert split_points(np.array([i - i % 64]), np.array([i % 64 + 1]), np.array([k], np.uint64))[-1] == point(k, i)


def test_the_vectors_for_blocks_and_splits_hold():
    blocks, part = (list(map(int, found.split())) for found in re.findall(r": `([\d ]+)`\.", SPEC)[:2])
    assert blocks == by_blocks([5, 7, 3, 4], key("blocks", 0, 0))
    assert part == [i for i in range(20) if point(key("split", 0, 0), i) >= 0.75 * 2**53]
