"""Columns and masks in another order than the records are refused, and those in the same order never are."""

import numpy as np
import pandas as pd
import pytest

import shardfmt
from tests.support import write

ORDER = np.random.default_rng(0).permutation(103)


@pytest.fixture
def data(ids):
    return shardfmt.open(ids)


@pytest.fixture
def frame():
    return pd.DataFrame({"id": np.arange(103), "score": ORDER / 2, "group": ORDER % 3})


def test_a_permuted_pandas_index_is_refused_and_both_ways_out_work(data, frame):
    rolled = frame.groupby("group")["score"].rolling(1).mean()
    twice = pd.concat([frame[:50], frame[:53]]).sort_values("score")["score"]
    for scores in (frame.sort_values("score")["score"], frame["score"][::-1], rolled, twice):
        for call in (
            lambda values: data.with_columns({"score": values}),
            lambda values: data.with_columns({"score": values.to_frame()}),
            lambda values: data.filter(values > 10),
        ):
            with pytest.raises(shardfmt.UsageError, match=r"out of order.*sort_index\(\).*to_numpy\(\)"):
                call(scores)
    scores = frame.sort_values("score")["score"]
    assert data.with_columns({"s": scores.sort_index()}).column("s").tolist() == frame["score"].tolist()
    assert data.with_columns({"s": scores.to_numpy()}).column("s").tolist() == scores.tolist()
    with pytest.raises(shardfmt.UsageError, match="filter's function"):
        data.filter(lambda batch: pd.Series(-batch["id"]).sort_values() < -5)


@pytest.mark.parametrize("fraction", [1, 0.8])
@pytest.mark.parametrize("transform", [None, dict])
def test_a_data_set_from_a_shuffled_frame_takes_that_order_and_refuses_others(frame, out, fraction, transform):
    train = frame.sample(frac=fraction, random_state=0)
    data = shardfmt.pack(train, out, transform=transform)
    mask = train["id"] >= 50
    expected = train["id"][mask].tolist()
    for view in (data, data[:], data.with_columns({"twice": train["id"] * 2})):
        for right in (mask, mask.sort_index().loc[train.index], data.to_pandas()["id"] >= 50):
            assert view.filter(right).column("id").tolist() == expected
        for wrong in (mask.sort_index(), mask[::-1]):
            with pytest.raises(shardfmt.UsageError, match=r"another order than the frame.*loc\[frame.index\]"):
                view.filter(wrong)
            with pytest.raises(shardfmt.UsageError, match="another order than the frame"):
                view.with_columns({"new": wrong})
    assert shardfmt.concat([data, data]).filter(pd.concat([mask, mask])).column("id").tolist() == expected * 2


def test_where_the_packed_order_is_not_known_the_error_says_when_each_way_out_is_right(frame, out):
    train = frame.sample(frac=1, random_state=0)
    shardfmt.pack(train[:50], out)
    data = shardfmt.pack(train[50:], out, append=True)
    with pytest.raises(shardfmt.UsageError, match=r"reordered after.*sort_index.*same shuffled frame.*to_numpy"):
        data.filter(train["id"] >= 50)


def test_an_index_that_was_left_by_a_filter_or_a_join_or_says_nothing_is_matched_by_position(data, frame):
    good = frame[frame["score"] > 10]
    assert data.filter(frame["score"] > 10).with_columns({"n": good["id"]}).column("n").tolist() == good["id"].tolist()
    for values in (
        pd.concat([frame[:3], frame[3:].reset_index(drop=True)])["id"],
        pd.concat([frame[:50].set_axis(range(1, 51)), frame[50:].set_axis(range(2, 55))])["id"],
        frame["id"].set_axis([f"{n}.jpg" for n in ORDER]),
        frame["id"].set_axis(pd.Index(ORDER * 7, name="user")),
    ):
        assert data.with_columns({"n": values}).column("n").tolist() == list(range(103))


@pytest.mark.parametrize("kind", ["int32", "str", "label"])
def test_an_index_that_is_named_as_a_field_must_equal_it(out, kind):
    keys = ORDER if kind == "int32" else [f"k{n}" for n in ORDER]
    data = shardfmt.pack({"key": keys, "n": np.arange(103)}, out, types={"key": kind})
    frame = data.to_pandas()
    assert data.with_columns({"m": frame.set_index("key")["n"]}).column("m").tolist() == list(range(103))
    with pytest.raises(shardfmt.UsageError, match='index "key" in another order'):
        data.with_columns({"m": frame.set_index("key")["n"].iloc[ORDER]})


@pytest.mark.parametrize("name", ["id", "pixels", "score", "tokens", "text", "words", "blob", "extra", "kind", "when"])
def test_a_field_of_any_type_that_both_sides_have_shows_another_order(mixed, tmp_path, name):
    data = shardfmt.open(mixed)

    def columns(records, folder):
        rows = [{name: record[name], "new": record["id"]} for record in records]
        if name == "kind":
            rows = [row | {name: data.classes(name)[row[name]]} for row in rows]
        return write(tmp_path / folder, {name: data.schema[name], "new": "int64"}, rows)

    assert data.with_columns(columns(data, "same")).column("new").tolist() == list(range(20))
    backwards = columns(data[::-1], "backwards")
    for given in (backwards, shardfmt.open(backwards, fields="new")):
        with pytest.raises(shardfmt.UsageError, match=f'another order .* field "{name}"'):
            data.with_columns(given)


def test_a_field_may_still_be_replaced(data):
    with pytest.raises(shardfmt.UsageError, match="give it alone"):
        data.with_columns({"id": ORDER.astype(np.int16), "new": ORDER})
    assert data.with_columns({"id": ORDER}).column("id").tolist() == ORDER.tolist()
    assert data.with_columns({"id": ORDER + 1, "new": ORDER})[0]["id"] == ORDER[0] + 1
    labelled = data.with_columns({"y": np.arange(103) % 2})
    assert labelled.with_columns({"id": np.arange(103), "y": ORDER % 2}).column("y").tolist() == (ORDER % 2).tolist()


@pytest.fixture
def halves(tmp_path):
    """Two data sets, and columns that were made from each, with no field in common."""

    def made(name, ids):
        source = shardfmt.pack({"id": ids}, tmp_path / name)
        return source, shardfmt.pack(source, tmp_path / f"{name}2", transform=lambda batch: {"twice": batch["id"] * 2})

    return *made("a", np.arange(5)), *made("b", np.arange(5, 12))


def assert_fits(records, columns):
    view = records.with_columns(columns)
    assert (view.column("id") * 2).tolist() == view.column("twice").tolist()


def assert_refused(records, columns):
    with pytest.raises(shardfmt.UsageError, match="made from other records"):
        records.with_columns(columns)


def test_joined_columns_go_beside_records_that_were_joined_or_merged_in_the_same_order(halves, tmp_path):
    a, a2, b, b2 = halves
    columns = shardfmt.concat([a2, b2])
    for records in (shardfmt.concat([a, b]), shardfmt.merge([tmp_path / "a", tmp_path / "b"], tmp_path / "ab")):
        assert_fits(records, columns)
        assert_fits(records[3:9], columns[3:9])
        assert_refused(records, shardfmt.concat([b2, a2]))
        assert_refused(records, columns[::-1])
        assert_refused(records[3:9], columns[4:10])
    assert_refused(shardfmt.merge([tmp_path / "b", tmp_path / "a"], tmp_path / "ba"), columns)


def test_one_part_that_knows_its_source_is_enough(halves, tmp_path):
    a, a2, b, _ = halves
    by_hand = shardfmt.pack({"twice": np.arange(5, 12) * 2}, tmp_path / "by-hand")
    assert_fits(shardfmt.concat([a, b]), shardfmt.concat([a2, by_hand]))
    assert_refused(shardfmt.concat([a, b]), shardfmt.concat([by_hand, a2]))


@pytest.mark.parametrize("lists_pieces", [False, True])
def test_what_is_stored_of_joined_columns_shows_another_order(halves, tmp_path, lists_pieces):
    def joined(name, *pieces):
        origins = [piece.metadata["shardfmt"]["made_from"] for piece in pieces]
        ours = {"merged_from": origins} if lists_pieces else {"made_from": origins[-1]}
        write(tmp_path / name, {"twice": "int64"}, pieces[0])
        return write(tmp_path / name, {"twice": "int64"}, pieces[1], mode="append", metadata={"shardfmt": ours})

    a, a2, b, b2 = halves
    same, other = joined("same", a2, b2), joined("other", b2, a2)
    for records in (shardfmt.concat([a, b]), shardfmt.merge([tmp_path / "a", tmp_path / "b"], tmp_path / "ab")):
        assert_fits(records, same)
        assert_refused(records, other)


def test_columns_that_were_merged_in_another_order_are_refused(halves, tmp_path):
    def merged(*names):
        return shardfmt.merge([tmp_path / name for name in names], tmp_path / "+".join(names))

    a, _, b, _ = halves
    same, other = merged("a2", "b2"), merged("b2", "a2")
    for records in (shardfmt.concat([a, b]), merged("a", "b")):
        assert_fits(records, same)
        assert_refused(records, other)
    assert_fits(shardfmt.concat([a, b, a]), merged("a2+b2", "a2"))
    assert_refused(shardfmt.concat([a, b, a]), merged("b2+a2", "a2"))


def test_the_source_goes_beside_what_was_made_from_it_only_in_its_own_order(halves):
    a, a2, _, _ = halves
    assert_fits(a2, a)
    assert_refused(a2, a[::-1])
    assert_refused(a2[::-1], a)


def test_columns_that_several_jobs_made_from_slices_fit_in_their_order(data, tmp_path):
    pieces = [
        shardfmt.pack(data[start : start + 60], tmp_path / str(start), transform=lambda b: {"twice": b["id"] * 2})
        for start in (0, 60)
    ]
    assert_fits(data, shardfmt.concat(pieces))
    assert_refused(data, shardfmt.concat(pieces[::-1]))
