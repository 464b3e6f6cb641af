"""What becomes of a document that is longer than a row, and how the view says so."""

import pickle

import pytest

import shardfmt
from shardfmt.read.dataset import reader_of

DOCUMENTS = [
    {"input_ids": [1, 2], "loss_mask": [0, 1]},
    {"input_ids": [3, 4, 5, 6, 7, 8], "loss_mask": [0, 0, 0, 1, 1, 1]},
    {"input_ids": [9, 10, 11, 12, 13], "loss_mask": [1, 0, 0, 0, 1]},
    {"input_ids": [14, 15, 16, 17], "loss_mask": [0, 0, 0, 1]},
]


@pytest.fixture
def data(out):
    return shardfmt.pack(DOCUMENTS, out, types={"*": "int32[*]"})


def tokens(rows):
    return rows.column("input_ids").tolist()


@pytest.mark.parametrize("labels", [False, True])
def test_with_a_loss_mask_a_long_document_keeps_its_start_unless_nothing_is_learned_there(data, caplog, labels):
    rows = data.sequences(4, whole=True, labels=labels)
    assert tokens(rows) == [[3, 4, 5, 6], [14, 15, 16, 17], [1, 2, 0, 0]]
    assert not labels or (rows.column("labels") != -100).any(axis=1).all()
    assert "2 of 4 documents are longer than a row of 4 tokens: 1 were truncated, and 1 were dropped" in caplog.text
    caplog.clear()
    assert "(1 truncated, 1 dropped)" in repr(pickle.loads(pickle.dumps(rows)))
    assert not caplog.text


def test_the_other_choices(data, caplog):
    bare = shardfmt.open(data, fields="input_ids")
    split = [[3, 4, 5, 6], [9, 10, 11, 12], [14, 15, 16, 17], [1, 2, 7, 8], [13, 0, 0, 0]]
    assert tokens(data.sequences(4, whole=True, overflow="split")) == tokens(bare.sequences(4, whole=True)) == split
    assert not caplog.text
    assert tokens(bare.sequences(4, whole=True, overflow="truncate")) == [*split[:3], [1, 2, 0, 0]]
    dropped = data.sequences(4, whole=True, overflow="drop")
    assert tokens(dropped) == [[14, 15, 16, 17], [1, 2, 0, 0]]
    assert "(2 dropped)" in repr(dropped)


def test_a_truncated_document_gets_no_end_token(data):
    assert tokens(data.sequences(4, whole=True, eos=99)) == [[3, 4, 5, 6], [14, 15, 16, 17], [1, 2, 99, 0]]


def test_a_state_is_refused_only_if_overflow_has_changed_the_rows(data):
    def fingerprints(length):
        views = [data.sequences(length, whole=True, overflow=each) for each in ("split", "truncate", "drop")]
        return {reader_of(view).view.fingerprint for view in views}

    assert (len(fingerprints(6)), len(fingerprints(4))) == (1, 3)


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"length": 4, "overflow": "drop"}, "needs whole=True"),
        ({"length": 4, "whole": True, "overflow": "cut"}, 'overflow is "split"'),
        ({"length": 1, "whole": True}, "leaves no row. Pass a greater length"),
    ],
)
def test_what_cannot_be_meant_is_refused(data, options, problem):
    with pytest.raises(shardfmt.UsageError, match=problem):
        data.sequences(**options)
