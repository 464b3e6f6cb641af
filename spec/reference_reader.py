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
    need(index["version"] == 1 and not index["read_features"], "version or feature", "unsupported")
    return index


def read_records(folder: Path) -> Iterator[dict[str, Any]]:
    index = read_index(folder)
    size, head_size, fields = (index["schema"][key] for key in ("record_size", "head_size", "fields"))
    for field in fields:
        known = NUMERIC.fullmatch(field["dtype"]) or field["dtype"] in ("str", "bytes", "json")
        need(known and field["codec"] in (None, "zstd"), "type", "unsupported")
        need(field["meaning"] in (None, "label", "image", "mask", "boxes", "audio"), "meaning", "unsupported")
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
        need(footer["table"] + footer["records"] * size == len(data) - 24 - length, "table's place")
        heap = data[: footer["table"]]
        for position in range(footer["records"]):
            record = data[len(heap) + position * size :][:size]
            expected = (h64(record[:head_size]) + footer["salt"] + position) % 2**64
            need(word(record, head_size) == expected, "record checksum")
            yield {field["name"]: read_value(field, record, heap) for field in fields}
        need(h128(data) + ".shard" == entry["name"], "content hash")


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
