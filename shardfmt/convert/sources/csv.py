"""CSV and TSV: cutting the rows below the header into columns of text."""

import csv
import io
import logging
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, islice
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardfmt.convert.settings import PackSettings
from shardfmt.convert.sources import csv_block
from shardfmt.convert.sources.csv_column import Cells, Memory, Style, is_numeral
from shardfmt.convert.sources.csv_layout import Table, find_layout, simplified
from shardfmt.convert.sources.csv_rows import rows_of
from shardfmt.convert.sources.folder import note_other_columns
from shardfmt.convert.sources.source import CHUNK_SIZE, Chunk, Source, ahead, counting
from shardfmt.convert.sources.text import open_text
from shardfmt.errors import quote
from shardfmt.options import option
from shardfmt.storage.location import Location

_TOTAL = re.compile(r"((grand |sub)?totals?|sum|summe|gesamt|合计|总计)\W*", re.IGNORECASE)
_SAMPLE_LINES = 1000


def read(paths: list[Location], options: PackSettings) -> Source:
    csv.field_size_limit(max(csv.field_size_limit(), 2**26))
    memory = Memory()

    def chunks() -> Iterator[Chunk]:
        first = None
        for path in paths:
            with open_text(path, options) as text, ThreadPoolExecutor(1) as pool:
                sample = [simplified(line, options) for line in islice(text, _SAMPLE_LINES + (options.header or 0))]
                table = find_layout(path, sample, options)
                first = first or table
                note_other_columns(path, table.names, first.path, first.names, options)
                text.seek(0)
                yield from ahead(_chunks(table, text, Style(table.delimiter, table.decimal, options, memory)), pool)

    return Source(chunks)


def _chunks(table: Table, text: IO[str], style: Style) -> Iterator[Chunk]:
    done, options = table.start, style.options
    for _ in range(done):
        text.readline()
    is_first, last = True, ("", "")
    while (block := simplified(_block(text, options.quotes), options)) or is_first:
        cells, lines, after = _quickly(block, done, table, options) or _carefully(block, text, done, table, options)
        if options.delimiter not in (None, table.delimiter):  # Inside quotes, it was text.
            cells = [pc.replace_substring(column, table.delimiter, options.delimiter) for column in cells]
        where = counting(f"{table.path}: line", lines if len(lines) else [after])
        if after - done > len(lines):
            _note_swallowed_rows(cells, lines, table, options)
        columns = {name: Cells(name, part, style, where) for name, part in zip(table.names, cells, strict=True)}
        yield Chunk(columns, len(lines), where, table.path.parent)
        is_first, done = False, after
        last = (where(len(lines) - 1), cells[0][-1].as_py()) if len(lines) else last
    if _TOTAL.fullmatch(last[1]):
        options.note(f"{last[0]}: this looks like a row of totals, and was packed as a record. Delete it if it is one.")


def _block(text: IO[str], quotes: bool) -> str:
    """Whole lines, and a few more if a quoted cell is still open."""
    lines = [text.read(CHUNK_SIZE // 2) + text.readline()]
    marks = np.count_nonzero(np.frombuffer(lines[0].encode(), np.uint8) == ord('"')) if '"' in lines[0] else 0
    is_open = quotes and bool(marks % 2)
    while is_open and len(lines) < _SAMPLE_LINES and (line := text.readline()):
        lines.append(line)
        is_open = not line.count('"') % 2
    return "".join(lines)


def _quickly(block: str, done: int, table: Table, options: PackSettings) -> tuple[Any, Any, int] | None:
    """As `_carefully`, for a block of regular rows."""
    if (parsed := csv_block.parse(block, table, options.quotes)) is None:
        return None
    columns, bounds = parsed
    lines, blank = done + 1 + bounds[:-1], csv_block.rows_equal(columns, [""] * len(columns))
    if len(columns) > 1 and csv_block.rows_equal(columns, table.names).any():
        return None
    if blank.any():
        _note_blank(table, options)
        columns, lines = [column.filter(~blank) for column in columns], lines[~blank]
    return columns, lines, done + int(bounds[-1])


def _note_blank(table: Table, options: PackSettings) -> None:
    if len(table.names) == 1:
        options.note(f"{table.path}: skipped blank lines. In a table of one column, they may be missing values")


def _carefully(block: str, text: IO[str], done: int, table: Table, options: PackSettings) -> tuple[Any, list[int], int]:
    """The columns, each record's line, and the last line read: a quoted cell may go on past the block."""
    lines, width = io.StringIO(block).readlines(), len(table.names)
    later = (simplified(line, options) for line in iter(text.readline, ""))
    last, kept = done + len(lines), []
    for row in rows_of(chain(lines, later), table.delimiter, options.quotes, done):
        where = f"{table.path}: line {row.line:,}" + (f" to {row.end:,}" if row.end > row.line else "")
        if row.problem:
            options.refuse(f"{where}: {row.problem}.")
        elif row.cells[:width] == table.names and width > 1:
            options.note(f"{where}: skipped a repeat of the header", logging.INFO)
        elif not any(row.cells):
            _note_blank(table, options)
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


def _note_swallowed_rows(columns: list[Any], lines: Sequence[int], table: Table, options: PackSettings) -> None:
    """Two stray quotes make one cell of all the rows between them. Each line of that cell then has a row's cells."""
    delimiter, width = options.delimiter or table.delimiter, len(columns)
    for column in columns if width > 1 else ():
        breaks, marks = (np.asarray(pc.count_substring(column, text)) for text in ("\n", delimiter))
        for row in np.flatnonzero((breaks > 0) & (marks == breaks * (width - 1)))[:100].tolist():
            cells = [each[row].as_py() for each in columns]
            rows = [line.split(delimiter) for line in delimiter.join(cells).split("\n")]
            numeric = [place for place, cell in enumerate(cells) if is_numeral(cell)]
            are_alike = all(len(r) == width and all(is_numeral(r[place].strip()) for place in numeric) for r in rows)
            if are_alike and (numeric or delimiter != "," or ", " not in column[row].as_py()):
                options.note(
                    f"{table.path}: line {lines[row]:,}: a quoted cell spans {len(rows):,} lines that look like rows, "
                    f"from {quote(column[row].as_py()[:30])} on. "
                    f"If quotes are plain text, pass {option('quotes', False)}.",
                    about=f"quotes in {table.path}",
                )
                return
