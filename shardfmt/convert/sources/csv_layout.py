"""The layout of a text table, from its first lines: the delimiter, the header and the decimal mark."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from shardfmt.convert.files import suffix
from shardfmt.convert.limits import MAX_FIELDS
from shardfmt.convert.settings import PackSettings
from shardfmt.convert.sources.csv_column import decimal_mark, is_numeral
from shardfmt.convert.sources.csv_rows import SPACES, CsvRow, rows_of
from shardfmt.errors import InputError, quote
from shardfmt.options import option
from shardfmt.storage.location import Location

_DELIMITERS = ",;\t|"
_STAND_IN = "\x1f"  # For a delimiter that is not one ASCII character, which neither parser takes.
_DATA = re.compile(r"\d{4}-\d\d-\d\d.*|https?://.*|.+\.(?i:jpe?g|png|tiff?|webp|wav|mp[34]|flac|npy|txt)")


class Table(NamedTuple):
    path: Location
    names: list[str]
    start: int  # The lines before the first record.
    delimiter: str
    decimal: str | None
    width: int  # The cells of a row, with the empty ones that a trailing delimiter adds.


def one_character(delimiter: str) -> str:
    return delimiter if len(delimiter) == 1 and delimiter.isascii() else _STAND_IN


def simplified(text: str, options: PackSettings) -> str:
    """`text` with a delimiter of one character."""
    given = options.delimiter
    return text.replace(given, _STAND_IN) if given and one_character(given) != given else text


def _width(rows: Sequence[CsvRow]) -> tuple[int, int]:
    """The most common number of cells, and how many rows have it."""
    counts = Counter(len(row.cells) for row in rows if not row.problem)
    return max(counts.items(), key=lambda item: (item[1] * min(item[0], 2), item[0]), default=(1, 0))


def find_layout(path: Location, lines: list[str], options: PackSettings) -> Table:
    first = max(0, (options.header or 0) - 1)
    parsed = {
        delimiter: [row for row in rows_of(lines[first:], delimiter, options.quotes, first) if any(row.cells)]
        for delimiter in (one_character(options.delimiter) if options.delimiter else _DELIMITERS)
        if options.delimiter or delimiter == "," or any(delimiter in line for line in lines)
    }

    def fitness(delimiter: str) -> tuple[Any, ...]:
        width, count = _width(parsed[delimiter])
        is_named = delimiter == "\t" and suffix(path) in (".tsv", ".tab")
        return is_named and width > 1, count * (width > 1), delimiter in ";\t" and width > 1, width

    delimiter = max(parsed, key=fitness)
    if not (rows := parsed[delimiter]):
        raise InputError(f"{path}: there is no table in this file{f' from line {first + 1:,} on' if first else ''}.")
    if not options.delimiter and _is_one_column(path, rows, lines, delimiter, options):
        whole = [row for row in rows_of(lines[first:], ",", options.quotes, first) if any(row.cells)]
        delimiter = "," if all(len(row.cells) == 1 for row in whole) else _STAND_IN
        rows = [row for row in rows_of(lines[first:], delimiter, options.quotes, first) if any(row.cells)]
    width, top = _width(rows)[0], 0
    if options.header is None:
        while top < len(rows) - 1 and _is_title(rows[top].cells, width):
            top += 1
        _check_header(path, rows[top], rows[top + 1 :], top > 0, options)
        if top:
            options.note(
                f"{path}: line {rows[top].line:,} was taken as the header. If that is wrong, pass {option('header')} "
                f"or {option('delimiter')}."
            )
    head, body = rows[top], rows[top + 1 :]
    if len(head.cells) > MAX_FIELDS:
        raise InputError(
            f"{path}: line {head.line:,} has {len(head.cells):,} columns, more than the limit of {MAX_FIELDS:,}. "
            "Save the table as one array, in an .npy file."
        )
    names = [""] * width if options.header == 0 else [cell.strip(SPACES) for cell in head.cells]
    if _width(body) == (len(names) + 1, len(body)) and any(row.cells[-1] for row in body) and len(body) > 1:
        options.note(f'{path}: the header is one cell short, as R writes row names. The first column is "column_1".')
        names.insert(0, "")
    while options.header != 0 and not names[-1] and not any(any(row.cells[len(names) - 1 :]) for row in body):
        names.pop()
    names = [name or f"column_{place}" for place, name in enumerate(names, 1)]
    if twice := [name for name, count in Counter(names).items() if count > 1 and options.wants(name)]:
        raise InputError(
            f"{path}: line {head.line:,} names two columns {quote(twice[0])}. Rename one, leave both out with "
            f"{option('fields')}, or pass {option('header')}."
        )
    mark = options.decimal or decimal_mark((cell for row in body for cell in row.cells), delimiter)
    start = 0 if options.header == 0 else head.end
    return Table(path, names, start, delimiter, mark, max(len(names), _width(body)[0]))


def _is_one_column(path: Location, rows: list[CsvRow], lines: list[str], delimiter: str, options: PackSettings) -> bool:
    """Whether a first line of one cell heads texts that only happen to contain the delimiter, and is not a title."""
    width, count = _width(rows)
    if width == 1 or len(rows[0].cells) > 1 or options.header == 0 or rows[0].cells[0].startswith("#"):
        return False
    alike = [row for row in rows if len(row.cells) == width]
    if any(all(is_numeral(row.cells[place]) for row in alike[len(alike) > 1 :]) for place in range(width)):
        return False
    is_regular = count >= 0.9 * (len(rows) - rows.index(alike[0])) and count > 1
    is_prose = all(f"{delimiter} " in lines[row.line - 1] for row in alike[:2]) and rows[1].line == rows[0].end + 1
    has_names = all(len(cell.split()) <= 2 and not cell.endswith((".", "!", "?")) for cell in alike[0].cells)
    if is_regular and (has_names or not is_prose):
        return False
    if 2 * count > len(rows) and (is_regular or not is_prose):
        options.note(
            f"{path}: it was read as one column, because line {rows[0].line:,} has no {quote(delimiter)}. "
            f"If that line is a title, pass {option('header', alike[0].line)}."
        )
    return True


def _is_title(cells: list[str], width: int) -> bool:
    filled = sum(map(bool, cells))
    if len(cells) != width:
        return filled <= max(1, width // 2) or cells[0].startswith("#")
    return width > 1 and filled <= max(1, width // 3) and bool(cells[0]) and not cells[-1]  # A spreadsheet pads it.


def _check_header(path: Location, head: CsvRow, body: Sequence[CsvRow], titled: bool, options: PackSettings) -> None:
    for place, cell in enumerate(head.cells):
        below = [row.cells[place] for row in body[:20] if any(row.cells[place : place + 1])]
        if is_numeral(cell) and all(map(is_numeral, below)):
            raise InputError(
                f"{path}: line {head.line:,} has the number {quote(cell)}, so it may not be a header. "
                f"Pass {option('header', 1 if titled else head.line)} if that line is the header, "
                f"or {option('header', 0)} if there is none."
            )
    records = [row for row in body if row.cells != head.cells and len(row.cells) == len(head.cells)]
    for place, cell in enumerate(head.cells if records else ()):
        column = [row.cells[place] for row in records]
        # In a list of words, the header's word may come once by chance.
        recurs = cell and cell in column and (column.count(cell) > 1 or 2 * len(set(column)) <= max(20, len(column)))
        if recurs or all(map(_DATA.fullmatch, [cell, *column[:20]])):
            options.note(
                f"{path}: line {head.line:,} was taken as the header, but its cell {quote(cell)} "
                f"{'comes again in' if recurs else 'is like the rest of'} the column. Pass {option('header', 0)} if "
                f"there is no header, or {option('header', head.line)} if it is one."
            )
            return
