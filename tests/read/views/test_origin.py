"""`origin` leads from a record of any view to the stored records that it shows."""

import numpy as np
import pytest

import shardfmt


@pytest.fixture
def parts(tmp_path, monkeypatch):
    """Every token of a record is its `id`."""
    monkeypatch.chdir(tmp_path)

    def part(name, ids):
        columns = {"id": np.array(ids), "input_ids": [np.full(1 + each % 5, each) for each in ids]}
        return shardfmt.pack(columns, name, shard_size=900)

    return {"a": part("a", range(1, 30)), "b": part("b", range(100, 120))}


def ids_behind(view, index):
    return [int(shardfmt.open(path)[number]["id"]) for path, number in view.origin(index)]


VIEWS = {
    "concat": lambda data: data,
    "slice": lambda data: data[::-3],
    "filter": lambda data: data.filter(data.column("id") % 2 == 0),
    "split": lambda data: data.split([0.5, 0.5])[1],
    "mix": lambda data: data.mix(60, {"a": 1, "b": 2}),
    "columns": lambda data: data.with_columns({"n": np.arange(len(data))}).select([40, 3, 3]),
}


@pytest.mark.parametrize("kind", VIEWS)
def test_a_record_and_each_document_of_a_row_lead_to_their_stored_records(parts, kind):
    view = VIEWS[kind](shardfmt.concat(parts))
    assert [ids_behind(view, index) for index in range(len(view))] == view.column("id")[:, None].tolist()
    for whole in (False, True):
        rows = view.sequences(7, whole=whole, labels=True)
        for batch in shardfmt.Loader(rows, batch_size=1, shuffle=True, index=True):
            begins = (batch["position_ids"][0] == 0) & (batch["segment_ids"][0] > 0)
            assert ids_behind(rows, batch["__index__"][0]) == batch["input_ids"][0][begins].tolist()


def test_a_window_has_one_for_each_step(parts):
    assert shardfmt.concat(parts).windows(3).origin(-1) == [("b", 17), ("b", 18), ("b", 19)]


def test_columns_from_another_data_set_come_after_the_records_that_they_were_added_to(parts):
    made = shardfmt.pack(parts["a"], "made", transform=lambda batch: {"tokens": batch["input_ids"]})
    both = parts["a"].with_columns(made)
    assert both.origin(2) == [("a", 2), ("made", 2)]
    assert both.sequences(2, fields="tokens").origin(0) == [("a", 0), ("made", 0)]


def test_the_path_still_leads_there_from_another_folder(parts, monkeypatch):
    monkeypatch.chdir("b")
    assert ids_behind(parts["a"], 4) == [5]


def test_only_the_number_of_a_record_is_taken(parts):
    with pytest.raises(shardfmt.RangeError, match="no record 29"):
        parts["a"].origin(29)
    with pytest.raises(shardfmt.UsageError, match="the number of one record"):
        parts["a"].origin([1, 2])
