import datetime
import sys
import zipfile

import pytest

import shardfmt
from tests.convert.inputs import packed, save

openpyxl = pytest.importorskip("openpyxl")
pytest.importorskip("python_calamine")


def workbook(**sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name == "hidden" else "visible"
        for row in rows:
            sheet.append(row)
    book.save("t.xlsx")
    return "t.xlsx"


def test_a_sheet_keeps_its_types_below_a_title(caplog):
    day = datetime.date(2024, 3, 14)
    rows = [["Prices"], [], ["id", "n", "price", "day", "ok", "text"]]
    rows += [["007", 1, 1.234, day, True, 'a, "b"\nc'], ["12", None, 2, day, False, "é"]]
    assert packed(workbook(prices=rows, hidden=[["x"], [1]])) == {
        "id": ("str", ["007", "12"]),
        "n": ("int64?", [1, None]),
        "price": ("float64", [1.234, 2]),
        "day": ("datetime64[D]", [day, day]),
        "ok": ("bool", [True, False]),
        "text": ("str", ['a, "b"\nc', "é"]),
    }
    assert not caplog.text


def test_numbers_typed_as_text_do_not_change_the_real_ones():
    found = packed(workbook(a=[["x", "y"], ["1.234,5", 1.234], ["2,5", 2]]))
    assert found == {"x": ("float64", [1234.5, 2.5]), "y": ("float64", [1.234, 2])}


def test_several_sheets_are_refused_by_name():
    with pytest.raises(shardfmt.InputError, match='the sheets "a", "b"'):
        packed(workbook(a=[["x"], [1]], b=[["x"], [2]]))


def test_an_open_document_sheet_is_read():
    cell = '<table:table-row><table:table-cell office:value-type="{}" office:{}="{}"/></table:table-row>'
    rows = cell.format("string", "string-value", "x") + cell.format("float", "value", "1.5")
    with zipfile.ZipFile("t.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr("content.xml", f'<document><table:table table:name="a">{rows}</table:table></document>')
    assert packed("t.ods") == {"x": ("float64", [1.5])}


def test_a_damaged_sheet_and_a_missing_extra_are_named(monkeypatch):
    with pytest.raises(shardfmt.InputError, match=r"t\.xls: it cannot be read as a spreadsheet"):
        packed(save("t.xls", b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1 and no more"))
    monkeypatch.setitem(sys.modules, "python_calamine", None)
    with pytest.raises(shardfmt.Error, match=r"shardfmt\[excel\]"):
        packed(workbook(a=[["x"], [1]]))
