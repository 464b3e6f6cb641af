"""A data set in Arrow's readers, in a notebook, and with other types."""

import io
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from PIL import Image

import shardfmt
from tests.support import flip, mixed_record, python, shard_paths, write


def png(colour):
    Image.new("RGB", (12, 8), colour).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def test_arrow_gets_every_type_in_batches_with_labels_as_dictionaries(mixed):
    data = shardfmt.open(mixed)
    table = pa.table(data)
    table.validate(full=True)
    assert table["id"].num_chunks > 1
    assert table.schema.field("kind").type == pa.dictionary(pa.int32(), pa.string())
    for number, row in enumerate(table.to_pylist()):
        record = {
            name: value.tolist() if hasattr(value, "tolist") else value for name, value in mixed_record(number).items()
        }
        assert row == record | {"extra": f'{{"i": {number}, "odd": {"[null]" if number % 2 else "[]"}}}'}
    assert pa.table(data[:0]).schema == table.schema


def test_missing_arrays_and_lists_of_labels_reach_arrow(out):
    schema = {"grid": "int8[2,*]?", "pair": "int8[2]?", "tags": "label[*]", "none": "int8[0]"}
    records = [
        {"grid": [[1], [2]], "pair": None, "tags": ["a", "b"], "none": []},
        {"grid": None, "pair": [1, 2], "tags": [], "none": []},
    ]
    assert pa.table(shardfmt.open(write(out, schema, records))).to_pylist() == records


def test_pandas_keeps_categories_and_large_integers_beside_missing_ones(out):
    records = [{"n": 2**62 + 1, "y": "b", "ok": None}, {"n": None, "y": "a", "ok": True}]
    frame = shardfmt.open(write(out, {"n": "int64?", "y": "label", "ok": "bool?"}, records)).to_pandas()
    assert (frame["n"][0], frame["n"][1] is pd.NA, frame["y"].tolist()) == (2**62 + 1, True, ["b", "a"])
    assert list(map(str, frame.dtypes)) == ["Int64", "category", "boolean"]


def test_polars_and_duckdb_read_a_view(mixed):
    code = """
import duckdb, polars, shardfmt, sys
view = shardfmt.open(sys.argv[1])[:9]
dogs = duckdb.sql("select sum(id) from view where kind = 'dog'").fetchall()
print(polars.DataFrame(view)["kind"].to_list()[:2], dogs)
"""
    assert python(code, mixed) == "['cat', 'dog'] [(12,)]\n"


def test_a_damaged_record_stops_the_stream(out):
    write(out, {"text": "str"}, [{"text": "x" * 99}])
    flip(shard_paths(out)[0], 70)
    with pytest.raises((shardfmt.CorruptError, OSError, pa.ArrowException), match="checksum"):
        pa.table(shardfmt.open(out))


def test_html_has_thumbnails_and_users_text_stays_text(tmp_path):
    evil = "</td><script>alert(1)</script>\"'&amp;"
    records = [
        {"image": png("red"), evil: evil, "y": evil, "j": {evil: 1}},
        {"image": b"broken", evil: "", "y": "b", "j": 0},
    ]
    data = shardfmt.open(
        write(tmp_path / "<i>", {"image": "bytes", evil: "str", "y": "label", "j": "json"}, records),
        types={"image": "image"},
    )
    parser, tags, texts = HTMLParser(), [], []
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.append(tag), texts.append
    parser.feed(data._repr_html_())
    assert (set(tags), tags.count("img"), tags.count("i")) == (
        {"div", "p", "b", "br", "code", "table", "tr", "td", "img", "i"},
        1,
        1,
    )
    assert evil in texts


def test_show_draws_any_view_of_a_field_that_is_given_a_meaning(out):
    write(out, {"x": "bytes", "n": "int64"}, ({"x": png(colour), "n": 0} for colour in ("red", "blue")))
    data = shardfmt.open(out, types={"x": "image"})
    assert next(iter(shardfmt.Loader(data, batch_size=2, image_size=4)))["x"].shape == (2, 4, 4, 3)
    pixels = np.asarray(data.select([1]).show(size=32)).reshape(-1, 3).tolist()
    assert ([0, 0, 255] in pixels, [255, 0, 0] in pixels) == (True, False)
    with pytest.raises(shardfmt.SchemaError, match='field "n": int64 cannot be read as mask'):
        shardfmt.open(out, types={"n": "mask"})


def test_duckdb_reads_float16(out):
    values = np.array([0.5, 65504], np.float16)
    halves = shardfmt.pack({"x": values, "pair": np.stack([values, values], axis=1)}, out)
    code = """
import duckdb, shardfmt, sys
halves = shardfmt.open(sys.argv[1])
print(duckdb.sql("select x, pair[2] from halves").fetchall())
"""
    assert python(code, out) == "[(0.5, 0.5), (65504.0, 65504.0)]\n"
    assert halves.to_pandas()["x"].dtype == np.float16


def test_a_missing_label_is_null_in_arrow_and_pandas(out):
    with shardfmt.Writer(out, {"bird": "label?"}) as writer:
        for bird in ("heron", None, "kite"):
            writer.write({"bird": bird})
    data = shardfmt.open(out)
    assert pa.table(data)["bird"].to_pylist() == ["heron", None, "kite"]
    assert data.to_pandas()["bird"].isna().tolist() == [False, True, False]
