"""Files with right checksums and absurd content are refused, within 1 GB and with `verify=False` too."""

import json
import os
import struct
import sys

import msgpack
import pytest

import shardfmt
from shardfmt.format import canonical
from tests import forge
from tests.support import python, shard_paths, write

SCHEMA = {"text": "str", "items": "bytes[*]", "array": "int32[*,*]", "tree": "json", "kind": "label"}
TEXT = "".join(map(chr, range(0x4E00, 0x4E00 + 30_000, 3))) * 3
RECORD = {"text": TEXT, "items": [b"a"], "array": [[1]], "tree": "x", "kind": "a"}

CAP = """
import json, resource, sys, shardfmt, shardfmt.read.dataset
size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (min(size + 2**29 + 2**28, max(10**9, size + 2**29)),) * 2)
"""

READ_FIRST = """
for folder in sys.argv[1:]:
    said = set()
    for io, read in (("mmap", lambda ds: ds[0]), ("pread", lambda ds: ds.take([0]))):
        try:
            read(shardfmt.open(folder, verify=False, io=io))
            said.add("nothing")
        except shardfmt.CorruptError as error:
            said.add(str(error))
            if "index.msgpack" in str(error):
                break
    print(json.dumps(sorted(said)))
"""

TRY_READ = """
ds = shardfmt.open(sys.argv[1], verify=False)
try:
    eval(sys.argv[2])
except shardfmt.CorruptError as error:
    print(error)
"""


def index(**changes):
    return lambda folder: forge.edit_index(folder, lambda body: body.update(changes))


def entry(**changes):
    return lambda folder: forge.edit_index(folder, lambda body: body["shards"][0].update(changes))


def footer(**changes):
    return lambda folder: forge.edit_shard(folder, lambda _, found: found.update(changes))


def schema(**changes):
    return lambda folder: forge.edit_index(folder, lambda body: body["schema"].update(changes))


def slot(name, word, value):
    return lambda folder: forge.edit_slot(folder, name, word, value)


def raw_body(make):
    return lambda folder: forge.write_index(folder, b"\x81\xa1x" + make())


def array(count):
    return b"\xdd" + struct.pack(">I", count)


def nested(depth):
    return msgpack.unpackb(b"\x91" * depth + b"\x00")


def bomb(claimed):
    """4 GiB of zeros, as blocks that each repeat one byte, in a frame that claims another size or none."""
    header = b"\x00\x58" if claimed is None else b"\xc0\x58" + struct.pack("<Q", claimed)
    block = (2**17 << 3 | 2).to_bytes(3, "little") + b"\0"
    frame = b"\x28\xb5\x2f\xfd" + header + block * 2**15 + b"\x01\0\0"

    def plant(folder):
        write(folder, {"text": "str"}, [{"text": "x" * len(frame)}], mode="overwrite")
        forge.edit_schema(folder, lambda found: found["fields"][0].update(codec="zstd"))
        forge.edit_slot(folder, "text", data=frame)
        forge.edit_slot(folder, "text", 3, claimed or 2**20)

    return plant


def deep_json(folder):
    write(folder, {"tree": "json"}, [{"tree": "x" * 199_998}], mode="overwrite")
    forge.edit_slot(folder, "tree", data=b"[" * 100_000 + b"]" * 100_000)


def pipe(folder):
    (path,) = shard_paths(folder)
    path.unlink()
    os.mkfifo(path)


CASES = {
    "name with dots": (entry(name="../" + "0" * 32 + ".shard"), "not the name of a shard"),
    "absolute name": (entry(name="/" + "0" * 32 + ".shard"), "not the name of a shard"),
    "name with a newline": (entry(name="0" * 32 + ".shard\n"), "not the name of a shard"),
    "more records than fit": (entry(records=2**40), '"records" is'),
    "negative records": (entry(records=-1), '"records" is -1'),
    "huge shard": (entry(records=2**50, size=2**62), "size is"),
    "huge record": (schema(record_size=2**40), '"record_size" is'),
    "head beyond the record": (schema(head_size=2**20), '"head_size" is'),
    "records without fields": (schema(fields=[]), "no fields"),
    "one class twice": (index(classes={"kind": ["a", "a"]}), "one name"),
    "deep metadata": (index(metadata={"x": nested(63)}), "nested more than 64"),
    "binary metadata": (index(metadata={"x": b""}), "binary or extension"),
    "binary key": (index(metadata={b"": 1}), "not a string"),
    "extension in metadata": (index(metadata={"x": msgpack.ExtType(1, b"")}), "binary or extension"),
    "endless nesting": (raw_body(lambda: b"\x91" * 10**6), "not valid msgpack"),
    "huge count": (raw_body(lambda: array(2**32 - 1)), "not valid msgpack"),
    "many huge counts": (raw_body(lambda: array(2**22) * 500 + bytes(2**22)), "not valid msgpack"),
    "one huge array": (raw_body(lambda: array(2**24) + b"\x90" * 2**24), "within the limits"),
    "too many values": (raw_body(lambda: array(2**10) + (array(2**14) + bytes(2**14)) * 2**10), "8,388,608 values"),
    "table beyond the file": (footer(table=2**62), "its table does not lie"),
    "table in the header": (footer(table=0), "its table does not lie"),
    "huge count in the footer": (footer(records=2**62), "its table does not lie"),
    "deep footer": (footer(later=nested(200)), "nested more than 64"),
    "offset that wraps": (slot("text", 0, 2**64 - 1), "inside the heap"),
    "huge length": (slot("text", 1, 2**63), "inside the heap"),
    "huge raw length": (slot("text", 3, 2**62), "cannot expand"),
    "huge item count": (slot("items", 4, 2**64 - 1), "items cannot lie"),
    "huge axis": (slot("array", 4, 2**64 - 1), "does not take"),
    "zstd of no size": (bomb(None), "cannot expand"),
    "zstd of huge size": (bomb(2**32), "cannot expand"),
    "zstd that lies": (bomb(2**20), "not a valid str"),
    "deep json": (deep_json, "not a valid json"),
    "pipe for a shard": (pipe, "expected a file"),
}


@pytest.fixture(scope="module")
def refusals(tmp_path_factory):
    root = tmp_path_factory.mktemp("absurd")
    for name, (plant, _) in CASES.items():
        plant(write(root / name, SCHEMA, [RECORD], compress=True))
    lines = python(CAP + READ_FIRST, *(root / name for name in CASES)).splitlines()
    return dict(zip(CASES, map(json.loads, lines), strict=True))


@pytest.mark.skipif(sys.platform != "linux", reason="needs a cap on memory")
@pytest.mark.parametrize("case", CASES)
def test_absurd_content_is_refused_clearly(refusals, case):
    (message,) = refusals[case]
    assert CASES[case][1] in message
    assert case in message  # The folder's name.


@pytest.mark.skipif(sys.platform != "linux", reason="needs a cap on memory")
@pytest.mark.parametrize(
    "read",
    [
        "ds.column('kind')",
        "ds[1:].column('kind')",
        "ds.split([0.5, 0.5])",
        "next(iter(shardfmt.Loader(ds, batch_size=4, shuffle='blocks')))",
    ],
)
def test_a_false_count_is_refused_before_memory_is_spent_on_it(out, read):
    plant, message = CASES["huge shard"]
    plant(write(out, SCHEMA, [RECORD]))
    assert message in python(CAP + TRY_READ, out, read)


def test_the_writer_and_the_reader_agree_on_the_deepest_metadata(out):
    assert shardfmt.open(write(out, None, [], metadata={"x": nested(62)})).metadata == {"x": nested(62)}
    with pytest.raises(shardfmt.UsageError, match="nested"):
        write(out, None, [], metadata={"x": nested(63)}, mode="overwrite")


def test_an_index_that_no_reader_would_take_is_not_written(out, monkeypatch):
    monkeypatch.setattr(canonical, "MAX_VALUES", 1000)
    with pytest.raises(shardfmt.UsageError, match="too large"):
        write(out, None, [], metadata={"x": [[0] * 100] * 11})
    assert not (out / "index.msgpack").exists()
