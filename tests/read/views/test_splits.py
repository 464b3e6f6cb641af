"""A record keeps its part under other views, and the parts of windows share no record."""

import itertools
import math
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import shardfmt
from shardfmt.sampling.split import stretch_parts
from tests.sampling import specified


def numbered(path, start, stop, **options):
    ids = np.arange(start, stop)
    return shardfmt.pack({"id": ids, "kind": ids * 7 % 5 // 2, "sensor": ids // 2500}, path, **options)


@pytest.fixture(scope="module")
def series(tmp_path_factory):
    return numbered(tmp_path_factory.mktemp("series") / "data", 0, 10_000)


def records_of(view):
    return set(view.column("id").ravel().tolist())


def validation(view, **options):
    return records_of(view.split([0.8, 0.2], **options)[1])


@pytest.mark.parametrize("stratify", [None, "kind", "added"])
def test_a_record_keeps_its_part_under_filters_and_added_columns(series, stratify):
    data = series.with_columns({"added": series.column("id") % 3})
    expected = validation(data, stratify=stratify)
    once = data.filter(data.column("id") != 0)
    twice = once.with_columns({"more": np.ones(len(once))}).filter(once.column("id") % 7 > 0)
    for view in (once, twice):
        assert validation(view, stratify=stratify) == expected & records_of(view)


@pytest.mark.parametrize("stratify", [None, "kind", "added"])
@pytest.mark.parametrize("named", [False, True])
def test_each_part_of_a_concat_is_split_on_its_own_so_an_append_to_the_first_moves_none(tmp_path, stratify, named):
    def with_added(view):
        return view.with_columns({"added": view.column("id") % 3})

    def joined(first, second):
        return with_added(shardfmt.concat({"a": first, "b": second} if named else [first, second]))

    first, second = numbered(tmp_path / "a", 0, 500), numbered(tmp_path / "b", 1000, 1500)
    before = validation(joined(first, second), stratify=stratify)
    alone = [validation(with_added(part), stratify=stratify) for part in (first, second)]
    assert before == alone[0] | alone[1]
    longer = numbered(tmp_path / "a", 500, 533, append=True)
    assert validation(joined(longer, second), stratify=stratify) - set(range(500, 533)) == before


def test_stratify_by_source_looks_through_the_filters_of_the_parts(series):
    good = series.filter(series.column("id") % 9 > 0)
    assert validation(shardfmt.concat({"a": good}), stratify="__source__") == validation(good)


def test_stratify_by_a_field_that_the_dropped_records_lack_is_refused(series):
    good = series.filter(series.column("id") > 0)
    with pytest.raises(shardfmt.UsageError, match="with_columns before filter"):
        good.with_columns({"y": good.column("kind")}).split([0.8, 0.2], stratify="y")


def test_a_slice_a_select_and_a_part_are_split_by_position(series):
    good = series.filter(series.column("id") % 9 > 0)
    for view in (good[5:300], good.select(range(300)[::-1]), good.split([0.05, 0.95])[0]):
        ids = view.column("id")
        rows = [n for n in range(len(view)) if specified.point(specified.key("split", 0, 0), n) >= 0.8 * 2**53]
        assert validation(view) == set(ids[rows].tolist())


def test_a_select_of_all_records_gives_the_parts_and_loads_the_states_of_a_split_by_position(series, out):
    positions = numbered(out, 0, 20_000)
    good = series.filter(series.column("id") % 9 > 0)
    for view in (good, shardfmt.concat([series, good]), series.windows(5)):
        by_position = view.select(positions[: len(view)].split([0.8, 0.2])[0].column("id"))
        loader = shardfmt.Loader(by_position, batch_size=8, shuffle=True)
        batches = iter(loader)
        for _ in range(3):
            next(batches)
        train = view.select(range(len(view))).split([0.8, 0.2])[0]
        resumed = shardfmt.Loader(train, batch_size=8, shuffle=True, state=loader.state_dict())
        assert next(iter(resumed))["id"].tolist() == next(batches)["id"].tolist()


@pytest.mark.parametrize(("count", "size"), [(300, 20), (200, 5), (100, 12), (50, 25)])
@pytest.mark.parametrize("seed", range(4))
def test_a_concat_of_many_small_data_sets_is_refused_until_it_has_a_key(series, count, size, seed):
    joined = shardfmt.concat([series[start : start + size] for start in range(0, count * size, size)])
    fractions = [0.8, 0.1, 0.1]
    for view in (joined, joined.filter(joined.column("id") > 0)):
        with pytest.raises(shardfmt.UsageError, match="Pass key="):
            view.split(fractions, seed=seed)
    for part, fraction in zip(joined.split(fractions, seed=seed, key="id"), fractions, strict=True):
        assert len(part) == pytest.approx(fraction * len(joined), abs=4 * math.sqrt(fraction * len(joined)))
        assert len(set(part.column("id") % size)) > 0.8 * size


@pytest.mark.parametrize("sizes", [[20] * 3, [1000] * 10, [9000] + [5] * 10])
def test_a_concat_of_few_or_large_data_sets_needs_no_key(series, sizes):
    bounds = itertools.pairwise([0, *itertools.accumulate(sizes)])
    joined = shardfmt.concat([series[start:stop] for start, stop in bounds])
    for seed in range(20):
        assert len(joined.split([0.8, 0.1, 0.1], seed=seed)[1]) == pytest.approx(len(joined) / 10, rel=0.05, abs=6)


def test_shares_that_are_far_from_the_fractions_are_refused(series):
    train = series.filter(~np.isin(series.column("id"), list(validation(series))))
    tiny_parts = shardfmt.concat([series[start : start + 1] for start in range(400)])
    for view in (train, tiny_parts):
        with pytest.raises(shardfmt.UsageError, match=r"would get .* split anew with ds\.select"):
            view.split([0.8, 0.2])
        assert len(view.select(range(len(view))).split([0.8, 0.2])[1]) == pytest.approx(0.2 * len(view), abs=4)


def assert_apart(parts):
    assert all(map(len, parts))
    for one, other in itertools.combinations(map(records_of, parts), 2):
        assert not one & other


@pytest.mark.parametrize(("size", "stride"), [(2, 1), (24, 1), (24, 7), (24, 24), (60, 1)])
@pytest.mark.parametrize("within", [None, "sensor"])
def test_the_parts_of_windows_share_no_record_and_are_near_their_fractions(series, size, stride, within):
    windows = series.windows(size, stride=stride, within=within)
    parts = pickle.loads(pickle.dumps(windows.split([0.7, 0.2, 0.1], seed=1)))
    assert_apart(parts)
    kept = sum(map(len, parts))
    assert kept > 0.8 * len(windows)
    assert [len(part) / kept for part in parts] == pytest.approx([0.7, 0.2, 0.1], abs=0.04)


def test_windows_under_other_views_share_no_record_either(series):
    windows = series.windows(24, within="sensor")
    firsts = windows.column("id")[:, 0]
    for view in (
        windows.filter(firsts % 3 > 0),
        windows.with_columns({"first": firsts}),
        windows[1000:],
        windows.select(np.random.default_rng(0).permutation(len(windows))[:3000]),
        windows.split([0.8, 0.2])[0],
        shardfmt.concat({"early": windows[:4010], "late": windows[4010:]}),
        shardfmt.concat([series[:4000], series[4000:]]).windows(24),
    ):
        parts = view.split([0.8, 0.2])
        assert_apart(parts)
        assert len(parts[1]) / sum(map(len, parts)) == pytest.approx(0.2, abs=0.06)


def test_a_window_keeps_its_part_after_an_append_and_a_filter(out):
    def firsts(view):
        parts = view.windows(24, within="sensor").split([0.8, 0.2])
        return [set(part.column("id")[:, 0].tolist()) for part in parts]

    before = firsts(numbered(out, 0, 4000))
    longer = numbered(out, 4000, 6000, append=True)
    after = firsts(longer.filter(longer.column("id") != 100))
    untouched = set(range(4000 - 23)) - set(range(100 - 23, 101))
    assert [part & untouched for part in after] == [part & untouched for part in before]


def test_windows_that_do_not_overlap_are_split_by_position(series):
    windows = series.windows(10, stride=10)
    rows = series[: len(windows)].split([0.8, 0.2])[1].column("id")
    assert windows.split([0.8, 0.2])[1].column("id")[:, 0].tolist() == (rows * 10).tolist()


@pytest.mark.parametrize("kind", ["int64", "str", "label"])
def test_the_key_of_a_series_keeps_its_windows_where_its_records_are(out, kind):
    ids = np.arange(600)
    patients = ids // 20 if kind == "int64" else [f"p{n // 20}" for n in ids]
    data = shardfmt.pack({"id": ids, "patient": patients}, out, types={"patient": kind})
    assert validation(data.windows(5, within="patient")[::-1], key="patient") == validation(data, key="patient")


def test_with_another_key_the_windows_that_reach_into_another_part_are_left_out(series):
    windows = series.windows(24)
    days = windows.with_columns({"day": np.arange(len(windows)) // 200})
    parts = days.split([0.8, 0.2], key="day")
    assert_apart(parts)
    assert sum(map(len, parts)) > 0.9 * len(windows)


def test_windows_that_cannot_be_split_as_asked_are_refused(series):
    with pytest.raises(shardfmt.UsageError, match=r"gets none of the 31 windows.*by time"):
        series[:150].windows(120).split([0.9, 0.1])
    windows = series.windows(24)
    with pytest.raises(shardfmt.UsageError, match="Leave out stratify"):
        windows.with_columns({"y": np.arange(len(windows)) % 2}).split([0.9, 0.1], stratify="y")


@given(
    st.integers(0, 3000),
    st.integers(1, 9),
    st.sampled_from([[0.9, 0.1], [0.25, 0.5, 0.0, 0.25], [1.0, 0.0], [0.1] * 10]),
    st.integers(0, 2**64 - 1),
)
def test_stretches_are_the_specified_ones(count, size, fractions, seed):
    main = fractions.index(max(fractions))
    others = [part for part, fraction in enumerate(fractions) if fraction and part != main]
    margin = [len(fractions)] * (size - 1)
    expected = [] if others else [main] * count
    total = 0
    for number in range(count):
        if len(expected) >= count:
            break
        kept = 4 * size * min(number + 1, 8)
        lengths = [
            math.floor((total + kept) * fractions[part] + 0.5) - math.floor(total * fractions[part] + 0.5)
            for part in others
        ]
        total += kept
        rest = max(0, kept - sum(lengths))
        before = specified.subkey(specified.key("split by stretches", seed), number) % (rest + 1)
        expected += [main] * before + margin
        for part, length in zip(others, lengths, strict=True):
            expected += [part] * length + margin
        expected += [main] * (rest - before)
    assert stretch_parts(count, size, fractions, seed).tolist() == expected[:count]
