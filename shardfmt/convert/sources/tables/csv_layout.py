"""The layout of a text table, from its first lines: the delimiter, the quotes, the header and the decimal mark."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

from shardfmt.arguments import option
from shardfmt.convert.input_files import suffix
from shardfmt.convert.limits import MAX_FIELDS
from shardfmt.convert.settings import PackSettings
from shardfmt.convert.sources.cells.column import NULLS, decimal_mark, is_numeral
from shardfmt.convert.sources.tables.csv_rows import SPACES, CsvRow, rows_of
from shardfmt.errors import InputError, quote
from shardfmt.storage.location import Location

_DELIMITERS = ",;\t|"
_STAND_IN = "\x1f"  # For a delimiter that is not one ASCII character, which Arrow does not take.
_NAME_OF_DATA = re.compile(r"https?://.*|.+\.(?i:jpe?g|png|tiff?|webp|wav|mp[34]|flac|npy|txt)")
_SENTENCE = re.compile(r"(\S+ ){3,}\S+[.!?]")


class Table(NamedTuple):
    path: Location
    names: list[str]
    start: int  # The lines before the first record.
    delimiter: str
    quotes: bool
    decimal: str | None
    width: int  # The cells of a row, with the empty ones that a trailing delimiter adds.


def one_character(delimiter: str) -> str:
    return delimiter if len(delimiter) == 1 and delimiter.isascii() else _STAND_IN


def simplified(text: str, options: PackSettings) -> str:
    """`text` with a delimiter of one character."""
    given = options.delimiter
    return text.replace(given, _STAND_IN) if given and one_character(given) != given else text


def find_layout(path: Location, sample: str, options: PackSettings) -> Table:
    """`sample` is the first lines of the file."""
    lines = sample.split("\n")
    _check_width(path, lines, options)
    delimiter, quotes, rows = _find_delimiter(path, lines, options)
    width = _width(rows)[0]
    top = 0
    if options.header is None:
        while top < len(rows) - 1 and _is_title(rows[top].cells, width):
            top += 1
    head = rows[top]
    body = rows[top + 1 :]
    if head.problem and options.header != 0:
        raise InputError(f"{path}: line {head.line:,}: {head.problem}.")
    start = 0 if options.header == 0 else head.end
    if options.header is None:
        _check_header(path, head, body, top > 0)
        if _is_second_header(body, options):
            options.refuse(
                f"{path}: line {body[0].line:,} has only text, above columns of numbers, as a row of units has. Pass "
                f"{option('header', body[0].line)} if it is the header, or {option('header', head.line)} if it is a "
                "record."
            )
            start = body[0].end
        if top:
            options.note(f"{path}: skipped the title above the header on line {head.line:,}", logging.INFO)
    names = _names(path, head, body, width, options)
    records = rows if options.header == 0 else body
    marked = (row.cells for row in records if _has_decimal_mark("".join(row.cells)))
    decimal = options.decimal or decimal_mark(chain.from_iterable(marked), delimiter)
    decimal = options.decimal_marks.settled(path, delimiter, decimal)
    return Table(path, names, start, delimiter, quotes, decimal, max(len(names), _width(body)[0]))


def _has_decimal_mark(text: str) -> bool:
    return "." in text or "," in text


def _check_width(path: Location, lines: list[str], options: PackSettings) -> None:
    """Before parsing, because Arrow takes memory for each column."""
    number = max(1, options.header or 0)
    bare = re.sub('"[^"]*"', "", "".join(lines[number - 1 : number]))
    count = 1 + max(map(bare.count, one_character(options.delimiter) if options.delimiter else _DELIMITERS))
    if count > MAX_FIELDS:
        raise InputError(
            f"{path}: line {number:,} has {count:,} columns, more than the limit of {MAX_FIELDS:,}. "
            "Save the table as one array, in an .npy file."
        )


def _width(rows: Sequence[CsvRow]) -> tuple[int, int]:
    """The most common number of cells, and how many rows have it."""
    counts = Counter(len(row.cells) for row in rows if not row.problem)
    return max(counts.items(), key=lambda item: (item[1] * min(item[0], 2), item[0]), default=(1, 0))


def _find_delimiter(path: Location, lines: list[str], options: PackSettings) -> tuple[str, bool, list[CsvRow]]:
    """The delimiter, whether quotes enclose cells, and the rows that those give."""
    skipped = max(0, (options.header or 0) - 1)
    text = "\n".join(lines[skipped:])
    if options.delimiter:
        candidates = [one_character(options.delimiter)]
    else:
        # Each line of a table has its delimiter. Text that only contains one would be slow to parse.
        counts = {each: sum(each in line for line in lines) for each in _DELIMITERS}
        candidates = [each for each, count in counts.items() if each == "," or 10 * count > max(counts.values())]
    parsed = {each: _parse(text, each, skipped, options) for each in candidates}

    def fitness(delimiter: str) -> tuple[Any, ...]:
        width, count = _width(parsed[delimiter][1])
        is_named = delimiter == "\t" and suffix(path) in (".tsv", ".tab")
        return is_named and width > 1, count * (width > 1), delimiter in ";\t" and width > 1, width

    delimiter = max(parsed, key=fitness)
    quotes, rows = parsed[delimiter]
    if not rows:
        place = f" from line {skipped + 1:,} on" if skipped else ""
        raise InputError(f"{path}: there is no table in this file{place}.")
    if not options.delimiter and _is_one_column(path, rows, lines, delimiter, options):
        quotes = options.quotes
        is_csv = all(len(row.cells) == 1 for row in rows_of(text, ",", quotes, skipped))
        delimiter = "," if is_csv else _STAND_IN
        rows = rows_of(text, delimiter, quotes, skipped)
    return delimiter, quotes, rows


def _parse(text: str, delimiter: str, skipped: int, options: PackSettings) -> tuple[bool, list[CsvRow]]:
    """Whether quotes enclose cells, and the rows. Many programs write tabs or bars between cells, and never quote."""
    rows = rows_of(text, delimiter, options.quotes, skipped)
    if delimiter in "\t|" and any(row.problem for row in rows):
        unquoted = rows_of(text, delimiter, False, skipped)
        if len({len(row.cells) for row in unquoted}) == 1:
            return False, unquoted
    return options.quotes, rows


def _is_one_column(path: Location, rows: list[CsvRow], lines: list[str], delimiter: str, options: PackSettings) -> bool:
    """Whether a first line of one cell heads texts that only happen to contain the delimiter, and is not a title."""
    width, count = _width(rows)
    if width == 1 or len(rows[0].cells) > 1 or options.header == 0 or rows[0].cells[0].startswith("#"):
        return False
    alike = [row for row in rows if len(row.cells) == width and not row.problem]
    if any(all(is_numeral(row.cells[place]) for row in alike[len(alike) > 1 :]) for place in range(width)):
        return False
    if options.header:
        return True
    is_regular = count >= 0.9 * (len(rows) - rows.index(alike[0])) and count > 1
    is_prose = all(f"{delimiter} " in lines[row.line - 1] for row in alike[:2]) and rows[1].line == rows[0].end + 1
    has_names = all(len(cell.split()) <= 2 and not cell.endswith((".", "!", "?")) for cell in alike[0].cells)
    if is_regular and (has_names or not is_prose):
        return False
    if 2 * count > len(rows) and (is_regular or not is_prose):
        raise InputError(
            f"{path}: line {rows[0].line:,} has no {quote(delimiter)}, but most lines do. Pass "
            f"{option('header', rows[0].line)} if it names the only column, or {option('header', alike[0].line)} if it "
            "is a title."
        )
    return True


def _is_title(cells: list[str], width: int) -> bool:
    filled = sum(map(bool, cells))
    if len(cells) != width:
        return filled <= max(1, width // 2) or cells[0].startswith("#")
    return width > 1 and filled <= max(1, width // 3) and bool(cells[0]) and not cells[-1]  # A spreadsheet pads it.


def _check_header(path: Location, head: CsvRow, body: Sequence[CsvRow], has_title: bool) -> None:
    """Refuse a first row that could be a record."""
    records = [row.cells for row in body if row.cells != head.cells and len(row.cells) == len(head.cells)]
    columns = [[cells[place] for cells in records if cells[place]] for place in range(len(head.cells))]
    pairs = list(zip(head.cells, columns, strict=True))
    doubts = [cell for cell, column in pairs if is_numeral(cell) and all(map(is_numeral, column[:20]))]
    names_numbers = any(cell not in ("", *NULLS) and column and all(map(is_numeral, column)) for cell, column in pairs)
    if not doubts and not names_numbers:
        doubts = [cell for cell, column in pairs if cell and column and _is_like(cell, column)]
    if doubts:
        raise InputError(
            f"{path}: line {head.line:,} may not be a header, because {quote(doubts[0][:60])} is like a value. "
            f"Pass {option('header', 1 if has_title else head.line)} if that line is the header, "
            f"or {option('header', 0)} if there is none."
        )


def _is_like(cell: str, column: list[str]) -> bool:
    """Whether a cell could be one of the values below it: it comes again, or has the form that they have."""
    # In a list of words, the header's word may come once by chance.
    if column.count(cell) > 1 or (cell in column and 2 * len(set(column)) <= max(20, len(column))):
        return True
    first = column[:20]
    if _SENTENCE.fullmatch(cell) and not cell.endswith("?"):  # A survey names its columns by their questions.
        return 2 * sum(text.count(" ") >= 2 for text in first) > len(first)
    if all(map(_NAME_OF_DATA.fullmatch, [cell, *first])):
        return True
    form = re.sub(r"\d+", "0", cell)
    return "0" in form and all(re.sub(r"\d+", "0", text) == form for text in first)


def _is_second_header(body: Sequence[CsvRow], options: PackSettings) -> bool:
    """Whether the first row below the header has no number, where all the later rows have one."""
    if len(body) < 3 or len(body[0].cells) < 2 or any(map(is_numeral, body[0].cells)):
        return False
    for place, cell in enumerate(body[0].cells):
        is_word = cell not in (*NULLS, *options.missing) and bool(
            cell.strip("?-._*/")
        )  # Not a mark for a missing value.
        if is_word and all(is_numeral("".join(row.cells[place : place + 1])) for row in body[1:]):
            return True
    return False


def _names(path: Location, head: CsvRow, body: Sequence[CsvRow], width: int, options: PackSettings) -> list[str]:
    if options.header == 0:
        return [f"column_{place}" for place in range(1, width + 1)]
    names = [cell.strip(SPACES) for cell in head.cells]
    if _width(body) == (len(names) + 1, len(body)) and any(row.cells[-1] for row in body) and len(body) > 1:
        names.insert(0, "")  # R writes no name above its row names.
    while len(names) > 1 and not names[-1] and not any(any(row.cells[len(names) - 1 :]) for row in body):
        names.pop()
    names = [name or f"column_{place}" for place, name in enumerate(names, 1)]
    repeated = [name for name, count in Counter(names).items() if count > 1 and options.wants(name)]
    if repeated:
        raise InputError(
            f"{path}: line {head.line:,} names two columns {quote(repeated[0])}. Rename one, leave both out with "
            f"{option('fields')}, or pass {option('header')}."
        )
    return names
