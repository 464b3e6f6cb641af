"""Every loader treats the missing steps of a window as it treats a missing value."""

import numpy as np
import pytest
from torch.utils.data import DataLoader

import adapters.tf
import shardfmt
from adapters.torch import ShardDataset, ShardLoader
from tests.support import write


def stock_loader(data, batch_size, **options):
    return DataLoader(ShardDataset(data, **options), batch_size)


@pytest.fixture
def windows(out):
    records = [{"n": value, "x": value and [value, value]} for value in (1, None, 3)]
    return shardfmt.open(write(out, {"n": "uint8?", "x": "float32[2]?"}, records)).windows(3)


def first(make, data, **options):
    batch = next(iter(make(data, batch_size=1, **options)))
    if isinstance(batch, dict):
        return {name: np.asarray(values)[0].tolist() for name, values in batch.items()}
    return np.asarray(batch)[0].tolist()


@pytest.mark.parametrize("make", [shardfmt.Loader, ShardLoader, stock_loader, adapters.tf.dataset])
def test_fill_replaces_the_missing_steps(windows, make):
    casts = {"n": "int32", "x": "int32"}
    assert first(make, windows, fill=-1, cast=casts) == {"n": [1, -1, 3], "x": [[1, 1], [-1, -1], [3, 3]]}
    assert first(make, windows, fields="x", fill={"x": [7, 8]}) == [[1, 1], [7, 8], [3, 3]]
    flags = [True, False, True]
    assert first(make, windows, fields=["n"]) == {"n": [1, 0, 3], "n__present": flags}
    assert first(make, windows, fields=["n", "n__present"], fill=9) == {"n": [1, 9, 3], "n__present": flags}


def test_fill_reaches_windows_beneath_other_views_and_stored_ones(windows, tmp_path):
    chosen = shardfmt.open(windows, fields="n")
    for view in (chosen, shardfmt.concat({"a": chosen, "b": chosen})[1:], shardfmt.pack(windows, tmp_path / "stored")):
        assert first(shardfmt.Loader, view, fields="n", fill=9) == [1, 9, 3]


def test_a_bare_array_is_refused_unless_its_missing_steps_show(windows):
    with pytest.raises(shardfmt.UsageError, match="fill="):
        shardfmt.Loader(windows, batch_size=1, fields="n")
    assert np.isnan(first(shardfmt.Loader, windows, fields="x")[1]).all()
