"""A plain, slow reader of shardfmt data sets, written from `format.md` alone. It shares no code with shardfmt.

An array comes back as its shape and its little-endian bytes. Run it as `python reference_reader.py FOLDER`.
"""

import json
import math
import re
import struct
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgpack
from xxhash import xxh3_64_intdigest as h64
from xxhash import xxh3_128_hexdigest as h128

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MAGIC = b"\x89SHARD\r\n"
NUMERIC = re.compile(r"bool|u?int(8|16|32|64)|b?float16|float32|float64|datetime64\[([YMWDhms]|[munpfa]s)\]")


class Refusal(Exception):
    """`args[0]` is "corrupt", "unsupported" or "missing"."""


def need(condition: object, what: str, kind: str = "corrupt") -> None:
    if not condition:
        raise Refusal(kind, what)


def word(data: bytes, offset: int) -> int:
    return int.from_bytes(data[offset : offset + 8], "little")


def read_index(folder: Path) -> Any:
    need((folder / "index.msgpack").exists(), "index", "missing")
    data = (folder / "index.msgpack").read_bytes()
    need(data[:10] == b"\x93\xa8shardfmt" and data[-9:-8] == b"\xcf", "index frame")
    need(h64(data[:-9]) == int.from_bytes(data[-8:], "big"), "index checksum")
    index = msgpack.unpackb(data[10:-9])
    need(index["version"] == 1 and {*index["read_features"]} <= {"compact_shards"}, "version or feature", "unsupported")
    need(index["read_features"] or not any("record_size" in entry for entry in index["shards"]), "undeclared feature")
    return index


def read_records(folder: Path) -> Iterator[dict[str, Any]]:
    index = read_index(folder)
    size, head_size, fields = (index["schema"][key] for key in ("record_size", "head_size", "fields"))
    for field in fields:
        known = NUMERIC.fullmatch(field["dtype"]) or field["dtype"] in ("str", "bytes", "json")
        need(known and field["codec"] in (None, "zstd"), "type", "unsupported")
        meanings = None, "label", "image", "mask", "map", "boxes", "points", "audio", "video"
        need(field["meaning"] in meanings, "meaning", "unsupported")
        need(field["offset"] + field["size"] <= (head_size if field["checksum"] is None else size), "field's place")
    for entry in index["shards"]:
        need(re.fullmatch(r"[0-9a-f]{32}\.shard", entry["name"]), "shard name")
        need((folder / entry["name"]).exists(), "shard", "missing")
        data = (folder / entry["name"]).read_bytes()
        need(len(data) == entry["size"] and data[:16] == MAGIC + struct.pack("<Q", 1), "size or header")
        length, checksum, magic = struct.unpack("<QQ8s", data[-24:])
        packed = data[-24 - length : -24]
        need(magic == MAGIC and h64(packed) == checksum == entry["checksum"], "footer checksum")
        footer = msgpack.unpackb(packed)
        need(footer["records"] == entry["records"], "record count")
        compact = footer.get("compact")
        size = compact["head_size"] + 8 if compact else index["schema"]["record_size"]
        head_size = (compact or index["schema"])["head_size"]
        need(entry.get("record_size") == (size if compact else None), "record size")
        need(not compact or len(compact["fields"]) == len(fields), "number of forms")
        need(footer["table"] + footer["records"] * size == len(data) - 24 - length, "table's place")
        heap = data[: footer["table"]]
        for position in range(footer["records"]):
            record = data[len(heap) + position * size :][:size]
            expected = (h64(record[:head_size]) + footer["salt"] + position) % 2**64
            need(word(record, head_size) == expected, "record checksum")
            if compact:
                forms = zip(fields, compact["fields"], strict=True)
                yield {field["name"]: read_form(field, form, record[:head_size], heap) for field, form in forms}
            else:
                yield {field["name"]: read_value(field, record, heap) for field in fields}
        need(h128(data) + ".shard" == entry["name"], "content hash")


def raw_value(code: list[int], head: bytes) -> int:
    bit, bits, _, _ = code
    need(0 <= bits <= 56 and 0 <= bit <= 8 * len(head) - bits, "code's place")
    return (int.from_bytes(head, "little") >> bit) % (1 << bits)


def number(code: list[int], head: bytes) -> int:
    _, _, base, step = code
    return (base + raw_value(code, head) * step) % 2**64


def read_form(field: Any, form: Any, head: bytes, heap: bytes) -> Any:
    """A field of a compact record."""
    kind, dtype = form["form"], field["dtype"]
    suitable = {"integer": "bool|u?int.*|datetime64.*", "decimal": "float32|float64"}
    suitable |= {"inline": "str|bytes|json", "shared": "str|bytes|json"}
    need(kind == "plain" or (kind in suitable and re.fullmatch(suitable[kind], dtype) and not field["shape"]), "form")
    if form["null_bit"] is not None:
        need(field["nullable"], "null bit")
        if raw_value([form["null_bit"], 1, 0, 1], head):
            return None
    if kind == "plain":
        need(form["offset"] + field["size"] <= len(head), "field's place")
        return read_value(field | {"offset": form["offset"], "nullable": False}, head, heap)
    if kind == "integer":
        return [], struct.pack("<Q", number(form["value"], head))[: field["size"]]
    if kind == "decimal":
        if raw_value(form["value"], head) == form["nan"]:
            return [], bytes.fromhex("7fc00000" if dtype == "float32" else "7ff8000000000000")[::-1]
        (whole,) = struct.unpack("<q", struct.pack("<Q", number(form["value"], head)))
        return [], struct.pack("<f" if dtype == "float32" else "<d", float(whole) / float(10 ** form["digits"]))
    length = number(form["length"], head)
    if kind == "inline":
        need(length <= form["size"] <= len(head) - form["offset"], "inline text's place")
        return read_item(dtype, head[form["offset"] :][:length])
    offset = number(form["value"], head)
    need(offset >= 16 and offset + length + 8 <= len(heap), "heap range")
    text = heap[offset : offset + length]
    need(word(heap, offset + length) == (h64(text) + form["salt"] + offset) % 2**64, "text checksum")
    return read_item(dtype, text)


def read_value(field: Any, record: bytes, heap: bytes) -> Any:
    if field["nullable"] and record[field["null_bit"] // 8] >> field["null_bit"] % 8 & 1:
        return None
    data, shape, dtype = record[field["offset"] :][: field["size"]], field["shape"], field["dtype"]
    if field["placement"] == "record":
        need(field["checksum"] is None or h64(data) == word(record, field["checksum"]), "field checksum")
        return shape, data
    offset, length, checksum, raw_length, *axes = struct.unpack(f"<{len(data) // 8}Q", data)
    need(offset >= 16 and offset + length <= len(heap), "heap range")
    data, shape = heap[offset : offset + length], [axes.pop(0) if n is None else n for n in shape]
    need(h64(data) == checksum, "value checksum")
    if raw_length != length:
        need(field["codec"] and zstd.get_frame_info(data).decompressed_size == raw_length <= 2**28, "zstd frame")
        data = zstd.decompress(data)
    if NUMERIC.fullmatch(dtype):
        bits = re.search(r"\d+", dtype)
        need(len(data) == math.prod(shape) * (int(bits[0]) // 8 if bits else 1), "array length")
        return shape, data
    if field["meaning"] == "video":
        need(len(data) >= 72 and data[-8:] == b"SFVIDEO1", "video index")
        frames, key_frames = struct.unpack("<qq", data[-24:-8])
        file_size = len(data) - 72 - 8 * (2 * frames + 1 + key_frames)
        need(1 <= key_frames <= frames <= 2**20 and file_size >= 0, "video index")
        return data[:file_size]
    if not shape:
        return read_item(dtype, data)
    need(8 * shape[0] <= len(data), "item count")
    ends, items = [0, *struct.unpack_from(f"<{shape[0]}Q", data)], data[8 * shape[0] :]
    need(ends == sorted(ends) and ends[-1] == len(items), "item ends")
    return [read_item(dtype, items[ends[i] : ends[i + 1]]) for i in range(shape[0])]


def read_item(dtype: str, data: bytes) -> Any:
    try:
        return data if dtype == "bytes" else json.loads(data.decode()) if dtype == "json" else data.decode()
    except ValueError as error:
        raise Refusal("corrupt", "text") from error


if __name__ == "__main__":
    for found in read_records(Path(sys.argv[1])):
        print(found)
