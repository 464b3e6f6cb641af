"""The views of `Dataset.split`, as "Splits" in `spec/order.md` defines them."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardfmt.arrays import Numbers, enumerate_runs, rows_by_key
from shardfmt.errors import UsageError, quote
from shardfmt.read.view import View
from shardfmt.read.views.concat import Concat, SourceColumn
from shardfmt.read.views.filter import Filtered
from shardfmt.read.views.mix import Mix
from shardfmt.read.views.select import Selected
from shardfmt.read.views.windows import Windows, value_changes
from shardfmt.read.views.with_columns import WithColumns
from shardfmt.sampling.keys import derive_key
from shardfmt.sampling.split import key_points, split_points, stretch_parts
from shardfmt.storage.shared import Shared

_PIECE = 2**16
_BY_POSITION = "ds.select(range(len(ds))).split(...)"
_KEY_OR_ANEW = f"Pass key= with a field that identifies a record or its group, or split anew with {_BY_POSITION}."
_FEW = 10

PartNumbers = NDArray[Any]  # The part of each record. One past the last part means that it is left out.


class _Guide(NamedTuple):
    """The field that a split goes by, and a view that has it for each record, or `None` if some lack it."""

    name: str
    view: View | None


class _WindowRows(NamedTuple):
    """Those rows of a view that are windows of one `Windows`, and their numbers there."""

    windows: Windows
    rows: Numbers
    numbers: Numbers


@dataclass
class Split:
    """The recipe of a split. `classes` are those of the field `key`, if that is a label."""

    base: View
    fractions: list[float]
    seed: int
    stratify: str | None
    key: str | None
    classes: Sequence[str]
    verify: bool

    def parts(self, only: int | None = None) -> list[Selected]:
        if self.key is None and _has_mixture(self.base):
            raise UsageError(
                f"{self.base!r}: a mixture repeats records, so its parts would share them. Split first, and mix a part."
            )
        window_rows = _windows_in(self.base)
        by_root: list[PartNumbers] = []

        def split_root(root: View, guide: _Guide | None) -> PartNumbers:
            by_root.append(self._split_root(root, guide))
            return by_root[-1]

        if self.key is None:
            guide = None if self.stratify is None else _Guide(self.stratify, self.base)
            part_numbers = _look_through(self.base, guide, split_root)
        elif is_series_key(self.base, self.key):
            part_numbers = self._by_series(window_rows, self.key)
        else:
            part_numbers = self._by_key(self.base, self.key, self.classes)
        for each in window_rows:
            self._leave_out_overlaps(each, part_numbers)
        if any(_overlap(each) for each in window_rows):
            self._check_windows(part_numbers)
        elif self.key is None and not window_rows and not _splits_by_position(self.base):
            self._check_shares(part_numbers)
            self._check_small_roots(by_root)
        wanted = range(len(self.fractions)) if only is None else [only]
        return [_SplitPart(self, number, Shared(np.flatnonzero(part_numbers == number))) for number in wanted]

    def _unassigned(self, count: int) -> PartNumbers:
        return np.full(count, len(self.fractions), np.min_scalar_type(len(self.fractions)))

    def _part_of(self, points: NDArray[np.uint64]) -> Numbers:
        limits = np.array([int(total * 2**53) for total in accumulate(self.fractions[:-1])], np.uint64)
        return limits.searchsorted(points, "right")

    def _split_root(self, root: View, guide: _Guide | None) -> PartNumbers:
        if isinstance(root, Windows) and not _splits_by_position(root):
            self._refuse_stratify()
            within = None if root.within is None else _Guide(root.within, root.base)
            by_first_record = _look_through(root.base, within, partial(self._by_stretch, root.size))
            return by_first_record[root.firsts(np.arange(len(root)))]
        part_numbers = self._by_position(len(root), guide)
        for windows, rows, numbers in filter(_overlap, _windows_in(root)):
            self._refuse_stratify()
            # Distances between overlapping windows are kept, and all others shrink to one place.
            firsts, first_of_row = np.unique(windows.firsts(numbers), return_inverse=True)
            distances = np.diff(firsts)
            places = np.append(0, np.where(distances < windows.size, distances, 1).cumsum())
            by_place = stretch_parts(int(places[-1]) + 1, windows.size, self.fractions, self.seed)
            part_numbers[rows] = by_place[places[first_of_row]]
        return part_numbers

    def _by_position(self, count: int, guide: _Guide | None) -> PartNumbers:
        members, sizes = (None, np.array([count])) if guide is None else self._strata(guide)
        strata, pieces = enumerate_runs(-(-sizes // _PIECE))
        counts = np.minimum(_PIECE, sizes[strata] - pieces * _PIECE)
        keys = np.array([derive_key("split", self.seed, stratum) for stratum in strata.tolist()], np.uint64)
        firsts = counts.cumsum() - counts
        part_numbers = self._unassigned(count)
        for _, some in rows_by_key(firsts // _PIECE):
            rows = slice(firsts[some[0]], firsts[some[-1]] + counts[some[-1]])
            points = split_points(pieces[some] * _PIECE, counts[some], keys[some])
            part_numbers[rows if members is None else members[rows]] = self._part_of(points)
        return part_numbers

    def _strata(self, guide: _Guide) -> tuple[Numbers, Numbers]:
        """The records of each value end to end, and their counts, in the order in which the values first appear."""
        if guide.view is None:
            raise UsageError(
                f"{self.base!r}: stratify needs field {quote(guide.name)} also for the records that a filter left "
                "out, or another filter would move records between the parts. Call with_columns before filter, or "
                f"split these records alone with {_BY_POSITION}."
            )
        values, present = guide.view.column(guide.name, self.verify)
        if isinstance(values, list):
            seen: dict[Any, int] = {}
            values = np.array([seen.setdefault(value, len(seen)) for value in values], np.int64)
        codes = np.unique(values.view(f"u{values.itemsize}"), return_inverse=True)[1]
        if present is not None:
            codes[~present] = -1
        _, firsts, codes, sizes = np.unique(codes, return_index=True, return_inverse=True, return_counts=True)
        return firsts[codes].argsort(kind="stable"), sizes[firsts.argsort()]

    def _by_key(self, view: View, name: str, classes: Sequence[str]) -> PartNumbers:
        part_numbers = self._unassigned(len(view))
        for start in range(0, len(view), _PIECE):
            numbers = np.arange(start, min(start + _PIECE, len(view)))
            values, present = view.read(numbers, [name], self.verify)[name].unpacked()
            if not isinstance(values, list):
                values = [classes[value] if classes else str(value) for value in values.tolist()]
            if present is not None:
                for row in np.flatnonzero(~present):
                    values[row] = ""
            texts = (value.encode() if isinstance(value, str) else value for value in values)
            part_numbers[numbers] = self._part_of(key_points(texts, self.seed))
        return part_numbers

    def _by_series(self, window_rows: Sequence[_WindowRows], name: str) -> PartNumbers:
        """A window goes where its records would go by the key `name`, which is the same for all of them."""
        part_numbers = self._unassigned(len(self.base))
        for windows, rows, numbers in window_rows:
            by_run = self._by_key(Selected(windows.base, windows.run_starts), name, windows.within_classes)
            part_numbers[rows] = by_run[windows.runs(numbers)]
        return part_numbers

    def _by_stretch(self, size: int, root: View, within: _Guide | None) -> PartNumbers:
        """For each record, the part of the window that starts there."""
        changes = np.zeros(0, np.int64)
        if within is not None and within.view is not None:
            changes = value_changes(within.view, within.name, self.verify)
        run_lengths = np.diff(changes, prepend=0, append=len(root))
        starts_in_run = np.maximum(0, run_lengths - size + 1)
        lengths = np.stack([starts_in_run, run_lengths - starts_in_run], axis=1).ravel()
        can_start = np.tile([True, False], len(run_lengths)).repeat(lengths)
        part_numbers = self._unassigned(len(root))
        part_numbers[can_start] = stretch_parts(int(starts_in_run.sum()), size, self.fractions, self.seed)
        return part_numbers

    def _leave_out_overlaps(self, window_rows: _WindowRows, part_numbers: PartNumbers) -> None:
        """Leave out each window that shares a record with an earlier one of another part, as a key can cause."""
        windows, rows, numbers = window_rows
        left_out = len(self.fractions)
        kept = np.flatnonzero(part_numbers[rows] != left_out)
        kept = kept[numbers[kept].argsort(kind="stable")]
        rows = rows[kept]
        firsts = windows.firsts(numbers[kept])
        parts = part_numbers[rows]
        is_last_of_its_part = parts[:-1] != parts[1:]
        end_of_other_part = np.maximum.accumulate(np.where(is_last_of_its_part, firsts[:-1] + windows.size, 0))
        part_numbers[rows[1:][firsts[1:] < end_of_other_part]] = left_out

    def _refuse_stratify(self) -> None:
        if self.stratify is not None:
            raise UsageError(
                f"{self.base!r}: windows are split by stretches, so that no record is in two parts, and stretches "
                f"cannot follow {quote(self.stratify)}. Leave out stratify."
            )

    def _check_windows(self, part_numbers: PartNumbers) -> None:
        for number, fraction in enumerate(self.fractions):
            if fraction and not (part_numbers == number).any():
                advice = "Cut the records by time, as in ds[:n].windows(...) and ds[n:].windows(...)."
                if self.key is not None:
                    advice = "Try another seed, or leave out key."
                raise UsageError(
                    f"{self.base!r}: part {number} of the split gets none of the {len(self.base):,} windows, because "
                    f"parts must not share a record. {advice}"
                )

    def _check_shares(self, part_numbers: PartNumbers) -> None:
        """Refuse a share that is off by a factor of two, and by far more than chance."""
        for number, fraction in enumerate(self.fractions):
            expected = fraction * len(self.base)
            found = np.count_nonzero(part_numbers == number)
            if abs(found - expected) > 6 * math.sqrt(expected) and not expected / 2 < found < expected * 2:
                raise UsageError(
                    f"{self.base!r}: part {number} of the split would get {found:,} records, not {expected:,.0f}. "
                    "Records keep the parts that they have before a filter or a concat, and here the filter follows "
                    f"those parts, or the joined data sets are tiny. {_KEY_OR_ANEW}"
                )

    def _check_small_roots(self, by_root: Sequence[PartNumbers]) -> None:
        """Every root gives a part the same positions, so the errors of many small ones add up and do not cancel.

        Other positions for each root would move records between the parts when data sets are joined.
        """
        if len(by_root) < 2:
            return
        part_numbers = np.concatenate(by_root)
        longest = max(map(len, by_root))
        for number, fraction in enumerate(self.fractions):
            expected = fraction * len(part_numbers)
            found = np.count_nonzero(part_numbers == number)
            is_off = abs(found - expected) > max(4 * math.sqrt(expected) + 1, expected / 20)
            repeats_few_positions = fraction * longest < _FEW <= expected and len(part_numbers) >= _FEW * longest
            if is_off or repeats_few_positions:
                raise UsageError(
                    f"Part {number} of the split would not be a fair sample: it would get the same few positions from "
                    f"each of {len(by_root):,} small data sets in a concat ({found:,} records, for a share of "
                    f"{expected:,.0f}), because a record keeps the part that it has in its own data set. {_KEY_OR_ANEW}"
                )


def is_series_key(view: View, name: str) -> bool:
    """Whether the field `name` is what all the windows of this view were made `within`."""
    if isinstance(view, WithColumns):
        return name not in view.added and is_series_key(view.base, name)
    if isinstance(view, Concat):
        return all(is_series_key(part, name) for part in view.parts)
    if isinstance(view, Selected):
        return not _selects_all(view) and is_series_key(view.base, name)
    return isinstance(view, Windows) and view.within == name


def _look_through(
    view: View, guide: _Guide | None, split_root: Callable[[View, _Guide | None], PartNumbers]
) -> PartNumbers:
    """Split each *root*, a view beneath all filters, added columns and concats, and carry the result up."""
    if isinstance(view, WithColumns):
        if guide is not None and guide.view is view:
            owner = view.added.get(guide.name, view.base)
            # `__source__` has one value in each root, which is as good as no field.
            guide = None if isinstance(owner, SourceColumn) else _Guide(guide.name, owner)
        return _look_through(view.base, guide, split_root)
    if isinstance(view, Filtered):
        if guide is not None:
            guide = _Guide(guide.name, view.base if guide.view is view else None)
        return _look_through(view.base, guide, split_root)[view.chosen]
    if not isinstance(view, Concat):
        return split_root(view, guide)
    results = []
    start = 0
    for part in view.parts:
        part_guide = guide
        if guide is not None and guide.view is not None:
            rows = range(start, start + len(part))
            part_guide = _Guide(guide.name, part if guide.view is view else Selected(guide.view, rows))
        results.append(_look_through(part, part_guide, split_root))
        start += len(part)
    return np.concatenate(results)


def _has_mixture(view: View) -> bool:
    return isinstance(view, Mix) or any(map(_has_mixture, view.bases))


def _splits_by_position(view: View) -> bool:
    if isinstance(view, WithColumns):
        return _splits_by_position(view.base)
    if isinstance(view, Windows):
        return view.stride >= view.size and _splits_by_position(view.base)
    return not isinstance(view, Filtered | Concat) and not any(map(_overlap, _windows_in(view)))


def _selects_all(view: View) -> bool:
    """Whether this is `select(range(len(ds)))`, by which a user asks for a split by position alone."""
    if type(view) is not Selected or isinstance(view.chosen, range) or len(view) != len(view.base):
        return False
    return np.array_equal(view.chosen, np.arange(len(view)))


def _windows_in(view: View) -> list[_WindowRows]:
    """The windows among a view's records. Those that came from one `Windows` on several ways are put together."""
    by_fingerprint: dict[str, list[_WindowRows]] = {}
    for each in _find_windows(view):
        by_fingerprint.setdefault(each.windows.fingerprint, []).append(each)
    return [
        _WindowRows(
            same[0].windows,
            np.concatenate([each.rows for each in same]),
            np.concatenate([each.numbers for each in same]),
        )
        for same in by_fingerprint.values()
    ]


def _find_windows(view: View) -> Iterator[_WindowRows]:
    if isinstance(view, Windows):
        numbers = np.arange(len(view))
        yield _WindowRows(view, numbers, numbers)
    elif isinstance(view, WithColumns):
        yield from _find_windows(view.base)
    elif isinstance(view, Concat):
        start = 0
        for part in view.parts:
            for each in _find_windows(part):
                yield each._replace(rows=each.rows + start)
            start += len(part)
    elif isinstance(view, Selected) and not _selects_all(view):
        for windows, base_rows, numbers in _windows_in(view.base):
            number_in_base_row = np.full(len(view.base), -1)
            number_in_base_row[base_rows] = numbers
            number_in_row = number_in_base_row[view.in_base(np.arange(len(view)))]
            rows = np.flatnonzero(number_in_row >= 0)
            yield _WindowRows(windows, rows, number_in_row[rows])


def _overlap(window_rows: _WindowRows) -> bool:
    """Whether any two of these windows share a record."""
    windows = window_rows.windows
    if windows.stride >= windows.size:
        return False
    firsts = windows.firsts(np.sort(window_rows.numbers, kind="stable"))
    return bool((np.diff(firsts) < windows.size).any())


class _SplitPart(Selected):
    """Pickles as its recipe, which is followed again only where the shared indices are gone."""

    leaves_gaps = True

    def __init__(self, split: Split, number: int, chosen: Shared) -> None:
        base = split.base
        if isinstance(base, Selected) and _selects_all(base) and not _splits_by_position(base.base):
            # These are the parts that release 0.2 made of the view beneath. Its resume states name them so.
            base = base.base
        super().__init__(base, chosen.array)
        self._recipe = split, number, chosen

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, self._recipe


def _restored(split: Split, number: int, chosen: Shared | None) -> Selected:
    return _SplitPart(split, number, chosen) if chosen else split.parts(only=number)[0]
