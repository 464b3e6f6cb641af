"""The records of one index: one as views, or a batch as fresh arrays."""

import dataclasses
import struct
from collections.abc import Iterator, Sequence
from functools import cached_property
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
from xxhash import xxh3_64_hexdigest, xxh3_64_intdigest

from shardfmt.format import heap, index
from shardfmt.format.canonical import Malformed
from shardfmt.format.field import Field
from shardfmt.format.layout import AXES, CHECKSUM, LENGTH, OFFSET, RAW_LENGTH, WORD, Member
from shardfmt.format.shard import HEADER
from shardfmt.read.columns import Columns, LengthOf
from shardfmt.read.gather import OUTSIDE, Gather, damage, wrong_checksum
from shardfmt.storage.folder import Folder
from shardfmt.storage.shards import Numbers, Shards


class Origin(NamedTuple):
    """Some fields of some records of one stored data set."""

    stored: "Stored"
    numbers: Numbers
    names: Sequence[str]


class Stored:
    """The `View` beneath all others, and its own `RecordStore`. It pickles as its index, and so stays on that index."""

    def __init__(self, folder: Folder, index_bytes: bytes, io: str) -> None:
        self.folder, self.index_bytes, self._io = folder, index_bytes, io
        self.is_remote = folder.is_remote
        self.index = index.Index.decode(index_bytes, folder.where(index.NAME))
        self._layout = layout = self.index.layout
        self.layout = None if self.is_remote else layout
        self._members = {span.name: span for span in layout.spans if isinstance(span, Member)}
        self.close()
        self.run = range(int(self.shards.bounds[-1]))

    def __reduce__(self) -> tuple[Any, ...]:
        return Stored, (self.folder, self.index_bytes, self._io)

    def __len__(self) -> int:
        return self.run.stop

    def __repr__(self) -> str:
        return repr(self.folder.name)

    @cached_property
    def fingerprint(self) -> str:
        """Identifies the records and their order, wherever the folder lies."""
        return self.fingerprint_of_shards(0, len(self.index.shards))

    def fingerprint_of_shards(self, first: int, end: int) -> str:
        """That of a data set which has only these shards."""
        return xxh3_64_hexdigest("".join(entry.name for entry in self.index.shards[first:end]).encode())

    def close(self) -> None:
        self.shards = Shards(self.folder, self.index, self._io)

    @property
    def storage(self) -> "Stored":
        return self

    @property
    def stores(self) -> tuple["Stored", ...]:
        return (self,)

    beneath = stores

    def resolve(self, numbers: Numbers) -> Numbers:
        return numbers

    def origins(self, numbers: Numbers, names: Sequence[str]) -> Iterator[Origin]:
        yield Origin(self, numbers, names)

    def blocks(self) -> Numbers:
        return np.diff(self.shards.bounds)

    def members(self, names: Sequence[str]) -> list[Member]:
        return [self._members[name] if type(name) is str else self._part_of(name) for name in names]

    def _part_of(self, name: str) -> Member:
        member = dataclasses.replace(self._members[name], name=name)
        if not isinstance(name, LengthOf):
            return member
        offset = member.offset + WORD * (AXES if member.field.shape else RAW_LENGTH)
        return Member(name, "record", offset, WORD, None, member.null_bit, Field("int64"))

    def read(self, numbers: Numbers, names: Sequence[str], verify: bool) -> Columns:
        return Gather(self.shards, numbers, verify).columns(self.members(names))

    def advise(self, numbers: Numbers, names: Sequence[str]) -> None:
        if shards := self.at_hand(numbers):
            Gather(shards, numbers, verify=False).advise(self.members(names))

    def size_of(self, numbers: Numbers, names: Sequence[str]) -> int:
        """The bytes that `read` would need."""
        return Gather(self.shards, numbers, verify=False).size(self.members(names))

    def at_hand(self, numbers: Numbers) -> Shards | None:
        """The shards to read these records from, if they are all on this machine."""
        return self.shards

    def record(self, number: int, names: Sequence[str], verify: bool, shards: Shards | None = None) -> dict[str, Any]:
        """One record. Its arrays are read-only views."""
        shards, head_size = shards or self.shards, self._layout.head_size
        shard, position = shards.find(number)
        file, table, salt = shards.open(shard)
        if perf_counter() > shards.probe_at:
            shards.probe([shard])
        start = table + position * self._layout.record_size
        head = file.read(start, head_size + WORD)
        if verify:
            found = (xxh3_64_intdigest(head[:head_size]) + salt + position) % 2**64
            self._compare(number, None, found, _word(head, head_size))
        record: dict[str, Any] = {}
        for name in names:
            member = self._members[name]
            field = member.field
            if member.null_bit is not None and head[member.null_bit // 8] >> member.null_bit % 8 & 1:
                record[name] = None
            elif field.placement == "heap":
                slot = struct.unpack_from(f"<{member.size // WORD}Q", head, member.offset)
                if slot[OFFSET] < len(HEADER) or slot[OFFSET] + slot[LENGTH] > table:
                    raise damage(shards, number, member, OUTSIDE)
                data = file.read(slot[OFFSET], slot[LENGTH])
                if verify:
                    self._compare(number, member, xxh3_64_intdigest(data), slot[CHECKSUM])
                try:
                    record[name] = heap.decode(field, data, slot[RAW_LENGTH], slot[AXES:])
                except Malformed as error:
                    raise damage(shards, number, member, str(error)) from error
            else:
                if member.checksum is None:
                    data = head[member.offset : member.offset + member.size]
                else:
                    data = file.read(start + member.offset, member.size)
                    if verify:
                        self._compare(number, member, xxh3_64_intdigest(data), _word(head, member.checksum))
                values = np.frombuffer(data, field.numpy_dtype)
                value = values.reshape(field.shape) if field.shape else values[0]  # type: ignore[arg-type]
                record[name] = int(value) if field.meaning == "label" else value
        return record

    def _compare(self, number: int, member: Member | None, found: int, expected: int) -> None:
        if found != expected:
            raise damage(self.shards, number, member, wrong_checksum(found, expected))


def _word(data: memoryview, offset: int) -> int:
    return int.from_bytes(data[offset : offset + WORD], "little")
