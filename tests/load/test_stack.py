"""`stack`, and patterns in `fields`, `cast` and `fill`."""

import pickle

import numpy as np
import pytest
from torch.utils.data import DataLoader

import adapters.tf
import shardfmt
from adapters.torch import ShardDataset, ShardLoader
from shardfmt import FieldError, Loader, UsageError
from shardfmt.load.stages.stack import Stack
from tests.support import bits, flip, shard_paths
from tests.tables import compact_shards

COUNT = 1005
ROWS = np.arange(COUNT)
COLUMNS = {
    "y": ROWS % 2,
    "I1": (ROWS % 100 - 50).astype(np.int8),
    "I2": np.ma.MaskedArray(ROWS * 3, ROWS % 5 == 0),
    "I10": (ROWS / 4).astype(np.float32),
    "F": np.ma.MaskedArray(ROWS / 10, ROWS % 7 == 0),
    "B": ROWS % 3 == 0,
    "U": ROWS.astype(np.uint64),
    "C1": [f"c{i % 4}" for i in ROWS],
    "C2": [None if i % 6 == 0 else f"c{i % 9}" for i in ROWS],
    "name": [f"n{i % 3}" for i in ROWS],
    "when": ROWS.astype("datetime64[D]"),
}
STACK = {"dense": "I*", "cat": "C*"}


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    path = tmp_path_factory.mktemp("table")
    shardfmt.pack(COLUMNS, path, types={"C1": "label", "C2": "label?"}, shard_size=500 * 106)
    assert compact_shards(path) == [True, True, False]
    return path


def everything(source, **options):
    return next(iter(Loader(source, batch_size=COUNT, **options)))


def through_stages(table):
    """The same records in a view that the kernel cannot gather a matrix from."""
    ds = shardfmt.open(table)
    return shardfmt.concat([ds[:1], ds.with_columns(ds)[1:]])


def test_fields_become_columns_in_stored_order_and_a_missing_value_shows(table):
    features, y = everything(table, stack=STACK, target="y", fields=["name"])
    assert list(features) == ["name", "dense", "dense__present", "cat", "cat__present"]
    dense = np.stack([COLUMNS["I1"], COLUMNS["I2"].astype(float).filled(np.nan), COLUMNS["I10"]], axis=1)
    assert bits(features["dense"]) == bits(dense)
    assert (features["dense__present"] == ~np.isnan(dense)).all()
    assert bits(features["cat"]) == bits(np.stack([ROWS % 4, np.where(ROWS % 6, ROWS % 9, -1)], axis=1))
    assert (features["cat__present"] == (features["cat"] >= 0)).all()
    assert (y == ROWS % 2).all()


@pytest.mark.parametrize("fill", [None, 7, {"I2": 1}, {"x": 2, "F": 3}])
@pytest.mark.parametrize(
    ("names", "dtype"),
    [
        *((["I1", "I2", "B", "C2", "I10", "F"], dtype) for dtype in (None, "float32", "float64")),
        *((["I2", "I1", "C2", "B"], dtype) for dtype in (None, "int16", "int32", "float32")),
        (["I1", "B"], None),
        (["U", "I2"], None),
        (["when"], None),
    ],
)
def test_the_kernel_and_the_stages_make_the_same_matrix(table, names, dtype, fill):
    options = {"stack": {"x": names}, "cast": dtype and {"x": dtype}, "fill": fill, "shuffle": False}
    options["fields"] = ["x", "I2", "F"]
    direct, staged = (Loader(source, batch_size=COUNT, **options) for source in (table, through_stages(table)))
    has_stage = [any(isinstance(each, Stack) for each in loader._pipeline.stages) for loader in (direct, staged)]
    assert has_stage == ["U" in names, True]
    assert direct._pipeline.find_types() == staged._pipeline.find_types()
    ours, theirs = next(iter(direct)), next(iter(staged))
    assert bits(ours) == bits(theirs)
    assert list(ours) == list(theirs)
    for column, name in enumerate(names):
        alone = everything(table, fields=[name], cast={name: ours["x"].dtype.name})
        present = alone.get(f"{name}__present", slice(None))
        assert bits(ours["x"][present, column]) == bits(alone[name][present])


@pytest.mark.parametrize("view", [shardfmt.open, through_stages])
def test_a_value_that_the_matrix_cannot_hold_is_refused_by_its_field(table, view):
    with pytest.raises(UsageError, match='Field "I2": a cast to int8 would turn 129 into'):
        everything(view(table), stack={"x": ["I1", "I2"]}, cast={"x": "int8"})


def test_a_whole_number_is_not_rounded_to_fit_a_float_matrix(out):
    shardfmt.pack({"a": [1] * 999 + [2**24 + 1], "b": [0.5] * 1000}, out)
    with pytest.raises(UsageError, match="would turn 16777217 into"):
        everything(out, stack={"x": "*"}, cast={"x": "float32"})


def test_a_pattern_leaves_out_the_target_and_keeps_to_the_selected_fields(table):
    x, y = everything(table, fields=["I?", "y"], stack={"x": "*"}, target="y", fill=0)
    assert bits(x) == bits({"x": np.stack([COLUMNS["I1"], COLUMNS["I2"].filled(0)], axis=1)})
    x, y = everything(table, fields="x", stack={"x": "[IB]*", "t": ["I1", "y"]}, target="t", fill=0)
    assert (x.shape, y.shape) == ((COUNT, 3), (COUNT, 2))


def test_fields_cast_and_fill_take_patterns_and_a_name_counts_first(table):
    batch = everything(table, fields=["I*", "F"], cast={"I1": "int16", "I*": "float32"}, fill={"*": 5, "F": 6})
    assert {name: (values.dtype.name, values[0]) for name, values in batch.items()} == {
        "I1": ("int16", -50),
        "I2": ("float32", 5),
        "I10": ("float32", 0),
        "F": ("float64", 6),
    }
    assert list(everything(table, fields="na*")) == ["name"]
    assert list(shardfmt.open(shardfmt.open(table, fields=["C*", "I?"]), fields="*2").schema) == ["C2", "I2"]


def test_a_name_that_looks_like_a_pattern_is_that_field(out):
    shardfmt.pack({"x[0]": [1], "x0": [2], "ok?": [3], "oks": [4]}, out)
    assert everything(out, fields="x[0]").tolist() == [1]
    assert everything(out, stack={"m": ["ok?", "x[0]"]}, fields="m").tolist() == [[3, 1]]


def test_windows_are_stacked_on_their_last_axis_with_their_flags(table):
    windows = shardfmt.open(table).windows(4)
    batch = everything(windows, fields=["x"], stack={"x": "I*"}, cast={"I*": "float32"})
    assert (batch["x"].shape, batch["x"].dtype) == ((COUNT - 3, 4, 3), np.float32)
    assert batch["x__present"][4].tolist() == [[True, step != 1, True] for step in range(4)]
    assert batch["x"][4, :, 0].tolist() == [-46, -45, -44, -43]
    assert everything(windows, fields="x", stack={"x": "I*"}, fill=-1)[4, :, 1].tolist() == [12, -1, 18, 21]


def test_every_loader_and_view_gives_the_same_matrices(table):
    options = {
        "stack": STACK,
        "fields": ["dense", "cat"],
        "cast": {"dense": "float32"},
        "fill": {"dense": 0, "cat": -1},
    }
    right = everything(table, **options)
    ds = shardfmt.open(table, io="pread")
    parts = shardfmt.concat({"a": ds[:300], "b": ds.select(ROWS[300:])})
    loaders = [
        Loader(parts, batch_size=16, **options),
        pickle.loads(pickle.dumps(Loader(table, batch_size=16, **options))),
        ShardLoader(table, batch_size=64, **options),
        DataLoader(ShardDataset(table, **options), batch_size=64),
        adapters.tf.dataset(table, batch_size=64, **options),
        Loader(table, batch_size=64, transform=lambda record, _: record, **options),
    ]
    for loader in loaders:
        batches = list(loader)
        assert bits({name: np.concatenate([np.asarray(b[name]) for b in batches]) for name in batches[0]}) == bits(
            right
        )
    for batch in Loader(table, batch_size=100, shuffle=True, index=True, **options):
        assert (batch["cat"] == right["cat"][batch["__index__"]]).all()


def test_a_damaged_record_never_reaches_a_matrix(out):
    shardfmt.pack({"a": ROWS, "b": ROWS}, out)
    flip(shard_paths(out)[0], shardfmt.open(out, io="pread")._source.shards.open(0).table)
    with pytest.raises(shardfmt.CorruptError, match="record 0: checksum"):
        everything(out, stack={"x": "*"})
    with pytest.warns(UserWarning, match="stands in"):
        x = everything(out, stack={"x": "*"}, fields="x", on_corrupt="replace")
    assert x[0, 0] == x[0, 1] > 0


@pytest.mark.parametrize(
    ("options", "error", "says"),
    [
        ({"stack": {"x": "Z*"}}, FieldError, 'no field matches "Z*"'),
        ({"stack": {"x": ["I1", "Z"]}}, FieldError, 'no field "Z"'),
        ({"fields": ["Z*"]}, FieldError, 'no field matches "Z*"'),
        ({"cast": {"Z*": "int8"}}, FieldError, 'no field matches "Z*"'),
        ({"fill": {"Z?": 0}}, FieldError, 'no field matches "Z?"'),
        ({"stack": ["I1"]}, UsageError, "stack must be a dict"),
        ({"stack": {"x": []}}, UsageError, "stack must be a dict"),
        ({"stack": {"x": ["I1", "name"]}}, UsageError, 'Pack it as "label"'),
        ({"stack": {"x": ["I1", "when"]}}, UsageError, "no common type"),
        ({"stack": {"x": "I*", "z": "I1"}}, UsageError, 'field "I1" in "x", "z"'),
        ({"stack": {"F": "I*"}}, UsageError, "a field has that name"),
        ({"stack": {"x": ["I1", "y"]}, "target": "y"}, UsageError, "is the target"),
        ({"stack": STACK, "fields": "dense"}, UsageError, 'no room for "cat"'),
        ({"stack": {"x": ["I1", "I2"]}, "fields": "x"}, UsageError, "can be missing"),
        ({"stack": {"x": "C*"}, "cast": {"x": "uint8"}}, UsageError, "delivered as -1"),
    ],
)
def test_what_cannot_be_stacked_is_refused_before_any_batch(table, options, error, says):
    with pytest.raises(error) as caught:
        Loader(table, batch_size=4, **options)
    assert says in str(caught.value)
