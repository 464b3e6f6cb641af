"""Inputs that are absurdly large or deep, or only claim to be, are refused clearly and in little memory."""

import bz2
import gzip
import io
import json
import lzma
import struct
import sys
import tarfile

import numpy as np
import pytest

import shardfmt
from shardfmt.convert.tfrecord_format import masked_crc
from shardfmt.format.heap import zstd
from tests.convert.inputs import packed, save
from tests.support import python

PACK_EACH = """
import json, resource, sys, shardfmt, shardfmt.convert.sources.detect
size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (size + 2**30 + 2**29,) * 2)
for path in sys.argv[1:]:
    try:
        shardfmt.pack(path, path + ".out")
        print(json.dumps("packed"))
    except shardfmt.InputError as error:
        print(json.dumps(str(error)))
"""


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def long_line(start, compress=gzip.compress):
    """4 GiB with no line end."""
    return lambda: compress(start) + compress(b"a" * 2**22) * 2**10


def tfrecord(length):
    header = struct.pack("<Q", length)
    return lambda: header + struct.pack("<I", masked_crc(header)) + b"abc"


def tar(name, size=None, data=b"", kind=tarfile.REGTYPE):
    member = tarfile.TarInfo(name)
    member.size, member.type = len(data) if size is None else size, kind
    return tarfile.TarInfo("first.txt").tobuf() + member.tobuf(tarfile.GNU_FORMAT) + data + bytes(2048)


def npy(shape, descr="u1"):
    np.lib.format.write_array_header_1_0(file := io.BytesIO(), {"descr": descr, "fortran_order": False, "shape": shape})
    return file.getvalue()


def deep(depth):
    return b"[" * depth + b"1" + b"]" * depth


def nested(depth, wrap=lambda value: [value]):
    value = 1
    for _ in range(depth):
        value = wrap(value)
    return value


def keyed(count):
    return "".join(json.dumps({"id": n, "counts": {f"w{n}": 1}}) + "\n" for n in range(count))


TOO_LONG = "longer than the limit of 256.0 MiB"
CASES = {
    "line.csv.gz": (long_line(b"x,y\n1,"), f"the line at byte 4 is {TOO_LONG}"),
    "line.jsonl.zst": (long_line(b'{"a": "', zstd.compress), TOO_LONG),
    "line.txt.bz2": (long_line(b"", bz2.compress), TOO_LONG),
    "line.txt.xz": (long_line(b"", lzma.compress), TOO_LONG),
    "item.json.zst": (long_line(b'[{"a": "', zstd.compress), "an item has more than the limit"),
    "short.tfrecord": (tfrecord(2**32 - 1), "record 0: the file ends in the middle"),
    "huge.tfrecord": (tfrecord(2**40), "record 0 claims 1,099,511,627,776 bytes"),
    "short.tar": (lambda: tar("a.bin", 2**32 - 1), "damaged or cut short"),
    "huge.tar": (lambda: tar("a.bin", 2**70), '"a.bin" claims'),
    "negative.tar": (lambda: tar("a", -512), "negative size"),
    "header.tar": (lambda: tar("a.bin", 2**40, kind=tarfile.XHDTYPE), "the file is damaged"),
    "array.tar": (lambda: tar("a.npy", data=npy((2**40,))), '"a.npy" is not what its name says'),
    "deep.tar": (lambda: tar("a.json", data=deep(5000)), '"a.json" is not what its name says'),
    "empty.npy": (lambda: npy((10**15, 0)), "records with nothing in them"),
    "void.npy": (lambda: npy((2, 10**12), "S0"), "its values have no bytes"),
    "short.npy": (lambda: npy((2, 2**32 - 1)), "the file ends before"),
    "deep.jsonl": (lambda: b'{"a": ' + deep(50_000) + b"}", "line 1: it is nested more than 256 deep"),
    "deep.json": (lambda: b'[{"a": ' + deep(50_000) + b"}]", "line 1: it is nested more than 256 deep"),
    "keys.jsonl": (lambda: keyed(4000), "line 500: the keys so far make 501 fields"),
    "wide.csv": (lambda: "a," * 20_000 + "b\n", "20,001 columns"),
}


@pytest.fixture(scope="module")
def refusals(tmp_path_factory):
    root = tmp_path_factory.mktemp("limits")
    lines = python(PACK_EACH, *(save(root / name, make()) for name, (make, _) in CASES.items())).splitlines()
    return dict(zip(CASES, map(json.loads, lines), strict=True))


@pytest.mark.skipif(sys.platform != "linux", reason="needs a cap on memory")
@pytest.mark.parametrize("case", CASES)
def test_an_input_past_a_limit_is_refused_by_name(refusals, case):
    assert CASES[case][1] in refusals[case]
    assert case in refusals[case]


def test_the_limit_is_on_a_line_and_not_on_a_file_or_a_json_array(monkeypatch):
    monkeypatch.setattr("shardfmt.convert.limits.MAX_LINE", 2**20)
    texts = ["é" * 2**18] * 9
    assert packed(save("a.txt", "\r".join(texts)))["text"][1] == texts
    assert packed(save("a.json", json.dumps([{"t": text} for text in texts], ensure_ascii=False)))["t"][1] == texts
    with pytest.raises(shardfmt.InputError, match="longer than the limit"):
        packed(save("a.txt", "".join(texts)))


def test_an_hdf5_array_that_was_never_written_is_refused_unless_it_is_left_out():
    with pytest.importorskip("h5py").File("a.h5", "w") as file:
        file.create_dataset("x", (10**15,), "u1", chunks=(1000,))
        file["y"] = [1, 2]
    with pytest.raises(shardfmt.InputError, match="only 0 are stored"):
        packed("a.h5", fields=["x"])
    assert packed("a.h5", fields=["y"]) == {"y": ("int64", [1, 2])}


def test_keys_that_are_data_pack_as_the_error_advises():
    with pytest.raises(shardfmt.InputError, match=r'"counts": "json"'):
        packed(save("a.jsonl", keyed(600)), on_error="skip")
    assert packed("a.jsonl", types={"counts": "json"})["counts"][1][599] == {"w599": 1}
    assert list(packed("a.jsonl", fields=["id"])) == ["id"]
    assert len(shardfmt.pack("a.jsonl", "out", types={"counts.*": "int8?"}, dry_run=True)) == 601


def test_many_keys_that_records_share_are_fields():
    rows = [{f"k{key}": n for key in range(n, 600, 10)} for n in range(10)]
    assert len(packed(save("a.jsonl", "\n".join(map(json.dumps, rows))))) == 600


def test_a_list_with_too_many_axes_for_an_array_is_json():
    assert packed(save("a.jsonl", b'{"a": ' + deep(20) + b"}")) == {"a": ("json", [nested(20)])}
    assert packed([{"a": nested(20)}]) == {"a": ("json", [nested(20)])}


@pytest.mark.parametrize("wrap", [lambda value: [value], lambda value: {"a": value}], ids=["list", "dict"])
@pytest.mark.parametrize("schema", [{"a": "json"}, None])
def test_json_is_written_and_read_up_to_its_limit(out, wrap, schema):
    with shardfmt.Writer(out, schema) as writer:
        for depth in (5000, 257):
            with pytest.raises(shardfmt.SchemaError, match="nested more than 256 deep"):
                writer.write({"a": nested(depth, wrap)})
        writer.write({"a": nested(256, wrap)})
    assert shardfmt.open(out)[0]["a"] == nested(256, wrap)
    with pytest.raises(shardfmt.SchemaError, match="nested more than 256 deep"):
        packed([{"a": nested(5000, wrap)}], types=schema)


def test_a_lone_surrogate_in_a_class_name_is_refused_where_it_is(out):
    with pytest.raises(shardfmt.SchemaError, match=r'Class "\\ud800" of field "y"'):
        shardfmt.Writer(out, {"y": "label"}, classes={"y": ["a", "\ud800"]})
    save("a.jsonl", '{"y": "a"}\n{"y": "\\ud800"}\n')
    with pytest.raises(shardfmt.SchemaError, match=r'line 2, field "y".*lone surrogate'):
        packed("a.jsonl", types={"y": "label"})
    assert shardfmt.pack("a.jsonl", out, types={"y": "label"}, on_error="skip").classes("y") == ["a"]


def test_a_class_name_may_have_thousands_of_digits():
    assert packed({"y": ["n" + "1" * 5000, "n2"]}, types={"y": "label"}) == {"y": ("label", [1, 0])}


def test_too_many_pixels_are_refused_before_any_input_is_read():
    with pytest.raises(shardfmt.UsageError, match="limit of 80,000,000 pixels"):
        packed("absent", pixels="100000x100000")
