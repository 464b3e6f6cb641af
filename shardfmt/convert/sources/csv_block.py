"""Parsing a block of CSV with Arrow, after checking that its quotes leave no doubt."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from shardfmt.convert.sources.csv_layout import Table
from shardfmt.convert.sources.csv_rows import SPACES

_QUOTE, _NEWLINE = b'"\n'


def parse(block: str, table: Table, quotes: bool) -> tuple[list[Any], NDArray[np.int64]] | None:
    """The columns, and the lines before each row and after the last. `None` if a row is irregular."""
    if not block or block[0] == "\ufeff":
        return None
    data = (block if block.endswith("\n") else block + "\n").encode()
    codes, delimiter = np.frombuffer(data, np.uint8), ord(table.delimiter)
    marks = np.flatnonzero(codes == _QUOTE) if quotes and '"' in block else np.empty(0, np.int64)
    if len(marks) and not _enclose_cells(codes, marks, delimiter):
        before = codes[marks - 1]
        if (
            ((before == delimiter) | (before == _NEWLINE)).any()
            or f"{table.delimiter} " in block
            or "\n " in block
            or block[0] == " "
        ):
            return None
        marks = marks[:0]  # No cell starts with a quote, so they are all text: a 5" nail.
    names = list(map(str, range(table.width)))
    try:
        parsed = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(column_names=names, block_size=len(data) + 1, use_threads=False),
            pyarrow.csv.ParseOptions(
                delimiter=table.delimiter,
                quote_char='"' if len(marks) else False,
                newlines_in_values=bool(len(marks)),
                ignore_empty_lines=False,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
        )
    except pa.ArrowInvalid:
        return None
    columns = [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in parsed.columns]
    lines = np.arange(len(parsed) + 1)
    if len(marks) and np.count_nonzero(codes == _NEWLINE) > len(parsed):
        lines[1:] = np.flatnonzero(marks.searchsorted(np.flatnonzero(codes == _NEWLINE)) % 2 == 0) + 1
    if any(space in block for space in SPACES.replace(table.delimiter, "")):
        trimmed = [pc.utf8_trim(column, SPACES) for column in columns]
        if len(marks) and not all(map(pa.Array.equals, trimmed, columns)):
            if (quoted := _quoted_cells(codes, marks, delimiter)).size != len(parsed) * table.width:
                return None
            trimmed = list(map(pc.if_else, quoted.reshape(-1, table.width).T, columns, trimmed))
        columns = trimmed
    if any(pc.max(pc.binary_length(column)).as_py() for column in columns[len(table.names) :]):
        return None
    return columns[: len(table.names)], lines


def _enclose_cells(codes: NDArray[np.uint8], marks: NDArray[np.int64], delimiter: int) -> bool:
    """Whether each pair of quotes starts and ends a cell, or touches another pair, as a doubled quote does."""
    outside = np.concatenate([codes.take(marks[::2] - 1), codes[1:].take(marks[1::2])])  # Index -1 is a newline.
    return not len(marks) % 2 and bool(((outside == delimiter) | (outside == _NEWLINE) | (outside == _QUOTE)).all())


def _quoted_cells(codes: NDArray[np.uint8], marks: NDArray[np.int64], delimiter: int) -> NDArray[np.bool_]:
    ends = np.flatnonzero((codes == delimiter) | (codes == _NEWLINE))
    ends = ends[marks.searchsorted(ends) % 2 == 0]
    quoted: NDArray[np.bool_] = codes[np.concatenate([[0], ends[:-1] + 1])] == _QUOTE
    return quoted


def rows_equal(columns: list[Any], cells: list[str]) -> NDArray[np.bool_]:
    """Which rows have exactly these cells."""
    matches = np.ones(len(columns[0]), bool)
    for column, cell in zip(columns, cells, strict=True):
        if not (matches := matches & np.asarray(pc.equal(column, cell))).any():
            break
    return matches
