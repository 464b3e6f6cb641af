"""A column of a text table: whether its cells are numbers, booleans or times, and which are missing."""

import functools
import re
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardfmt.convert.settings import PackSettings
from shardfmt.convert.sources.bulk import flat_texts, with_nulls
from shardfmt.convert.sources.csv_lists import nested
from shardfmt.errors import InputError, quote
from shardfmt.format.field import Field
from shardfmt.options import option
from shardfmt.write.heap_column import Flat
from shardfmt.write.infer import EXACT, Guess, of_array

# Missing values among numbers. Among text they are kept, because NA is also Namibia's code.
_NULLS = ["NA", "N/A", "n/a", "na", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "None", "\\N"]
_WRITTEN = {
    mark: rf"^[-+−]?([0-9]+|[1-9][0-9]{{0,2}}([{group}'’\xa0 ][0-9]{{3}})+)(\{mark}[0-9]+)?([eE][-+]?[0-9]+)?$"
    for mark, group in (".,", ",.")
}
_IS_WRITTEN = {mark: re.compile(pattern).match for mark, pattern in _WRITTEN.items()}
_CURRENCY = "[$¢-¥฿₠-₿＄￠￡￥￦]"
# These two are for Python's `re`, because Arrow takes milliseconds to compile a class of Unicode letters, on each call.
_LOOSE_NUMBER = re.compile(rf"[-+(]?{_CURRENCY}? ?-?\d[\d.,．]*[-)]?( ?({_CURRENCY}|%|[^\W\d_]{{1,3}}))?")
_LOOSE_DATE = re.compile(r"(\d{1,4}[-/.]\d\d?[-/.]\d{2,4}|\d\d?[- ][^\W\d_]{3,9}[- ]\d{2,4})([T ]\d\d?:\d\d.*)?")
_TIME = r"^\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d{1,9})?)?(Z|[-+]\d\d(:?\d\d)?)?)?$"
_FILE_NAME = re.compile(r"[^\n]{1,255}\.[A-Za-z]\w{1,4}")


class Memory:
    """What earlier chunks of the input showed of its columns."""

    def __init__(self) -> None:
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
        self._name, self._cells, self._style, self._where = name, cells, style, where
        if name not in style.memory.texts:
            _ = self._plain  # Now, because this runs on the thread that reads ahead.

    @functools.cached_property
    def _plain(self) -> NDArray[Any] | None:
        return _plain_numbers(self._cells, False)

    @functools.cached_property
    def _shortest(self) -> int:
        return int(np.diff(_offsets(self._cells)).min())

    @functools.cached_property
    def _typed(self) -> tuple[NDArray[Any] | None, NDArray[np.bool_] | None]:
        """The values of the cells that are present, if they are not text, and which cells are missing."""
        cells, missing = self._cells, self._style.options.missing
        if not missing and (numbers := self._numbers(cells, False)) is not None and (numbers == numbers).all():
            return numbers, None
        nulls = self._among(["", *_NULLS, *missing])
        present = cells.filter(~nulls) if nulls.any() else cells
        values = self._numbers(present, False)
        if values is None and len(present):
            values = self._otherwise(present, False)
        return values, nulls if nulls.any() else None

    def _otherwise(self, cells: Any, declared: bool) -> NDArray[Any] | None:
        """The values of cells that are not plain numbers."""
        values = next((found for read in (_booleans, _times) if (found := read(cells)) is not None), None)
        return self._styled(cells, declared) if values is None else values

    def _among(self, texts: list[str]) -> NDArray[np.bool_]:
        if not len(self._cells) or self._shortest > max(map(len, map(str.encode, texts)), default=-1):
            return np.zeros(len(self._cells), bool)
        return np.asarray(pc.is_in(self._cells, pa.array(texts, pa.string())))

    def _numbers(self, cells: Any, declared: bool) -> NDArray[Any] | None:
        """Plain numbers. Cells that would lose something as numbers (007) count only if `declared` as numbers."""
        numbers = self._plain if cells is self._cells else _plain_numbers(cells, declared)
        style = self._style
        if numbers is None or numbers.dtype.kind != "f" or style.decimal == ".":
            return numbers
        if (style.decimal == "," or style.delimiter == ";") and _all(cells, _WRITTEN[","]) and _any(cells, r"\."):
            return self._styled(cells, declared)  # 1.234 may mean 1234.
        return numbers

    def _styled(self, cells: Any, declared: bool) -> NDArray[Any] | None:
        """Numbers with a decimal comma, a sign, or thousands separators."""
        if not is_numeral(cells[0].as_py()) or not (marks := [m for m in ".," if _all(cells, _WRITTEN[m])]):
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
                f"{self._where(pc.index(self._cells, cell).as_py())}, field {quote(self._name)}: {quote(cell)} can be "
                f"read in more than one way. Pass {option('decimal', '.')} or {option('decimal', ',')} "
                f"or {option('types', {self._name: 'str'})}."
            )
        bare = pc.replace_substring_regex(cells, rf"^\+|[^-+−0-9eE\{mark}]", "")
        return _plain_numbers(pc.replace_substring(pc.replace_substring(bare, mark, "."), "−", "-"), declared)

    def guess(self) -> Guess:
        if self._name in self._style.memory.texts:
            return Guess("str", (), bool(self._among(["", *self._style.options.missing]).any()), fallback="str")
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
                self._note_near_numbers(nulls)
            self._style.memory.texts.add(self._name)
        is_empty = nulls is not None and bool(self._among(["", *self._style.options.missing]).any())
        return guess._replace(nullable=is_empty, spelled_nulls=nulls is not None, fallback="str")

    def _note_near_numbers(self, nulls: NDArray[np.bool_] | None) -> None:
        """Warn if text was probably meant to be numbers or dates."""
        sample = self._cells if nulls is None else self._cells.filter(~nulls)
        first = list(flat_texts(sample[:1000]))
        if all(map(_LOOSE_DATE.fullmatch, first)):
            cause, advice = sample[0], "Only dates written as 2024-01-31 are read as dates."
        elif 2 * sum(map(bool, map(_LOOSE_NUMBER.fullmatch, first))) >= len(first):
            others = sample.filter(pc.invert(pc.match_substring_regex(sample, _WRITTEN[self._style.decimal or "."])))
            if not len(others):
                return
            cause, advice = others[0], f"If that marks a missing value, pass it to {option('missing')}."
        else:
            return
        self._style.options.note(
            f"{self._where(pc.index(self._cells, cause).as_py())}: field {quote(self._name)} is stored as text, "
            f"because of {quote(cause.as_py()[:40])}. {advice}",
            about=f"text in {self._name}",
        )

    def values(self, field: Field) -> Any:
        options = self._style.options
        if field.dtype == "json" or field.shape:
            separator = self._separator() if field.shape and (field.meaning or not field.is_array) else None
            return [cell and nested(cell, field, separator) for cell in self._texts()]
        if not field.is_array or field.meaning:
            if (kept := self._among([text for text in _NULLS if text not in options.missing])).any():
                cell = quote(self._cells[int(kept.argmax())])
                options.note(f"field {quote(self._name)}: {cell} is kept as text. See {option('missing')}.")
            if field.dtype == "bytes" and not field.meaning and not options.root:
                self._note_file_names()
                return [text and text.encode() for text in self._texts()]
            return self._texts()
        values, nulls = self._typed
        if values is None:
            return [None if nulls is not None and nulls[row] else self._alone(row) for row in range(len(self._cells))]
        return values if nulls is None else with_nulls(values, nulls)

    def _texts(self) -> Flat:
        nulls = self._among(["", *self._style.options.missing])
        return flat_texts(self._cells, nulls if nulls.any() else None)

    def _note_file_names(self) -> None:
        if (names := list(filter(None, self._texts()[:20]))) and all(map(_FILE_NAME.fullmatch, names)):
            self._style.options.note(
                f"field {quote(self._name)} stores the text of names such as {quote(names[0])}. "
                f"To store those files, pass {option('root')}.",
                about=f"names in {self._name}",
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
    return Cells(name, pa.array(texts, pa.string()), Style(",", options.decimal, options, Memory()), where)


def _all(cells: Any, pattern: str) -> bool:
    return all(pc.all(pc.match_substring_regex(part, pattern)).as_py() for part in (cells[:1], cells))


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
    numbers = next((n for kind in ("int64", "uint64", "float64") if (n := _cast(cells, kind)) is not None), None)
    if numbers is None:
        return None
    # The first two characters of each cell, from Arrow's buffers: a regular expression takes ten times as long.
    offsets = _offsets(cells)
    data = np.frombuffer(cells.buffers()[2], np.uint8)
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
    return np.asarray(pc.equal(pc.ascii_lower(cells), "true")) if _all(cells, "^(?i:true|false)$") else None


def _times(cells: Any) -> NDArray[Any] | None:
    """Only ISO 8601: 01/02/2024 stays text. Times with a zone become UTC."""
    if not _all(cells, _TIME):
        return None
    kinds = [pa.date32(), *(pa.timestamp(unit, zone) for unit in ("s", "us", "ns") for zone in (None, "UTC"))]
    return next((times for kind in kinds if (times := _cast(cells, kind)) is not None), None)
