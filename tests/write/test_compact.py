"""Compact shards give back what was written, and go with everything that plain ones do."""

import shutil
import tracemalloc
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

import shardfmt
from shardfmt.write import builder, compact_shard, narrowing
from shardfmt.write.copying import stored_batches
from shardfmt.write.text_table import TextTable
from spec import reference_reader
from tests import forge
from tests.conformance.notation import to_json
from tests.support import bits, cli, files, flip, python, shard_paths, write
from tests.tables import TABLE, compact_shards, forms_of, table_record, write_table

RELEASED = Path(__file__).parents[1] / "released/files"
SHARD = 200 * 150  # About 200 records of the table.


def records_of(ds):
    """Through the batch reader."""
    batch = ds.take(range(len(ds)))
    absent = {name: ~batch.get(f"{name}__present", np.ones(len(ds), bool)) for name in ds.schema}
    rows = [{name: None if absent[name][i] else batch[name][i] for name in ds.schema} for i in range(len(ds))]
    return [row | {name: int(row[name]) for name in ("kind",) if name in row} for row in rows]


def assert_holds(path, rows, **options):
    ds = shardfmt.open(path, **options)
    expected = bits(list(map(table_record, rows)))
    assert bits(list(ds)) == expected
    assert bits(records_of(ds)) == expected


def random_column(rng, count):
    """A type, and values that are often, but not always, narrower than it."""
    kind = rng.choice(["int", "uint", "float", "bool", "time", "str", "bytes", "json", "ragged", "array"])
    if kind in ("int", "uint", "time"):
        dtype = "int64" if kind == "time" else f"{kind}{rng.choice([8, 16, 32, 64])}"
        info = np.iinfo(dtype)
        step = int(rng.choice([1, 1, 3, 1000]))
        reach = min(2 ** int(rng.integers(0, 65)) - 1, (info.max - info.min) // step)
        low = [info.min, info.max - reach * step, max(info.min, -(reach * step // 2) - 1)][rng.integers(3)]
        values = np.array([low + step * int(n) for n in rng.integers(0, reach, count, np.uint64, True)], dtype)
        return ("datetime64[us]", list(values.view("M8[us]"))) if kind == "time" else (dtype, list(values))
    if kind == "float":
        dtype = str(rng.choice(["float32", "float64"]))
        digits = rng.integers(0, rng.choice([1, 3, 9, 19]), count)
        values = (rng.integers(-(2 ** rng.integers(0, 54)), 2 ** rng.integers(1, 54), count) / 10.0**digits).astype(
            dtype
        )
        values[rng.integers(count, size=2)] = rng.choice([1, 1, np.nan, np.nan, -np.nan, -0.0, np.inf, 1e-30])
        return dtype, list(values)
    if kind == "bool":
        return "bool", list(rng.random(count) < rng.choice([0, 0.5, 1]))
    if kind == "ragged":
        return "float32[*]", [np.ones(n, np.float32) for n in rng.integers(3, size=count)]
    if kind == "array":
        return "int16[3]", list(rng.integers(9, size=(count, 3), dtype=np.int16))
    longest = rng.choice([0, 3, 12, 300])
    pool = ["".join(rng.choice(list("aé\0猫"), rng.integers(longest + 1))) for _ in range(rng.choice([1, 5, count]))]
    texts = [pool[number] for number in rng.integers(len(pool), size=count)]
    return str(kind), [text.encode() for text in texts] if kind == "bytes" else texts


@pytest.mark.parametrize("seed", range(30))
def test_every_reader_gives_a_random_table_back_and_its_files_do_not_depend_on_the_batches(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(builder, "_TRIAL_SIZE", 2**15)
    monkeypatch.setattr(compact_shard, "_FEW_RECORDS", 40)
    monkeypatch.setattr(narrowing, "_FEW_TEXTS", (3, 2**14)[seed % 4 == 0])
    rng = np.random.default_rng(seed)
    count = 500
    schema = {"constant": "str"}
    columns = {"constant": ["a text that every record has, which makes most of these tables worth it"] * count}
    for name in map(str, range(rng.integers(1, 9))):
        schema[name], columns[name] = random_column(rng, count)
        if rng.random() < 0.4:
            schema[name] += "?"
            share = rng.choice([0, 0.3, 1])
            columns[name] = [None if rng.random() < share else value for value in columns[name]]
    records = [{name: columns[name][row] for name in schema} for row in range(count)]
    options = {"shard_size": int(rng.choice([40_000, 10**7])), "compress": seed % 5 == 0}
    one_by_one = write(tmp_path / "a", schema, records, **options)
    with shardfmt.Writer(tmp_path / "b", schema, **options) as writer:
        for start, stop in pairwise([0, *sorted(rng.integers(count, size=3)), count]):
            writer.write_batch({name: values[start:stop] for name, values in columns.items()})
    assert files(one_by_one) == files(tmp_path / "b")
    assert any(compact_shards(one_by_one)) or options["compress"]

    ds = shardfmt.open(one_by_one, io=("mmap", "pread")[seed % 2], verify=seed % 3 > 0)
    assert bits(list(ds)) == bits(records)
    order = rng.permutation(count)
    assert bits(records_of(ds.select(order))) == bits([records[row] for row in order])

    def noted(rows):
        return [{name: to_json(field, row[name]) for name, field in ds.schema.items()} for row in rows]

    assert noted(reference_reader.read_records(one_by_one)) == noted(records)


def test_a_growing_table_of_texts_keeps_every_number():
    rng = np.random.default_rng(0)
    table = TextTable()
    known = {}
    for count in (1, 5, 40, 700, 9000, 70_000):
        texts = [b"%x" % number for number in rng.integers(4 * count, size=count)]
        numbers = table.add(b"".join(texts), np.cumsum([0, *map(len, texts)]))
        assert numbers.tolist() == [known.setdefault(text, len(known)) for text in texts]
    asked = [*known, b"absent"]
    assert table.find(b"".join(asked), np.cumsum([0, *map(len, asked)])).tolist() == [*known.values(), -1]


def test_each_field_takes_the_form_that_suits_its_values(out):
    forms = forms_of(write_table(out))
    assert {name: (form.kind, form.value.bits) for name, form in forms.items()} == {
        "id": ("integer", 8),
        "count": ("integer", 10),
        "price": ("decimal", 8),
        "flag": ("integer", 1),
        "when": ("integer", 8),
        "kind": ("integer", 2),
        "city": ("shared", 5),
        "key": ("inline", 0),
        "tokens": ("plain", 0),
        "pair": ("plain", 0),
    }
    assert {name: str(field) for name, field in shardfmt.open(out).schema.items()} == TABLE


def test_arrays_long_texts_and_small_tables_are_stored_plain(tmp_path):
    rng = np.random.default_rng(0)
    inputs = {
        "arrays": {"x": np.zeros((3000, 784), np.uint8), "y": np.arange(3000) % 10},
        "texts": {"text": [rng.bytes(300).hex() for _ in range(3000)], "y": np.arange(3000) % 2},
        "floats": {name: rng.random(3000) for name in "abc"},
        "small": {"id": np.arange(100)},
    }
    for name, columns in inputs.items():
        shardfmt.pack(columns, tmp_path / name)
        assert compact_shards(tmp_path / name) == [False]
        assert forge.read_index(tmp_path / name)["read_features"] == []


def test_a_shard_that_begins_narrow_and_turns_wide_is_plain_after_all(out):
    values = np.concatenate([np.zeros(70_000), np.random.default_rng(0).random(10)])
    shardfmt.pack({"x": values}, out)
    assert compact_shards(out) == [False]
    assert bits(shardfmt.open(out).column("x")) == bits(values)


def test_the_caller_may_fill_its_arrays_again(out):
    number, tokens, batch = np.zeros((), np.int64), np.zeros(2, np.int32), np.zeros(3, np.int64)
    with shardfmt.Writer(out, {"n": "int64", "t": "int32[*]", "s": "str"}) as writer:
        for i in range(0, 800, 4):
            number[...], tokens[:], batch[:] = i, i, range(i + 1, i + 4)
            writer.write({"n": number, "t": tokens, "s": "same"})
            writer.write_batch({"n": batch, "t": [tokens] * 3, "s": ["same"] * 3})
    ds = shardfmt.open(out)
    assert compact_shards(out) == [True]
    assert ds.column("n").tolist() == list(range(800))
    assert [t[1] for t in ds.column("t")] == [i - i % 4 for i in range(800)]


def test_numbers_do_not_wait_in_memory(out):
    column = np.broadcast_to(np.float64(0.5), 4_000_000)
    tracemalloc.start()
    with shardfmt.Writer(out) as writer:
        writer.write_batch({"a": column, "b": column})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert compact_shards(out) == [True]
    assert peak < column.size * 16 / 4


def test_a_large_compact_shard_can_be_finished_as_the_program_exits(out):
    code = """
import atexit, sys, numpy, shardfmt
writer = shardfmt.Writer(sys.argv[1])
writer.write_batch({"n": numpy.arange(2_000_000)})
atexit.register(writer.close)
"""
    python(code, out)
    assert compact_shards(out) == [True]
    assert (shardfmt.open(out).column("n") == np.arange(2_000_000)).all()


def test_a_long_text_that_repeats_is_copied_a_little_at_a_time(out):
    ds = shardfmt.pack({"text": ["x" * 50_000] * 2000, "n": np.arange(2000)}, out)
    tracemalloc.start()
    batches = [len(batch["n"]) for batch in stored_batches(ds._source, ["text", "n"])]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert ds._source.index.size < 200_000
    assert sum(batches) == 2000
    assert peak < 50_000 * 2000 / 2


def test_plain_and_compact_shards_append_merge_and_concat(tmp_path):
    plain = write_table(tmp_path / "plain", range(5))
    compact = write_table(tmp_path / "compact", range(5, 505), shard_size=SHARD)
    assert compact_shards(plain) + compact_shards(compact) == [False, True, True, True]
    assert_holds(shardfmt.concat([plain, compact]), range(505))
    assert cli("merge", plain, compact, "-o", tmp_path / "merged").returncode == 0
    write_table(plain, range(5, 505), mode="append", shard_size=SHARD)
    assert files(plain) == files(tmp_path / "merged")
    assert forge.read_index(plain)["read_features"] == ["compact_shards"]
    assert_holds(plain, range(505), io="pread")
    write_table(plain, range(5), mode="overwrite")
    assert forge.read_index(plain)["read_features"] == []


def test_a_released_data_set_takes_compact_shards(out):
    shutil.copytree(RELEASED / "every-type", out)
    before = list(shardfmt.open(out))
    write(out, None, before * 10, mode="append")
    assert compact_shards(out) == [False] * 4 + [True]
    assert bits(list(shardfmt.open(out))) == bits(before * 11)


def test_a_write_is_resumed_after_its_compact_shards(tmp_path):
    def run(stop):
        options = {"classes": {"kind": ["a", "b", "c"]}, "shard_size": SHARD}
        with shardfmt.Writer(tmp_path / "resumed", TABLE, job="table", resume=True, **options) as writer:
            taken_over = writer.records
            for i in range(taken_over, 600):
                if i == stop:
                    raise KeyboardInterrupt
                writer.write(table_record(i))
        return taken_over

    with pytest.raises(KeyboardInterrupt):
        run(450)
    assert 300 < run(None) < 450
    assert files(tmp_path / "resumed") == files(write_table(tmp_path / "whole", range(600), shard_size=SHARD))


def test_labels_of_a_compact_shard_are_renumbered_when_another_writer_came_first(out):
    schema = {"pet": "label?", "pets": "label[*]", "name": "str"}
    pets = ["owl", None, "cat"] * 100
    with shardfmt.Writer(out, schema, mode="append") as late:
        late.write_batch({"pet": pets, "pets": [["owl", "cat"]] * 300, "name": ["a name that repeats"] * 300})
        write(out, schema, [{"pet": f"p{i}", "pets": ["cat"], "name": ""} for i in range(9)], mode="append")
    ds = shardfmt.open(out)[9:]
    assert compact_shards(out) == [False, True]
    assert [None if row["pet"] is None else ds.classes("pet")[row["pet"]] for row in ds] == pets
    assert {(*row["pets"].tolist(), row["name"]) for row in ds} == {(1, 0, "a name that repeats")}


def test_views_give_the_same_from_compact_and_from_plain_shards(tmp_path):
    def seen(ds):
        train, _ = ds.split([0.5, 0.5], key="key")
        views = [ds[::-7], train, ds.filter(lambda batch: batch["flag"]), ds.windows(3), ds.mix(50, by="kind")]
        views += [ds.with_columns({"z": np.arange(len(ds))}), ds.sequences(8, fields="tokens", eos=None)]
        batches = [view.take(range(len(view))) for view in views]
        for by in ("key", "city", "tokens"):
            batches += shardfmt.Loader(ds, batch_size=64, bucket_by=by, fields=["id", "city"])
        return bits(batches), ds.to_pandas().drop(columns=["tokens", "pair"]).to_csv()

    compact = write_table(tmp_path / "compact", range(450), shard_size=SHARD)
    plain = write_table(tmp_path / "plain", range(450), shard_size=4000)
    assert any(compact_shards(compact))
    assert not any(compact_shards(plain))
    assert seen(shardfmt.open(compact)) == seen(shardfmt.open(plain))


def test_repair_leaves_out_just_the_records_that_share_a_damaged_text(out, tmp_path):
    (path,) = shard_paths(write_table(out))
    flip(path, path.read_bytes().index(b"Oslo"))
    assert 'field "city": checksum' in cli("verify", out).stderr
    assert len(shardfmt.open(out, fields=["id", "key"]).take(range(200))["id"]) == 200
    cli("repair", out, "-o", tmp_path / "fixed")
    assert_holds(tmp_path / "fixed", [i for i in range(200) if i % 5])
    assert compact_shards(tmp_path / "fixed") == [True]


def test_repair_saves_the_records_before_a_cut_and_rebuilds_a_lost_index(out, tmp_path):
    lost = shutil.copytree(write_table(out), tmp_path / "lost")
    shard = shardfmt.open(out, io="pread")._source.shards.open(0)
    (path,) = shard_paths(out)
    path.write_bytes(path.read_bytes()[: shard.table + 150 * shard.compact.record_size + 5])
    cli("repair", out, "-o", tmp_path / "fixed")
    assert_holds(tmp_path / "fixed", range(150))
    for index in lost.glob("index*"):
        index.unlink()
    cli("repair", lost)
    assert_holds(lost, range(200))
