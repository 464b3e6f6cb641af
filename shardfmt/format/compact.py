"""The record of a compact shard: each field in the form that suits the values in that one shard."""

import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from shardfmt.errors import quote
from shardfmt.format import canonical
from shardfmt.format.canonical import Malformed, member, number
from shardfmt.format.field import Field
from shardfmt.format.layout import AXES, MAX_RECORD_SIZE, WORD, Layout, Member, Span
from shardfmt.kernel import twin

FEATURE = "compact_shards"
MAX_BITS = 56  # So that one load of a word has the whole code, wherever in a byte it starts.
MAX_DIGITS = 18
SPARE_PREFIX = struct.Struct("<QQ")  # The length and the checksum of the description's spare copy.

PLAIN, INTEGER, DECIMAL, INLINE, SHARED = "plain", "integer", "decimal", "inline", "shared"

# The keys of each form, apart from "form" and "null_bit".
_KEYS = {
    PLAIN: ("offset",),
    INTEGER: ("value",),
    DECIMAL: ("value", "digits", "nan"),
    INLINE: ("offset", "size", "length"),
    SHARED: ("value", "length", "salt"),
}
_INTEGER_DTYPES = ("bool", "int", "uint", "datetime64")
_WORDS = 2**64


class Code(NamedTuple):
    """Some bits of a head, which stand for the number `base + code * step`."""

    bit: int = 0
    bits: int = 0
    base: int = 0
    step: int = 1

    def code_in(self, head: int) -> int:
        """`head` is all its bytes as one little-endian integer."""
        return head >> self.bit & (1 << self.bits) - 1

    def number_in(self, head: int) -> int:
        bit, bits, base, step = self
        return (base + (head >> bit & (1 << bits) - 1) * step) % _WORDS


class Form(NamedTuple):
    """How one shard stores one field. `spec/format.md` has the meaning of each key."""

    kind: str
    null_bit: int | None = None
    offset: int = 0
    size: int = 0
    value: Code = Code()
    length: Code = Code()
    digits: int = 0
    nan: int | None = None
    salt: int = 0

    def dump(self) -> dict[str, Any]:
        return {"form": self.kind, "null_bit": self.null_bit} | {key: getattr(self, key) for key in _KEYS[self.kind]}

    def value_in(self, head: int, field: Field) -> Any:
        """A number that is stored as a code: a NumPy scalar, or an `int` for a label."""
        word = self.value.number_in(head)
        signed = word - _WORDS * (word >> 63)
        dtype = field.numpy_dtype
        if self.kind == DECIMAL:
            is_nan = self.nan is not None and self.value.code_in(head) == self.nan
            return dtype.type(math.nan if is_nan else signed / 10.0**self.digits)
        if field.dtype == "int64":
            return signed if field.meaning == "label" else np.int64(signed)
        return np.frombuffer(word.to_bytes(WORD, "little"), dtype, 1)[0]


@dataclass(frozen=True)
class CompactLayout:
    """The footer's `compact`: a form for each field of the schema, in order."""

    head_size: int
    forms: tuple[Form, ...]

    @property
    def record_size(self) -> int:
        return self.head_size + WORD

    def dump(self) -> dict[str, Any]:
        return {"head_size": self.head_size, "fields": [form.dump() for form in self.forms]}

    def spare_copy(self) -> bytes:
        """What the writer puts behind the header, so that a shard that lost its footer can be repaired."""
        body = canonical.encode(self.dump())
        return SPARE_PREFIX.pack(len(body), xxh3_64_intdigest(body)) + body

    @classmethod
    def load(cls, stored: dict[str, Any], layout: Layout) -> "CompactLayout":
        """Read the description, and check that it suits the schema and stays inside the head. Raises `Malformed`."""
        head_size = number(stored, "head_size", MAX_RECORD_SIZE - WORD)
        fields = member(stored, "fields", list)
        if not head_size or head_size + WORD == layout.record_size:
            raise Malformed(f"a compact head cannot have {head_size:,} bytes")
        if layout.head_size + WORD != layout.record_size:
            raise Malformed("a schema with large fields has no compact shards")
        if len(fields) != len(layout.spans):
            raise Malformed(f"it has {len(fields):,} forms for {len(layout.spans):,} fields")
        forms = [_load_form(field, span, head_size) for field, span in zip(fields, layout.spans, strict=True)]
        return cls(head_size, tuple(forms))


def plain_forms(layout: Layout) -> CompactLayout:
    """The schema's own record in the same terms. Of a large field, the head has only the checksum."""
    forms = [
        Form(PLAIN, span.null_bit, span.offset if span.checksum is None else span.checksum) for span in layout.spans
    ]
    return CompactLayout(layout.head_size, tuple(forms))


def narrow_kind(span: Span) -> str | None:
    """`INTEGER`, `DECIMAL` or `SHARED`, which stands for `INLINE` too: the form that the field's type allows."""
    if not isinstance(span, Member) or span.field.shape:
        return None
    dtype = span.field.dtype
    if span.placement == "heap":
        return SHARED
    if dtype.startswith(_INTEGER_DTYPES):
        return INTEGER
    return DECIMAL if dtype in ("float32", "float64") else None


def is_text_slot(span: Span) -> bool:
    """Whether the field is a heap value with no axes, which is all that `INLINE` and `SHARED` need."""
    return span.placement == "heap" and span.size == AXES * WORD


def for_kernel(compact: CompactLayout, spans: Sequence[Span]) -> NDArray[np.uint64]:
    """The forms as `kernel.gather_fields` takes them."""
    words = [compact.head_size]
    for form, span in zip(compact.forms, spans, strict=True):
        row = [0] * twin.FORM_WORDS
        value = form.value
        if form.kind in (PLAIN, INLINE):
            value = Code(8 * form.offset, 8 * min(span.size, WORD) if span.checksum is None else 64)
        if form.kind == PLAIN and isinstance(span, Member) and span.field.dtype.startswith("int") and value.bits:
            # Flipping the sign bit, and then subtracting it, extends the sign.
            row[twin.SIGN] = 1 << value.bits - 1
            value = value._replace(base=-row[twin.SIGN])
        row[twin.KIND] = {INLINE: twin.INLINE_TEXT, SHARED: twin.TABLE_TEXT}.get(form.kind, twin.PLAIN)
        row[twin.SIZE] = form.size if form.kind == INLINE else span.size
        if form.null_bit is not None:
            row[twin.NULL_BYTE] = form.null_bit // 8
            row[twin.NULL_MASK] = 1 << form.null_bit % 8
        row[twin.DIVISOR] = 10**form.digits if form.kind == DECIMAL else 0
        row[twin.NAN] = _WORDS - 1 if form.nan is None else form.nan
        row[twin.SALT] = form.salt
        for place, code in ((twin.VALUE_CODE, value), (twin.LENGTH_CODE, form.length)):
            row[place : place + 4] = code.bit, (1 << code.bits) - 1, code.step, code.base % _WORDS
        words += row
    return np.array(words, np.uint64)


def _load_form(stored: Any, span: Span, head_size: int) -> Form:
    kind = member(stored, "form", str)
    if not _suits(kind, span):
        raise Malformed(f"field {quote(span.name)} cannot have the form {quote(kind[:40])}")
    limits = {"offset": head_size, "size": head_size, "digits": MAX_DIGITS, "nan": 2**MAX_BITS - 1, "salt": _WORDS - 1}
    values: dict[str, Any] = {}
    for key in _KEYS[kind]:
        if key in ("value", "length"):
            values[key] = _load_code(member(stored, key, list), span, head_size)
        elif key != "nan" or stored.get(key) is not None:
            values[key] = number(stored, key, limits[key])
    form = Form(kind, **values)
    if form.offset + (span.size if kind == PLAIN else form.size) > head_size:
        raise Malformed(f"field {quote(span.name)} does not lie inside the head")
    if stored.get("null_bit") is None:
        return form
    if span.null_bit is None:
        raise Malformed(f"field {quote(span.name)} has a null bit, but is not nullable")
    return form._replace(null_bit=number(stored, "null_bit", 8 * head_size - 1))


def _suits(kind: str, span: Span) -> bool:
    if span.checksum is not None or kind not in _KEYS:
        return False
    if kind == PLAIN:
        return True
    if isinstance(span, Member):
        return narrow_kind(span) == (SHARED if kind == INLINE else kind)
    # A type that this release does not know can still be verified, and copied.
    if kind in (INLINE, SHARED):
        return is_text_slot(span)
    return span.placement == "record" and span.size in ((4, 8) if kind == DECIMAL else (1, 2, 4, 8))


def _load_code(stored: list[Any], span: Span, head_size: int) -> Code:
    if len(stored) != 4 or set(map(type, stored)) != {int}:
        raise Malformed(f"a code of field {quote(span.name)} is not four integers")
    code = Code(*stored)
    if min(code.bit, code.bits, code.step) < 0 or code.bits > MAX_BITS or code.bit + code.bits > 8 * head_size:
        raise Malformed(f"a code of field {quote(span.name)} does not lie inside the head")
    return code
