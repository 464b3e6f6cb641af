import datetime
import gzip
import json
import random

import pytest

import shardfmt
from tests.convert.inputs import contents, image_file, packed, save

MIDNIGHT = datetime.datetime(2024, 2, 1)
CLEAN = "id,name,price,count\n007,café,1.5,3\n12,thé noir,-20.25,\n"
TABLE = {
    "id": ("str", ["007", "12"]),
    "name": ("str", ["café", "thé noir"]),
    "price": ("float64", [1.5, -20.25]),
    "count": ("int64?", [3, None]),
}
SAVED = {
    "clean": CLEAN,
    "gzip": gzip.compress(CLEAN.encode()),
    **{name: CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252")},
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "title": "Prices, by cup\n\n" + CLEAN,
    "padded title": "Prices,,,\n,,,\n" + CLEAN,
    "blank rows": CLEAN.replace("\n", "\n\n,,,\n"),
    "spaces": CLEAN.replace(",", " , "),
    "quotes and spaces": CLEAN.replace("café", ' "café" '),
    "currency": CLEAN.replace("1.5", "$1.5").replace("-20", "-$20"),
    "currency after": CLEAN.replace(",", ";").replace("1.5", "1,5 €").replace("20.25", "20,25 €"),
    "NA": CLEAN.replace(",\n", ",NA\n"),
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "header again": CLEAN.replace("12,", "id,name,price,count\n12,"),
    "no last newline": CLEAN.rstrip("\n"),
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_a_table_reads_the_same_however_it_was_saved(content):
    assert packed(save("t.csv", content)) == TABLE


@pytest.mark.parametrize(
    ("content", "says", "options", "values"),
    [
        ("x;y\n1.234;a\n", '"1.234".*decimal=', {"decimal": ","}, [1234]),
        ('x,y\n"1,234",a\n', "line 2.*decimal=", {"decimal": "."}, [1234]),
        ('x,y\n"1,2",a\n', "types=", {"types": {"x": "int8[*]"}}, [[1, 2]]),
        ("1,2\n3,4\n", "header=", {"header": 0, "rename": {"column_1": "x"}}, [1, 3]),
        ('x,y\n"Hi" he said,1\n', "line 2.*quotes=False", {"quotes": False}, ['"Hi" he said']),
        ("x,y\n1,a\n2,b,c\n3,d\n", "line 3: expected 2 cells, found 3", {"on_error": "skip"}, [1, 3]),
        ('x,y\n1,a\n2,"b\n3,c\n', "line 3: a quote is not closed", {"on_error": "skip"}, [1, 3]),
        ("x,y\n1,a\n2,b\n?,c\n", 'line 4, field "x".*found "\\?".*missing=', {"missing": ["?"]}, [1, 2, None]),
        ("x,y\n1.5,a\n(2.5),b\n", "line 3.*types=", {"types": {"x": "str"}}, ["1.5", "(2.5)"]),
        ("x,y\n01/02/2024,a\n", "line 2.*day or the month.*types=", {"types": {"x": "str"}}, ["01/02/2024"]),
        ("x,y\na,1\nTotal,1\n", "line 3 looks like a row of totals", {"on_error": "skip"}, ["a"]),
        ("x,y\na,1\nTotal,1\n", "totals.*types=", {"types": {"x": "str"}}, ["a", "Total"]),
        ("x,y\n$,\n1,2\n3,4\n", "line 2 has only text", {"on_error": "skip"}, [1, 3]),
        ("Size,Place\nx,y\n1,2\n3,4\n", "header=2", {"header": 2}, [1, 3]),
    ],
)
def test_what_is_ambiguous_is_refused_with_the_option_that_settles_it(content, says, options, values):
    with pytest.raises(shardfmt.InputError, match=says):
        packed(save("t.csv", content))
    assert packed("t.csv", **options)["x"][1] == values


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize(
    ("early", "late", "kind", "values"),
    [
        ("1", "2.5", "float64", [1, 2.5]),
        ("1", "", "int64?", [1, None]),
        ("1", "007", "str", ["1", "007"]),
        ("1", "0x1F", "str", ["1", "0x1F"]),
        ("1", "+4930123456", "str", ["1", "+4930123456"]),
        ("1.50", "abc", "str", ["1.50", "abc"]),
        ("1", str(2**64 - 1), "uint64", [1, 2**64 - 1]),
        ("-1", str(2**64 - 1), "str", ["-1", str(2**64 - 1)]),
        (str(2**63 - 1), "NA", "int64?", [2**63 - 1, None]),
        (str(2**53 + 1), "0.5", "str", [str(2**53 + 1), "0.5"]),
        ("NA", "DE", "str", ["NA", "DE"]),
        ("", "TRUE", "bool?", [None, True]),
        ('" a\n""b"" "', "c", "str", [' a\n"b" ', "c"]),
        ("2024-02-01T00:00Z", "2024-02-01T03:00:00+02:00", "datetime64[s]", [MIDNIGHT, MIDNIGHT.replace(hour=1)]),
        ("2024-02-01", "2024-02-01T03:00Z", "str", ["2024-02-01", "2024-02-01T03:00Z"]),
        ("01/02/2024", "13/02/2024", "datetime64[D]", [MIDNIGHT.date(), datetime.date(2024, 2, 13)]),
        ("02/01/2024", "2/13/2024", "datetime64[D]", [MIDNIGHT.date(), datetime.date(2024, 2, 13)]),
        ("13/02/2024", "02/13/2024", "str", ["13/02/2024", "02/13/2024"]),
    ],
)
@pytest.mark.parametrize("split", [False, True], ids=["one file", "two files"])
@pytest.mark.parametrize("line", ["{0},{1}\n", "{1},{0}\n"], ids=["first column", "second column"])
def test_a_late_row_decides_the_type_and_changes_no_value(early, late, kind, values, split, line):
    header = line.format("x", "y")
    rows, last = header + line.format(early, "k") * 300, line.format(late, "k")
    source = [save("a.csv", rows), save("b.csv", header + last)] if split else save("a.csv", rows + last)
    assert packed(source)["x"] == (kind, [values[0]] * 300 + [values[1]])


@pytest.mark.parametrize("mark", ["-999", "-999.0"])
def test_a_number_that_marks_missing_values_does_so_however_many_zeros_follow_its_point(mark):
    table = save("t.csv", "x,y\nk,-999.0\nk,1.5\nk,\nk,-999\nk,-999.00\nk,-999.5\n")
    assert packed(table, missing=[mark])["y"] == ("float64?", [None, 1.5, None, None, None, -999.5])
    assert packed(save("t.csv", "x,y\nk,-999\nk,3\n"), missing=[mark])["y"] == ("int64?", [None, 3])


def unchanged(batch):
    return batch


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize(
    ("train", "test", "kinds", "values"),
    [
        (["1e5", "a1"], ["1e5", "12"], ["str", "str"], ["1e5", "12"]),
        (["12", "007"], ["12", "13"], ["str", "str"], ["12", "13"]),
        (["1", "2.5"], ["1", "2"], ["float64", "float64"], [1, 2]),
        (["1.5", "2.5"], ["", ""], ["float64", "float64?"], [None, None]),
        (["1", ""], ["1", "2"], ["int64?", "int64"], [1, 2]),
        (["1", "2"], ["?", "?"], ["int64", "str"], ["?", "?"]),
        (["1,5", "1.234"], ["1.234", "2.500"], ["float64", "float64"], [1234, 2500]),
        (["01/02/2024", "01/13/2024"], ["02/01/2024"], ["datetime64[D]"] * 2, [MIDNIGHT.date()]),
    ],
)
@pytest.mark.parametrize("options", [{}, {"transform": unchanged}], ids=["plain", "transform"])
@pytest.mark.parametrize("name", ["{}.tsv", "{}/data.tsv"])
def test_the_training_split_settles_what_another_leaves_open(train, test, kinds, values, options, name):
    for split, cells in (("train", [train[0]] * 200 + train), ("test", test)):
        save(f"in/{name.format(split)}", "x\ty\n" + "".join(f"k\t{cell}\n" for cell in cells))
    splits = shardfmt.pack("in", "out", **options)
    assert [str(splits[split].schema["y"]) for split in ("train", "test")] == kinds
    assert contents(splits["test"])["y"][1] == values
    assert shardfmt.pack("in", "dry", dry_run=True, **options) == {split: ds.schema for split, ds in splits.items()}


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize("names", [("a", "b"), ("train", "test")], ids=["files", "splits"])
@pytest.mark.parametrize("rows_before", [0, 1500])
def test_a_decimal_comma_in_a_later_table_puts_an_earlier_number_in_doubt(names, rows_before):
    first = save(f"in/{names[0]}.tsv", "x\ty\n" + "k\t7\n" * rows_before + "k\t1.234\n")
    assert packed(first)["y"][1][-1] == 1.234
    save(f"in/{names[1]}.tsv", "x\ty\nk\t1,5\n")
    with pytest.raises(shardfmt.InputError, match=f"{names[1]}.tsv has decimal commas"):
        shardfmt.pack("in", "both")
    result = shardfmt.pack("in", "both", decimal=",")
    assert (result["train"] if isinstance(result, dict) else result)[rows_before]["y"] == 1234


def test_dates_that_read_the_same_both_ways_settle_nothing_for_another_split():
    save("in/train.csv", "x,y\nk,01/01/2024\n")
    save("in/test.csv", "x,y\nk,02/03/2024\n")
    with pytest.raises(shardfmt.InputError, match="whether the day or the month comes first"):
        shardfmt.pack("in", "out")


KINDS_OF_COLUMN = [
    ("bool", {"true": True, "FALSE": False, "True": True}),
    ("bool?", {"TRUE": True, "false": False, "": None}),
    ("int64", {"0": 0, "-17": -17, "123456789012": 123456789012}),
    ("int64?", {"5": 5, "NA": None, "": None}),
    ("int64", {"$3": 3, "$40": 40}),
    ("uint64", {"1": 1, str(2**64 - 1): 2**64 - 1}),
    ("float64", {"0.5": 0.5, "-2": -2.0, "1e3": 1000.0}),
    ("datetime64[D]", {"2024-02-01": MIDNIGHT.date(), "1999-12-31": datetime.date(1999, 12, 31)}),
    ("datetime64[s]", {"1 FEB 2024 12:00 AM": MIDNIGHT, "1 Feb 2024 1:00 pm": MIDNIGHT.replace(hour=13)}),
    ("str", {"007": "007", "12": "12"}),
    ("str?", {"thé": "thé", '"q r"': "q r", "": None}),
]


@pytest.mark.parametrize("seed", range(20))
def test_every_kind_of_column_keeps_its_values_wherever_it_stands(seed):
    rng = random.Random(seed)
    columns = {}
    expected = {}
    for name, (kind, values) in zip("abcdefghijk", rng.sample(KINDS_OF_COLUMN, len(KINDS_OF_COLUMN)), strict=True):
        columns[name] = [*values, *rng.choices(list(values), k=200 - len(values))]
        expected[name] = (kind, [values[cell] for cell in columns[name]])
    rows = [columns, *zip(*columns.values(), strict=True)]
    assert packed(save("t.csv", "".join(",".join(row) + "\n" for row in rows))) == expected


@pytest.mark.parametrize("cells", [["$1", "€2"], ["5 kg"], ["a", "NA"], ["1", "2", "3+"], ["1.2.24"], ["31 Feb 2024"]])
def test_text_that_is_no_number_or_date_is_kept_as_it_is(caplog, cells):
    assert packed(save("t.csv", "x,y\n" + "".join(f"{cell},1\n" for cell in cells)))["x"] == ("str", cells)
    assert not caplog.text


@pytest.mark.parametrize(
    "date", ["2024/03/14", "2024-3-14", "2024.03.14", "14 Mar 2024", "14-MAR-2024", "March 14th, 2024", "14.3.2024"]
)
@pytest.mark.parametrize(
    ("clock", "value"),
    [
        ("", datetime.date(2024, 3, 14)),
        (" 9:05", datetime.datetime(2024, 3, 14, 9, 5)),
        (" 12:05:07 AM", datetime.datetime(2024, 3, 14, 0, 5, 7)),
    ],
)
def test_a_date_that_can_be_read_only_one_way_is_a_date(date, clock, value):
    assert packed(save("t.csv", f'x,y\n"{date}{clock}",1\n,1\n'))["x"][1] == [value, None]


def test_a_tsv_whose_quotes_enclose_no_cells_keeps_them():
    assert packed(save("t.tsv", 'x\ty\n"Hi" he said\t1\n"Bye"\t2\n'))["x"][1] == ['"Hi" he said', '"Bye"']


def test_arff_is_a_table():
    header = "% A pond.\n@RELATION pond\n@attribute 'the depth' real\n@attribute kind {frog,'a, b'}\n@data\n"
    assert packed(save("t.arff", header + "1.5, frog\n% more\n?,'it\\'s, b'\n")) == {
        "the depth": ("float64?", [1.5, None]),
        "kind": ("str", ["frog", "it's, b"]),
    }
    with pytest.raises(shardfmt.InputError, match="line 7: expected 2 cells"):
        packed(save("t.arff", header + "1,frog\n2\n"))


@pytest.mark.parametrize(
    "document",
    [
        {"x": {"0": 1, "1": 2}, "t": {"0": "a", "1": "b"}},
        {"0": {"x": 1, "t": "a"}, "1": {"x": 2, "t": "b"}},
        {"columns": ["x", "t"], "index": [0, 1], "data": [[1, "a"], [2, "b"]]},
        {"version": "1", "data": [{"x": 1, "t": "a"}, {"x": 2, "t": "b"}]},
    ],
)
@pytest.mark.parametrize("indent", [None, 1])
def test_a_json_document_gives_the_records_of_its_table(document, indent):
    assert packed(save("t.json", json.dumps(document, indent=indent))) == {
        "x": ("int64", [1, 2]),
        "t": ("str", ["a", "b"]),
    }


@pytest.mark.usefixtures("small_chunks")
def test_a_value_that_does_not_fit_is_named_by_its_line():
    save("t.csv", "x,y\n" + '1,"a\nb"\n' * 100 + "1,c\n" * 200 + "300,d\n")
    with pytest.raises(shardfmt.SchemaError, match=r"t\.csv: line 402, field \"x\".*types="):
        packed("t.csv", types={"x": "uint8"})


def test_a_table_that_lists_files(caplog):
    save("photos/a/1.jpg", image_file(1))
    save("photos/2.jpg", image_file(2))
    save("t.csv", "file,breed,notes\na\\1.jpg,pug,\ngone.jpg,pug,\n2.jpg,akita,\n")
    options = {"types": {"file": "image", "breed": "label"}, "root": "photos", "fields": ["file", "breed"]}
    with pytest.raises(shardfmt.InputError, match=r"line 3.*gone\.jpg.*root="):
        packed("t.csv", **options)
    found = packed("t.csv", **options, on_error="skip", rename={"file": "image"})
    assert found == {"image": ("image", [image_file(1), image_file(2)]), "breed": ("label", [1, 0])}
    assert shardfmt.open("out").classes("breed") == ["akita", "pug"]
    assert "skipped t.csv: line 3" in caplog.text


def test_classes_come_from_another_data_set_and_grow_on_append():
    train = shardfmt.pack(save("a.csv", "y,z\ncat,1\ndog,1\n"), "train", types={"y": "label"})
    assert packed(save("b.csv", "y,z\ndog,1\n"), classes_from=train)["y"] == ("label", [1])
    with pytest.raises(shardfmt.SchemaError, match=r'line 2.*"ant" is not among'):
        packed(save("c.csv", "y,z\nant,1\n"), classes_from=train)
    both = shardfmt.pack("c.csv", "train", append=True)
    assert (both.classes("y"), both.column("y").tolist()) == (["cat", "dog", "ant"], [0, 1, 2])


def test_a_dry_run_gives_the_schema_and_writes_nothing(tmp_path):
    schema = shardfmt.pack(save("t.csv", CLEAN), "out", dry_run=True)
    assert {name: str(field) for name, field in schema.items()} == {name: kind for name, (kind, _) in TABLE.items()}
    assert not (tmp_path / "out").exists()


@pytest.mark.usefixtures("small_chunks")
def test_json_lines_take_their_types_from_every_record():
    first = {"id": 2**63, "boxes": [[1, 2, 3, 4]], "meta": {"w": 1}, "tags": [], "any": 1}
    last = {"id": 1, "boxes": [[0.5] * 4] * 2, "meta": None, "tags": ["a"], "any": "1", "late": True}
    lines = [json.dumps(record) for record in [first] * 50 + [first | {"boxes": []}, last]]
    found = packed(save("records", "\r\n\r\n".join(lines).encode("utf-16")))
    assert {name: (kind, values[0], values[-1]) for name, (kind, values) in found.items()} == {
        "id": ("uint64", 2**63, 1),
        "boxes": ("float64[*,4]", [[1, 2, 3, 4]], [[0.5] * 4] * 2),
        "meta.w": ("int64?", 1, None),
        "tags": ("str[*]", [], ["a"]),
        "any": ("json", 1, "1"),
        "late": ("bool?", None, True),
    }


@pytest.mark.parametrize("line", ['{"a": 1', '{"a": 1, "a": 2}', "[1]", '{"a": 1e999}'])
def test_a_bad_json_line_is_named_or_skipped(line):
    with pytest.raises(shardfmt.InputError, match="line 2"):
        packed(save("t.jsonl", f'{{"a": 1}}\n{line}\n'))
    assert packed("t.jsonl", on_error="skip") == {"a": ("int64", [1])}


def test_declared_types_convert_json_text_and_numbers():
    save("t.jsonl", '{"day": "2024-02-01", "n": "NA", "id": 7}\n{"day": "2024-02-01", "n": 2, "id": "x"}\n')
    assert packed("t.jsonl", types={"day": "datetime64[s]", "n": "int8?", "id": "str"}) == {
        "day": ("datetime64[s]", [MIDNIGHT] * 2),
        "n": ("int8?", [None, 2]),
        "id": ("str", ["7", "x"]),
    }
    with pytest.raises(shardfmt.InputError, match="both numbers and names"):
        packed("t.jsonl", types={"id": "label"})


def test_text_is_a_record_a_line():
    assert packed(save("t.txt", "\ufeff1, 2\r\n\r\n b\u2028c\n")) == {"text": ("str", ["1, 2", " b\u2028c"])}
