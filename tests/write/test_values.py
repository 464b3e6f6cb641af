import datetime
import itertools
import re
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

import shardfmt
from shardfmt import SchemaError, Writer
from shardfmt.write.numbers import Misfit, check_cast
from tests.support import bits, write

LOSSY = [
    ("uint8", 300, '300 would become 44. Declare it as "int64"'),
    ("uint8", np.int8(-1), "-1 would become 255"),
    ("int64", 1.5, '1.5 would become 1. Declare it as "float64"'),
    ("int64", float("nan"), "nan would become"),
    ("int64", 2**63, "would become"),
    ("uint64", 2**64 + 1, "no 64-bit type"),
    ("bool", 2, "2 would become True"),
    ("float32", 2**24 + 1, "16777217 would become"),
    ("float64[2]", [2**53 + 1, 0.5], "no 64-bit type"),
    ("float16", 1e6, "would become inf"),
    ("float32", 1j, "found complex"),
    ("int32", "7", "found str"),
    ("int32", None, 'missing. Declare it as "int32?"'),
    ("uint8[2,2]", np.zeros((3, 2), np.uint8), 'shape is [3,2]. Declare it as "uint8[*,2]"'),
    ("uint8[2]", 1, "scalar"),
    ("uint8[*]", [[1], [2, 3]], "not an array"),
    ("int8[2]", np.ma.masked_equal([1, 2], 2), "masked"),
    ("datetime64[s]", np.datetime64(1500, "ms"), 'Declare it as "datetime64[ms]"'),
    ("datetime64[ns]", np.datetime64("9999-01-01"), "would become"),
    ("datetime64[s]", 5, "found int64"),
    ("str", b"x", "found bytes"),
    ("str", "\ud800", "surrogate"),
    ("bytes", "x", "found str"),
    ("str[*]", "abc", "not a list"),
    ("json", {1: 2}, "not a string"),
    ("json", float("nan"), "not JSON"),
    ("image", np.zeros((2, 2), np.uint8), "image file's bytes"),
    ("label", -1, "negative"),
]


@pytest.mark.parametrize(("kind", "value", "says"), LOSSY)
def test_no_lossy_cast_is_silent(out, kind, value, says):
    with Writer(out, {"x": kind}) as writer:
        for attempt in (lambda: writer.write({"x": value}), lambda: writer.write_batch({"x": [value]})):
            with pytest.raises(SchemaError, match=f'record 0, field "x": .*{re.escape(says)}'):
                attempt()


def test_a_cast_is_accepted_exactly_when_it_keeps_the_value():
    integers = [np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)]
    dtypes = [*integers, *map(np.dtype, ("f2", "f4", "f8", ml_dtypes.bfloat16))]
    edges = {
        sign * 2**power + step
        for power in (0, 7, 8, 11, 15, 16, 24, 31, 32, 53, 63, 64)
        for sign in (1, -1)
        for step in (-1, 0, 1)
    }

    def holds(dtype, number):
        if dtype.kind in "iu":
            return number == int(number) and np.iinfo(dtype).min <= number <= np.iinfo(dtype).max
        with np.errstate(over="ignore"):
            near = float(np.array(float(number)).astype(dtype))
        return np.isfinite(near) and Fraction(near) == Fraction(number)

    for source, target, number in itertools.product(dtypes, dtypes, [*edges, 0.5]):
        if holds(source, number):
            try:
                check_cast(np.array([number if source.kind in "iu" else float(number)], source), target)
                accepted = True
            except Misfit:
                accepted = False
            assert accepted == holds(target, number), (source, target, number)


def test_a_misfit_deep_in_a_batch_is_named_by_its_record(out):
    values = np.zeros((3000, 100), np.int64)
    values[2999, 99] = 256
    with pytest.raises(SchemaError, match='record 2,999, field "x"'):
        shardfmt.pack({"x": values}, out, types={"x": "uint8[100]"})


@pytest.mark.filterwarnings("error")
def test_a_float_is_rounded_to_its_declared_type(out):
    write(out, {"x": "float32"}, [{"x": 0.5}, {"x": 0.1}, {"x": 0.2}])
    assert shardfmt.open(out)[1]["x"] == np.float32(0.1)


UTC_PLUS_1 = datetime.timezone(datetime.timedelta(hours=1))


@pytest.mark.parametrize(
    ("value", "kind", "stored"),
    [
        (True, "bool", np.True_),
        (3, "int64", np.int64(3)),
        (2**63, "uint64", np.uint64(2**63)),
        ([2**63 + 1, 1], "uint64[2]", np.array([2**63 + 1, 1], np.uint64)),
        (0.1, "float64", np.float64(0.1)),
        (np.ones((2, 3), ">u2").T, "uint16[3,2]", np.ones((3, 2), np.uint16)),
        (datetime.datetime(1970, 1, 1, 1, tzinfo=UTC_PLUS_1), "datetime64[us]", np.datetime64(0, "us")),
        ("a", "str", "a"),
        (bytearray(b"a"), "bytes", b"a"),
        (np.array(["a", "bc"]), "str[*]", ["a", "bc"]),
        ({"a": np.arange(2)}, "json", {"a": [0, 1]}),
        ([1, "a"], "json", [1, "a"]),
    ],
)
def test_a_type_is_inferred_from_the_first_record(out, value, kind, stored):
    ds = shardfmt.pack([{"x": value}], out)
    assert (str(ds.schema["x"]), bits(ds[0]["x"])) == (kind, bits(stored))


@pytest.mark.parametrize(
    ("first", "later", "kind"),
    [
        (1, 2.5, "float64"),
        (1, None, "int64?"),
        (np.float32(1), 0.1, "float64"),
        ([1, 2], [3], "int64[*]"),
        ([[1.0, 2.0]], [], "float64[*,2]"),
        ("a", 1, "json"),
    ],
)
def test_a_later_misfit_names_a_type_that_works(tmp_path, first, later, kind):
    records = [{"x": first}, {"x": first}, {"x": later}]
    with pytest.raises(SchemaError, match=f'record 2, field "x": .* as "{re.escape(kind)}"'):
        write(tmp_path / "a", None, records)
    assert len(shardfmt.pack(records, tmp_path / "b", types={"x": kind})) == 3


def test_a_column_is_inferred_from_all_its_values(out):
    ds = shardfmt.pack({"a": [None, 1, 2.5], "b": [[], [1], [2, 3]], "c": [["x"], [], None]}, out)
    assert list(map(str, ds.schema.values())) == ["float64?", "int64[*]", "str[*]?"]


@pytest.mark.parametrize(
    ("records", "says"),
    [
        ([{"x": None}], "cannot be inferred"),
        ([{"x": object()}], "no type holds"),
        ([{"x": 1}, {"x": 1, "y": 2}], 'record 1: field "y" is not in the schema'),
        ([{"x": 1, "y": 2}, {"x": 1}], 'record 1: field "y" is missing. Declare it as "int64\\?"'),
        ([{}], "no fields"),
        ({"x": [1], "y": [1, 2]}, '"x" has 1, "y" has 2'),
        ({"x": 1}, "one entry for each record"),
    ],
)
def test_records_that_make_no_schema_are_refused(out, records, says):
    with pytest.raises(SchemaError, match=says):
        write(out, None, records) if isinstance(records, list) else shardfmt.pack(records, out)


@pytest.mark.parametrize(
    ("classes", "labels", "says"),
    [(["a"], ["b"], "not among the classes"), (["a"], [1], "has no name"), ([], [0, "a"], "bare numbers")],
)
def test_a_label_cannot_take_a_wrong_name(out, classes, labels, says):
    with pytest.raises(SchemaError, match=says):
        write(out, {"y": "label"}, ({"y": y} for y in labels), classes={"y": classes})
