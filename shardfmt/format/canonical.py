"""The subset of msgpack that the index and the footers use: one encoding for each value."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain
from typing import Any, TypeVar

import msgpack

MAX_DEPTH = 64
MAX_NUMBER = 2**63 - 1
MAX_VALUES = 2**23  # One byte of msgpack can become seventy of Python, so a limit on bytes alone would not do.

_SCALARS = {type(None), bool, int, float, str}

T = TypeVar("T")


class Malformed(ValueError):
    """Stored content breaks a rule. The caller knows the file, and turns this into a `CorruptError`."""


class CheckedNames(tuple[str, ...]):
    """Texts that are known to be different, and valid. Nobody needs to go through millions of them again."""


class EncodedNames(Sequence[str]):
    """`CheckedNames` as the items of a msgpack array. They become Python objects only if one of them is asked for.

    It equals the tuple of its names.
    """

    def __init__(self, items: bytes, count: int) -> None:
        self.encoded = msgpack.Packer().pack_array_header(count) + items
        self._count = count

    @cached_property
    def _names(self) -> tuple[str, ...]:
        return tuple(msgpack.unpackb(self.encoded, use_list=False))

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, place: Any) -> Any:
        is_empty = isinstance(place, slice) and not range(self._count)[place]
        return () if is_empty else self._names[place]

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def index(self, name: Any, *bounds: int) -> int:
        return self._names.index(name, *bounds)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, EncodedNames):
            return bool(self.encoded == other.encoded)
        return isinstance(other, tuple) and len(other) == self._count and other == self._names


def is_unicode(text: str) -> bool:
    """Whether UTF-8 can hold it, which it cannot if it has a lone surrogate."""
    return text.isascii() or not re.search("[\ud800-\udfff]", text)


def encode(value: Any) -> bytes:
    """Encode JSON-like data with map keys in order. Raises `Malformed` for anything outside the subset."""
    try:
        return b"".join(packed_pieces(_sorted(value, MAX_DEPTH), msgpack.Packer()))
    except (OverflowError, UnicodeEncodeError) as error:
        raise Malformed("it holds an integer beyond 64 bits, or text that is not valid Unicode") from error


def packed_pieces(value: Any, packer: msgpack.Packer) -> Iterator[bytes]:
    """What `packer` makes of `value`, which may hold `EncodedNames`."""
    if isinstance(value, EncodedNames):
        yield value.encoded
        return
    try:
        yield packer.pack(value)
    except TypeError:  # msgpack has no way to take encoded bytes as they are, so go down to them.
        if isinstance(value, dict):
            yield packer.pack_map_header(len(value))
            items = list(chain.from_iterable(value.items()))
        elif isinstance(value, list | tuple):
            yield packer.pack_array_header(len(value))
            items = list(value)
        else:
            raise
        for item in items:
            yield from packed_pieces(item, packer)


def _sorted(value: Any, depth: int) -> Any:
    if value is None or isinstance(value, str | int | float | EncodedNames):
        return value
    if not depth:
        raise Malformed(f"it is nested more than {MAX_DEPTH} deep")
    if isinstance(value, list | tuple):
        is_checked = isinstance(value, CheckedNames)
        return value if is_checked or set(map(type, value)) <= {str} else [_sorted(item, depth - 1) for item in value]
    if not isinstance(value, dict):
        raise Malformed(f"it holds a value of type {type(value).__name__}")
    if not all(isinstance(key, str) for key in value):
        raise Malformed("it has a key that is not a string")
    return {key: _sorted(value[key], depth - 1) for key in sorted(value)}


def decode(data: bytes | memoryview, most: int = MAX_VALUES) -> dict[str, Any]:
    """Decode one map of at most `most` values. Raises `Malformed`."""
    try:
        # Skipping builds nothing, and shows that no array or map claims more items than it has.
        skipper = msgpack.Unpacker(max_buffer_size=max(1, len(data)))
        skipper.feed(data)
        skipper.skip()
        del skipper
        value = msgpack.unpackb(data, max_ext_len=0, max_bin_len=0, **(_limits(most) if len(data) > most else {}))
    except Malformed:
        raise
    except (ValueError, msgpack.UnpackException) as error:
        raise Malformed(f"it is not valid msgpack within the limits ({str(error) or type(error).__name__})") from error
    except MemoryError:
        raise Malformed("it holds more values than fit in memory") from None
    if not isinstance(value, dict):
        raise Malformed("it is not a map")
    _check_subset(value)
    return value


def _limits(left: int) -> dict[str, Any]:
    """Options that stop msgpack soon after this many values."""

    def count(container: list[Any] | dict[str, Any]) -> Any:
        nonlocal left
        left -= len(container) * (2 if type(container) is dict else 1)
        if left < 0:
            raise Malformed(f"it holds more than {MAX_VALUES:,} values")
        return container

    return {"list_hook": count, "object_hook": count, "max_array_len": MAX_VALUES, "max_map_len": MAX_VALUES // 2}


def _check_subset(body: dict[str, Any]) -> None:
    """Go down a level at a time, which is quick, and safe at any depth."""
    level: list[Any] = [body]
    for _ in range(MAX_DEPTH):
        if any(b"" in item for item in level if type(item) is dict):  # The one key of another type that gets here.
            raise Malformed("it has a key that is not a string")
        containers = (item.values() if type(item) is dict else item for item in level)
        items = chain.from_iterable(each for each in containers if not _SCALARS.issuperset(map(type, each)))
        level = [item for item in items if type(item) not in _SCALARS]
        if not level:
            return
        if not set(map(type, level)) <= {dict, list}:
            raise Malformed("it holds a binary or extension value")
    raise Malformed(f"it is nested more than {MAX_DEPTH} deep")


def member(source: Any, key: str, kind: type[T]) -> T:
    """`source[key]`, which must be there and of exactly this kind."""
    value = source.get(key) if isinstance(source, dict) else None
    if type(value) is not kind:
        raise Malformed(f'"{key}" is missing or is not of type {kind.__name__}')
    return value


def number(source: Any, key: str, most: int = MAX_NUMBER) -> int:
    """`source[key]`, which must be a whole number from 0 to `most`."""
    value = member(source, key, int)
    if not 0 <= value <= most:
        raise Malformed(f'"{key}" is {value:,}, outside 0 to {most:,}')
    return value


def strings(source: Any, key: str) -> tuple[str, ...]:
    """`source[key]`, which must be an array of strings."""
    values = tuple(member(source, key, list))
    if not set(map(type, values)) <= {str}:
        raise Malformed(f'"{key}" is not an array of strings')
    return values
