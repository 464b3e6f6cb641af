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
    windows = pickle.loads(pickle.dumps(data.windows(size, stride=stride, within="sensor")))
    runs = np.split(np.arange(103), sorted(cuts))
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
