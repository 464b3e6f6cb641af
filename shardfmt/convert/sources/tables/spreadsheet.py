"""Spreadsheets, through python-calamine. A sheet is turned into CSV text, and follows the rules for that."""

import csv
import dataclasses
import datetime
import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

from shardfmt.convert.input_files import opened
from shardfmt.convert.settings import PackSettings
from shardfmt.convert.sources.source import Source
from shardfmt.convert.sources.tables.csv import read as read_csv
from shardfmt.errors import InputError, listing, needs_extra
from shardfmt.storage.location import Location
from shardfmt.write.infer import EXACT

SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
OLD_EXCEL = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"


def read(paths: list[Location], options: PackSettings) -> Source:
    as_csv = dataclasses.replace(options, delimiter="\t", quotes=True)
    return read_csv(paths, as_csv, _open_sheet)


@contextmanager
def _open_sheet(path: Location, options: PackSettings) -> Iterator[IO[str]]:
    text = io.StringIO(newline=None)
    writer = csv.writer(text, delimiter="\t", lineterminator="\n")
    for row in _rows(path):
        writer.writerow(_cell_text(value, options.decimal or ".") for value in row)
    text.seek(0)
    yield text


def _rows(path: Location) -> list[list[Any]]:
    """Those of the only sheet that is visible and has cells, from row 1 and from its first column that has any."""
    with needs_extra("excel", f"{path}: a spreadsheet"):
        import python_calamine as calamine
    with opened(path) as stream:
        try:
            workbook = calamine.CalamineWorkbook.from_filelike(stream)
            visible = [each for each in workbook.sheets_metadata if each.visible == calamine.SheetVisibleEnum.Visible]
            names = [each.name for each in visible if each.typ == calamine.SheetTypeEnum.WorkSheet]
            sheets = [sheet for sheet in map(workbook.get_sheet_by_name, names) if sheet.height]
        except calamine.CalamineError as error:
            raise InputError(f"{path}: it cannot be read as a spreadsheet ({error}). Save it again.") from None
    if len(sheets) > 1:
        raise InputError(
            f"{path}: it has the sheets {listing([sheet.name for sheet in sheets])}, and one table is packed. Hide or "
            "delete the others, or pass pandas.read_excel(path, sheet_name=NAME) to shardfmt.pack."
        )
    if not sheets:
        return []
    rows_above, _ = sheets[0].start or (0, 0)
    return [[] for _ in range(rows_above)] + sheets[0].to_python()


def _cell_text(value: Any, decimal_mark: str) -> str:
    if isinstance(value, float):  # A spreadsheet has no other numbers.
        if value.is_integer() and abs(value) < EXACT:
            return str(int(value))
        text = repr(value)
        if len(text.partition(".")[2]) == 3 and abs(value) >= 1:
            text += "0"  # Beside texts with decimal commas, 1.234 would be read as 1234.
        return text.replace(".", decimal_mark)
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    return str(value)
