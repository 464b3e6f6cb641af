"""Where each field lies in a record.

A record is a head, the head's checksum, and then the large fields. The head holds the small fields, a slot for each
heap value, the large fields' checksums and the null bits, so everything else is checked through it.
"""

import dataclasses
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from shardfmt.errors import FieldError, SchemaError, UnsupportedError, listing, quote
from shardfmt.format.canonical import Malformed, member, number
from shardfmt.format.field import ELEMENT_SIZES, Field

LARGE = 16 * 1024  # A fixed field of more bytes has its own checksum, so that reading its neighbours skips it.
MAX_RECORD_SIZE = 2**30
MAX_FIELDS = 2**16
WORD = 8

# The words of a heap slot. The length of each axis that varies follows them.
OFFSET, LENGTH, CHECKSUM, RAW_LENGTH, AXES = range(5)


@dataclass(frozen=True)
class Span:
    """The bytes of one field in a record: enough to check the field without knowing its type."""

    name: str
    placement: str
    offset: int
    size: int
    checksum: int | None  # Where the head keeps a large field's own checksum.
    null_bit: int | None  # Counted from the start of the record.


@dataclass(frozen=True)
class Member(Span):
    """A field of a type that this release knows."""

    field: Field


@dataclass(frozen=True)
class Layout:
    """The fields of a data set, in order, and their places."""

    spans: tuple[Span, ...]
    head_size: int
    record_size: int
    stored: dict[str, Any] = dataclasses.field(compare=False, repr=False)  # As it is stored, unknown keys included.

    @classmethod
    def plan(cls, schema: Mapping[str, Field]) -> "Layout":
        """Lay out a new record: the head's contents by falling alignment, which needs no padding between them."""
        sizes = {name: _size(field) for name, field in schema.items()}
        large = [name for name, field in schema.items() if field.placement == "record" and sizes[name] > LARGE]
        offsets = {}
        checksums = {}
        end = 0
        for name in large:
            checksums[name] = end
            end = end + WORD
        for name in sorted(schema, key=lambda name: -_alignment(schema[name])):
            if name not in checksums:
                offsets[name] = end
                end = end + sizes[name]
        nullable = [name for name, field in schema.items() if field.nullable]
        null_bits = {name: end * 8 + bit for bit, name in enumerate(nullable)}
        head_size = max(WORD, round_up(end + math.ceil(len(nullable) / 8), WORD))
        end = head_size + WORD
        for name in large:
            offsets[name] = end
            end = round_up(end + sizes[name], WORD)
        if end > MAX_RECORD_SIZE:
            raise SchemaError(f"A record would take {end:,} bytes; the limit is 1 GiB. Give large fields a * axis.")
        if len(schema) > MAX_FIELDS:
            raise SchemaError(f"The schema has {len(schema):,} fields; the limit is {MAX_FIELDS:,}.")
        fields = [
            {**dataclasses.asdict(field), "shape": list(field.shape), "name": name, "placement": field.placement}
            | {"offset": offsets[name], "size": sizes[name]}
            | {"checksum": checksums.get(name), "null_bit": null_bits.get(name)}
            for name, field in schema.items()
        ]
        return cls.load({"fields": fields, "head_size": head_size, "record_size": end})

    @classmethod
    def load(cls, stored: dict[str, Any]) -> "Layout":
        """Read a stored schema, and check that it stays inside the record. Raises `Malformed`."""
        record_size = number(stored, "record_size", MAX_RECORD_SIZE)
        head_size = number(stored, "head_size", record_size - WORD)
        if not head_size or head_size % WORD or record_size % WORD:
            raise Malformed("the sizes of the record and its head are not positive multiples of 8")
        fields = member(stored, "fields", list)
        if len(fields) > MAX_FIELDS:
            raise Malformed(f"it has more than {MAX_FIELDS:,} fields")
        spans = tuple(_load_span(field, head_size, record_size) for field in fields)
        if len({span.name for span in spans}) < len(spans):
            raise Malformed("two fields have one name")
        if sum(span.size for span in spans) > record_size:
            raise Malformed("the fields are larger than the record")
        return cls(spans, head_size, record_size, stored)

    @cached_property
    def has_heap(self) -> bool:
        return any(span.placement == "heap" for span in self.spans)

    @cached_property
    def field_numbers(self) -> dict[str, int]:
        return {span.name: number for number, span in enumerate(self.spans)}

    def select(self, names: Iterable[str] | None, where: str) -> tuple[Member, ...]:
        """The named fields, or all of them. A type that this release does not know is refused only here."""
        by_name = {span.name: span for span in self.spans}
        members = []
        for name in by_name if names is None else dict.fromkeys(names):
            if name not in by_name:
                raise no_such_field(name, by_name, where)
            span = by_name[name]
            if not isinstance(span, Member):
                raise UnsupportedError(
                    f"{where}: field {quote(name)} has a type that this release of shardfmt does not know. "
                    "Upgrade shardfmt, or leave the field out with fields=[...]."
                )
            members.append(span)
        return tuple(members)

    def schema(self, where: str) -> dict[str, Field]:
        return {member.name: member.field for member in self.select(None, where)}


def no_such_field(name: object, known: Iterable[str], where: str) -> FieldError:
    return FieldError(f"{where}: there is no field {quote(name)}. The fields are {listing(known)}.")


def round_up(size: int, multiple: int) -> int:
    return size + -size % multiple


def _size(field: Field) -> int:
    if field.placement == "heap":
        return WORD * (AXES + field.shape.count(None))
    return ELEMENT_SIZES[field.dtype] * math.prod(n or 0 for n in field.shape)


def _alignment(field: Field) -> int:
    return WORD if field.placement == "heap" else ELEMENT_SIZES[field.dtype]


def _load_span(stored: Any, head_size: int, record_size: int) -> Span:
    name = member(stored, "name", str)
    placement = member(stored, "placement", str)
    offset = number(stored, "offset")
    size = number(stored, "size")
    checksum = None if stored.get("checksum") is None else number(stored, "checksum", head_size - WORD)
    null_bit = None if stored.get("null_bit") is None else number(stored, "null_bit", head_size * 8 - 1)
    if checksum is None:
        in_place = offset + size <= head_size
    else:
        in_place = head_size + WORD <= offset <= record_size - size and checksum % WORD == 0
    if placement == "heap":
        in_place &= checksum is None and size >= AXES * WORD and offset % WORD == size % WORD == 0
    if not in_place:
        raise Malformed(f"field {quote(name)} does not lie where a field may")
    place = (name, placement, offset, size, checksum, null_bit)
    dtype = member(stored, "dtype", str)
    shape = tuple(member(stored, "shape", list))
    meaning, codec = (None if stored.get(key) is None else member(stored, key, str) for key in ("meaning", "codec"))
    try:
        field = Field(dtype, shape, member(stored, "nullable", bool), meaning, codec)
    except SchemaError:
        return Span(*place)
    if placement != field.placement:
        return Span(*place)
    if size != _size(field) or offset % _alignment(field) or field.nullable != (null_bit is not None):
        raise Malformed(f"the size, alignment or null bit of field {quote(name)} does not suit its type, {field}")
    return Member(*place, field)
