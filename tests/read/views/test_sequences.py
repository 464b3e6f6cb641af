import os
import pickle
import signal
import subprocess
import sys
import tempfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shardfmt
from shardfmt.read.dataset import reader_of
from shardfmt.read.views.sequences import Sequences
from shardfmt.storage import shared
from tests.sampling import specified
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


def chats(path, mask="loss_mask", dtype="int64", **options):
    records = [{mask: [0, 1, 1], "input_ids": [5, 6, 7]}, {mask: [1, 0], "input_ids": [9, 10]}]
    records = [record | {mask: np.array(record[mask], dtype)} for record in records]
    return shardfmt.open(write(path, {mask: f"{dtype}[*]", "input_ids": "uint16[*]"}, records, **options))


@pytest.mark.parametrize("mask", ["loss_mask", "assistant_masks"])
@pytest.mark.parametrize("dtype", ["int64", "uint8", "bool", "float32"])
def test_eos_and_pad_go_into_the_tokens_alone_and_labels_follow_the_mask(out, mask, dtype):
    data = chats(out, mask, dtype)
    rows = data.sequences(8, eos=50256, pad=99, whole=True, labels=True)
    labels = [-100, 6, 7, 50256, -100, -100, -100, -100]
    found = as_lists(rows)
    assert found["input_ids"] == [[5, 6, 7, 50256, 9, 10, 50256, 99]]
    assert found[mask] == [[0, 1, 1, 1, 1, 0, 0, 0]]
    assert found["labels"] == [labels]
    assert next(iter(shardfmt.Loader(rows, batch_size=1, fields="labels"))).tolist() == [labels]
    assert data.sequences(7, fields="input_ids", eos=50256, labels=True)[0]["labels"].tolist() == labels[:7]
    assert data.sequences(7, eos={"input_ids": 2, mask: 1}, labels=True)[0]["labels"].tolist()[-2:] == [-100, 2]


def test_an_end_token_that_starts_a_row_takes_the_mask_of_its_own_document(out):
    write(out, {"tokens": "int32[*]", "loss_mask": "int8[*]"}, [{"tokens": d, "loss_mask": d} for d in ([0, 1], [])])
    assert shardfmt.open(out).sequences(2, eos=9).column("loss_mask").tolist() == [[0, 1], [1, 0]]


@pytest.mark.parametrize("shape", ["*", "6"])
def test_stored_padding_is_not_trained_on(out, shape):
    records = [
        {"input_ids": [5, 6, 7, 2, 0, 0], "attention_mask": [1, 1, 1, 1, 0, 0]},
        {"input_ids": [9, 2, 0, 0, 0, 0], "attention_mask": [1, 1, 0, 0, 0, 0]},
    ]
    data = shardfmt.open(write(out, dict.fromkeys(records[0], f"int32[{shape}]"), records))
    (row,) = data.sequences(12, eos=2, labels=True)
    assert "attention_mask" not in row
    if shape == "*":  # An end token follows the padding, and is masked as that is.
        assert row["labels"].tolist() == [-100, 6, 7, 2, -100, -100, -100, -100, 2, -100, -100, -100]
    else:
        assert row["labels"].tolist() == [-100, 6, 7, 2, -100, -100, 9, 2, -100, -100, -100, -100]


def test_padding_in_stored_labels_is_ignored_by_the_loss(out):
    write(out, {"input_ids": "int32[*]", "labels": "int32[*]"}, [{"input_ids": [5, 6], "labels": [-100, 6]}])
    (row,) = shardfmt.open(out).sequences(4, eos=2, pad=1, whole=True)
    assert (row["input_ids"].tolist(), row["labels"].tolist()) == ([5, 6, 2, 1], [-100, 6, 2, -100])


def test_a_mask_of_another_length_is_refused_even_if_it_is_not_cut(out):
    write(out, {"tokens": "int32[*]", "attention_mask": "int8[*]"}, [{"tokens": [1, 2], "attention_mask": [1]}])
    with pytest.raises(shardfmt.UsageError, match='"attention_mask" has 1'):
        shardfmt.open(out).sequences(2, labels=True)


def test_eos_comes_from_the_metadata_of_the_tokens_unless_it_is_given(tmp_path):
    data = chats(tmp_path / "a", metadata={"eos": 3})
    texts = shardfmt.pack({"text": ["a", "b"]}, tmp_path / "texts")
    for view in (data, data[:], shardfmt.concat([data, data]), texts.with_columns(data)):
        assert view.sequences(5)[0]["input_ids"].tolist() == [5, 6, 7, 3, 9]
    assert data.sequences(5, eos=None)[0]["input_ids"].tolist() == [5, 6, 7, 9, 10]
    assert data.sequences(5, fields="loss_mask")[0]["loss_mask"].tolist() == [0, 1, 1, 1, 0]
    mixed_ends = shardfmt.concat([data, chats(tmp_path / "b", metadata={"eos": 4})])
    with pytest.raises(shardfmt.UsageError, match=r"end token is 3 in .* and 4 in .*eos="):
        mixed_ends.sequences(5)
    assert mixed_ends.sequences(5, eos=8)[0]["input_ids"].tolist() == [5, 6, 7, 8, 9]


def test_concat_compares_tokenizers_by_their_hashes(tmp_path):
    def packed(name, digest):
        return chats(tmp_path / f"{name}-{digest}", metadata={"tokenizer": name, "tokenizer_hash": digest})

    first, renamed, changed = packed("gpt2", "aa"), packed("local.json", "aa"), packed("gpt2", "bb")
    assert len(shardfmt.concat([first, renamed])) == 4
    texts = shardfmt.pack({"text": ["a", "b"]}, tmp_path / "texts")
    for view in (lambda part: part, lambda part: part.sequences(2), texts.with_columns):
        with pytest.raises(shardfmt.SchemaError, match=r'different tokenizers.*"aa".*"bb"'):
            shardfmt.concat([view(first), view(changed)])


RELEASED_FINGERPRINTS = [
    ({}, "9f9049fca6c8a6c6"),
    ({"eos": None}, "acc1a594efe96e59"),
    ({"fields": "input_ids", "labels": True}, "f4b10b64ce6ce26e"),
    ({"whole": True, "pad": 7, "labels": True}, "f721adf870a8fbb1"),
    ({"whole": True, "eos": {"input_ids": 2, "loss_mask": 1}, "pad": {"input_ids": 7}}, "29dde8ce77f51bb6"),
]


@pytest.mark.parametrize(("options", "fingerprint"), RELEASED_FINGERPRINTS)
def test_the_fingerprint_in_a_resume_state_is_that_of_release_0_2(out, options, fingerprint):
    data = chats(out, metadata={"eos": 3})
    reader_of(data).view.fingerprint = "fixed"
    assert reader_of(data.sequences(4, **options)).view.fingerprint == fingerprint


@pytest.mark.skipif(sys.platform != "linux", reason="other systems delete the file at the next run")
def test_a_process_that_is_terminated_leaves_no_plan_behind(out, tmp_path):
    stored(out, [[1]] * 3000)
    code = (
        "import os, pickle, shardfmt, signal, sys; data = shardfmt.open(sys.argv[1]);"
        "views = data.sequences(2), data.split([0.5, 0.5]); assert len(pickle.dumps(views)) < 9000;"
        "os.kill(os.getpid(), signal.SIGTERM)"
    )
    (folder := tmp_path / "temporary").mkdir()
    done = subprocess.run([sys.executable, "-c", code, out], env=os.environ | {"TMPDIR": str(folder)}, timeout=120)
    assert (done.returncode, list(folder.iterdir())) == (-signal.SIGTERM, [])


def test_another_process_maps_the_plan(out):
    rows = stored(out, [[1]] * 3000).sequences(2)
    code = (
        "import pickle, sys; from shardfmt.read.views.sequences import Sequences; del Sequences._lengths;"
        "print(len(pickle.loads(bytes.fromhex(sys.argv[1]))))"
    )
    assert python(code, pickle.dumps(rows).hex()) == "1500\n"


def test_where_a_plan_needs_a_name_those_of_ended_processes_are_deleted(tmp_path, monkeypatch):
    monkeypatch.setattr(shared, "_nameless_file", lambda: None)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    ended = python("import os; print(os.getpid())").strip()
    (tmp_path / f"shardfmt-plan-{ended}-x").touch()
    plans = [shared.Shared(np.arange(1000)) for _ in range(2)]
    assert [plan.array[-1] for plan in pickle.loads(pickle.dumps(plans))] == [999, 999]
    assert [path.name.split("-")[2] for path in tmp_path.iterdir()] == [str(os.getpid())] * 2
