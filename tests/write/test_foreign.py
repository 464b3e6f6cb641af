import datetime

import pandas as pd
import pyarrow as pa
import pytest
import torch

import shardfmt
from tests.support import write


@pytest.mark.parametrize(
    ("make", "values", "kind"),
    [
        (lambda v: pd.Series(v, dtype="Int64"), [2**53 + 1, None, 3], "int64?"),
        (lambda v: pd.Series(v, dtype="Float32"), [0.5, None], "float32?"),
        (lambda v: pd.Series(v, dtype="boolean"), [True, None], "bool?"),
        (pd.Series, ["a", None], "str?"),
        (pa.array, [2**53 + 1, None, 3], "int64?"),
    ],
)
def test_nulls_in_pandas_and_arrow_columns_stay_nulls(tmp_path, make, values, kind):
    with shardfmt.Writer(tmp_path / "written") as writer:
        writer.write_batch({"a": make(values)})
    for ds in (shardfmt.open(tmp_path / "written"), shardfmt.pack({"a": make(values)}, tmp_path / "packed")):
        assert (str(ds.schema["a"]), [record["a"] for record in ds]) == (kind, values)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_tensors_with_gradients_are_written(out, dtype):
    tensor = torch.full((2, 3), 1.5, dtype=getattr(torch, dtype), requires_grad=True)
    with shardfmt.Writer(out) as writer:
        writer.write_batch({"a": tensor})
        writer.write({"a": tensor[0]})
    column = shardfmt.open(out).column("a")
    assert (column.dtype.name, column.tolist()) == (dtype, [[1.5] * 3] * 3)


def test_times_of_several_units_do_not_wrap(out):
    times = [datetime.datetime(9999, 1, 1), pd.Timestamp("2020-01-01 00:00:00.000000001")]
    with pytest.raises(shardfmt.SchemaError, match="would become"):
        write(out, {"t": "datetime64[ns][2]"}, [{"t": times}])


@pytest.mark.parametrize("classes", [{"y": {"b": 1, "a": 0}}, {"y": 10}, ["a", "b"]])
def test_classes_that_are_no_list_are_refused(out, classes):
    with pytest.raises(shardfmt.SchemaError, match="classes"):
        shardfmt.pack({"y": ["b"]}, out, classes=classes)
