import pickle
import tempfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shardfmt
from shardfmt.read.dataset import reader_of
from shardfmt.read.views.sequences import Sequences
from tests.order import specified
from tests.support import bits, flip, python, shard_paths, write


def stored(path, documents, **options):
    return shardfmt.open(write(path, {"tokens": "uint16[*]"}, ({"tokens": d} for d in documents), **options))


def columns(rows, length, pad=0):
    def fill(values, value):
        return [[x for part in row for x in part] + [value] * (length - sum(map(len, row))) for row in values]

    return {
        "tokens": fill(rows, pad),
        "position_ids": fill([[range(len(part)) for part in row] for row in rows], 0),
        "segment_ids": fill([[[n] * len(part) for n, part in enumerate(row, 1)] for row in rows], 0),
    }


def as_lists(data):
    batch = data.take(np.arange(len(data)))
    assert bits(list(data)) == bits([{name: values[i] for name, values in batch.items()} for i in range(len(data))])
    assert reader_of(data).view.blocks().sum() == len(data)
    return {name: values.tolist() for name, values in batch.items()}


@settings(max_examples=60)
@given(
    st.lists(st.lists(st.integers(1, 4), max_size=20), max_size=12),
    st.integers(1, 9),
    st.sampled_from([None, 4]),
    st.booleans(),
)
def test_rows_are_the_specified_ones(documents, length, eos, whole):
    with tempfile.TemporaryDirectory() as folder:
        rows = stored(folder + "/d", documents, shard_size=700).sequences(length, eos=eos, whole=whole, pad=9)
        assert as_lists(rows) == columns(specified.rows(documents, length, eos, whole), length, 9)


@pytest.mark.parametrize("length", [3, 4, 8, 11])
@pytest.mark.parametrize("eos", [None, 0])
def test_over_blocks_nothing_is_appended_and_only_eos_ends_a_document(out, length, eos):
    tokens = np.arange(1, 41) % 7
    rows = shardfmt.pack({"tokens": tokens.reshape(10, 4)}, out).sequences(length, eos=eos)
    documents = [part.tolist() for part in np.split(tokens, [] if eos is None else np.flatnonzero(tokens == 0) + 1)]
    assert as_lists(rows) == columns(specified.rows(documents, length), length)


def test_best_fit_wastes_under_two_percent_and_cuts_no_document_that_fits(out):
    lengths = np.random.default_rng(0).lognormal(5, 0.8, 9000).astype(int).clip(1, 2048)
    documents = [np.full(n, i, np.uint16) for i, n in enumerate(lengths)]
    data = shardfmt.pack({"tokens": documents}, out, types={"tokens": "uint16[*]"})
    batch = (rows := data.sequences(2048, whole=True)).take(np.arange(len(rows)))
    is_token = batch["segment_ids"] > 0
    assert is_token.mean() > 0.98
    assert np.bincount(batch["tokens"][is_token]).tolist() == lengths.tolist()
    assert (is_token & (batch["position_ids"] == 0)).sum() == 9000


def test_labels_are_what_transformers_expects(out):
    records = [
        {"input_ids": d, "attention_mask": [1] * len(d), "labels": [-100, -100, *d[2:]], "name": "x"}
        for d in ([5, 6, 7], [8, 9])
    ]
    data = shardfmt.open(
        write(out, dict.fromkeys(["input_ids", "attention_mask", "labels"], "int16[*]") | {"name": "str"}, records)
    )
    (row,) = data.sequences(8, eos=2, whole=True, labels=True)
    assert bits(row) == bits(
        {
            "input_ids": np.array([5, 6, 7, 2, 8, 9, 2, 0]),
            "labels": np.array([-100, -100, 7, 2, -100, -100, 2, -100]),
            "position_ids": np.array([0, 1, 2, 3, 0, 1, 2, 0]),
            "segment_ids": np.array([1, 1, 1, 1, 2, 2, 2, 0]),
        }
    )
    assert data.sequences(5, fields="input_ids", labels=True)[0]["labels"].tolist() == [-100, 6, 7, -100, 9]
    assert data.sequences(7, eos={"input_ids": 2, "attention_mask": 1, "labels": -100})[0]["labels"].tolist()[2:4] == [
        7,
        -100,
    ]


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"fields": ["tokens", "half"]}, "one length within a record"),
        ({"fields": "text"}, "1-D arrays"),
        ({"fields": "tokens", "eos": 2**40}, 'fits field "tokens"'),
        ({"fields": "tokens", "eos": {"other": 1}}, 'names "other"'),
        ({"fields": "half", "whole": True}, "needs documents"),
        ({"fields": "half", "labels": True}, "whole numbers"),
        ({"fields": "tokens", "whole": "yes"}, "True or False"),
    ],
)
def test_a_bad_argument_is_refused(mixed, options, says):
    with pytest.raises(shardfmt.UsageError, match=says):
        shardfmt.open(mixed).sequences(4, **options)


def test_fields_of_different_lengths_are_refused_with_the_record(out):
    write(out, {"a": "int32[*]", "b": "int32[*]"}, [{"a": [1], "b": [1]}, {"a": [1, 2], "b": [1]}])
    with pytest.raises(shardfmt.UsageError, match='record 1, "a" has 2 values but "b" has 1'):
        shardfmt.open(out).sequences(2)


def test_a_damaged_document_fails_its_rows(out):
    stored(out, [[1] * 100])
    flip(shard_paths(out)[0], 100)
    with pytest.raises(shardfmt.CorruptError, match='record 0, field "tokens"'):
        shardfmt.open(out).sequences(4, eos=0)[0]


@pytest.mark.parametrize("whole", [False, True])
def test_a_worker_does_not_plan_again_unless_the_plan_is_gone(out, whole, monkeypatch):
    rows = stored(out, [[i % 50 + 1] * (i % 9) for i in range(3000)]).sequences(16, eos=0, whole=whole)
    assert len(pickled := pickle.dumps(rows)) < 4000
    with monkeypatch.context() as patch:
        patch.delattr(Sequences, "_lengths")
        assert bits(pickle.loads(pickled)[77]) == bits(expected := rows[77])
    del rows
    code = "import pickle, sys; print(pickle.loads(bytes.fromhex(sys.argv[1]))[77]['tokens'].tolist())"
    assert python(code, pickled.hex()) == f"{expected['tokens'].tolist()}\n"
