import tracemalloc

import numpy as np
import pytest

import shardfmt
from shardfmt import SchemaError, Writer
from tests.support import MIXED, bits, files, mixed_expected, mixed_record, write, write_ids, write_mixed


def test_an_empty_data_set_is_valid(out):
    ds = shardfmt.open(write(out, {"x": "uint8[2]"}, []))
    assert (len(ds), list(ds), ds.column("x").shape, list(shardfmt.Loader(ds, batch_size=2))) == (0, [], (0, 2), [])


def test_an_append_gives_a_schema_to_a_data_set_that_has_none(out):
    assert not shardfmt.open(write(out, None, [])).schema
    assert list(shardfmt.open(write(out, None, [{"x": 1}], mode="append"))) == [{"x": 1}]


def test_an_exception_publishes_nothing(tmp_path):
    with pytest.raises(ZeroDivisionError):
        write(tmp_path / "new" / "data", None, ({"x": 1 // n} for n in (1, 1, 0)), shard_size=1)
    assert not list(tmp_path.iterdir())
    before = files(write_ids(tmp_path, 5))
    for mode in ("append", "overwrite"):
        with pytest.raises(ZeroDivisionError):
            write(tmp_path, None, ({"id": 1 // n, "x": [0, 0]} for n in (1, 1, 0)), shard_size=1, mode=mode)
        assert files(tmp_path) == before


def test_create_refuses_to_overwrite(out):
    with pytest.raises(FileExistsError, match="append or overwrite"):
        Writer(write_ids(out, 5))


def test_create_refuses_a_folder_that_lost_its_index(out):
    (write_ids(out, 5) / "index.msgpack").unlink()
    with pytest.raises(shardfmt.NotFoundError, match="backup"):
        Writer(out)


def test_append_adds_records_classes_and_metadata(out):
    write(out, {"y": "label"}, [{"y": "b"}], metadata={"a": 1})
    ds = shardfmt.open(write(out, None, [{"y": "a"}, {"y": "b"}], mode="append", metadata={"b": np.float32(2)}))
    assert (ds.column("y").tolist(), ds.classes("y"), ds.metadata) == ([0, 1, 0], ["b", "a"], {"a": 1, "b": 2.0})


def test_append_refuses_another_schema(out):
    with pytest.raises(SchemaError, match='"id" is int64 in the data set, but int32'):
        Writer(write_ids(out, 5), {"id": "int32", "x": "float32[2]"}, mode="append")


def test_an_append_builds_on_one_that_committed_meanwhile(out):
    with Writer(write(out, None, [{"x": 0}]), mode="append") as slow:
        slow.write({"x": 2})
        write(out, None, [{"x": 1}], mode="append")
    assert shardfmt.open(out).column("x").tolist() == [0, 1, 2]


def test_an_overwrite_does_not_discard_what_was_committed_meanwhile(out):
    slow = Writer(write(out, None, [{"x": 0}]), mode="overwrite")
    write(out, None, [{"x": 1}], mode="append")
    with pytest.raises(shardfmt.ConflictError):
        slow.close()
    assert len(shardfmt.open(out)) == 2


def test_a_refused_record_or_batch_leaves_no_trace(tmp_path):
    with Writer(tmp_path / "a", MIXED, shard_size=2000) as writer:
        for i in range(20):
            with pytest.raises(SchemaError):
                writer.write(mixed_record(i) | {"kind": "stray", "half": [1]})
            with pytest.raises(SchemaError, match=f"record {i + 1},"):
                writer.write_batch({k: [v, None if k == "when" else v] for k, v in mixed_record(i + 1).items()})
            writer.write(mixed_record(i))
    assert files(tmp_path / "a") == files(write_mixed(tmp_path / "b"))


def test_a_closed_writer_refuses_records(out):
    with Writer(out) as writer:
        writer.write({"x": 1})
    writer.close()
    with pytest.raises(shardfmt.UsageError, match="closed"):
        writer.write({"x": 2})


def test_zstd_shrinks_text_and_reads_back(tmp_path):
    records = [mixed_record(i) | {"text": "la" * (5000 + i)} for i in range(5)]
    sizes = [sum(map(len, files(write(tmp_path / str(z), MIXED, records, compress=z)).values())) for z in (False, True)]
    assert sizes[1] < sizes[0] / 5
    assert bits(shardfmt.open(tmp_path / "True")[4]) == bits(mixed_expected(4) | {"text": "la" * 5004})


def test_masked_entries_are_missing_values(out):
    ds = shardfmt.pack({"x": np.ma.masked_equal(np.array([1, -1, 3], np.int16), -1)}, out)
    assert (str(ds.schema["x"]), ds.column("x").tolist()) == ("int16?", [1, None, 3])


@pytest.mark.parametrize("kind", ["uint8[1000]", "uint8[*]"])
def test_writing_needs_little_memory_whatever_the_size_of_the_input(out, kind):
    huge = np.broadcast_to(np.arange(1000) % 7, (40_000, 1000))  # 320 MB, were it laid out.
    tracemalloc.start()
    with Writer(out, {"x": kind}, shard_size="4MiB") as writer:
        for batch in [huge] if kind == "uint8[1000]" else np.split(huge[:20_000], 20):
            writer.write_batch({"x": batch})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 12 * 2**20
    assert shardfmt.open(out)[-1]["x"].tolist() == huge[0].tolist()


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"mode": "a"}, "mode is"),
        ({"shard_size": "big"}, "shard_size is"),
        ({"shard_size": 0}, "shard_size is"),
        ({"metadata": {"a": b""}}, "JSON-like"),
        ({"metadata": {1: 1}}, "JSON-like"),
        ({"schema": {"x": "int"}}, 'Field "x": "int" is not a type'),
        ({"schema": {3: "int8"}}, "name is valid text"),
        ({"schema": {"x": "int8"}, "classes": {"x": ["a"]}}, "not a label"),
        ({"classes": {"x": ["a", "a"]}}, "different strings"),
    ],
)
def test_a_bad_option_is_refused_and_leaves_no_folder(out, options, says):
    with pytest.raises(shardfmt.Error, match=says):
        Writer(out, **options)
    assert not out.exists()
