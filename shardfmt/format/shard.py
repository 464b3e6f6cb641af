"""The frame of a shard file: header, heap, table, footer and trailer."""

import struct
from collections.abc import Callable
from dataclasses import dataclass

from xxhash import xxh3_64_intdigest

from shardfmt.format import canonical
from shardfmt.format.canonical import Malformed, member, number
from shardfmt.format.compact import CompactLayout
from shardfmt.format.index import VERSION, Entry
from shardfmt.format.layout import WORD, Layout

MAGIC = b"\x89SHARD\r\n"
HEADER = MAGIC + struct.pack("<Q", VERSION)
TABLE_ALIGNMENT = 64
MAX_FOOTER_SIZE = 2**26

_TRAILER = struct.Struct("<QQ8s")  # The footer's length, the footer's checksum, the magic again.

ReadBytes = Callable[[int, int], memoryview]  # Gives the bytes at an offset and of a size.


@dataclass(frozen=True)
class Footer:
    """A shard's description of itself."""

    layout: Layout
    records: int
    table: int  # The offset of the first record, and so the end of the heap.
    salt: int  # Added to each record's checksum, to tie the record to this shard.
    digest: str  # Of every byte before the footer.
    compact: CompactLayout | None = None  # The shard's own record, if that is not the schema's.

    @property
    def offset(self) -> int:
        return self.table + self.records * (self.compact or self.layout).record_size

    def entry(self, name: str, size: int, checksum: int) -> Entry:
        """What an index says of this shard."""
        return Entry(name, self.records, size, checksum, None, self.compact.record_size if self.compact else None)

    def encode(self) -> tuple[bytes, int]:
        """The footer with its trailer, and its checksum."""
        body = canonical.encode(
            {"schema": self.layout.stored, "records": self.records, "table": self.table}
            | {"salt": self.salt, "digest": self.digest}
            | ({"compact": self.compact.dump()} if self.compact else {})
        )
        checksum = xxh3_64_intdigest(body)
        return body + _TRAILER.pack(len(body), checksum, MAGIC), checksum


def read_footer(read: ReadBytes, size: int, likely: Layout | None = None) -> tuple[Footer, int]:
    """The footer of a shard of `size` bytes, and its checksum. Raises `Malformed`.

    If the stored schema equals that of `likely`, it is not parsed again.
    """
    if size < len(HEADER) + _TRAILER.size or read(0, len(HEADER)) != HEADER:
        raise Malformed("it does not begin as a shard of version 1 does")
    end = size - _TRAILER.size
    length, checksum, magic = _TRAILER.unpack(read(end, _TRAILER.size))
    if magic != MAGIC or length > min(end - len(HEADER), MAX_FOOTER_SIZE):
        raise Malformed("it does not end as a shard does")
    data = read(end - length, length)
    found = xxh3_64_intdigest(data)
    if found != checksum:
        raise Malformed(f"the footer's checksum is {found:016x}, expected {checksum:016x}")
    body = canonical.decode(data)
    schema = member(body, "schema", dict)
    layout = likely if likely and likely.stored == schema else Layout.load(schema)
    salt = number(body, "salt", 2**64 - 1)
    digest = member(body, "digest", str)
    compact = CompactLayout.load(member(body, "compact", dict), layout) if "compact" in body else None
    footer = Footer(layout, number(body, "records"), number(body, "table"), salt, digest, compact)
    if footer.table < len(HEADER) or footer.table % WORD or footer.offset != end - length:
        raise Malformed("its table does not lie between the heap and the footer")
    return footer, checksum


def check_footer(read: ReadBytes, size: int, entry: Entry, layout: Layout) -> Footer:
    """The footer of a shard, compared with its entry in the index. Raises `Malformed`."""
    if size != entry.size:
        raise Malformed(f"size is {size:,} bytes, expected {entry.size:,}")
    footer, checksum = read_footer(read, size, layout)
    if checksum != entry.checksum:
        raise Malformed(
            f"it is not the shard that the index lists: its footer's checksum is {checksum:016x}, "
            f"expected {entry.checksum:016x}"
        )
    if footer.records != entry.records or footer.layout != layout:
        raise Malformed("its record count or its schema differs from the index's")
    if footer.entry(entry.name, size, checksum).record_size != entry.record_size:
        raise Malformed("the size of its records differs from the index's")
    return footer
