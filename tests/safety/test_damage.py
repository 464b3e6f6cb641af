"""Whatever happens to the files, verify says so, and a read gives the right value or an error."""

import json
import shutil
from random import Random

import numpy as np
import pytest

import shardfmt
from shardfmt.format.field import ELEMENT_SIZES
from shardfmt.read.verify import faults, merged, open_indexed
from shardfmt.storage.factory import folder_at
from tests import forge
from tests.damage import DAMAGE, IDS, write_target
from tests.support import MIXED, bits, cli, flip, mixed_record, shard_paths, write, write_mixed
from tests.tables import forms_of, write_table

SCALARS = [dtype for dtype in ELEMENT_SIZES if dtype not in ("int64", "bfloat16") and "[" not in dtype]
EVERY_TYPE = MIXED | {"photo": "image", "tags": "label[*]", "blobs": "bytes[*]"} | {t: t for t in SCALARS}


def write_every_type(path):
    extra = {"text": "la" * 40, "photo": b"junk", "tags": ["a"], "blobs": [b"", b"b"]}
    records = [mixed_record(i) | extra | {t: np.dtype(t).type(i) for t in SCALARS} for i in (1, 2)]
    return write(path, EVERY_TYPE, records, compress=True)


def reported(path):
    stored, found = open_indexed(folder_at(path))
    return found + ([] if stored is None else list(faults(stored)))


def unreadable(path, right, io):
    """The records that raise, one by one and in a batch alike. All others must be right."""
    try:
        ds = shardfmt.open(path, io=io)
    except shardfmt.Error:
        return set(range(len(right)))
    failed = set()
    for number, (record, batch) in enumerate(right):
        outcomes = []
        for read, index, expected in ((ds.__getitem__, number, record), (ds.take, [number], batch)):
            try:
                outcomes.append(read(index))
            except shardfmt.Error:
                failed.add(number)
            else:
                assert bits(outcomes[-1]) == expected
        assert len(outcomes) != 1
    return failed


def snapshot(path):
    ds = shardfmt.open(path, io="pread")
    return [(bits(ds[number]), bits(ds.take([number]))) for number in range(len(ds))]


def check(path, name, right, io):
    found, failed = reported(path), unreadable(path, right, io)
    assert name in {fault.file for fault in found}
    if name != "index.msgpack":
        assert failed == {number for fault in found for number in fault.records}


def flips(data):
    return (data[:at] + bytes([data[at] ^ 1 << at % 8]) + data[at + 1 :] for at in range(len(data)))


def cuts(data):
    return (data[:length] for length in range(len(data)))


@pytest.mark.parametrize("variants", [flips, cuts])
@pytest.mark.parametrize("pattern", ["*.shard", "index.msgpack"])
def test_every_flipped_byte_and_every_cut_is_reported_and_never_read(out, pattern, variants):
    (path,) = write_every_type(out).glob(pattern)
    right = snapshot(out)
    for number, data in enumerate(variants(path.read_bytes())):
        path.unlink()
        path.write_bytes(data)
        check(out, path.name, right, ("mmap", "pread")[number % 2])


@pytest.mark.parametrize("variants", [flips, cuts])
def test_every_flipped_byte_and_every_cut_of_the_backup_is_reported_and_harmless(out, variants):
    path = write(out, None, [{"x": 1}]) / "index.backup.msgpack"
    right = snapshot(out)
    for data in variants(path.read_bytes()):
        path.unlink()
        path.write_bytes(data)
        check(out, path.name, right, "mmap")


@pytest.mark.parametrize("io", ["mmap", "pread"])
@pytest.mark.parametrize("damage", DAMAGE)
def test_verify_lists_just_the_records_that_cannot_be_read(out, damage, io):
    right = snapshot(write_target(out))
    name = shard_paths(out)[1].name
    DAMAGE[damage](out)
    check(out, name, right, io)
    assert 0 < len(unreadable(out, right, io)) < len(IDS)


def test_each_zeroed_page_is_found_in_large_fields_too(out):
    rng = np.random.default_rng(0)
    records = [{"big": rng.integers(1, 256, 20_000), "blob": rng.bytes(5000)} for _ in range(3)]
    (path,) = shard_paths(write(out, {"big": "uint8[20000]", "blob": "bytes"}, records))
    right, data = snapshot(out), path.read_bytes()
    for start in range(0, len(data), 4096):
        path.write_bytes((data[:start] + bytes(4096) + data[start + 4096 :])[: len(data)])
        check(out, path.name, right, "mmap")


def test_verify_goes_on_past_every_fault_and_has_json(out):
    first, second, third, *_ = shard_paths(write_mixed(out))
    bounds = shardfmt.open(out)._source.shards.bounds.tolist()
    flip(out / "index.msgpack", 30)
    flip(first, 16)
    second.unlink()
    flip(third, -30)
    report = json.loads((done := cli("verify", out, "--json")).stdout)
    assert (done.returncode, report["ok"], report["records"]) == (1, False, 20)
    assert report["damaged"] == [[0, 1], [bounds[1], bounds[3]]]
    assert [(fault["file"], fault["field"]) for fault in report["faults"]] == [
        ("index.msgpack", None),
        (first.name, "text"),
        (second.name, None),
        (third.name, None),
    ]
    assert f"damaged records: 0, {bounds[1]}-{bounds[3] - 1}\n" in cli("verify", out).stderr


def test_a_shard_listed_twice_is_damaged_twice(out):
    flip(shard_paths(write(out, None, [{"x": 1}, {"x": 2}, {"x": 1}], shard_size=1))[0], 64)
    assert merged(fault.records for fault in reported(out)) == [range(1), range(2, 3)]


@pytest.mark.parametrize(("kind", "offset"), [("uint8[*]", 20), ("uint8[20000]", 999)])
def test_verify_checks_a_field_of_unknown_type(out, kind, offset):
    write(out, {"x": kind}, [{"x": [1] * 20_000}])
    forge.edit_schema(out, lambda schema: schema["fields"][0].update(dtype="posit8"))
    assert reported(out) == []
    flip(shard_paths(out)[0], offset)
    assert [(fault.records, fault.field) for fault in reported(out)] == [(range(1), "x")]


@pytest.mark.parametrize("case", ["slot-outside", "slot-shape", "slot-items", "slot-raw-length", "not-utf8"])
def test_a_deep_verify_finds_what_a_faulty_writer_made(request, out, case):
    shutil.copytree(request.config.rootpath / "spec/conformance/invalid" / case, out)
    stored, _ = open_indexed(folder_at(out))
    assert [fault.records for fault in faults(stored, deep=True)] == [range(1)]


def test_a_deep_verify_finds_a_label_without_a_class(out):
    forge.edit_index(write_mixed(out), lambda body: body["classes"]["kind"].pop())
    assert 'record 2, field "kind": label 2 is not one of the classes' in cli("verify", out, "--deep").stderr


def write_small_table(path):
    """The text that all records share makes a compact shard of few records."""
    rows = [{"n": i, "pet": (None, "cat", "owl")[i % 3], "key": f"{i:x}", "note": "x" * 600} for i in range(12)]
    write(path, {"n": "int64", "pet": "str?", "key": "str", "note": "str"}, rows * 2)
    assert [form.kind for form in forms_of(path).values()] == ["integer", "shared", "inline", "shared"]
    return path


def test_a_flipped_byte_of_a_compact_shard_is_reported_and_never_read(out):
    (path,) = write_small_table(out).glob("*.shard")
    right = snapshot(out)
    shard = shardfmt.open(out, io="pread")._source.shards.open(0)
    first_records = range(shard.table - 80, shard.table + 3 * shard.compact.record_size)
    for at, data in enumerate(flips(path.read_bytes())):
        if at in first_records or at % 23 == 0:
            path.unlink()
            path.write_bytes(data)
            check(out, path.name, right, ("mmap", "pread")[at % 2])


@pytest.mark.parametrize("io", ["mmap", "pread"])
def test_a_damaged_table_of_texts_gives_an_error_and_never_another_text(out, io):
    (path,) = shard_paths(write(out, {"pet": "str"}, [{"pet": pet} for pet in ["cat", "cau", "cats"] * 99]))
    data = path.read_bytes()
    start = data.index(b"cat")
    table = data[start : start + 34]
    for damaged in [*flips(table), bytes(34), table[11:22] + table[:11] + table[22:]]:
        path.write_bytes(data[:start] + damaged + data[start + 34 :])
        right = [(bits({"pet": pet}), bits({"pet": [pet]})) for pet in ["cat", "cau", "cats"]]
        hit = {number for number, (a, b) in enumerate([(0, 11), (11, 22), (22, 34)]) if damaged[a:b] != table[a:b]}
        assert unreadable(out, right, io) == hit
        assert {number % 3 for fault in reported(out) for number in fault.records} == hit


@pytest.mark.parametrize("io", ["mmap", "pread"])
def test_absurd_forms_give_an_error_or_values_but_never_a_crash(tmp_path, io):
    original = write_table(tmp_path / "original")
    forms = forms_of(original)
    rng = Random(0)
    refused = 0
    for attempt in range(60):
        path = shutil.copytree(original, tmp_path / str(attempt))
        name = rng.choice(list(forms))
        key, old = rng.choice(list(forms[name].dump().items()))
        new = rng.choice([0, 1, 7, 56, 57, 300, 2**31, 2**63, 2**64 - 1, -1, None, "shared", "inline", "plain"])
        if isinstance(old, tuple):
            place = rng.randrange(4)
            new = [*old[:place], new, *old[place + 1 :]]
        forge.edit_form(path, name, **{key: new})
        ds = shardfmt.open(path, io=io)
        outcomes = []
        for read in (list, lambda ds: ds.take(range(len(ds)))):
            try:
                outcomes.append(bool(read(ds)))
            except shardfmt.CorruptError:
                outcomes.append(False)
        assert outcomes[0] == outcomes[1], (name, key, new)
        refused += not outcomes[0]
    assert 20 < refused < 60


def test_verify_checks_a_compact_field_of_unknown_type(out):
    write_small_table(out)
    forge.edit_schema(out, lambda schema: [field.update(meaning="later") for field in schema["fields"]])
    assert reported(out) == []
    path = shard_paths(out)[0]
    flip(path, path.read_bytes().index(b"xxx"))
    assert [(fault.records, fault.field) for fault in reported(out)] == [(range(24), "note")]
