"""CSV and TSV: the rows below the header, as chunks of text columns."""

import re
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from itertools import islice
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardfmt.ahead import made_ahead
from shardfmt.arguments import option
from shardfmt.convert.limits import MAX_LINE
from shardfmt.convert.settings import PackSettings
from shardfmt.convert.sources.cells.column import Cells, Memory, Style, is_numeral
from shardfmt.convert.sources.data_files import check_same_columns
from shardfmt.convert.sources.source import CHUNK_SIZE, Chunk, RowNumbers, Source
from shardfmt.convert.sources.tables.csv_layout import Table, find_layout, simplified
from shardfmt.convert.sources.tables.csv_rows import Block, CsvRow, parse, swallows_rows
from shardfmt.convert.sources.text.text_files import open_text
from shardfmt.errors import quote
from shardfmt.storage.location import Location

_TOTAL = re.compile(r"((grand |sub)?totals?|sum|summe|gesamt|合计|总计)\W*", re.IGNORECASE)
_SAMPLE_LINES = 1000

Opener = Callable[[Location, PackSettings], AbstractContextManager[IO[str]]]


def read(paths: list[Location], options: PackSettings, open_table: Opener = open_text) -> Source:
    """`open_table` gives a file as CSV text, so that other kinds of table follow the same rules."""

    def whole_column(name: str) -> Iterator[Any]:
        for path in paths:
            with open_table(path, options) as text:
                table = _layout(path, text, options)
                if name in table.names:
                    yield from (block.columns[table.names.index(name)] for block in _blocks(table, text, options))

    memory = Memory(whole_column)

    def chunks() -> Iterator[Chunk]:
        first = None
        for path in paths:
            with open_table(path, options) as text, ThreadPoolExecutor(1) as pool:
                table = _layout(path, text, options)
                first = first or table
                check_same_columns(path, table.names, first.path, first.names, options)
                style = Style(table.delimiter, table.decimal, options, memory)
                yield from made_ahead(_chunks(table, text, style), pool)

    return Source(chunks)


def _layout(path: Location, text: IO[str], options: PackSettings) -> Table:
    """Leaves `text` at the first record."""
    sample = "".join(islice(text, _SAMPLE_LINES + (options.header or 0)))
    if options.quotes:
        sample += _rest_of_cell(sample, text, options.delimiter or ",;\t|")
    table = find_layout(path, simplified(sample, options), options)
    text.seek(0)
    for _ in range(table.start):
        text.readline()
    return table


def _chunks(table: Table, text: IO[str], style: Style) -> Iterator[Chunk]:
    for block in _blocks(table, text, style.options):
        where = RowNumbers(f"{table.path}: line", block.lines if len(block.lines) else [table.start])  # type: ignore[arg-type]
        columns = {name: Cells(name, part, style, where) for name, part in zip(table.names, block.columns, strict=True)}
        yield Chunk(columns, len(block.lines), where, table.path.parent)


def _blocks(table: Table, text: IO[str], options: PackSettings) -> Iterator[Block]:
    """The records, a few megabytes at a time, with a column for each name. There is at least one block."""
    lines_before = table.start
    following = text.read(1)  # The next character tells whether a block is the last.
    while True:
        block, lines_before = _parsed(_next_lines(following, table, text, options), lines_before, table, options)
        following = text.read(1)
        block = _records(block, table, options)
        if options.delimiter not in (None, table.delimiter):  # Inside quotes, it was text.
            columns = [pc.replace_substring(column, table.delimiter, options.delimiter) for column in block.columns]
            block = block._replace(columns=columns)
        if not following:
            yield _without_totals(block, table, options)
            return
        yield block


def _parsed(lines: str, lines_before: int, table: Table, options: PackSettings) -> tuple[Block, int]:
    """The rows, and the number of their last line."""
    block = parse(lines, table.delimiter, table.quotes, table.width, lines_before)
    last_line = int(max([*block.ends[-1:], *(row.end for row in block.irregular[-1:])]))
    if len(table.names) == 1:
        block = _without_blank_lines(block, lines, lines_before, table, options)
    return block, last_line


def _next_lines(first_character: str, table: Table, text: IO[str], options: PackSettings) -> str:
    # A chunk costs some time for each column. But a resumed transform or tokenizer counts chunks, so theirs must stay.
    is_counted = options.transform or options.tokenizer
    size = CHUNK_SIZE // 2 if is_counted else CHUNK_SIZE * 3 // 4
    lines = "".join([first_character, text.read(size - 1), text.readline()])
    if table.quotes:
        lines += _rest_of_cell(lines, text, options.delimiter or table.delimiter)
    return simplified(lines, options)


def _rest_of_cell(lines: str, text: IO[str], delimiters: str) -> str:
    """If `lines` end inside a quoted cell, the lines of `text` up to the end of that row."""
    more: list[str] = []
    size = 0
    is_open = _ends_in_quotes(lines, False, delimiters)
    while is_open and size < MAX_LINE:
        line = text.readline()
        if not line:
            break
        more.append(line)
        size += len(line)
        is_open = _ends_in_quotes(line, True, delimiters)
    return "".join(more)


def _ends_in_quotes(lines: str, starts_in_quotes: bool, delimiters: str) -> bool:
    """Goes back to the last quote that can only close a cell or be text. Each one after it opens or closes a cell."""
    is_flipped = False
    end = lines.rfind('"') + 1
    while end:
        start = end - 1
        while start and lines[start - 1] == '"':
            start -= 1
        if (end - start) % 2:  # A doubled quote changes nothing.
            before = start
            while before and lines[before - 1] == " " and " " not in delimiters:
                before -= 1
            if before and lines[before - 1] not in delimiters + "\n":
                return is_flipped
            is_flipped = not is_flipped
        end = lines.rfind('"', 0, start) + 1
    return starts_in_quotes != is_flipped


def _without_blank_lines(block: Block, text: str, lines_before: int, table: Table, options: PackSettings) -> Block:
    """In a table of one column, a line with only a pair of quotes is a missing value, and one with nothing is blank."""
    is_blank = _rows_equal(block.columns, [""] * table.width)
    if not is_blank.any():
        return block
    lines = text.split("\n")
    is_blank[is_blank] = ['"' not in lines[line - lines_before - 1] for line in block.lines[is_blank]]
    if (is_blank[:-1] & ~is_blank[1:]).any():
        options.note(f'{table.path}: skipped blank lines. In a table of one column, write a missing value as ""')
    return block.where(~is_blank)


def _records(block: Block, table: Table, options: PackSettings) -> Block:
    """`block` without blank rows, repeats of the header and empty cells at the end of rows. Bad rows are refused."""
    width = len(table.names)
    fitting = [row for row in block.irregular if _fits(row, table, options)]
    is_kept = np.ones(len(block.lines), bool)
    if table.width > width:
        is_longer = ~_rows_equal(block.columns[width:], [""] * (table.width - width))
        for number in np.flatnonzero(is_longer).tolist():
            is_kept[number] = _fits(block.row(number), table, options)
    block = block._replace(columns=block.columns[:width], irregular=[]).where(is_kept)
    if fitting:
        block = _with_rows(block, fitting)

    if width == 1:
        return block
    is_blank = _rows_equal(block.columns, [""] * width)
    is_header = _rows_equal(block.columns, table.names)
    if is_header.any():
        options.note(f"{table.path}: skipped lines that repeat the header")
    block = block.where(~is_blank & ~is_header)
    return _without_merged_rows(block, table, options)


def _fits(row: CsvRow, table: Table, options: PackSettings) -> bool:
    """Whether a row of another length is a record all the same, because its last cells are empty."""
    width = len(table.names)
    where = f"{table.path}: line {row.line:,}" + (f" to {row.end:,}" if row.end > row.line else "")
    if row.problem:
        options.refuse(f"{where}: {row.problem}.")
        return False
    if not any(row.cells):
        return False
    if len(row.cells) < width or any(row.cells[width:]):
        advice = option("quotes", False) if row.end > row.line else f"{option('delimiter')} or {option('header')}"
        options.refuse(
            f"{where}: expected {width:,} cells, found {len(row.cells):,}. If the file is valid, pass {advice}."
        )
        return False
    return True


def _with_rows(block: Block, rows: list[CsvRow]) -> Block:
    lines = np.concatenate([block.lines, [row.line for row in rows]])
    ends = np.concatenate([block.ends, [row.end for row in rows]])
    order = lines.argsort()
    columns = []
    for place, column in enumerate(block.columns):
        more = pa.array([row.cells[place] for row in rows], pa.string())
        columns.append(pa.concat_arrays([column, more]).take(order))
    return Block(columns, lines[order], ends[order], [])


def _rows_equal(columns: list[Any], cells: list[str]) -> NDArray[np.bool_]:
    """Which rows have exactly these cells."""
    matches = np.ones(len(columns[0]), bool)
    for column, cell in zip(columns, cells, strict=True):
        matches &= np.asarray(pc.equal(column, cell))
        if not matches.any():
            break
    return matches


def _without_merged_rows(block: Block, table: Table, options: PackSettings) -> Block:
    """Two stray quotes make one cell of all the rows between them. That cell has a row's delimiters for each line."""
    breaks = block.ends - block.lines
    if not breaks.any():
        return block
    is_kept = np.ones(len(breaks), bool)
    for name, column in zip(table.names, block.columns, strict=True):
        if options.declared(name):
            continue
        delimiters = np.asarray(pc.count_substring(column, table.delimiter))
        for number in np.flatnonzero((breaks > 0) & (delimiters == breaks * (len(table.names) - 1))).tolist():
            row = block.row(number)
            if swallows_rows(row, table.delimiter):
                options.refuse(
                    f"{table.path}: line {row.line:,}, field {quote(name)}: a quoted cell spans "
                    f"{row.end - row.line + 1:,} lines that look like rows. Pass {option('quotes', False)} if quotes "
                    f"are plain text, or {option('types', {name: 'str'})} if it is one cell."
                )
                is_kept[number] = False
    return block.where(is_kept)


def _without_totals(block: Block, table: Table, options: PackSettings) -> Block:
    """Refuse a last row that has the word "Total" and then only numbers."""
    count = len(block.lines)
    if count < 2 or options.declared(table.names[0]):
        return block
    last = block.row(count - 1)
    word, *others = last.cells
    numbers = [cell for cell in others if cell]
    if not (_TOTAL.fullmatch(word) and numbers and all(map(is_numeral, numbers))):
        return block
    if pc.index(block.columns[0], word).as_py() < count - 1:
        return block
    options.refuse(
        f"{table.path}: line {last.line:,} looks like a row of totals. "
        f"If it is a record, pass {option('types', {table.names[0]: 'str'})}."
    )
    return block.where(np.arange(count) < count - 1)
