"""Files with wrong content and right checksums, which no writer would make."""

import struct

import msgpack
from xxhash import xxh3_64_digest, xxh3_64_intdigest, xxh3_128_hexdigest


def read_index(folder):
    return msgpack.unpackb((folder / "index.msgpack").read_bytes())[1]


def write_index(folder, body):
    covered = b"\x93\xa8shardfmt" + (body if isinstance(body, bytes) else msgpack.packb(body))
    for name in ("index.msgpack", "index.backup.msgpack"):
        (folder / name).write_bytes(covered + b"\xcf" + xxh3_64_digest(covered))


def edit_index(folder, edit):
    body = read_index(folder)
    edit(body)
    write_index(folder, body)


def edit_shard(folder, edit):
    """Call `edit(content, footer)` on the first shard, and seal its records, its footer and the index again."""
    body = read_index(folder)
    entry = body["shards"][0]
    data = (folder / entry["name"]).read_bytes()
    end = len(data) - 24 - struct.unpack("<Q", data[-24:-16])[0]
    content, footer = bytearray(data[:end]), msgpack.unpackb(data[end:-24])
    table, size, head = footer["table"], footer["schema"]["record_size"], footer["schema"]["head_size"]
    if "compact" in footer:
        head = footer["compact"]["head_size"]
        size = head + 8
    edit(content, footer)
    for position, start in enumerate(range(table, end, size)):
        checksum = xxh3_64_intdigest(content[start : start + head]) + footer["salt"] + position
        struct.pack_into("<Q", content, start + head, checksum % 2**64)
    packed = msgpack.packb(footer | {"digest": xxh3_128_hexdigest(content)})
    data = content + packed + struct.pack("<QQ", len(packed), xxh3_64_intdigest(packed)) + data[-8:]
    (folder / entry["name"]).unlink()
    entry |= {"name": xxh3_128_hexdigest(data) + ".shard", "size": len(data), "checksum": xxh3_64_intdigest(packed)}
    (folder / entry["name"]).write_bytes(data)
    write_index(folder, body)


def edit_schema(folder, edit):
    """Change the schema in both the index and the one shard."""
    edit_shard(folder, lambda _, footer: edit(footer["schema"]))
    edit_index(folder, lambda body: edit(body["schema"]))


def edit_form(folder, name, **changes):
    """Change the form of a field in the first shard, which is compact. A function gets the key's old value."""

    def edit(_, footer):
        form = footer["compact"]["fields"][[field["name"] for field in footer["schema"]["fields"]].index(name)]
        form.update({key: change(form[key]) if callable(change) else change for key, change in changes.items()})

    edit_shard(folder, edit)


def edit_slot(folder, name, word=None, value=None, data=None):
    """In the first record, set one word of a heap slot, or overwrite the value with `data` of its length."""

    def edit(content, footer):
        slot = footer["table"] + next(f["offset"] for f in footer["schema"]["fields"] if f["name"] == name)
        if data is None:
            struct.pack_into("<Q", content, slot + 8 * word, value)
        else:
            offset, length = struct.unpack_from("<QQ", content, slot)
            content[offset : offset + length] = data
            struct.pack_into("<Q", content, slot + 16, xxh3_64_intdigest(data))

    edit_shard(folder, edit)


def spread_shard(folder, gap):
    """Put a hole of `gap` bytes, which takes no disk, before the heap of the one shard. Its name is not renewed."""

    def edit(content, footer):
        schema = footer["schema"]
        for start in range(footer["table"], len(content), schema["record_size"]):
            for slot in (start + field["offset"] for field in schema["fields"] if field["placement"] == "heap"):
                if offset := struct.unpack_from("<Q", content, slot)[0]:
                    struct.pack_into("<Q", content, slot, offset + gap)
        footer["table"] += gap

    edit_shard(folder, edit)
    edit_index(folder, lambda body: body["shards"][0].update(size=body["shards"][0]["size"] + gap))
    path = folder / read_index(folder)["shards"][0]["name"]
    data = path.read_bytes()
    with path.open("wb") as file:
        file.write(data[:16])
        file.seek(16 + gap)
        file.write(data[16:])
