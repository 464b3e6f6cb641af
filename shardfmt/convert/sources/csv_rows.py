"""Reading CSV row by row, in Python: for a table's first lines, and for blocks that Arrow would misread."""

import csv
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from shardfmt.options import option

SPACES = " \t\xa0\u3000\ufeff\u200b\x1a"


class CsvRow(NamedTuple):
    line: int  # Where it starts, from 1.
    end: int
    cells: list[str]
    problem: str | None = None


def rows_of(lines: Iterable[str], delimiter: str, quotes: bool, done: int = 0) -> Iterator[CsvRow]:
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
                    next(reader([padding.sub("", raw) if '" ' in raw else raw], strict=True))
                except csv.Error:
                    problem = f"a quote is not closed where its cell ends. {advice}"
            bare = [cell.strip(SPACES) for cell in cells] if any(space in raw for space in SPACES) else cells
            if bare != cells and quotes:
                bare = [c if '"' + c.replace('"', '""') + '"' in raw else b for b, c in zip(bare, cells, strict=True)]
            yield CsvRow(done + 1, done + len(taken), bare, problem)
            done += len(taken)
            taken.clear()
    except csv.Error as error:
        yield CsvRow(done + 1, done + len(taken), ["?"], f"{error}. {advice}")
