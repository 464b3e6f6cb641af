"""CSV and TSV: finding the delimiter and the header, and cutting the rest into cells of text."""

import csv
import io
import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, islice
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from shardfmt.convert.files import suffix
from shardfmt.convert.settings import PackSettings
from shardfmt.convert.sources.csv_column import Cells, Style, decimal_mark, is_numeral
from shardfmt.convert.sources.source import CHUNK_SIZE, Chunk, Source, ahead, counting
from shardfmt.convert.sources.text import open_text
from shardfmt.errors import InputError, quote
from shardfmt.options import option
from shardfmt.storage.location import Location

_DELIMITERS = ",;\t|"
_TOTAL = re.compile(r"((grand |sub)?totals?|sum|summe|gesamt|合计|总计)\W*", re.IGNORECASE)
_SAMPLE_LINES = 1000
_SPACES = " \t\xa0\u3000\ufeff\u200b\x1a"


class CsvRow(NamedTuple):
    line: int  # Where it starts, from 1.
    end: int
    cells: list[str]
    problem: str | None = None


class Table(NamedTuple):
    path: Location
    names: list[str]
    start: int  # The lines before the first record.
    style: Style


def read(paths: list[Location], options: PackSettings) -> Source:
    csv.field_size_limit(max(csv.field_size_limit(), 2**26))

    def chunks() -> Iterator[Chunk]:
        for path in paths:
            with open_text(path, options) as text, ThreadPoolExecutor(1) as pool:
                table = _table(path, list(islice(text, _SAMPLE_LINES + (options.header or 0))), options)
                text.seek(0)
                yield from ahead(_chunks(table, text, options), pool)

    return Source(chunks)


def _rows(lines: Iterable[str], delimiter: str, quotes: bool, done: int = 0) -> Iterator[CsvRow]:
    """Rows, without the spaces around each cell, unless they are inside its quotes."""
    taken: list[str] = []
    advice = f"If quotes are plain text, pass {option('quotes', False)}"
    padding = re.compile(rf'(?<=[^"{re.escape(delimiter)} ]") +(?={re.escape(delimiter)}|$)')

    def noted() -> Iterator[str]:
        for line in lines:
            taken.append(line)
            yield line

    def reader(source: Iterable[str], strict: bool) -> Iterator[list[str]]:
        quoting: Any = csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE
        return csv.reader(source, delimiter=delimiter, quoting=quoting, skipinitialspace=True, strict=strict)

    try:
        for cells in reader(noted(), strict=False):
            raw, problem = "".join(taken), None
            if quotes and '"' in raw:
                try:
                    next(reader([padding.sub("", raw)], strict=True))
                except csv.Error:
                    problem = f"a quote is not closed where its cell ends. {advice}"
            bare = [cell.strip(_SPACES) for cell in cells]
            if bare != cells and quotes:
                bare = [c if '"' + c.replace('"', '""') + '"' in raw else b for b, c in zip(bare, cells, strict=True)]
            yield CsvRow(done + 1, done + len(taken), bare, problem)
            done += len(taken)
            taken.clear()
    except csv.Error as error:
        yield CsvRow(done + 1, done + len(taken), ["?"], f"{error}. {advice}")


def _width(rows: Sequence[CsvRow]) -> tuple[int, int]:
    """The most common number of cells, and how many rows have it."""
    counts = Counter(len(row.cells) for row in rows if not row.problem)
    return max(counts.items(), key=lambda item: (item[1] * min(item[0], 2), item[0]), default=(1, 0))


def _table(path: Location, lines: list[str], options: PackSettings) -> Table:
    first = max(0, (options.header or 0) - 1)
    parsed = {
        delimiter: [row for row in _rows(lines[first:], delimiter, options.quotes, first) if any(row.cells)]
        for delimiter in options.delimiter or _DELIMITERS
    }

    def fitness(delimiter: str) -> tuple[Any, ...]:
        width, count = _width(parsed[delimiter])
        is_named = delimiter == "\t" and suffix(path) in (".tsv", ".tab")
        return is_named and width > 1, count * (width > 1), delimiter in ";\t" and width > 1, width

    delimiter = max(parsed, key=fitness)
    if not (rows := parsed[delimiter]):
        raise InputError(f"{path}: there is no table in this file{f' from line {first + 1:,} on' if first else ''}.")
    width, top = _width(rows)[0], 0
    if options.header is None:
        while top < len(rows) - 1 and _is_title(rows[top].cells, width):
            top += 1
        _check_header(path, rows[top], rows[top + 1 :], titled=top > 0)
        if top:
            options.note(
                f"{path}: line {rows[top].line:,} was taken as the header. If that is wrong, pass {option('header')}."
            )
    head, body = rows[top], rows[top + 1 :]
    names = [""] * width if options.header == 0 else [cell.strip(_SPACES) for cell in head.cells]
    while options.header != 0 and not names[-1] and not any(any(row.cells[len(names) - 1 :]) for row in body):
        names.pop()
    names = [name or f"column_{place}" for place, name in enumerate(names, 1)]
    if len(set(names)) < len(names):
        twice = max(names, key=names.count)
        raise InputError(
            f"{path}: line {head.line:,} names two columns {quote(twice)}. Rename one, or pass {option('header')}."
        )
    mark = options.decimal or decimal_mark((cell for row in body for cell in row.cells), delimiter)
    return Table(path, names, 0 if options.header == 0 else head.end, Style(delimiter, mark, options))


def _is_title(cells: list[str], width: int) -> bool:
    filled = sum(map(bool, cells))
    if len(cells) != width:
        return filled <= max(1, width // 2) or cells[0].startswith("#")
    return width > 1 and filled <= max(1, width // 3) and bool(cells[0]) and not cells[-1]  # A spreadsheet pads it.


def _check_header(path: Location, head: CsvRow, body: Sequence[CsvRow], titled: bool) -> None:
    for place, cell in enumerate(head.cells):
        below = [row.cells[place] for row in body[:20] if any(row.cells[place : place + 1])]
        if is_numeral(cell) and all(map(is_numeral, below)):
            raise InputError(
                f"{path}: line {head.line:,} has the number {quote(cell)}, so it may not be a header. "
                f"Pass {option('header', 1 if titled else head.line)} if that line is the header, "
                f"or {option('header', 0)} if there is none."
            )


def _chunks(table: Table, text: IO[str], options: PackSettings) -> Iterator[Chunk]:
    done = table.start
    for _ in range(done):
        text.readline()
    is_first, last = True, ("", "")
    while (block := text.read(CHUNK_SIZE // 2) + text.readline()) or is_first:
        if (cells := _quickly(block, table, options)) is not None:
            lines: Sequence[int] = range(done + 1, done + 1 + len(cells[0]))
            done += len(lines)
        else:
            cells, lines, done = _carefully(block, text, done, table, options)
        where = counting(f"{table.path}: line", lines or [done])
        columns = {name: Cells(name, part, table.style, where) for name, part in zip(table.names, cells, strict=True)}
        yield Chunk(columns, len(lines), where, table.path.parent)
        is_first = False
        last = (where(len(lines) - 1), cells[0][-1].as_py()) if len(lines) else last
    if _TOTAL.fullmatch(last[1]):
        options.note(f"{last[0]}: this looks like a row of totals, and was packed as a record. Delete it if it is one.")


def _quickly(block: str, table: Table, options: PackSettings) -> list[Any] | None:
    """The columns of a block in which each line is a plain record, parsed by Arrow; `None` for any other block."""
    if (options.quotes and '"' in block) or not block or block[0] == "\ufeff":
        return None
    data, names = block.encode(), table.names
    try:
        parsed = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(column_names=names, block_size=len(data) + 1, use_threads=False),
            pyarrow.csv.ParseOptions(delimiter=table.style.delimiter, quote_char=False, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
        )
    except pa.ArrowInvalid:
        return None
    columns = [column.combine_chunks() for column in parsed.columns]
    if any(space in block for space in _SPACES.replace(table.style.delimiter, "")):
        columns = [pc.utf8_trim(column, _SPACES) for column in columns]
    for odd in (names, [""] * len(names)):  # The header again, or a blank row.
        matches = np.ones(len(parsed), bool)
        for column, cell in zip(columns, odd, strict=True):
            if not (matches := matches & np.asarray(pc.equal(column, cell))).any():
                break
        else:
            return None
    return columns


def _carefully(block: str, text: IO[str], done: int, table: Table, options: PackSettings) -> tuple[Any, list[int], int]:
    """The columns, each record's line, and the last line read: a quoted cell may go on past the block."""
    lines, width = io.StringIO(block).readlines(), len(table.names)
    last, kept = done + len(lines), []
    for row in _rows(chain(lines, iter(text.readline, "")), table.style.delimiter, options.quotes, done):
        where = f"{table.path}: line {row.line:,}" + (f" to {row.end:,}" if row.end > row.line else "")
        if row.problem:
            options.refuse(f"{where}: {row.problem}.")
        elif row.cells[:width] == table.names and width > 1:
            options.note(f"{where}: skipped a repeat of the header", logging.INFO)
        elif not any(row.cells):
            if width == 1:
                options.note(f"{table.path}: skipped blank lines. In a table of one column, they may be missing values")
        elif len(row.cells) < width or any(row.cells[width:]):
            options.refuse(
                f"{where}: expected {width:,} cells, found {len(row.cells):,}. If the file is valid, "
                f"pass {option('delimiter')} or {option('header')}."
            )
        else:
            kept.append(row)
        if (done := row.end) >= last:
            break
    columns = [pa.array([row.cells[place] for row in kept], pa.string()) for place in range(width)]
    return columns, [row.line for row in kept], done
