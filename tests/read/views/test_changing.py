"""Added columns, filters and splits by key."""

import pickle

import numpy as np
import pytest

import shardfmt
from shardfmt.read.dataset import reader_of
from tests.sampling.specified import key, point
from tests.support import bits, mixed_expected, write, write_ids


def test_added_columns_replace_by_name_keep_their_classes_and_compose_with_other_views(mixed, out):
    data = shardfmt.open(mixed)
    size = len(data)
    write(
        out,
        {"kind": "label", "note": "str?"},
        ({"kind": "xy"[i % 2], "note": f"n{i}" if i else None} for i in range(size)),
    )
    view = data.with_columns(out).with_columns({"weight": np.arange(size) / 2})
    assert (list(view.schema), view.classes("kind")) == ([*data.schema, "note", "weight"], ["x", "y"])
    view = pickle.loads(pickle.dumps(shardfmt.concat([view[::-1], view.filter(view.column("weight") > 2)])))
    assert bits(view[size]) == bits(mixed_expected(5) | {"kind": 1, "note": "n5", "weight": np.float64(2.5)})
    batch = view.take([size + 1, size - 1])
    assert (batch["id"].tolist(), batch["note"], batch["note__present"].tolist()) == ([6, 0], ["n6", ""], [True, False])
    found = np.concatenate([b["weight"] * 2 - b["id"] for b in shardfmt.Loader(view, batch_size=5, shuffle="blocks")])
    assert found.tolist() == [0] * len(view)


def test_arrays_are_copied_and_may_have_missing_values(ids):
    data, values = shardfmt.open(ids)[:3], np.array([1, 2, 3], np.int8)
    view = data.with_columns(
        {"a": values, "b": np.ma.masked_equal(values, 2), "c": ["x", None, "é"], "d": [1.5, None, 2]}
    )
    values[0] = 9
    assert {name: str(view.schema[name]) for name in "abcd"} == {
        "a": "int8",
        "b": "int8?",
        "c": "str?",
        "d": "float64?",
    }
    assert [[record[name] for name in "abcd"] for record in view] == [
        [1, 1, "x", 1.5],
        [2, None, None, None],
        [3, 3, "é", 2],
    ]
    assert len({reader_of(data.with_columns({"a": [1, 2, n]})).view.fingerprint for n in (3, 3, 4)}) == 2


@pytest.mark.parametrize(
    ("columns", "says"),
    [
        ({"a": [1, 2]}, "has 2 values"),
        ({"a": [[1], [1, 2], []]}, "Pack other"),
        ({"a": 3}, "Pack other"),
        ({"a": [{}] * 3}, "Pack other"),
    ],
)
def test_bad_columns_are_refused(ids, columns, says):
    with pytest.raises(shardfmt.UsageError, match=says):
        shardfmt.open(ids)[:3].with_columns(columns)


def test_columns_made_row_for_row_go_only_beside_their_own_records(ids, tmp_path):
    def made(source, name):
        return shardfmt.pack(source, tmp_path / name, transform=lambda batch: {name: batch["id"] * 2})

    data, other = shardfmt.open(ids), shardfmt.open(write_ids(tmp_path / "other", 104))[1:]
    twice, train = made(data, "twice"), data.split([0.5, 0.5])[0]
    again = made(data.with_columns(twice), "again")
    assert data.with_columns(again).with_columns(twice)[7]["again"] == data[:].with_columns(twice)[7]["twice"] == 14
    assert data[5:9].with_columns(twice[5:9])[0]["twice"] == 10
    assert len(train.with_columns(made(train, "half"))) == len(train)
    assert len(twice.with_columns(again)) == 103
    for records, columns in (
        (other, twice),
        (data[::-1], twice),
        (data[:9], twice[1:10]),
        (data[: len(train)], tmp_path / "half"),
    ):
        with pytest.raises(shardfmt.UsageError, match="made from other records"):
            records.with_columns(columns)
    with pytest.raises(shardfmt.UsageError, match="has 103 records"):
        data[1:].with_columns(twice)


def test_filter_takes_a_mask_or_a_function_of_batches_and_drops_missing_values(mixed):
    data = shardfmt.open(mixed)
    expected = [i for i in range(len(data)) if i % 3 and i > 4]

    def keep(batch):
        assert list(batch) == ["score", "score__present"]
        return batch["score"] > 1

    for view in (data.filter(data.column("score") > 1), data.filter(keep, fields=["score"])):
        assert pickle.loads(pickle.dumps(view)).column("id").tolist() == expected
    assert len(data[:0].filter(keep)) == len(data.filter([False] * len(data))) == 0
    for wrong in ([True], np.arange(len(data)), lambda batch: True):
        with pytest.raises(shardfmt.UsageError, match="True or False for each"):
            data.filter(wrong)


def test_a_split_by_key_survives_drops_and_repacks_and_keeps_equal_keys_together(tmp_path):
    def validation(data):
        return set(data.split([0.8, 0.2], key="patient")[1].to_pandas()["patient"])

    names = [str(i % 500) for i in range(1500)]
    data = shardfmt.pack({"patient": names}, tmp_path / "a", types={"patient": "str"})
    chosen = validation(data)
    assert 70 < len(chosen) < 130
    assert len(data.split([0.8, 0.2], key="patient")[1]) == 3 * len(chosen)
    assert validation(data[30:500]) == {name for name in chosen if int(name) >= 30}
    assert (
        validation(shardfmt.open(write(tmp_path / "b", {"patient": "label"}, [{"patient": n} for n in names[::-1]])))
        == chosen
    )
    assert (
        set(map(str, validation(shardfmt.pack({"patient": np.arange(500, dtype=np.int16)}, tmp_path / "c")))) == chosen
    )


@pytest.mark.parametrize("named", [False, True])
def test_concat_in_a_loop_does_not_nest(ids, named):
    data = view = shardfmt.open(ids)[:2]
    for _ in range(1500):
        view = shardfmt.concat({"old": view, "new": data} if named else [view, data])
    assert pickle.loads(pickle.dumps(view)).take([3001, 0])["id"].tolist() == [1, 0]


def test_a_stratified_split_with_many_classes_is_that_of_each_class_alone(out):
    labels = np.random.default_rng(0).zipf(1.5, 600) % 200
    seen, expected = {}, []
    for record, label in enumerate(labels.tolist()):
        stratum, members = seen.setdefault(label, (len(seen), []))
        expected += [record] * (point(key("split", 0, stratum), len(members)) >= 2**52)
        members.append(record)
    data = shardfmt.pack({"id": np.arange(600), "y": labels}, out)
    assert data.split([0.5, 0.5], stratify="y")[1].column("id").tolist() == expected
