"""Records from shards, checked and decoded: one as views, or a batch as fresh arrays."""

import struct
from collections.abc import Iterator, Sequence
from functools import cached_property
from time import perf_counter
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_hexdigest, xxh3_64_intdigest

from shardfmt.errors import CorruptError, quote
from shardfmt.format import heap, index
from shardfmt.format.canonical import Malformed
from shardfmt.format.layout import AXES, CHECKSUM, LENGTH, OFFSET, RAW_LENGTH, WORD, Member
from shardfmt.format.shard import HEADER
from shardfmt.read.clock import checking
from shardfmt.read.columns import Column, Columns
from shardfmt.read.heads import Parts, read_heads
from shardfmt.storage.folder import Folder
from shardfmt.storage.memory import aligned_empty
from shardfmt.storage.shards import Rows, Shards

_WORDS = np.dtype("<u8")


class Stored:
    """The records that one index lists: the `View` beneath all others. It pickles as that index, and so stays on it."""

    def __init__(self, folder: Folder, index_bytes: bytes, io: str) -> None:
        self.folder, self.index_bytes, self._io = folder, index_bytes, io
        self.is_remote = folder.is_remote
        self.index = index.Index.decode(index_bytes, folder.where(index.NAME))
        self._layout = layout = self.index.layout
        self._members = {span.name: span for span in layout.spans if isinstance(span, Member)}
        self.close()
        self._length = int(self.shards.bounds[-1])

    def __reduce__(self) -> tuple[Any, ...]:
        return Stored, (self.folder, self.index_bytes, self._io)

    def __len__(self) -> int:
        return self._length

    def __repr__(self) -> str:
        return repr(self.folder.name)

    @cached_property
    def fingerprint(self) -> str:
        """Stands for the records and their order, wherever the folder lies."""
        return xxh3_64_hexdigest("".join(entry.name for entry in self.index.shards).encode())

    def close(self) -> None:
        self.shards = Shards(self.folder, self.index, self._io)

    def origins(self, numbers: NDArray[np.int64]) -> Iterator[tuple["Stored", NDArray[np.int64]]]:
        yield self, numbers

    def blocks(self) -> NDArray[np.int64]:
        return np.diff(self.shards.bounds)

    def at_hand(self, numbers: NDArray[np.int64]) -> Shards | None:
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
                self._check_slot(number, member, slot, table)
                record[name] = self._heap_value(number, member, slot, file.read(slot[OFFSET], slot[LENGTH]), verify)
            else:
                if member.checksum is None:
                    data = head[member.offset : member.offset + member.size]
                else:
                    data = file.read(start + member.offset, member.size)
                    if verify:
                        self._compare(number, member, xxh3_64_intdigest(data), _word(head, member.checksum))
                values = np.frombuffer(data, field.numpy_dtype)
                value = values.reshape(_fixed_shape(member)) if field.shape else values[0]
                record[name] = int(value) if field.meaning else value
        return record

    def read(
        self, numbers: NDArray[np.int64], names: Sequence[str], verify: bool, shards: Shards | None = None
    ) -> Columns:
        """Many records. Every array is fresh and writable."""
        shards = shards or self.shards
        rows = shards.locate(numbers)
        members = [self._members[name] for name in names]
        ranges = [(m.offset, m.size) if m.checksum is None else (m.checksum, WORD) for m in members]
        ranges += [(m.null_bit // 8, 1) for m in members if m.null_bit is not None]
        parts = self._split_heads(shards, numbers, rows, ranges, verify)
        null_bytes = iter(parts[len(members) :])
        columns = {}
        for member, part in zip(members, parts, strict=False):
            present = None if member.null_bit is None else next(null_bytes)[:, 0] & (1 << member.null_bit % 8) == 0
            values: Any
            if member.placement == "heap":
                values = self._read_heap(shards, numbers, rows, member, part.view(_WORDS), present, verify)
            else:
                if member.checksum is not None:
                    part = self._read_large(shards, numbers, rows, member, part.view(_WORDS)[:, 0], verify)
                values = np.ndarray((len(numbers), *_fixed_shape(member)), member.field.numpy_dtype, part)
            columns[member.name] = Column(values, present)
        return columns

    def _split_heads(
        self, shards: Shards, numbers: NDArray[np.int64], rows: Rows, ranges: list[tuple[int, int]], verify: bool
    ) -> Parts:
        """For each offset and size in the head, those bytes of every record."""
        size = self._layout.head_size
        if not verify:
            return read_heads(shards, rows, size, ranges, hashed=False)[0]
        parts, hashes = read_heads(shards, rows, size, [*ranges, (size, WORD)], hashed=True)
        self._compare_all(numbers, None, hashes + rows.ties, parts.pop().view(_WORDS)[:, 0])
        return parts

    def _read_large(
        self,
        shards: Shards,
        numbers: NDArray[np.int64],
        rows: Rows,
        member: Member,
        checksums: NDArray[np.uint64],
        verify: bool,
    ) -> NDArray[np.uint8]:
        out = aligned_empty(len(numbers) * member.size).reshape(-1, member.size)
        sources = shards.views(rows, member.offset, member.size)
        hashes = []
        for row, source in zip((row.data for row in out), sources, strict=True):
            row[:] = source
            if verify:  # At once, while the copy is still in the CPU's cache.
                hashes.append(_timed_hash(row))
        if verify:
            self._compare_all(numbers, member, np.array(hashes, np.uint64), checksums)
        return out

    def _read_heap(
        self,
        shards: Shards,
        numbers: NDArray[np.int64],
        rows: Rows,
        member: Member,
        slot_words: NDArray[np.uint64],
        present: NDArray[np.bool_] | None,
        verify: bool,
    ) -> list[Any]:
        values: list[Any] = [None] * len(numbers)
        wanted = np.arange(len(numbers)) if present is None else np.flatnonzero(present)
        records, homes, slots = numbers[wanted].tolist(), rows.shards[wanted].tolist(), slot_words[wanted].tolist()
        for number, shard, slot in zip(records, homes, slots, strict=True):
            self._check_slot(number, member, slot, shards.open(shard).table)
        sources = shards.slices(homes, [slot[OFFSET] for slot in slots], [slot[LENGTH] for slot in slots])
        for row, number, slot, data in zip(wanted.tolist(), records, slots, sources, strict=True):
            value = self._heap_value(number, member, slot, data, verify)
            values[row] = value.copy() if member.field.is_array else value
        return values

    def _check_slot(self, number: int, member: Member, slot: Sequence[int], table: int) -> None:
        if slot[OFFSET] < len(HEADER) or slot[OFFSET] + slot[LENGTH] > table:
            raise self._damage(number, member, "its value does not lie inside the heap")

    def _heap_value(self, number: int, member: Member, slot: Sequence[int], data: memoryview, verify: bool) -> Any:
        if verify:
            self._compare(number, member, _timed_hash(data), slot[CHECKSUM])
        try:
            return heap.decode(member.field, data, slot[RAW_LENGTH], slot[AXES:])
        except Malformed as error:
            raise self._damage(number, member, str(error)) from error

    def _compare(self, number: int, member: Member | None, found: int, expected: int) -> None:
        if found != expected:
            raise self._damage(number, member, f"checksum is {found:016x}, expected {expected:016x}")

    def _compare_all(
        self, numbers: NDArray[np.int64], member: Member | None, found: NDArray[np.uint64], expected: NDArray[np.uint64]
    ) -> None:
        if np.count_nonzero(wrong := found != expected):
            row = wrong.argmax()
            self._compare(int(numbers[row]), member, int(found[row]), int(expected[row]))

    def _damage(self, number: int, member: Member | None, problem: str) -> CorruptError:
        field = f", field {quote(member.name)}" if member else ""
        return self.shards.damage(self.shards.find(number)[0], f"record {number:,}{field}: {problem}")


def _timed_hash(data: memoryview) -> int:
    start = perf_counter()
    found = xxh3_64_intdigest(data)
    checking.seconds += perf_counter() - start
    return found


def _word(data: memoryview, offset: int) -> int:
    return int.from_bytes(data[offset : offset + WORD], "little")


def _fixed_shape(member: Member) -> tuple[int, ...]:
    return member.field.shape  # type: ignore[return-value]  # No axis of a field stored in the record varies.
