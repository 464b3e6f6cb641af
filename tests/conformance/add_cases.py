"""Writes the conformance cases that `spec/conformance` lacks, and never touches one that it has.

Run it as `python -m tests.conformance.add_cases`.
"""

import json
import shutil

import numpy as np

import shardfmt
from shardfmt import Field
from shardfmt.format.field import ELEMENT_SIZES
from tests import forge
from tests.conformance.notation import to_json
from tests.media.videos import video
from tests.support import ROOT, flip, shard_paths, write

CASES = ROOT / "spec" / "conformance"
PNG = bytes.fromhex(
    "89504e470d0a1a0a0000000d49484452000000010000000108000000003a7e9b55"
    "0000000a49444154789c636800000082008177cd72b60000000049454e44ae426082"
)
WAV = bytes.fromhex(  # Two samples of 16 bits, at 8,000 Hz.
    "524946462800000057415645666d74201000000001000100401f0000803e000002001000646174610400000000400080"
)


def pattern(dtype, shape, start=0):
    """An array whose bytes count up from `start`, so that a wrong offset or byte order shows."""
    field = Field(dtype)
    data = (np.arange(int(np.prod(shape)) * ELEMENT_SIZES[dtype]) + start) % (2 if dtype == "bool" else 251)
    return data.astype(np.uint8).view(field.numpy_dtype).reshape(shape)


def columns(**values):
    return [dict(zip(values, row, strict=True)) for row in zip(*values.values(), strict=True)]


def valid_cases():
    yield "example", {"id": "uint16", "name": "str?"}, columns(id=[7, 258], name=["ab", None]), {}
    yield "empty", {"x": "float32[3]"}, [], {}
    yield "no-fields", {}, [], {}
    scalars = [{dtype: pattern(dtype, (), 83 * i) for dtype in ELEMENT_SIZES} for i in range(3)]
    yield "scalars", {dtype: dtype for dtype in ELEMENT_SIZES}, scalars, {}
    floats = np.array([0x7FC00123, 0xFFC00000, 0x7F800001, 0x80000000, 0x7F800000, 1], np.uint32).view(np.float32)
    yield "odd-floats", {"x": "float32"}, columns(x=floats), {}
    shapes = {"a": ("uint8", (3,)), "b": ("float64", (2, 2)), "c": ("int16", (1, 0, 2)), "d": ("bool", (5,))}
    arrays = [{name: pattern(*kind, i) for name, kind in shapes.items()} for i in range(2)]
    yield "arrays", {name: str(Field(*kind)) for name, kind in shapes.items()}, arrays, {}
    large = [{"big": pattern("uint8", (16385,), 1), "y": 1}, {"big": None, "y": 2}]
    yield "large-field", {"big": "uint8[16385]?", "y": "int8"}, large, {}
    ragged = [
        {"a": pattern("uint16", (n,)), "b": pattern("float32", (n, 4)), "c": pattern("uint8", (n, 3 - n, 3))}
        | {"d": pattern("int64", (2, n))}
        for n in (1, 0, 3)
    ]
    yield "ragged", {"a": "uint16[*]", "b": "float32[*,4]", "c": "uint8[*,*,3]", "d": "int64[2,*]"}, ragged, {}
    blob_types = {"s": "str", "b": "bytes", "j": "json", "ss": "str[*]", "bs": "bytes[*]"}
    blobs = columns(
        s=["", "né 猫 🐈\0", "ab" * 99],
        b=[b"", b"\0\xff\0", bytes(200)],
        j=[None, {"b": [1, 2.5], "a": "é"}, [0] * 99],
        ss=[[], ["", "é"], ["ab"] * 40],
        bs=[[b""], [b"\0", b"xy"], [bytes(99)]],
    )
    yield "blobs", blob_types, blobs, {}
    yield "zstd", blob_types, blobs, {"compress": True}
    labelled = columns(image=[PNG, PNG], label=[2, 0], tags=[[], [1, 0]])
    classes = {"label": ["cat", "dog", "猫"], "tags": ["new", "old"]}
    yield "labels", {"image": "image", "label": "label", "tags": "label[*]"}, labelled, {"classes": classes}
    values = [1, [0.5, 1], [3], "a", b"b", [1], ["c"], [b"d"], PNG, 0]
    kinds = ["int8", "float16[2]", "int32[*]", "str", "bytes", "json", "str[*]", "bytes[*]", "image", "label"]
    nulls = [
        {k: v if (i + n) % 2 else None for n, (k, v) in enumerate(zip(kinds, values, strict=True))} for i in (0, 1)
    ]
    yield "nulls", {kind: kind + "?" for kind in kinds}, nulls, {}
    metadata = {"z": [1, -2, 2**64 - 1, 0.5, None, True], "a": {"é": ""}}
    names = {"a/b": "int8", "": "int8", "名 前": "str"}
    rows = [dict(zip(names, (i, -i, "x" * i), strict=True)) for i in range(7)]
    yield "shards", names, rows, {"shard_size": 150, "metadata": metadata}
    yield "two-shards", {"x": "int64"}, columns(x=[1, 2, 3, 4]), {"shard_size": 32}
    boxes = [np.zeros((0, 4), np.float32), np.array([[0, 0, 1, 1], [0.25, 0.5, 0.25, 0.75]], np.float32)]
    media = columns(image=[PNG, PNG], mask=[PNG, None], boxes=boxes, audio=[WAV, WAV])
    yield "media", {"image": "image", "mask": "mask?", "boxes": "boxes", "audio": "audio"}, media, {}
    decoded = [
        {"a": pattern("uint8", (n, 3 - n, 3)), "b": pattern("uint8", (2, 3, 1), n), "c": pattern("uint8", (2, 2), n)}
        for n in (1, 2)
    ]
    yield "decoded-images", {"a": "image[*,*,3]", "b": "image[2,3,1]", "c": "image[2,2]"}, decoded, {}
    points = [np.zeros((0, 2, 3), np.float32), np.array([[[0.5, 0.25, 2], [0, 0, 0]]], np.float32)]
    targets = columns(views=[[PNG, PNG], []], masks=[[], [PNG]], depth=[PNG, None], points=points, any_points=points)
    types = {
        "views": "image[*]",
        "masks": "mask[*]",
        "depth": "map?",
        "points": "points[*,2,3]",
        "any_points": "points",
    }
    yield "targets", types, targets, {"metadata": {"flip_pairs": [[0, 1]]}}
    arrays = [
        {"ids": pattern("uint8", (2, 3)), "masks": pattern("uint8", (1, 2, 3)), "bands": pattern("float32", (2, 3, 2))}
    ]
    yield "decoded-targets", {"ids": "mask[2,3]", "masks": "mask[*,*,*]", "bands": "map[*,*,2]"}, arrays, {}
    clips = [video(20, make=lambda n: np.full((16, 32, 3), 12 * n, np.uint8), turn=90, bf="2"), None]
    yield "video", {"clip": "video?"}, columns(clip=clips), {}
    yield "shard-twice", {"x": "int64"}, columns(x=[1, 2, 1, 2]), {"shard_size": 32}
    yield from compact_cases()


def compact_cases():
    """Each has just enough records to be worth a compact shard."""
    rows = range(300)
    pets = ["cat", "dog", "owl"]
    example = columns(id=[1000 + i for i in rows], pet=[None if i % 4 == 3 else pets[i % 4] for i in rows])
    yield "compact-example", {"id": "int64", "pet": "str?"}, example, {}

    rows = range(100)
    numbers = {
        "bool": [i % 3 == 0 for i in rows],
        "int8": [i % 7 - 3 for i in rows],
        "int16": [-(2**15) if i % 2 else 2**15 - 1 - i for i in rows],
        "int32?": [None if i % 5 == 0 else -i * 1000 for i in rows],
        "int64": [-(2**63) + i for i in rows],
        "int64?": [None] * len(rows),
        "uint8": [7] * len(rows),
        "uint32": [2**32 - 1 - i for i in rows],
        "uint64": [2**64 - 1 - 2**62 * (i % 4) for i in rows],
        "uint64?": [2**56 - 1 if i == 9 else i for i in rows],
        "label": [i % 3 for i in rows],
        "datetime64[ns]": [np.datetime64("2024-02-29T12:00", "ns") + np.timedelta64(i * i, "s") for i in rows],
        "datetime64[D]": [np.datetime64("NaT" if i == 5 else "1969-12-01", "D") + i for i in rows],
        "float64": [(i - 50) * 7 / 100 for i in rows],
        "float64?": [None if i % 9 == 0 else np.nan if i % 4 == 0 else i / 8 for i in rows],
        "float32": [np.float32(np.nan if i == 3 else i / 10) for i in rows],
        "float32?": [np.float32(-0.0 if i == 3 else i) for i in rows],
        "float16": [np.float16(i) for i in rows],
    }
    yield "compact-numbers", {kind: kind for kind in numbers}, columns(**numbers), {"classes": {"label": pets}}

    rows = range(60)
    texts = {
        "str": ["", "né 猫 🐈\0"] * 29 + ["ab" * 200] * 2,
        "str?": [None if i % 6 == 0 else "x" * (i % 4) + str(i) for i in rows],
        "bytes": [bytes([i, 0, 255 - i]) for i in rows],
        "bytes?": [b""] * len(rows),
        "json": [{"a": [i % 2]} for i in rows],
        "json?": [None] * len(rows),
        "str[*]": [["a"] * (i % 3) for i in rows],
        "int16[*]?": [None if i % 7 == 0 else pattern("int16", (i % 3,), i) for i in rows],
        "uint8[3]": [pattern("uint8", (3,), i) for i in rows],
    }
    yield "compact-texts", {kind: kind for kind in texts}, columns(**texts), {}
    yield "compact-zstd", {kind: kind for kind in texts}, columns(**texts), {"compress": True}

    # Two compact shards with different records, and a last one that is too small to be compact.
    mixed = columns(x=[i if i < 200 else -i * i for i in range(403)], s=[pets[i // 150] for i in range(403)])
    yield "compact-and-plain", {"x": "int64", "s": "str"}, mixed, {"shard_size": 200 * 51}


def form(name, **changes):
    return lambda folder: forge.edit_form(folder, name, **changes)


def code(place, value):
    return lambda old: [*old[:place], value, *old[place + 1 :]]


def edit_texts(edit):
    """Change the table of "compact-example", which has three texts of three bytes, and seal nothing again."""

    def damage(folder):
        path = shard_paths(folder)[0]
        before, cat, rest = path.read_bytes().partition(b"cat")
        path.write_bytes(before + edit(cat + rest[:30]) + rest[30:])

    return damage


def flip_first_record(folder):
    flip(shard_paths(folder)[0], shardfmt.open(folder)._source.shards.open(0).table)


def add_unknown_keys(folder):
    forge.edit_shard(folder, lambda _, footer: footer.update(later=1))
    forge.edit_index(folder, lambda body: body.update(later=[1], write_features=["later"]))
    forge.edit_index(folder, lambda body: body["schema"]["fields"][0].update(later="x"))
    forge.edit_index(folder, lambda body: body["shards"][0].update(later={}))


def swap_records(folder):
    path = shard_paths(folder)[0]
    data = path.read_bytes()
    path.write_bytes(data[:64] + data[112:160] + data[64:112] + data[160:])


def index(**changes):
    return lambda folder: forge.edit_index(folder, lambda body: body.update(changes))


def entry(**changes):
    return lambda folder: forge.edit_index(folder, lambda body: body["shards"][0].update(changes))


def field(**changes):
    return lambda folder: forge.edit_schema(folder, lambda schema: schema["fields"][0].update(changes))


def flipped(offset):
    return lambda folder: flip(shard_paths(folder)[0], offset)


def cut(path):
    path.write_bytes(path.read_bytes()[:-1])


# Name: the valid case it starts from, the damage, the error, and a phrase of shardfmt's message.
INVALID = {
    "index-missing": ("example", lambda f: (f / "index.msgpack").unlink(), "missing", "index.msgpack"),
    "index-flipped": ("example", lambda f: flip(f / "index.msgpack", 40), "corrupt", "checksum"),
    "index-cut": ("example", lambda f: cut(f / "index.msgpack"), "corrupt", "index is damaged"),
    "version-2": ("example", index(version=2), "unsupported", "version is 2"),
    "read-feature": ("example", index(read_features=["teleport"]), "unsupported", "teleport"),
    "unknown-dtype": ("example", field(dtype="posit16"), "unsupported", '"id"'),
    "video-without-index": ("media", field(meaning="video"), "corrupt", "index"),
    "unknown-meaning": ("media", field(meaning="hologram"), "unsupported", '"image"'),
    "unknown-codec": ("blobs", field(codec="lz9"), "unsupported", '"s"'),
    "field-outside": ("example", field(offset=4096), "corrupt", '"id"'),
    "shard-name": ("example", entry(name="../" + "0" * 32 + ".shard"), "corrupt", "name of a shard"),
    "shard-count": ("example", entry(records=1), "corrupt", "record count"),
    "shard-missing": ("example", lambda f: shard_paths(f)[0].unlink(), "missing", "missing"),
    "shard-cut": ("example", lambda f: cut(shard_paths(f)[0]), "corrupt", "size is"),
    "shard-foreign": ("two-shards", lambda f: shutil.copy(*shard_paths(f)[:2]), "corrupt", "not the shard"),
    "header-flipped": ("example", flipped(8), "corrupt", "does not begin"),
    "footer-flipped": ("example", flipped(-40), "corrupt", "footer's checksum"),
    "record-flipped": ("example", flipped(96), "corrupt", "record 0: checksum"),
    "records-swapped": ("example", swap_records, "corrupt", "record 0: checksum"),
    "heap-flipped": ("example", flipped(16), "corrupt", 'record 0, field "name": checksum'),
    "large-field-flipped": ("large-field", flipped(999), "corrupt", 'record 0, field "big": checksum'),
    "table-outside": ("example", lambda f: forge.edit_shard(f, lambda _, t: t.update(table=2**40)), "corrupt", "table"),
    "slot-outside": ("example", lambda f: forge.edit_slot(f, "name", 1, 2**40), "corrupt", "inside the heap"),
    "slot-shape": ("ragged", lambda f: forge.edit_slot(f, "a", 4, 2), "corrupt", "shape"),
    "slot-items": ("blobs", lambda f: forge.edit_slot(f, "bs", 4, 2**61), "corrupt", "items"),
    "slot-raw-length": ("example", lambda f: forge.edit_slot(f, "name", 3, 9), "corrupt", "expand"),
    "not-utf8": ("example", lambda f: forge.edit_slot(f, "name", data=b"\xff\xfe"), "corrupt", "not a valid str"),
    "compact-undeclared": ("compact-example", index(read_features=[]), "corrupt", "compact_shards"),
    "compact-record-size": ("compact-example", entry(record_size=9), "corrupt", "size of its records"),
    "compact-record-flipped": ("compact-example", flip_first_record, "corrupt", "record 0: checksum"),
    "compact-text-flipped": ("compact-example", edit_texts(lambda t: b"b" + t[1:]), "corrupt", '"pet": checksum'),
    "compact-texts-swapped": (
        "compact-example",
        edit_texts(lambda table: table[11:22] + table[:11] + table[22:]),
        "corrupt",
        '"pet": checksum',
    ),
    "compact-text-outside": ("compact-example", form("pet", value=code(2, 2**40)), "corrupt", "inside the heap"),
    "compact-text-too-long": ("compact-example", form("pet", length=code(2, 2**64 - 1)), "corrupt", "inside the heap"),
    "compact-inline-too-long": ("compact-texts", form("bytes", length=code(2, 4)), "corrupt", "inside the heap"),
    "compact-inline-outside": ("compact-texts", form("bytes", offset=60, size=60), "corrupt", "inside the head"),
    "compact-code-outside": ("compact-example", form("id", value=code(0, 64)), "corrupt", "inside the head"),
    "compact-unknown-form": ("compact-example", form("id", form="rle"), "corrupt", 'the form "rle"'),
    "compact-wrong-form": ("compact-example", form("pet", form="integer"), "corrupt", 'the form "integer"'),
    "compact-null-bit": ("compact-example", form("id", null_bit=0), "corrupt", "not nullable"),
}


def describe(folder, expected):
    (folder / ".lock").unlink(missing_ok=True)
    (folder / "expected.json").write_text(json.dumps(expected, ensure_ascii=False) + "\n", "utf-8")


def main():
    for name, schema, records, options in valid_cases():
        if not (folder := CASES / "valid" / name).exists():
            write(folder, schema, records, **options)
            is_exact = "compress" not in options and name != "video"  # These depend on other libraries' releases.
            rows = [{key: to_json(Field.parse(schema[key]), row[key]) for key in schema} for row in records]
            describe(
                folder,
                {"exact": is_exact, "schema": schema, **options, "records": rows},
            )
    if not (folder := CASES / "valid" / "unknown-keys").exists():
        shutil.copytree(CASES / "valid" / "example", folder)
        add_unknown_keys(folder)
        describe(folder, json.loads((folder / "expected.json").read_bytes()) | {"exact": False})
    for name, (base, damage, error, says) in INVALID.items():
        if not (folder := CASES / "invalid" / name).exists():
            damage(shutil.copytree(CASES / "valid" / base, folder))
            describe(folder, {"error": error, "says": says})


if __name__ == "__main__":
    main()
