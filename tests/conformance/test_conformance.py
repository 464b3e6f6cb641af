import json
import re
import shutil

import pytest

import shardfmt
from spec import reference_reader
from tests import forge
from tests.conformance.notation import from_json, to_json
from tests.support import ROOT, cli, files, shard_paths, write

CASES = ROOT / "spec" / "conformance"
ERRORS = {"corrupt": shardfmt.CorruptError, "unsupported": shardfmt.UnsupportedError, "missing": shardfmt.NotFoundError}


def expected(folder):
    return json.loads((folder / "expected.json").read_bytes())


def cases(kind, keep=lambda folder: True):
    return pytest.mark.parametrize("folder", [*filter(keep, sorted((CASES / kind).iterdir()))], ids=lambda f: f.name)


def noted(schema, records):
    return [{name: to_json(shardfmt.Field.parse(schema[name]), row[name]) for name in row} for row in records]


@cases("valid")
@pytest.mark.parametrize("io", ["mmap", "pread"])
def test_the_core_reads_a_valid_case(folder, io):
    want, ds = expected(folder), shardfmt.open(folder, io=io)
    assert {name: str(field) for name, field in ds.schema.items()} == want["schema"]
    assert noted(want["schema"], ds) == want["records"]
    assert ds.metadata == want.get("metadata", {})
    assert {name: ds.classes(name) for name in want.get("classes", {})} == want.get("classes", {})
    batch = ds.take(range(len(ds)))
    for name, field in ds.schema.items():
        present = batch.get(name + "__present", [True] * len(ds))
        found = [to_json(field, value) if there else None for value, there in zip(batch[name], present, strict=True)]
        assert found == [row[name] for row in want["records"]]


@cases("valid")
def test_the_reference_reader_reads_a_valid_case(folder):
    assert noted(expected(folder)["schema"], reference_reader.read_records(folder)) == expected(folder)["records"]


@cases("valid", lambda folder: expected(folder)["exact"])
def test_the_writer_reproduces_a_valid_case_byte_for_byte(folder, out):
    want = expected(folder)
    schema, rows = want.pop("schema"), want.pop("records")
    records = [{name: from_json(shardfmt.Field.parse(schema[name]), row[name]) for name in row} for row in rows]
    write(out, schema, records, **{option: value for option, value in want.items() if option != "exact"})
    assert files(out) == {name: data for name, data in files(folder).items() if name != "expected.json"}


@cases("invalid")
@pytest.mark.parametrize("io", ["mmap", "pread"])
@pytest.mark.parametrize("read", [list, lambda ds: ds.take(range(len(ds)))], ids=["one", "batch"])
def test_the_core_refuses_an_invalid_case(folder, io, read):
    with pytest.raises(ERRORS[expected(folder)["error"]], match=re.escape(expected(folder)["says"])) as caught:
        read(shardfmt.open(folder, io=io))
    assert str(folder) in str(caught.value)


@cases("invalid")
def test_the_reference_reader_refuses_an_invalid_case(folder):
    with pytest.raises(reference_reader.Refusal) as caught:
        list(reference_reader.read_records(folder))
    assert caught.value.args[0] == expected(folder)["error"]


def test_the_valid_cases_cover_every_dtype():
    fields = [
        shardfmt.Field.parse(t) for case in (CASES / "valid").iterdir() for t in expected(case)["schema"].values()
    ]
    assert {field.dtype for field in fields} == {*shardfmt.format.field.ELEMENT_SIZES, "str", "bytes", "json"}


def test_the_reference_reader_imports_nothing_of_shardfmt():
    assert not re.search(r"^\s*(import|from) shardfmt", (ROOT / "spec/reference_reader.py").read_text(), re.MULTILINE)


def test_the_hex_dump_in_the_spec_is_the_example_shard():
    (path,) = shard_paths(CASES / "valid" / "example")
    text = (ROOT / "spec" / "format.md").read_text("utf-8")
    lines = re.findall(r"^([0-9a-f]{3})  ((?:[0-9a-f]{2} )+)", text, re.MULTILINE)
    assert len(lines) > 15
    assert path.name in text
    for offset, data in lines:
        assert path.read_bytes()[int(offset, 16) :].startswith(bytes.fromhex(data))


def test_a_field_of_unknown_type_is_refused_only_when_selected():
    folder = CASES / "invalid" / "unknown-dtype"
    assert list(shardfmt.open(folder, fields=["name"])) == [{"name": "ab"}, {"name": None}]
    assert "newer shardfmt" in cli("info", folder).stdout
    assert cli("verify", folder).returncode == 0


def test_an_append_refuses_an_unknown_write_feature_and_keeps_unknown_keys(out):
    shutil.copytree(CASES / "valid" / "unknown-keys", out)
    with pytest.raises(shardfmt.UnsupportedError, match='"later"'):
        shardfmt.Writer(out, mode="append")
    forge.edit_index(out, lambda body: body.update(write_features=[]))
    body = forge.read_index(write(out, None, [{"id": 1}], mode="append"))
    assert (body["later"], body["schema"]["fields"][0]["later"], body["shards"][0]["later"]) == ([1], "x", {})
    assert shardfmt.open(out).column("id").tolist() == [7, 258, 1]


def test_the_compact_example_in_the_spec_is_that_of_its_shard():
    shard = shardfmt.open(CASES / "valid" / "compact-example")._source.shards.open(0)
    (shown,) = re.findall(r"```json\n(.*?)```", (ROOT / "spec" / "format.md").read_text("utf-8"), re.DOTALL)
    assert json.loads(shown) == json.loads(json.dumps(shard.compact.dump()))
    assert shard.file.read(shard.table + 5 * 10, 2) == b"\x05\x02"
