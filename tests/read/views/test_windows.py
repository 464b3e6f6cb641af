import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import shardfmt
from shardfmt.read.dataset import reader_of


@given(st.integers(1, 9), st.integers(1, 9), st.sets(st.integers(1, 102)), st.booleans())
def test_windows_are_the_runs_that_cross_no_change(ids, size, stride, cuts, as_text):
    sensor = np.isin(np.arange(103), list(cuts)).cumsum() % 3
    data = shardfmt.open(ids).with_columns({"sensor": list(map(str, sensor)) if as_text else sensor})
    runs = np.split(np.arange(103), sorted(cuts))
    if sum(len(run) for run in runs if len(run) >= size) <= 10:
        with pytest.raises(shardfmt.UsageError, match="interleaved"):
            data.windows(size, stride=stride, within="sensor")
        return
    windows = pickle.loads(pickle.dumps(data.windows(size, stride=stride, within="sensor")))
    expected = [run[at : at + size].tolist() for run in runs for at in range(0, len(run) - size + 1, stride)]
    assert windows.column("id").tolist() == [record["id"].tolist() for record in windows] == expected
    assert (str(windows.schema["x"]), str(windows.schema["sensor"])) == (
        f"float32[{size},2]",
        "str" if as_text else f"int64[{size}]",
    )
    shard_of = np.repeat(*zip(*enumerate(reader_of(data).view.blocks()), strict=True))
    homes = np.bincount(shard_of[[window[0] for window in expected]], minlength=shard_of[-1] + 1)
    assert [n for n in reader_of(windows).view.blocks() if n] == [n for n in homes if n]


def test_missing_values_are_flagged_and_other_fields_are_left_out(mixed):
    windows = shardfmt.open(mixed).windows(4)
    assert list(windows.schema) == ["id", "pixels", "score", "score__present", "kind", "when", "half"]
    batch = next(iter(shardfmt.Loader(windows, batch_size=2, fields=["score", "score__present"])))
    assert batch["score__present"].tolist() == (~np.isnan(batch["score"])).tolist() == [[0, 1, 1, 0], [1, 1, 0, 1]]


@pytest.mark.parametrize("arguments", [{"size": 0}, {"size": 2, "stride": 0}, {"size": 2, "within": "pixels"}])
def test_a_bad_argument_is_refused(mixed, arguments):
    with pytest.raises(shardfmt.UsageError):
        shardfmt.open(mixed).windows(**arguments)


def listed(windows):
    return windows.column("id").tolist()


@given(st.data())
def test_no_window_crosses_a_gap_under_any_stack_of_views(ids, data):
    view = shardfmt.open(ids)
    records = [(number, 0) for number in range(103)]  # The id, and a mark that is the same within a run.
    for depth, kind in enumerate(data.draw(st.lists(st.sampled_from("fscwp"), max_size=4))):
        if kind == "f":
            dropped = data.draw(st.sets(st.integers(0, len(view)), max_size=5))
            keep = np.array([row not in dropped for row in range(len(view))], bool)
            view = view.filter(keep)
            records = [(records[row][0], (records[row][1], (~keep[:row]).sum())) for row in np.flatnonzero(keep)]
        elif kind == "s":
            cut = data.draw(st.slices(len(view) + 2))
            view, records = view[cut], records[cut]
        elif kind == "c":
            view = shardfmt.concat([view, ids])
            records += [(number, f"part {depth}") for number in range(103)]
        elif kind == "w":
            view = view.with_columns({"id": view.column("id")})
        else:
            view = pickle.loads(pickle.dumps(view))
    runs = [records[start : start + 3] for start in range(len(records) - 2)]
    expected = [[number for number, _ in run] for run in runs if len({mark for _, mark in run}) == 1]
    if expected or len(records) < 3:
        assert listed(view.windows(3)) == expected
    else:
        with pytest.raises(shardfmt.UsageError, match="no window of 3"):
            view.windows(3)


def test_no_window_crosses_the_gap_of_a_split_and_none_at_all_is_refused(ids):
    train, validation = shardfmt.open(ids).split([0.9, 0.1])
    kept = set(train.column("id").tolist())
    assert listed(train.windows(3)) == [[n, n + 1, n + 2] for n in sorted(kept) if {n + 1, n + 2} <= kept]
    with pytest.raises(shardfmt.UsageError, match="Make the windows first"):
        validation.windows(5)


def test_a_select_says_which_records_follow_each_other(ids):
    both = shardfmt.concat([shardfmt.open(ids)[:2], shardfmt.open(ids)[5:7]])
    assert listed(both.select(range(4)).windows(3)) == [[0, 1, 5], [1, 5, 6]]


@pytest.mark.parametrize("as_text", [False, True])
def test_interleaved_series_are_refused_and_the_advice_gives_their_windows(ids, as_text):
    sensor = np.arange(103) % 3
    data = shardfmt.open(ids).with_columns({"sensor": list(map(str, sensor)) if as_text else sensor})
    with pytest.raises(shardfmt.UsageError, match=r'field "sensor" are interleaved.*ds\.select\(np\.argsort'):
        data.windows(4, within="sensor")
    windows = data.select(np.argsort(data.column("sensor"), kind="stable")).windows(4, within="sensor")
    assert sorted(listed(windows)) == [[n, n + 3, n + 6, n + 9] for n in range(94)]


def test_series_that_are_all_too_short_are_refused(ids):
    data = shardfmt.open(ids).with_columns({"sensor": np.arange(103) // 5})
    with pytest.raises(shardfmt.UsageError, match='one value of "sensor" has 5'):
        data.windows(6, within="sensor")


def test_a_field_that_was_asked_for_by_name_is_never_dropped(mixed):
    chosen = shardfmt.open(mixed, fields=["id", "text"])
    again = shardfmt.open(shardfmt.open(mixed), fields=["id", "text"])
    for view in (chosen, again, shardfmt.open(chosen[2:]), shardfmt.concat({"a": chosen})):
        with pytest.raises(shardfmt.UsageError, match='field "text" is str'):
            view.windows(2)
    assert list(chosen.windows(1, within="text").schema) == ["id", "text"]
