"""Cutting CSV text into rows of cells, with their line numbers. Arrow parses whatever is not simple."""

import functools
import re
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from shardfmt import kernel
from shardfmt.arguments import option
from shardfmt.convert.sources.cells.column import is_numeral
from shardfmt.kernel.twin import CELL_SLACK
from shardfmt.storage import buffers

SPACES = " \t\xa0\u3000\ufeff\u200b\x1a"
_QUOTE, _NEWLINE = b'"\n'
_SPACE_EDGES = np.isin(np.arange(256), [space.encode()[end] for space in SPACES for end in (0, -1)])
_LONGEST_SIMPLE = 2**26


class CsvRow(NamedTuple):
    line: int  # Where it starts, from 1.
    end: int
    cells: list[str]
    problem: str | None = None


class Block(NamedTuple):
    """Rows of the expected width as columns, and the other rows one by one."""

    columns: list[Any]
    lines: NDArray[np.int64]  # Where each row of `columns` starts.
    ends: NDArray[np.int64]
    irregular: list[CsvRow]

    def where(self, keep: NDArray[np.bool_]) -> "Block":
        if keep.all():
            return self
        return Block(
            [column.filter(keep) for column in self.columns], self.lines[keep], self.ends[keep], self.irregular
        )

    def row(self, number: int) -> CsvRow:
        cells = [column[number].as_py() for column in self.columns]
        return CsvRow(int(self.lines[number]), int(self.ends[number]), cells)

    def rows(self) -> list[CsvRow]:
        """All the rows, in order."""
        cells = zip(*(column.to_pylist() for column in self.columns), strict=True)
        regular = map(CsvRow, self.lines.tolist(), self.ends.tolist(), map(list, cells))
        return sorted([*regular, *self.irregular], key=lambda row: row.line)


def rows_of(text: str, delimiter: str, quotes: bool, lines_before: int = 0) -> list[CsvRow]:
    """The rows that are not blank, whatever their width."""
    rows = parse(text, delimiter, quotes, None, lines_before).rows()
    return [row for row in rows if row.problem or any(row.cells)]


def parse(text: str, delimiter: str, quotes: bool, width: int | None, lines_before: int) -> Block:
    """Whole lines of a table. Cells lose the spaces around them, but not those inside their quotes.

    With no `width`, any row may be among the irregular ones.
    """
    if not text.endswith("\n"):
        text += "\n"
    if delimiter == " ":  # Columns that are lined up with several spaces.
        quoted = '"[^"\n]*"' if quotes else "(?!)"
        text = re.sub(rf"(?m)({quoted})|^ +| +$|(?<= ) +", r"\1", text)
    has_quotes = quotes and '"' in text
    data = text.encode()
    likely_width = width or 1 + text.count(delimiter, 0, text.index("\n"))
    if likely_width > 1 and (simple := _parse_simple(data, delimiter, has_quotes, likely_width, lines_before)):
        return simple
    width = width or 1
    if not has_quotes:
        block = _parse(data, delimiter, False, width, lines_before)
        return _trimmed(block) if any(space in text for space in SPACES.replace(delimiter, "")) else block
    if _is_tidy(data, delimiter):
        return _parse(data, delimiter, True, width, lines_before)
    # Arrow takes a quote after a space for text, does not say which cells were quoted, and accepts a stray quote.
    text, stray_lines = _without_padding(text, delimiter, lines_before)
    block = _parse(text.encode(), delimiter, True, width, lines_before)
    return _with_problems(block, stray_lines) if stray_lines else block


def _parse_simple(data: bytes, delimiter: str, has_quotes: bool, width: int, lines_before: int) -> Block | None:
    """Most tables have a whole row in each line, and nothing to trim or unescape. The kernel cuts those much faster."""
    rows = kernel.count_byte(data, _NEWLINE)
    if rows * width > len(data) or len(data) > _LONGEST_SIMPLE or b"\r" in data or not delimiter.isascii():
        return None
    cells = buffers.empty(len(data) + CELL_SLACK * width)
    offsets = buffers.array((width, rows + 1), np.dtype(np.int32))
    places = np.empty(width, np.int64)
    quoted = kernel.split_cells(data, ord(delimiter), has_quotes, _SPACE_EDGES, width, cells, places, offsets)
    if quoted is None or (has_quotes and 2 * quoted != kernel.count_byte(data, _QUOTE)):
        return None
    # A column's first offset must be 0. Arrow allows another, but its `ascii_lower` then gives wrong texts.
    shared = pa.py_buffer(cells)
    columns = [
        pa.StringArray.from_buffers(rows, pa.py_buffer(bounds), shared.slice(place))
        for place, bounds in zip(places.tolist(), offsets, strict=True)
    ]
    lines = np.arange(lines_before + 1, lines_before + rows + 1, dtype=np.int64)
    return Block(columns, lines, lines, [])


def _parse(data: bytes, delimiter: str, has_quotes: bool, width: int, lines_before: int) -> Block:
    columns, others = _read_columns(data, delimiter, has_quotes, width)
    is_regular = np.ones(len(columns[0]) + len(others), bool)
    is_regular[[other.number - 1 for other in others]] = False
    heights = np.ones(len(is_regular), np.int64)
    if has_quotes and data.count(b"\n") > len(is_regular):
        heights[is_regular] += sum(np.asarray(pc.count_substring(column, "\n")) for column in columns)
        heights[~is_regular] = [other.text.count("\n") + 1 for other in others]
    ends = lines_before + heights.cumsum()
    lines = ends - heights + 1

    # Arrow reads rows of one width at a time.
    by_width: dict[int, list[Any]] = {}
    for other in others:
        by_width.setdefault(other.actual_columns, []).append(other)
    irregular = []
    for other_width, group in by_width.items():
        text = "".join(other.text + "\n" for other in group)
        own_columns, _ = _read_columns(text.encode(), delimiter, has_quotes, other_width)
        own_cells = zip(*(column.to_pylist() for column in own_columns), strict=True)
        for other, cells in zip(group, own_cells, strict=True):
            irregular.append(CsvRow(int(lines[other.number - 1]), int(ends[other.number - 1]), list(cells)))
    irregular.sort(key=lambda row: row.line)
    return Block(columns, lines[is_regular], ends[is_regular], irregular)


def _read_columns(data: bytes, delimiter: str, has_quotes: bool, width: int) -> tuple[list[Any], list[Any]]:
    """The columns of the rows that have `width` cells, and Arrow's account of each other row."""
    others = []

    def set_aside(row: Any) -> str:
        others.append(row)
        return "skip"

    names = list(map(str, range(width)))
    table = pyarrow.csv.read_csv(
        pa.BufferReader(data),
        pyarrow.csv.ReadOptions(column_names=names, block_size=len(data) + 1, use_threads=False),
        pyarrow.csv.ParseOptions(
            delimiter=delimiter,
            quote_char='"' if has_quotes else False,
            newlines_in_values=has_quotes,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
    )
    columns = [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table.columns]
    return columns, others


def _trimmed(block: Block) -> Block:
    columns = [pc.utf8_trim(column, SPACES) for column in block.columns]
    irregular = [row._replace(cells=[cell.strip(SPACES) for cell in row.cells]) for row in block.irregular]
    return block._replace(columns=columns, irregular=irregular)


def _is_tidy(data: bytes, delimiter: str) -> bool:
    """Whether quotes only enclose cells or are doubled, and no cell has spaces around it, other than in its quotes."""
    codes = np.frombuffer(data, np.uint8)
    marks = np.flatnonzero(codes == _QUOTE)
    if len(marks) % 2:
        return False
    outside = np.concatenate([codes.take(marks[::2] - 1), codes.take(marks[1::2] + 1)])  # Index -1 is a newline.
    if not ((outside == ord(delimiter)) | (outside == _NEWLINE) | (outside == _QUOTE)).all():
        return False
    is_end = (codes == ord(delimiter)) | (codes == _NEWLINE)
    for space in (space.encode() for space in SPACES.replace(delimiter, "")):
        if space[-1:] not in data:
            continue
        is_space = codes == space[-1]  # At its last byte.
        for distance in range(1, len(space)):
            is_space &= np.roll(codes, distance) == space[-1 - distance]
        at_edge = np.flatnonzero(is_space & (np.roll(is_end, -1) | np.roll(is_end, len(space))))
        if (marks.searchsorted(at_edge) % 2 == 0).any():
            return False
    return True


@functools.cache
def _padding(delimiter: str) -> re.Pattern[str]:
    space = f"[{SPACES.replace(delimiter, '')}]"
    start = rf"(?<![^{re.escape(delimiter)}\n])"
    end = rf"(?=[{re.escape(delimiter)}\n])"
    quoted = rf'(?P<quoted>"[^"]*(?:""[^"]*)*"){space}*{end}'
    return re.compile(rf'{start}{space}*(?:{quoted}|(?P<stray>"[^\n]*))|{start}{space}+|(?<!{space}){space}+{end}')


def _without_padding(text: str, delimiter: str, lines_before: int) -> tuple[str, list[int]]:
    """`text` with no spaces around cells, and the lines where a quote is not closed at the end of its cell.

    Those lines are cut short at that quote, so that it swallows no others.
    """
    stray_lines = []
    line = lines_before + 1
    position = 0

    def bare(match: re.Match[str]) -> str:
        nonlocal line, position
        if match["stray"]:
            line += text.count("\n", position, match.start())
            position = match.start()
            stray_lines.append(line)
        return match["quoted"] or ""

    return _padding(delimiter).sub(bare, text), stray_lines


def _with_problems(block: Block, stray_lines: list[int]) -> Block:
    problem = f"a quote is not closed where its cell ends. If quotes are plain text, pass {option('quotes', False)}"
    is_stray = np.isin(block.ends, stray_lines)
    rows = [*block.irregular, *map(block.row, np.flatnonzero(is_stray).tolist())]
    ends = set(stray_lines)
    irregular = [row._replace(problem=problem) if row.end in ends else row for row in rows]
    return block.where(~is_stray)._replace(irregular=sorted(irregular, key=lambda row: row.line))


def swallows_rows(row: CsvRow, delimiter: str) -> bool:
    """Whether two quotes that are plain text made one row of several lines, each of which is a whole row."""
    lines = [line.split(delimiter) for line in delimiter.join(row.cells).split("\n")]
    if len(lines) == 1 or any(len(cells) != len(row.cells) for cells in lines):
        return False
    numeric = [place for place, cell in enumerate(row.cells) if is_numeral(cell)]
    are_alike = all(is_numeral(cells[place].strip()) for cells in lines for place in numeric)
    return are_alike and (bool(numeric) or delimiter == "\t")  # Prose has commas, but seldom tabs.
