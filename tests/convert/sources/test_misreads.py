"""Tables, JSON and Arrow that could be misread in silence."""

import csv
import io
import json
import random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import shardfmt
from shardfmt.convert.pack.labels import FoundNames
from shardfmt.convert.settings import PackSettings
from shardfmt.convert.sources.detect import sources
from shardfmt.write.renumber import natural
from tests.convert.inputs import image_file, packed, save, warned
from tests.support import files


@pytest.mark.parametrize(
    ("name", "content", "says", "options", "count"),
    [
        ("t.tsv", 'p\ts\tn\na\t"Go.\t2\nb\tNo.\t3\nc\tNow."\t1\n', "line 2.*spans 3 lines", {"quotes": False}, 3),
        ("t.csv", 'n,s\n1,"a\n2,b"\n', "line 2.*spans 2 lines", {"types": {"s": "str"}}, 1),
        ("t.tsv", "ham\tsee you\nspam\twin\nham\tok\n", '"ham" is like a value', {"header": 0}, 3),
        ("t.csv", "a.jpg,cat\nb.jpg,dog\n", "header=0", {"header": 0}, 2),
        ("t.csv", "clip_01|Hello\nclip_02|Bye\n", "header=0", {"header": 0}, 2),
        ("t.tsv", "It was a fine day.\tpos\nI did not like it.\tneg\n", "header=0", {"header": 0}, 2),
        ("t.data", "5.0,3.1,a\n6.1,2.9,b\n", "what kind of text", {"header": 0}, 2),
        ("t.en", "one\ntwo\n", "what kind of text", {"format": "text"}, 2),
        ("t.txt", "5.0,3.1,a\n6.1,2.9,b\n", "looks like a table", {"format": "text"}, 2),
        ("t.json", '{"a": [{"q": 1}], "b": [{"q": 2}]}', "one JSON document", {"format": "jsonl"}, 1),
    ],
)
def test_a_doubt_is_refused_with_the_option_that_settles_it(name, content, says, options, count):
    with pytest.raises(shardfmt.InputError, match=f"{says}") as refusal:
        shardfmt.pack(save(name, content), "out")
    assert f"{next(iter(options))}=" in str(refusal.value)
    assert len(shardfmt.pack(name, "out", **options)) == count


def test_an_unknown_format_is_refused_with_the_way_through_python():
    save("in/index.json", '{"shards": [{"format": "mds"}]}')
    save("in/shard.00000.mds", b"\3\0\0\0")
    with pytest.raises(shardfmt.InputError, match=r"that library's data set, or a generator.*shardfmt\.pack"):
        packed("in")


def test_names_of_files_are_not_stored_as_bytes():
    with pytest.raises(shardfmt.InputError, match="root="):
        packed(save("t.csv", "f,z\na.wav,1\n"), types={"f": "bytes"})


@pytest.mark.parametrize(
    ("name", "content", "options", "says"),
    [
        ("t.csv", 'n,s\n1,"Dear Ann\nhello, you"\n2,b\n', {}, ""),
        ("t.txt", "Yes, she said.\nNo, he said.\n", {}, ""),
        ("t.csv", "y,z\n01,1\n02,1\n", {"types": {"y": "label"}}, ""),
        ("t.csv", "name,n\nname,1\nname,2\n", {}, ""),
        ("t.bin", "abcd", {"header": 1024, "blocks": 2, "dtype": "uint16"}, "header has no effect"),
        ("t.jsonl", '{"x": 1}', {"quotes": False}, "quotes has no effect"),
        ("t.json", '{"x": 1, "tags": ["a", "b"]}', {}, ""),
    ],
)
def test_an_unused_option_gets_a_warning_and_a_clean_input_none(name, content, options, says, caplog):
    packed(save(name, content), **options)
    assert says in warned(caplog) if says else not warned(caplog)


@pytest.mark.parametrize(
    ("content", "options", "values"),
    [
        ("x\nfirst; second\nthird\nfourth; fifth\n", {}, ["first; second", "third", "fourth; fifth"]),
        ('x\n"a, b; c"\nd; e\n', {}, ["a, b; c", "d; e"]),
        ('x::y\n"a::b"::1\nc:d::2\n', {"delimiter": "::"}, ["a::b", "c:d"]),
        ('"x"\t"y"\n"r1"\t1.5\t2\n"r2"\t2.5\t3\n', {}, [1.5, 2.5]),
        ('x\n1\n""\n3\n\n', {}, [1, None, 3]),
        ("x  y\n 1   2.5\n3 4\n", {"delimiter": " "}, [1, 3]),
        ("x,b,b\n1,2,3\n", {"fields": ["x"]}, [1]),
        ("x,y\n1.0,a\n,a\n3.0,a\n", {"types": {"x": "label?"}}, [1, None, 3]),
        ("x,y\nsea lion;dog,1\nsea lion,2\n", {"types": {"x": "str[*]"}}, [["sea lion", "dog"], ["sea lion"]]),
        ("x,y\n['sea lion' 'a;b'],1\nc d,2\n", {"types": {"x": "str[*]"}}, [["sea lion", "a;b"], ["c", "d"]]),
        ('x\n"[ 0.5 -.25\n 1e1]"\n[1. 2.]\n1;2\n', {"types": {"x": "float32[*]"}}, [[0.5, -0.25, 10], [1, 2], [1, 2]]),
        ('x\n"[[1 2]\n [3 4]]"\n', {"types": {"x": "int8[2,2]"}}, [[[1, 2], [3, 4]]]),
    ],
)
def test_a_table_gives_the_right_values(content, options, values):
    assert packed(save("t.csv", content), **options)["x"][1] == values


@pytest.mark.parametrize(("name", "content"), [("t.csv", "y\n-1\n1\n"), ("t.jsonl", '{"y": -1}\n{"y": 1}')])
def test_a_negative_label_is_refused_or_missing_but_never_renumbered(name, content):
    with pytest.raises(shardfmt.SchemaError, match=r"negative.*missing="):
        packed(save(name, content), types={"y": "label"})
    assert packed(name, types={"y": "label?"}, missing=["-1"]) == {"y": ("label?", [None, 1])}


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize("delimiter", [",", "\t"])
def test_what_pythons_csv_module_writes_is_read_back(quoting, delimiter):
    rng = random.Random(0)
    rows = [["".join(rng.choices('ab ,"\né', k=rng.randrange(5))) for _ in range(3)] for _ in range(400)]
    csv.writer(text := io.StringIO(), quoting=quoting, delimiter=delimiter).writerows([["x", "y", "z"], *rows])
    if quoting == csv.QUOTE_MINIMAL:  # A cell that needs no quotes loses the spaces around it.
        rows = [[cell if set(cell) & {delimiter, '"', "\n"} else cell.strip() for cell in row] for row in rows]
    found = packed(save("t.csv", text.getvalue()), delimiter=delimiter)
    for place, name in enumerate("xyz"):
        assert found[name][1] == [row[place] or None for row in rows if any(row)]


def test_types_take_patterns_unless_a_field_has_that_name():
    save("t.csv", "C1,C2,n?,no\na,b,1,2\n")
    found = packed("t.csv", types={"C*": "label?", "C2": "str", "n?": "int8"})
    assert [kind for kind, _ in found.values()] == ["label?", "str", "int8", "int64"]
    with pytest.raises(shardfmt.SchemaError, match=r'no field "D\*"'):
        packed("t.csv", types={"D*": "label"})


def test_a_listed_image_may_lack_its_extension_and_keep_its_name(caplog):
    save("in/ab.jpg", image_file())
    save("in/cd.jpg", image_file(1))
    options = {"types": {"id": "image", "id.path": "str"}, "root": "in"}
    found = packed(save("t.csv", "id\nab\n../in/cd.jpg\n"), **options)
    assert found == {"id": ("image", [image_file(), image_file(1)]), "id.path": ("str", ["ab", "../in/cd.jpg"])}
    assert not warned(caplog)
    save("in/ab.png", image_file())
    with pytest.raises(shardfmt.InputError, match=r"ab\.jpg.*ab\.png"):
        packed("t.csv", **options)


@pytest.mark.parametrize("options", [{"types": {"f": "image"}}, {"types": {"f": "bytes"}, "root": "in"}])
def test_a_table_cannot_list_a_file_outside_its_folder(options, tmp_path):
    save("private.jpg", image_file())
    for name in ("../private.jpg", "..\\private.jpg", tmp_path / "private.jpg"):
        with pytest.raises(shardfmt.InputError, match=r"line 2.*outside.*root="):
            packed(save("in/t.csv", f"f\n{name}\n"), **options)
        assert packed("in/t.csv", **options | {"root": "."})["f"][1] == [image_file()]
    assert packed({"f": [str(tmp_path / "private.jpg")]}, types={"f": "image"})["f"][1] == [image_file()]


@pytest.mark.parametrize("indent", [None, 2])
def test_a_json_array_reads_as_json_lines_do(indent, monkeypatch):
    monkeypatch.setattr("shardfmt.convert.sources.tables.jsonl._READ_SIZE", 3)
    records = [{"n": 2**63 + n, "t": '], "é' * 9 * n, "v": [1e-3, -12.5], "o": {"k": True}} for n in range(20)]
    text = json.dumps(records, indent=indent)
    assert packed(save("a.json", text)) == packed(save("a.jsonl", "\n".join(map(json.dumps, records))))
    for bad in (text[:-1], text[:-30], text + "[]", text.replace("true", "tru", 1)):
        with pytest.raises(shardfmt.InputError, match="line"):
            packed(save("bad.json", bad))


def test_arrow_views_and_unions():
    union = pa.UnionArray.from_sparse(pa.array([0, 1], "int8"), [pa.array([1, 2]), pa.array(["a", "b"])])
    columns = {
        "s": pa.array(["a", None], pa.string_view()),
        "b": pa.array([b"a", None], pa.binary_view()),
        "l": pa.array([[1], None], pa.list_view(pa.int8())),
        "ls": pa.array([["a"], None], pa.list_(pa.string_view())),
        "u": union,
    }
    assert packed(pa.table(columns)) == {
        "s": ("str?", ["a", None]),
        "b": ("bytes?", [b"a", None]),
        "l": ("int8[1]?", [[1], None]),
        "ls": ("str[*]?", [["a"], None]),
        "u": ("json", [1, "b"]),
    }
    with pytest.raises(shardfmt.InputError, match="86400"):
        packed(pa.table({"t": pa.array([86400], "int32").view(pa.time32("s"))}))


def test_whole_columns_give_the_files_that_single_records_do():
    rng = random.Random(0)
    makers = {"s": lambda n: "é" * n, "v": lambda n: list(range(n)), "n": int, "m": lambda n: [[n, 1]] * n}
    records = [
        {k: make(rng.randrange(5)) if rng.random() < 0.8 else None for k, make in makers.items()} for _ in range(300)
    ]
    types = {"s": "str?", "v": "int16[*]?", "n": "int8?", "m": "int64[*,2]?"}
    shardfmt.pack(pa.Table.from_pylist(records)[7:], "columns", types=types, shard_size=5000)
    with shardfmt.Writer("records", types, shard_size=5000) as writer:
        for record in records[7:]:
            writer.write(record)
    assert files("columns") == files("records")


@pytest.mark.parametrize("store_schema", [False, True])
def test_a_dictionary_that_expands_is_read_in_small_chunks(store_schema):
    column = pa.DictionaryArray.from_arrays(np.zeros(2000, np.int32), ["x" * 100_000])
    pq.write_table(pa.table({"t": column}), "t.parquet", store_schema=store_schema)
    assert next(sources("t.parquet", PackSettings.parse({}))[""].chunks()).length <= 200


def test_many_class_names_sort_as_few_do():
    rng = random.Random(0)
    names = {"".join(rng.choices("aB 0019-", k=rng.randrange(9))) for _ in range(5000)}
    for some in (names, {f"customer {name}" for name in names}, names | {"É", "ß2", "\t"}, names | {"9" * 40}):
        found = FoundNames()
        found.add(some)
        assert list(found.in_natural_order()) == sorted(some, key=natural)


def test_hugging_face_media_by_path_streams_and_marked_lists(caplog):
    import datasets

    tags = datasets.Sequence(datasets.ClassLabel(names=["O", "B"]))
    features = datasets.Features({"audio": datasets.Audio(decode=False), "image": datasets.Image(), "tags": tags})
    by_path = {"audio": save("a.wav", b"RIFF"), "image": save("a.jpg", image_file())}
    columns = {
        name: pa.array([{"bytes": None, "path": path}], features[name].pa_type) for name, path in by_path.items()
    }
    table = datasets.Dataset(pa.table(columns | {"tags": [[0, -1, 1]]}), datasets.DatasetInfo(features=features))
    for source in (table, table.to_iterable_dataset()):
        assert packed(source) == {
            "audio.bytes": ("bytes", [b"RIFF"]),
            "audio.path": ("str", ["a.wav"]),
            "image": ("image", [image_file()]),
            "tags": ("int64[3]", [[0, -1, 1]]),
        }
    assert not warned(caplog)


@pytest.mark.parametrize("kind", ["Nifti", "Mesh", "Pdf"])
def test_every_hugging_face_file_feature_keeps_its_files_and_json_stays_json(kind):
    features = {"scan": {"_type": kind}, "info": {"_type": "Json"}}
    scans = [{"bytes": None, "path": "a.bin"}, {"bytes": b"inline", "path": None}]
    table = pa.table({"scan": scans, "info": ['{"a": [1]}', "2"]})
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    save("in/a.bin", b"by path")
    pq.write_table(table.replace_schema_metadata(metadata), "in/t.parquet")
    assert packed("in/t.parquet") == {
        "scan.bytes": ("bytes", [b"by path", b"inline"]),
        "scan.path": ("str?", ["a.bin", None]),
        "info": ("json", [{"a": [1]}, 2]),
    }
