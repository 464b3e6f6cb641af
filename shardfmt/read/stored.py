"""Stored records: one as views of its shard, or a batch as fresh arrays."""

import dataclasses
import struct
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from time import perf_counter
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from xxhash import xxh3_64_hexdigest, xxh3_64_intdigest

from shardfmt.arrays import Numbers, bounds_of, rows_by_key
from shardfmt.format import heap, index
from shardfmt.format.canonical import Malformed
from shardfmt.format.compact import INLINE, PLAIN, Form
from shardfmt.format.field import Field
from shardfmt.format.layout import AXES, CHECKSUM, LENGTH, OFFSET, RAW_LENGTH, WORD, Member
from shardfmt.format.shard import HEADER
from shardfmt.read.columns import Columns, LengthOf, MatrixOf
from shardfmt.read.gather import OUTSIDE, Gather, damage, wrong_checksum
from shardfmt.read.view import Portion, View
from shardfmt.storage.folder import Folder
from shardfmt.storage.local_file import File, MappedFile
from shardfmt.storage.memory import cache_file
from shardfmt.storage.shards import JoinedShards, Shards

if TYPE_CHECKING:
    from shardfmt.storage.remote.cached_shards import CachedShards

_MOST_ADVISED = 2**26  # The most of one range that the kernel gives advice on.


class Stored(View):
    """The view beneath all others. It pickles as its index, and so stays on that index."""

    cached: "CachedShards | None" = None  # For a data set in an object store.

    def __init__(self, folder: Folder, index_bytes: bytes, io: str) -> None:
        self.folder = folder
        self.index_bytes = index_bytes
        self.index = index.Index.decode(index_bytes, folder.where(index.NAME))
        self._io = io
        self._layout = self.index.layout
        self._members = {span.name: span for span in self._layout.spans if isinstance(span, Member)}
        self.shards = Shards(folder, self.index, io)
        super().__init__((), int(self.shards.bounds[-1]))
        self.is_remote = folder.is_remote

    def __reduce__(self) -> tuple[Any, ...]:
        return Stored, (self.folder, self.index_bytes, self._io)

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

    def blocks(self) -> Numbers:
        return np.diff(self.shards.bounds)

    def members(self, names: Sequence[str]) -> list[Member]:
        return [self._members[name] if type(name) is str else self._part_of(name) for name in names]

    def _part_of(self, name: str) -> Member:
        member = dataclasses.replace(self._members[name.fields[0] if isinstance(name, MatrixOf) else name], name=name)
        if not isinstance(name, LengthOf):
            return member
        offset = member.offset + WORD * (AXES if member.field.shape else RAW_LENGTH)
        return Member(name, "record", offset, WORD, None, member.null_bit, Field("int64"))

    def read(self, numbers: Numbers, names: Sequence[str], verify: bool) -> Columns:
        return Gather(self.shards, numbers, verify).columns(self.members(names))

    def advise(self, numbers: Numbers, names: Sequence[str]) -> None:
        shards = self.at_hand(numbers)
        if shards is not None:
            Gather(shards, numbers, verify=False).advise(self.members(names))

    def advise_whole(self, shard: int, shards: Shards) -> None:
        """Have the disk start on all of a shard. `shards` is what `at_hand` gave."""
        file = shards.open(shard).file  # This checks the size that the index gives.
        starts = np.arange(0, file.size, _MOST_ADVISED, dtype=np.int64)
        file.will_need(starts, np.minimum(file.size - starts, _MOST_ADVISED))

    def load(self, shard: int, is_wanted: Callable[[], bool]) -> bool:
        """Read all of a local shard into the page cache, unless it stops being wanted. Gives whether it was."""
        opened = self.shards.opened.get(shard)
        mapping = opened.file.buffer if opened and isinstance(opened.file, MappedFile) else None
        return cache_file(self.folder.path(self.index.shards[shard].name), mapping, is_wanted)

    def size_of(self, numbers: Numbers, names: Sequence[str]) -> int:
        """The bytes that `read` would need."""
        return Gather(self.shards, numbers, verify=False).size(self.members(names))

    def at_hand(self, numbers: Numbers) -> Shards | None:
        """The shards to read these records from, if they are all on this machine."""
        return self.shards

    def record(self, number: int, names: Sequence[str], verify: bool, shards: Shards | None = None) -> dict[str, Any]:
        """One record. Its arrays are read-only views."""
        shards = shards or self.shards
        shard, position = shards.find(number)
        file, table, salt, compact = shards.open(shard)
        head_size = (compact or self._layout).head_size
        if perf_counter() > shards.probe_at:
            shards.probe([shard])
        start = table + position * (compact or self._layout).record_size
        head: Any = file.read(start, head_size + WORD)
        if compact:  # Its fields are all taken from the copy that is checked.
            head = bytes(head)
        if verify:
            found = (xxh3_64_intdigest(head[:head_size]) + salt + position) % 2**64
            self._compare(number, None, found, _word(head, head_size))
        bits = int.from_bytes(head, "little") if compact else 0
        record: dict[str, Any] = {}
        for name in names:
            member = self._members[name]
            field = member.field
            form = compact.forms[self._layout.field_numbers[name]] if compact else None
            place = form or member
            null_bit = place.null_bit
            if null_bit is not None and head[null_bit // 8] >> null_bit % 8 & 1:
                record[name] = None
            elif field.placement == "heap":
                try:
                    if form and form.kind != PLAIN:
                        text = _text(file, table, form, head, bits, verify)
                        record[name] = heap.decode_text(field, text)
                    else:
                        record[name] = _heap_value(file, table, member, head, place.offset, verify)
                except Malformed as error:
                    raise damage(shards, number, member, str(error)) from error
            elif form and form.kind != PLAIN:
                record[name] = form.value_in(bits, field)
            else:
                if member.checksum is None:
                    data = head[place.offset : place.offset + member.size]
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


class StoredTogether(View):
    """Local data sets of one layout, one after another. A batch is one gather, however many of them it touches."""

    def __init__(self, parts: Sequence[Stored]) -> None:
        self._bounds = bounds_of([len(part) for part in parts])
        super().__init__(parts, int(self._bounds[-1]))
        self._shards = JoinedShards([part.shards for part in parts])
        self._members = parts[0].members

    @property
    def fingerprint(self) -> str:
        return "+".join(part.fingerprint for part in self.bases)

    def read(self, numbers: Numbers, names: Sequence[str], verify: bool) -> Columns:
        return Gather(self._shards, numbers, verify).columns(self._members(names))

    def advise(self, numbers: Numbers, names: Sequence[str]) -> None:
        Gather(self._shards, numbers, verify=False).advise(self._members(names))

    def portions(self, numbers: Numbers, names: Sequence[str]) -> Sequence[Portion]:
        by_part = rows_by_key(self._bounds[1:].searchsorted(numbers, "right"))
        return [Portion(self.bases[part], numbers[rows] - self._bounds[part], names) for part, rows in by_part]


class Origin(NamedTuple):
    """Some fields of some records of one stored data set."""

    stored: Stored
    numbers: Numbers
    names: Sequence[str]


def origins(view: View, numbers: Numbers, names: Sequence[str]) -> Iterator[Origin]:
    """What `view.read` would take from each stored data set."""
    if isinstance(view, Stored):
        yield Origin(view, numbers, names)
    for portion in view.portions(numbers, names):
        yield from origins(*portion)


def stored_in(view: View) -> list[Stored]:
    """The stored data sets beneath a view, each once."""
    if isinstance(view, Stored):
        return [view]
    return list(dict.fromkeys(stored for base in view.bases for stored in stored_in(base)))


def _heap_value(file: File, table: int, member: Member, head: memoryview, offset: int, verify: bool) -> Any:
    """That of the slot at `offset` in the head. Raises `Malformed`."""
    slot = struct.unpack_from(f"<{member.size // WORD}Q", head, offset)
    if not len(HEADER) <= slot[OFFSET] <= table - slot[LENGTH]:
        raise Malformed(OUTSIDE)
    data = file.read(slot[OFFSET], slot[LENGTH])
    if verify and xxh3_64_intdigest(data) != slot[CHECKSUM]:
        raise Malformed(wrong_checksum(xxh3_64_intdigest(data), slot[CHECKSUM]))
    return heap.decode(member.field, data, slot[RAW_LENGTH], slot[AXES:])


def _text(file: File, table: int, form: Form, head: bytes, bits: int, verify: bool) -> bytes:
    """The bytes of a text in a compact shard. `bits` is the head as an integer. Raises `Malformed`."""
    length = form.length.number_in(bits)
    if form.kind == INLINE:
        if length > form.size:
            raise Malformed(OUTSIDE)
        return head[form.offset : form.offset + length]
    offset = form.value.number_in(bits)
    if not len(HEADER) <= offset <= table - length - WORD:
        raise Malformed(OUTSIDE)
    stored = file.read(offset, length + WORD).tobytes()
    text = stored[:length]
    expected = (int.from_bytes(stored[length:], "little") - form.salt - offset) % 2**64
    if verify and xxh3_64_intdigest(text) != expected:
        raise Malformed(wrong_checksum(xxh3_64_intdigest(text), expected))
    return text


def _word(data: memoryview, offset: int) -> int:
    return int.from_bytes(data[offset : offset + WORD], "little")
