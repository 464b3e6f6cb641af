"""A column of a text table: whether its cells are numbers, booleans or times, and which are missing."""

import functools
import re
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardfmt import kernel
from shardfmt.arguments import is_in_command, option
from shardfmt.convert.settings import PackSettings
from shardfmt.convert.sources.bulk import all_match, flat_texts, with_nulls
from shardfmt.convert.sources.cells.dates import date_order, read_times
from shardfmt.convert.sources.cells.lists import nested
from shardfmt.errors import InputError, quote
from shardfmt.format.field import Field
from shardfmt.write.heap_column import Flat
from shardfmt.write.infer import EXACT, Guess, of_array

# Missing values among numbers. Among text they are kept, because NA is also Namibia's code.
NULLS = ["NA", "N/A", "n/a", "na", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "None", "\\N"]
NULLS += ["#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!"]  # What a formula gives in place of a value.
_WRITTEN = {
    mark: rf"^[-+−]?([0-9]+|[1-9][0-9]{{0,2}}([{group}'’\xa0 ][0-9]{{3}})+)(\{mark}[0-9]+)?([eE][-+]?[0-9]+)?$"
    for mark, group in (".,", ",.")
}
_IS_WRITTEN = {mark: re.compile(pattern).match for mark, pattern in _WRITTEN.items()}
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?")  # A float holds its whole part exactly.
_PRICE = re.compile(r"-?([$£¥€₹₩₽]) ?-?[\d.,]+|-?[\d.,]+\s?([$£¥€₹₩₽])")
_MARK = re.compile(r"[\W_]{1,3}")  # Such as "?" or "--".
_ODD_NUMBER = re.compile(
    r"\(\d[\d.,]*\)|\d[\d.,]*-|[-－]?[０-９．.]*[０-９]"
)  # As accountants write, or in wide digits.
_FILE_NAME = re.compile(r"[^\n]{1,255}\.[A-Za-z]\w{1,4}")


class Memory:
    """What earlier chunks of the input showed of its columns."""

    def __init__(self, whole_column: Callable[[str], Iterable[Any]]) -> None:
        self.whole_column = whole_column  # Reads the input once more, for the cells of one column.
        self.currencies: dict[str, str] = {}
        self.day_first: dict[str, bool | None] = {}
        self.texts: set[str] = set()  # Those that can only be text.
        self.separators: dict[str, str] = {}  # Between the items of lists. " " stands for any white space.


class Style(NamedTuple):
    delimiter: str
    decimal: str | None  # None: the file's first lines do not show it.
    options: PackSettings
    memory: Memory


def is_numeral(cell: str) -> bool:
    return any(is_written(cell) for is_written in _IS_WRITTEN.values())


def decimal_mark(cells: Iterable[str], delimiter: str) -> str | None:
    """The mark, if some cells are numbers only with it and none only with the other."""
    marked = {cell for cell in cells if "." in cell or "," in cell}
    found = {tuple(mark for mark in ".," if _IS_WRITTEN[mark](cell)) for cell in marked} - {(), (".", ",")}
    mark = found.pop()[0] if len(found) == 1 else None
    return None if mark == delimiter else mark  # In a comma-separated file, "1,2" may be a list.


class Cells:
    def __init__(self, name: str, cells: Any, style: Style, where: Callable[[int], str]) -> None:
        self._name = name
        self._cells = cells
        self._style = style
        self._where = where
        declared = style.options.declared(name)
        is_text = name in style.memory.texts if declared is None else declared.meaning or not declared.is_array
        _ = self._texts if is_text else self._plain  # Now, because this runs on the thread that reads ahead.

    @functools.cached_property
    def _plain(self) -> NDArray[Any] | None:
        return _plain_numbers(self._cells, False)

    @functools.cached_property
    def _as_written(self) -> Flat:
        return flat_texts(self._cells)

    @functools.cached_property
    def _typed(self) -> tuple[NDArray[Any] | None, NDArray[np.bool_] | None]:
        """The values of the cells that are present, if they are not text, and which cells are missing."""
        cells = self._cells
        missing = self._style.options.missing
        numbers = None if missing else self._numbers(cells, False)
        if numbers is not None and (numbers.dtype.kind != "f" or (numbers == numbers).all()):
            return numbers, None
        nulls = self._among(["", *NULLS, *missing])
        present = cells if nulls is None else cells.filter(~nulls)
        values = self._numbers(present, False)
        if values is None and len(present):
            values = self._otherwise(present, False)
        if missing and values is not None and values.dtype.kind in "iuf":  # The mark -999 is -999.0 among fractions.
            is_mark = np.isin(values, [float(mark) for mark in missing if _PLAIN_NUMBER.fullmatch(mark)])
            if is_mark.any():
                nulls = np.zeros(len(cells), bool) if nulls is None else nulls.copy()
                nulls[~nulls] = is_mark
                values = values[~is_mark]
        return values, nulls

    def _otherwise(self, cells: Any, declared: bool) -> NDArray[Any] | None:
        """The values of cells that are not plain numbers."""
        values = _booleans(cells)
        if values is None:
            values = read_times(cells, lambda: self._is_day_first(cells[0]))
        if values is None:
            values = self._prices(cells)
        return self._styled(cells, declared) if values is None else values

    def _prices(self, cells: Any) -> NDArray[Any] | None:
        """Numbers that all have the same sign of a currency."""
        first = _PRICE.fullmatch(cells[0].as_py())
        if not first:
            return None
        sign = self._style.memory.currencies.setdefault(self._name, first[1] or first[2])
        if not all_match(cells, rf"^-?[{sign}][^{sign}]+$|^[^{sign}]+[{sign}]$"):
            return None
        amounts = pc.replace_substring_regex(cells, rf"[ \xa0]?[{sign}] ?", "")
        style = self._style._replace(memory=Memory(lambda _: []))
        if style.decimal is None and first[1] in ("$", "£"):
            style = style._replace(decimal=".")
        places = pc.index_in(cells, self._cells)
        values, _ = Cells(self._name, amounts, style, lambda row: self._where(places[row].as_py()))._typed
        return values if values is not None and len(values) == len(cells) and values.dtype.kind in "iuf" else None

    def _is_day_first(self, cell: Any) -> bool:
        memory = self._style.memory
        if self._name not in memory.day_first:
            order = date_order(memory.whole_column(self._name))
            in_other_splits = self._style.options.day_first
            if order.day_first is None:
                memory.day_first[self._name] = in_other_splits.get(self._name) if order.matters else True
            else:
                memory.day_first[self._name] = order.day_first
                in_other_splits.setdefault(self._name, order.day_first)
        is_day_first = memory.day_first[self._name]
        if is_day_first is None:
            raise InputError(
                f"{self._place(cell)}: no date shows whether the day or the month comes first in {quote(cell)}. Write "
                f"the dates as 2024-01-31, or keep them as text with {option('types', {self._name: 'str'})}."
            )
        return is_day_first

    def _place(self, cell: Any) -> str:
        return f"{self._where(pc.index(self._cells, cell).as_py())}, field {quote(self._name)}"

    def _among(self, texts: list[str]) -> NDArray[np.bool_] | None:
        """Which cells are one of `texts`, or `None` if none is."""
        if not len(self._cells) or self._as_written.lengths.min() > max(map(len, map(str.encode, texts))):
            return None
        is_among = np.asarray(pc.is_in(self._cells, pa.array(texts, pa.string())))
        return is_among if is_among.any() else None

    def _numbers(self, cells: Any, declared: bool) -> NDArray[Any] | None:
        """Plain numbers. Cells that would lose something as numbers (007) count only if `declared` as numbers."""
        numbers = self._plain if cells is self._cells else _plain_numbers(cells, declared)
        style = self._style
        if numbers is None or numbers.dtype.kind != "f" or style.decimal == ".":
            return numbers
        may_have_commas = style.decimal == "," or style.delimiter != ","
        if not (may_have_commas and all_match(cells, _WRITTEN[","]) and _any(cells, r"\.")):
            return numbers
        if style.decimal == "," or style.delimiter == ";":
            return self._styled(cells, declared)  # 1.234 may mean 1234.
        style.options.decimal_marks.note_doubtful(self._place(cells[0]), style.delimiter)
        return numbers

    def _styled(self, cells: Any, declared: bool) -> NDArray[Any] | None:
        """Numbers with a decimal comma, a sign, or thousands separators."""
        if not is_numeral(cells[0].as_py()) or not (marks := [m for m in ".," if all_match(cells, _WRITTEN[m])]):
            return None
        if _any(cells, r"^\+[0-9]{8,}$") and not declared:  # Telephone numbers.
            return None
        mark = self._style.decimal
        if not _any(cells, "[.,]") or (mark is None and marks != [self._style.delimiter] and len(marks) == 1):
            mark = marks[0]
        if mark not in marks:
            if self._style.options.decimal:
                return None
            cell = cells.filter(pc.match_substring_regex(cells, "[.,]"))[0]
            raise InputError(
                f"{self._place(cell)}: {quote(cell)} can be read in more than one way. "
                f"Pass {option('decimal', '.')} or {option('decimal', ',')} or {option('types', {self._name: 'str'})}."
            )
        bare = pc.replace_substring_regex(cells, rf"^\+|[^-+−0-9eE\{mark}]", "")
        return _plain_numbers(pc.replace_substring(pc.replace_substring(bare, mark, "."), "−", "-"), declared)

    def guess(self) -> Guess:
        if self._name in self._style.memory.texts:
            return Guess("str", (), self._texts.present is not None, fallback="str")
        values, nulls = self._typed
        if values is not None:
            guess = of_array(values, ())
            if values.dtype.kind == "M":
                guess = guess._replace(zoned=frozenset([_any(self._cells, r":\d\d[.\d]*[-+Z]")]))
        elif not len(self._cells) or (nulls is not None and nulls.all()):
            guess = Guess()
        else:
            guess = Guess("str", ())
            if not self._style.options.declared(self._name):
                self._refuse_near_numbers(nulls)
            self._style.memory.texts.add(self._name)
        is_empty = nulls is not None and self._among(["", *self._style.options.missing]) is not None
        return guess._replace(nullable=is_empty, spelled_nulls=nulls is not None, fallback="str")

    def _refuse_near_numbers(self, nulls: NDArray[np.bool_] | None) -> None:
        """Refuse a column of numbers that a few marks, or numbers in an odd form, would turn into text."""
        present = self._cells if nulls is None else self._cells.filter(~nulls)
        first = present[0].as_py()
        if not (is_numeral(first) or _MARK.fullmatch(first) or _ODD_NUMBER.fullmatch(first)):
            return
        is_number = pc.match_substring_regex(present, _WRITTEN[self._style.decimal or "."])
        others = present.filter(pc.invert(is_number)).unique()
        if not len(others) or not pc.any(is_number).as_py():
            return
        as_text = option("types", {self._name: "str"})
        if len(others) <= 3 and all(map(_MARK.fullmatch, others.to_pylist())):
            mark = others[0].as_py()
            as_missing = option("missing", f"'{mark}'" if is_in_command() else [mark])
            raise InputError(
                f"{self._place(others[0])}: expected a number, found {quote(mark)}. Pass {as_missing} if that marks a "
                f"missing value, or {as_text} to keep the column as text."
            )
        if all(map(_ODD_NUMBER.fullmatch, others.to_pylist())):
            raise InputError(
                f"{self._place(others[0])}: expected a number such as -1.5, found {quote(others[0])}. Write it that "
                f"way, or keep the column as text with {as_text}."
            )

    def values(self, field: Field) -> Any:
        options = self._style.options
        if field.dtype == "json" or field.shape:
            separator = self._separator() if field.shape and (field.meaning or not field.is_array) else None
            return [cell and nested(cell, field, separator) for cell in self._texts]
        if not field.is_array or field.meaning:
            if field.dtype == "bytes" and not field.meaning and not options.root_folder:
                self._refuse_file_names()
                return [text and text.encode() for text in self._texts]
            return self._texts
        values, nulls = self._typed
        if values is None:
            return [None if nulls is not None and nulls[row] else self._alone(row) for row in range(len(self._cells))]
        return values if nulls is None else with_nulls(values, nulls)

    @functools.cached_property
    def _texts(self) -> Flat:
        nulls = self._among(["", *self._style.options.missing])
        return self._as_written if nulls is None else flat_texts(self._cells, nulls)

    def _refuse_file_names(self) -> None:
        names = list(filter(None, self._texts[:20]))
        if names and all(map(_FILE_NAME.fullmatch, names)):
            raise InputError(
                f"{self._where(0)}, field {quote(self._name)}: {quote(names[0])} looks like the name of a file. Pass "
                f"{option('root')} to store such files, or {option('types', {self._name: 'str'})} to store the names."
            )

    def _separator(self) -> str:
        """One for the whole column, so that "sea lion" is one item if another cell is "sea lion;dog"."""
        bare = self._cells.filter(pc.invert(pc.match_substring_regex(self._cells, r"^[\[(] *[\"']")))
        found = next((mark for mark in ";|," if _any(bare, f"[{mark}]")), " " if _any(bare, r"\S\s+\S") else "")
        separators = self._style.memory.separators
        if separators.get(self._name) == " " and found.strip():
            raise InputError(
                f"{self._where(0)} or soon after: field {quote(self._name)} has lists with {quote(found)} between the "
                'items, but earlier cells were split at spaces. Write the lists as JSON: ["a b", "c"].'
            )
        return separators.setdefault(self._name, found) if found else separators.get(self._name, " ")

    def _alone(self, row: int) -> Any:
        """One cell of a column that was declared with a type other than text."""
        cell = self._cells[row : row + 1]
        values = self._numbers(cell, True)
        values = self._otherwise(cell, True) if values is None else values
        return cell[0].as_py() if values is None else values[0]


def text_column(name: str, texts: list[str], options: PackSettings, where: Callable[[int], str]) -> Cells:
    """Text from elsewhere, read as the cells of a table are."""
    cells = pa.array(texts, pa.string())
    return Cells(name, cells, Style(",", options.decimal, options, Memory(lambda _: [cells])), where)


def _any(cells: Any, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(cells, pattern)).as_py())


def _cast(cells: Any, kind: Any) -> NDArray[Any] | None:
    try:
        cells[:16].cast(kind)  # Arrow goes through every cell before it refuses.
        return np.asarray(cells.cast(kind))
    except pa.ArrowInvalid:
        return None


def _offsets(cells: Any) -> NDArray[np.int32]:
    return np.frombuffer(cells.buffers()[1], np.int32)[cells.offset : cells.offset + len(cells) + 1]


def _plain_numbers(cells: Any, declared: bool) -> NDArray[Any] | None:
    if not len(cells):
        return None
    offsets = _offsets(cells)
    data = np.frombuffer(cells.buffers()[2], np.uint8)
    integers = np.empty(len(cells), np.int64)
    if kernel.parse_integers(data, offsets, integers):
        return integers
    numbers = next((n for kind in ("int64", "uint64", "float64") if (n := _cast(cells, kind)) is not None), None)
    if numbers is None:
        return None
    # The first two characters of each cell, from Arrow's buffers: a regular expression takes ten times as long.
    starts = offsets[:-1]
    first = data.take(starts)
    if (first == ord("+")).any() and _any(cells, r"^\+[0-9]+$") and not _any(cells, r"[.eE]"):
        return None
    zeros = np.flatnonzero((first == ord("0")) & (np.diff(offsets) > 1))
    second = data.take(starts.take(zeros) + 1)
    if ((second | 0x20) == ord("x")).any() or (not declared and (second != ord(".")).any() and _any(cells, "^0[0-9]")):
        return None
    if numbers.dtype.kind == "f" and (huge := np.abs(numbers) >= EXACT).any():
        overflowed = np.isinf(numbers).any() and _any(cells.filter(np.isinf(numbers)), "[0-9]")
        return None if overflowed or _any(cells.filter(huge), r"^[-+]?[0-9]+$") else numbers
    return numbers


def _booleans(cells: Any) -> NDArray[Any] | None:
    return np.asarray(pc.equal(pc.ascii_lower(cells), "true")) if all_match(cells, "^(?i:true|false)$") else None
