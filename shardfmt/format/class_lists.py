"""The class names in an index. A long list is parsed only when it is first used, because few readers use it."""

from collections.abc import Container, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

import msgpack

from shardfmt.errors import CorruptError
from shardfmt.format import canonical
from shardfmt.format.canonical import Malformed, member, strings
from shardfmt.format.layout import MAX_FIELDS

_LONG_LIST = 2**14  # Bytes.
_EMPTY_ARRAY = b"\x90"


class _LongList:
    """One that is still part of its index file. It pickles that way too."""

    def __init__(self, file: bytes, place: slice, where: str) -> None:
        self._file = file
        self._place = place
        self._where = where

    def __reduce__(self) -> tuple[Any, ...]:
        return _LongList, (self._file, self._place, self._where)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _LongList) and self._file[self._place] == other._file[other._place]

    @cached_property
    def names(self) -> tuple[str, ...]:
        data = memoryview(self._file)[self._place]
        try:
            # No item may be an array or a map with items of its own, which could take any amount of memory.
            items = msgpack.Unpacker(max_buffer_size=len(data), max_array_len=0, max_map_len=0)
            items.feed(data)
            items.read_array_header()
            return _checked({"classes": list(items)}, "classes")
        except (ValueError, msgpack.UnpackException) as error:
            raise damaged_index(self._where, error) from error


class ClassLists(Mapping[str, tuple[str, ...]]):
    """The names of each label field. Threads may share it. None of the methods below parses a list."""

    def __init__(self, lists: Mapping[str, Any]) -> None:
        self._lists: dict[str, tuple[str, ...] | _LongList]
        self._lists = lists._lists if isinstance(lists, ClassLists) else dict(lists)

    def __getitem__(self, field: str) -> tuple[str, ...]:
        names = self._lists[field]
        return names.names if isinstance(names, _LongList) else names

    def __len__(self) -> int:
        return len(self._lists)

    def __iter__(self) -> Iterator[str]:
        return iter(self._lists)

    def __contains__(self, field: object) -> bool:
        return field in self._lists

    def __or__(self, other: "ClassLists") -> "ClassLists":
        return ClassLists(self._lists | other._lists)

    def only(self, fields: Container[str]) -> "ClassLists":
        return ClassLists({field: names for field, names in self._lists.items() if field in fields})

    def is_stored_alike(self, other: "ClassLists", field: str) -> bool:
        """If so, the two have the same list for the field."""
        return self._lists.get(field) == other._lists.get(field)


def damaged_index(where: str, problem: Exception) -> CorruptError:
    return CorruptError(
        f'{where}: the index is damaged: {problem}. Copy it again, or run "shardfmt repair" on its folder.'
    )


class Body(NamedTuple):
    """That of an index, with an empty array in place of each long list of classes."""

    values: dict[str, Any]
    long_lists: dict[str, slice]  # Their places in the file.

    @classmethod
    def decode(cls, file: bytes, start: int, end: int) -> "Body":
        """Raises `Malformed`."""
        data = memoryview(file)
        long_lists, names = _long_lists(data[start:end], start) if end - start > _LONG_LIST else ({}, 0)
        if names > canonical.MAX_VALUES:
            raise Malformed(f"it holds more than {canonical.MAX_VALUES:,} values")
        kept = []
        for place in sorted(long_lists.values(), key=lambda place: place.start):
            kept.append(data[start : place.start])
            start = place.stop
        rest = _EMPTY_ARRAY.join([*kept, data[start:end]]) if kept else data[start:end]
        return cls(canonical.decode(rest, canonical.MAX_VALUES - names), long_lists)

    def class_lists(self, file: bytes, where: str) -> ClassLists:
        stored = member(self.values, "classes", dict)
        short = {field: _checked(stored, field) for field in stored}
        return ClassLists(short | {field: _LongList(file, place, where) for field, place in self.long_lists.items()})


def _long_lists(body: memoryview, offset: int) -> tuple[dict[str, slice], int]:
    """Their places, and how many names they have. Skipping a value builds nothing."""
    lists = {}
    names = 0
    reader = msgpack.Unpacker(max_buffer_size=len(body), max_array_len=0, max_map_len=0)
    reader.feed(body)
    with suppress(ValueError, msgpack.UnpackException):  # Decoding the whole body will say what is wrong.
        for _ in range(reader.read_map_header()):
            if reader.unpack() != "classes":
                reader.skip()
                continue
            for _ in range(min(reader.read_map_header(), MAX_FIELDS)):
                field = reader.unpack()
                start = reader.tell()
                reader.skip()
                if reader.tell() - start > _LONG_LIST and isinstance(field, str):
                    header = msgpack.Unpacker()
                    header.feed(body[start : start + 5])
                    names += header.read_array_header()
                    lists[field] = slice(offset + start, offset + reader.tell())
            return lists, names
    return {}, 0


def _checked(stored: dict[str, Any], field: str) -> tuple[str, ...]:
    names = strings(stored, field)
    if len(set(names)) < len(names):
        raise Malformed("two classes of a field have one name")
    return names
