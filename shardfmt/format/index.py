"""The index: the one file that says which shards make up a data set, and what they hold."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from xxhash import xxh3_64_digest

from shardfmt.arguments import option
from shardfmt.errors import UnsupportedError, UsageError, listing
from shardfmt.format import canonical, compact
from shardfmt.format.canonical import Malformed, member, number, strings
from shardfmt.format.class_lists import Body, damaged_index
from shardfmt.format.layout import MAX_RECORD_SIZE, WORD, Layout

NAME = "index.msgpack"
BACKUP_NAME = "index.backup.msgpack"
VERSION = 1
MAX_SIZE = 2**28
MAX_RECORDS = 2**62
SHARD_NAME = re.compile(r"[0-9a-f]{32}\.shard")

# The file is the msgpack array ["shardfmt", body, checksum]. These are its bytes before the body and the checksum.
_PREFIX = b"\x93\xa8shardfmt"
_CHECKSUM_TAG = b"\xcf"
_SUFFIX_SIZE = 9


class Entry(NamedTuple):
    """What the index knows of one shard."""

    name: str
    records: int
    size: int
    checksum: int  # The footer's.
    stored: dict[str, Any] | None = None  # As it was read, for the keys that this release does not know.
    record_size: int | None = None  # Only for a compact shard.

    def dump(self) -> dict[str, Any]:
        known = {"name": self.name, "records": self.records, "size": self.size, "checksum": self.checksum}
        return (self.stored or {}) | known | ({"record_size": self.record_size} if self.record_size else {})


@dataclass(frozen=True)
class Index:
    """A parsed index. Use `dataclasses.replace` to derive the next one: that keeps unknown keys."""

    layout: Layout
    shards: tuple[Entry, ...] = ()
    classes: Mapping[str, Sequence[str]] = dataclasses.field(default_factory=dict)
    metadata: dict[str, Any] = dataclasses.field(default_factory=dict)
    write_features: tuple[str, ...] = ()
    stored: dict[str, Any] = dataclasses.field(default_factory=dict, compare=False, repr=False)

    @property
    def records(self) -> int:
        return sum(entry.records for entry in self.shards)

    @property
    def size(self) -> int:
        """Bytes in all shards, counting a shard that is listed twice once."""
        return sum({entry.name: entry.size for entry in self.shards}.values())

    @property
    def has_compact_shards(self) -> bool:
        return any(entry.record_size for entry in self.shards)

    def check_writable(self, where: str) -> None:
        if self.write_features:
            raise UnsupportedError(
                f"{where}: changing this data set needs the feature {listing(self.write_features)}. Upgrade shardfmt."
            )

    def encode(self) -> bytes:
        body = self.stored | {
            "version": VERSION,
            "read_features": [compact.FEATURE] if self.has_compact_shards else [],
            "write_features": self.write_features,
            "schema": self.layout.stored,
            "classes": dict(self.classes),
            "metadata": self.metadata,
            "shards": [entry.dump() for entry in self.shards],
        }
        covered = _PREFIX + canonical.encode(body)
        if len(covered) + _SUFFIX_SIZE > MAX_SIZE:
            raise UsageError("The index would be larger than 256 MiB. Use larger shards, or less metadata.")
        if len(covered) > canonical.MAX_VALUES:  # Never write what no reader would take.
            try:
                Body.decode(covered, len(_PREFIX), len(covered))
            except Malformed as error:
                raise UsageError(
                    f"The index is too large: {error}. Use larger shards, or less metadata. To have fewer class names, "
                    f"pack with {option('min_count', 10)}."
                ) from None
        return covered + _CHECKSUM_TAG + xxh3_64_digest(covered)

    @classmethod
    def decode(cls, data: bytes, where: str) -> "Index":
        """Check and parse the index file at `where`."""
        try:
            _check_frame(data)
            return cls._load(data, where)
        except Malformed as error:
            raise damaged_index(where, error) from error

    @classmethod
    def _load(cls, data: bytes, where: str) -> "Index":
        decoded = Body.decode(data, len(_PREFIX), len(data) - _SUFFIX_SIZE)
        body = decoded.values
        version = number(body, "version")
        if version != VERSION:
            raise UnsupportedError(f"{where}: format version is {version}, expected {VERSION}. Upgrade shardfmt.")
        features = strings(body, "read_features")
        if unknown := [feature for feature in features if feature != compact.FEATURE]:
            raise UnsupportedError(f"{where}: reading needs the feature {listing(unknown)}. Upgrade shardfmt.")
        layout = Layout.load(member(body, "schema", dict))
        index = cls(
            layout,
            tuple(_load_entry(entry, layout.record_size) for entry in member(body, "shards", list)),
            decoded.class_lists(data, where),
            member(body, "metadata", dict),
            strings(body, "write_features"),
            body,
        )
        if compact.FEATURE not in features and index.has_compact_shards:
            raise Malformed(f'it lists a compact shard, but not the feature "{compact.FEATURE}"')
        if index.records > MAX_RECORDS:
            raise Malformed("it lists more than 2^62 records")
        if index.records and not layout.spans:
            raise Malformed("it lists records, but no fields")
        return index


def resembles_index(data: bytes) -> bool:
    """Whether shardfmt wrote this file, however damaged it is now."""
    return _PREFIX.startswith(data[: len(_PREFIX)]) or SHARD_NAME.search(data.decode("latin-1")) is not None


def _check_frame(data: bytes) -> None:
    if len(data) > MAX_SIZE:
        raise Malformed("it is larger than 256 MiB")
    covered = memoryview(data)[:-_SUFFIX_SIZE]
    suffix = data[-_SUFFIX_SIZE:]
    if covered[: len(_PREFIX)] != _PREFIX or suffix[:1] != _CHECKSUM_TAG:
        raise Malformed("it does not begin and end as an index does")
    found = xxh3_64_digest(covered)
    if found != suffix[1:]:
        raise Malformed(f"checksum is {found.hex()}, expected {suffix[1:].hex()}")


def _load_entry(stored: Any, record_size: int) -> Entry:
    name = member(stored, "name", str)
    size = number(stored, "size")
    if not SHARD_NAME.fullmatch(name):
        raise Malformed(f"{listing([name[:80]])} is not the name of a shard")
    own_size = number(stored, "record_size", MAX_RECORD_SIZE) if "record_size" in stored else None
    if own_size is not None and own_size <= WORD:
        raise Malformed(f"a record cannot have {own_size} bytes")
    records = number(stored, "records", size // (own_size or record_size))
    return Entry(name, records, size, number(stored, "checksum", 2**64 - 1), stored, own_size)
