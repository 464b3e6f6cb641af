"""Choosing each field's form in a compact shard, from the values that pass by on their way there.

`spec/format.md` has the rules under "What shardfmt's writer chooses". What is chosen depends on the values alone, not
on the pieces in which they come.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from shardfmt import kernel
from shardfmt.arrays import Numbers, bounds_of
from shardfmt.format.checksum import hashes
from shardfmt.format.compact import (
    DECIMAL,
    INLINE,
    INTEGER,
    MAX_BITS,
    MAX_DIGITS,
    PLAIN,
    SHARED,
    Code,
    Form,
    narrow_kind,
)
from shardfmt.format.layout import WORD, Member, Span
from shardfmt.write.piece import FixedValues, HeapValues, Present
from shardfmt.write.spool import Spool
from shardfmt.write.text_table import TextTable

# Below these, rounding errors add up to less than a half, so a decimal stays exact when it is given more digits.
_DECIMAL_LIMITS = {4: 2**22, 8: 2**50}
_SAMPLE = 32
_LONGEST_INLINE = 64
_FEW_TEXTS = 2**14

Codes = NDArray[np.uint64]


class Choice(NamedTuple):
    """A form whose places in the head are still to be chosen, and the bytes that it takes in the heap."""

    form: Form
    heap_size: int = 0


class Coded(NamedTuple):
    """The integers that some codes stand for; or, with `lookup`, where in that the codes are."""

    integers: NDArray[np.integer[Any]]
    lookup: Codes | None = None
    texts: NDArray[np.uint8] | None = None  # Those to be stored inline, end to end, if the integers are their lengths.


class Stored(NamedTuple):
    """What some records hold of one field. Where a value is missing, these may hold anything."""

    value: Coded | None = None
    length: Coded | None = None


class Narrowing:
    """This one leaves a field as the schema has it."""

    def __init__(self, span: Span) -> None:
        self.span = span
        self.has_missing = False
        self._heap_size = 0

    def observe(self, column: Any) -> Any:
        """Take note of the values. Returns them in the form in which they wait, which also has `present`."""
        if column.present is not None and not column.present.all():
            self.has_missing = True
        else:
            column = column._replace(present=None)
        if isinstance(column, HeapValues):
            self._heap_size += column.size
        return self._observe(column)

    def _observe(self, column: Any) -> Any:
        return column

    def restored(self, waiting: Any) -> Any:
        """The column that `observe` was given."""
        return waiting

    def choose(self, is_final: bool) -> Choice:
        """The form for the values so far. With `is_final`, no more may be observed."""
        return Choice(Form(PLAIN), self._heap_size)

    def stored(self, waiting: Any, form: Form) -> Stored:
        """Only for a form that is not plain."""
        raise NotImplementedError


class _Range:
    """The least and the greatest of some integers, and the greatest step that reaches them all."""

    def __init__(self) -> None:
        self.low = 0
        self.high = -1
        self._step = 0

    def add(self, values: NDArray[Any]) -> tuple[int, int]:
        """Returns the least and the greatest of these alone."""
        if not len(values):
            return 0, 0
        low = int(values.min())
        high = int(values.max())
        if self.low <= self.high:
            self._step = math.gcd(self._step, low - self.low)
            self.high = max(self.high, high)
            self.low = min(self.low, low)
        else:
            self.low = low
            self.high = high
        if self._step != 1 and low != high:
            self._lower_step(values, low, high)
        return low, high

    def _lower_step(self, values: NDArray[Any], low: int, high: int) -> None:
        self._step = math.gcd(self._step, *(value - low for value in values[:_SAMPLE].tolist()), high - low)
        if self._step > 1:
            above = _codes(values, Code(base=low))
            step = np.uint64(self._step)
            if (above // step * step != above).any():  # NumPy divides by one number much faster than it takes a gcd.
                self._step = math.gcd(self._step, int(np.gcd.reduce(above)))

    def scale(self, factor: int) -> None:
        if self.low <= self.high:
            self.low *= factor
            self.high *= factor
            self._step *= factor

    def code(self, spare: bool = False) -> Code:
        """With `spare`, the code that has all its bits set stands for none of the integers."""
        step = self._step or 1
        return Code(0, (max(0, self.high - self.low) // step + spare).bit_length(), self.low, step)


def _code_for(values: NDArray[Any]) -> Code:
    found = _Range()
    found.add(values)
    return found.code()


def _codes(values: NDArray[Any], code: Code) -> Codes:
    codes: Codes = values.astype(np.uint64)
    if code.base:
        codes -= np.uint64(code.base % 2**64)
    if code.step > 1:
        codes //= np.uint64(code.step)
    return codes


class _Integers(Narrowing):
    """Also booleans, labels and times."""

    def __init__(self, span: Member) -> None:
        super().__init__(span)
        self._dtype = span.field.numpy_dtype
        self._as_integers = np.dtype({"b": "u1", "M": "<i8"}.get(self._dtype.kind, self._dtype))
        self._range = _Range()

    def _observe(self, column: FixedValues) -> FixedValues:
        column = column._replace(values=column.values.view(self._as_integers))
        low, high = self._range.add(column.values if column.present is None else column.values[column.present])
        narrow = np.min_scalar_type(high if low >= 0 else min(low, -high - 1))
        return column._replace(values=column.values.astype(narrow)) if narrow.itemsize < self.span.size else column

    def restored(self, waiting: FixedValues) -> FixedValues:
        return waiting._replace(values=waiting.values.astype(self._as_integers, copy=False).view(self._dtype))

    def choose(self, is_final: bool) -> Choice:
        code = self._range.code()
        is_narrower = code.bits <= MAX_BITS and code.bits < 8 * self.span.size
        return Choice(Form(INTEGER, value=code) if is_narrower else Form(PLAIN))

    def stored(self, waiting: FixedValues, form: Form) -> Stored:
        return Stored(value=Coded(waiting.values))


class _WaitingDecimals(NamedTuple):
    wholes: NDArray[np.signedinteger[Any]]  # The values times ten to the power of `digits`, or 0 for a NaN.
    digits: int
    is_nan: NDArray[np.bool_] | None
    present: Present


class _Decimals(Narrowing):
    """Floats that are a whole number divided by a power of ten, as most that people write down are."""

    def __init__(self, span: Member) -> None:
        super().__init__(span)
        self._dtype = span.field.numpy_dtype
        self._bits = np.dtype(f"<u{span.size}")
        self._nan = np.array(np.nan, self._dtype).view(self._bits)
        self._limit = _DECIMAL_LIMITS[span.size]
        self._digits = 0
        self._range = _Range()
        self._has_nan = False
        self._is_possible = True

    def _observe(self, column: FixedValues) -> FixedValues | _WaitingDecimals:
        if not self._is_possible:
            return column
        values, present = column
        is_nan = values.view(self._bits) == self._nan
        has_nan = bool(is_nan.any())
        if has_nan:
            self._has_nan = True
            values = np.where(is_nan, self._dtype.type(0), values)
        if not self._digits:  # A few values usually show how many are needed, or that none will do.
            self._wholes(values[:_SAMPLE])
        wholes = self._wholes(values)
        if wholes is None:
            return column
        if has_nan:
            present = ~is_nan if present is None else present & ~is_nan
        self._range.add(wholes if present is None else wholes[present])
        return _WaitingDecimals(wholes, self._digits, is_nan if has_nan else None, column.present)

    def _wholes(self, values: NDArray[Any]) -> NDArray[np.signedinteger[Any]] | None:
        """Takes more digits until every value comes back from its whole number, or gives up."""
        while self._is_possible:
            with np.errstate(all="ignore"):
                scaled = np.multiply(values, 10.0**self._digits, dtype=np.float64)
                np.rint(scaled, out=scaled)
            reach = max(-scaled.min(), scaled.max())
            if not reach < self._limit:
                break
            wholes: NDArray[Any] = scaled.astype(np.int32 if reach < 2**31 else np.int64)
            if (self._floats(wholes, self._digits).view(self._bits) == values.view(self._bits)).all():
                return wholes
            self._digits += 1
            self._range.scale(10)
            self._is_possible = self._digits <= MAX_DIGITS and max(-self._range.low, self._range.high) < self._limit
        self._is_possible = False
        return None

    def _floats(self, wholes: NDArray[Any], digits: int) -> NDArray[Any]:
        floats = wholes.astype(np.float64)
        floats /= 10.0**digits
        return floats.astype(self._dtype, copy=False)

    def restored(self, waiting: FixedValues | _WaitingDecimals) -> FixedValues:
        if isinstance(waiting, FixedValues):
            return waiting
        values = self._floats(waiting.wholes, waiting.digits)
        if waiting.is_nan is not None:
            values.view(self._bits)[waiting.is_nan] = self._nan
        return FixedValues(values, waiting.present)

    def choose(self, is_final: bool) -> Choice:
        if not self._is_possible:
            return Choice(Form(PLAIN))
        code = self._range.code(spare=self._has_nan)
        return Choice(Form(DECIMAL, value=code, digits=self._digits, nan=2**code.bits - 1 if self._has_nan else None))

    def stored(self, waiting: _WaitingDecimals, form: Form) -> Stored:
        wholes = waiting.wholes
        if waiting.digits < form.digits:
            wholes = wholes.astype(np.int64) * 10 ** (form.digits - waiting.digits)
        if waiting.is_nan is not None and form.nan is not None:
            wholes = np.where(waiting.is_nan, np.int64(form.value.base + form.nan * form.value.step), wholes)
        return Stored(value=Coded(wholes))


class _WaitingTexts(NamedTuple):
    numbers: NDArray[np.integer[Any]] | None  # In the table of texts, or -1.
    ticket: int  # In the spool, if the texts have no numbers yet.
    raw_lengths: NDArray[np.int64] | None  # Only if a value is compressed.
    present: Present


class Texts(Narrowing):
    """Single values of `str`, `bytes` and `json`.

    They are numbered as they come while few are distinct. Then they wait in the spool, so that only one field's large
    table is being built at a time, and only until it is clear that the texts are better stored inline.
    """

    def __init__(self, span: Member, spool: Spool) -> None:
        super().__init__(span)
        self._spool = spool
        self._table = TextTable()
        self._lengths = _Range()
        self._unnumbered: list[int] = []  # Tickets.
        self._late_numbers: dict[int, NDArray[np.integer[Any]]] = {}  # By ticket.
        self._may_be_compressed = span.field.codec is not None
        self._is_compressed = False
        self._records = 0
        self._codes_by_number: tuple[Codes, Codes] | None = None  # Of each text's offset and length.

    def _observe(self, column: HeapValues) -> _WaitingTexts:
        self._records += len(column.details)
        is_compressed = self._may_be_compressed and bool((column.details[:, 0] != np.diff(column.offsets)).any())
        self._is_compressed |= is_compressed
        raw_lengths = column.details if is_compressed else None
        if len(self._table) < _FEW_TEXTS and len(self._table.data) < _FEW_TEXTS * _LONGEST_INLINE:
            numbers = self._numbered(column.data, column.offsets, column.present)
            return _WaitingTexts(numbers, 0, raw_lengths, column.present)
        lengths = np.diff(column.offsets)
        self._lengths.add(lengths if column.present is None else lengths[column.present])
        data = np.frombuffer(column.data, np.uint8)[column.offsets[0] : column.offsets[-1]]
        ticket = self._spool.put((data, lengths.astype(np.min_scalar_type(self._lengths.high)), column.present))
        self._unnumbered.append(ticket)
        return _WaitingTexts(None, ticket, raw_lengths, column.present)

    def _numbered(self, data: Any, offsets: Numbers, present: Present) -> NDArray[np.integer[Any]]:
        numbers = self._table.add(data, offsets, present)
        return numbers.astype(np.min_scalar_type(-1 - len(self._table)))

    def _from_spool(self, ticket: int) -> tuple[NDArray[np.uint8], Numbers, Present]:
        data, lengths, present = self._spool.get(ticket)
        return data, bounds_of(lengths.astype(np.int64)), present

    def restored(self, waiting: _WaitingTexts) -> HeapValues:
        if waiting.numbers is not None:
            data, offsets = self._table.take(waiting.numbers)
        else:
            data, offsets, _ = self._from_spool(waiting.ticket)
        details = np.diff(offsets)[:, None] if waiting.raw_lengths is None else waiting.raw_lengths
        return HeapValues(data, offsets, details, waiting.present)

    def _places(self) -> Numbers:
        """Where each text would start in a table, in which its checksum follows it."""
        return self._table.offsets[:-1] + WORD * np.arange(len(self._table))

    @property
    def _table_size(self) -> int:
        return len(self._table.data) + WORD * len(self._table)

    def _is_better_inline(self, offset_bits: int) -> bool:
        longest = max(0, self._lengths.high)
        return longest <= _LONGEST_INLINE and (8 * longest - offset_bits) * self._records <= 8 * self._table_size

    def choose(self, is_final: bool) -> Choice:
        if self._is_compressed:
            return super().choose(is_final)
        self._lengths.add(np.diff(self._table.offsets))
        length = self._lengths.code()
        early_count = len(self._table)
        # The table only grows, and its offsets need at least the bits that its count does.
        while self._unnumbered and not self._is_better_inline((len(self._table) - 1).bit_length()):
            ticket = self._unnumbered.pop(0)
            self._late_numbers[ticket] = self._numbered(*self._from_spool(ticket))
        value = _code_for(self._places())
        is_inline = bool(self._unnumbered) or self._is_better_inline(value.bits)
        if is_final:
            self._table.close(early_count if is_inline else len(self._table))
        if is_inline:
            return Choice(Form(INLINE, size=max(0, self._lengths.high), length=length))
        salt = xxh3_64_intdigest(self._table.data.data)
        return Choice(Form(SHARED, value=value, length=length, salt=salt), self._table_size)

    def table(self, form: Form) -> NDArray[np.uint8]:
        """The table of texts, which is to lie at the base of the form's `value`."""
        table = self._table
        count = len(table)
        places = self._places()
        lengths = np.diff(table.offsets)
        out = np.empty(len(table.data) + WORD * count, np.uint8)
        checksums = hashes(table.data, table.offsets[:-1], lengths) + places.view(np.uint64)
        checksums += np.uint64((form.salt + form.value.base) % 2**64)
        zeros = np.zeros(count, np.int64)
        for source, starts, sizes, targets in (
            (table.data, table.offsets[:-1], lengths, places),
            (checksums.astype("<u8").view(np.uint8), WORD * np.arange(count), zeros + WORD, places + lengths),
        ):
            slots = np.stack([starts, sizes, zeros], axis=1)
            kernel.gather_values([source.data], zeros, False, ((slots, np.append(targets, 0), out),))
        return out

    def stored(self, waiting: _WaitingTexts, form: Form) -> Stored:
        if form.kind == INLINE:
            if waiting.numbers is None:
                data, lengths, _ = self._spool.get(waiting.ticket)
            else:
                data, offsets = self._table.take(waiting.numbers)
                lengths = np.diff(offsets)
            return Stored(length=Coded(lengths, texts=data))
        numbers = waiting.numbers if waiting.numbers is not None else self._late_numbers[waiting.ticket]
        if self._codes_by_number is None:
            origin = form.value._replace(base=0)
            self._codes_by_number = _codes(self._places(), origin), _codes(np.diff(self._table.offsets), form.length)
        values, lengths = self._codes_by_number
        return Stored(value=Coded(numbers, values), length=Coded(numbers, lengths))


def can_narrow(span: Span) -> bool:
    """Media files are stored as they are."""
    return narrow_kind(span) is not None and not (isinstance(span, Member) and span.field.is_file)


def narrowing_for(span: Span, spool: Spool) -> Narrowing:
    if not isinstance(span, Member) or not can_narrow(span):
        return Narrowing(span)
    kind = narrow_kind(span)
    return _Integers(span) if kind == INTEGER else _Decimals(span) if kind == DECIMAL else Texts(span, spool)


def placed(choices: list[Choice], narrowings: list[Narrowing], start: int) -> tuple[list[Form], int]:
    """The forms with their places, if the tables of texts begin at `start`, and the bits that the head needs."""
    offset = 0
    forms = []
    for (form, heap_size), narrowing in zip(choices, narrowings, strict=True):
        if form.kind in (PLAIN, INLINE):
            forms.append(form._replace(offset=offset))
            offset += narrowing.span.size if form.kind == PLAIN else form.size
        elif form.kind == SHARED:
            forms.append(form._replace(value=form.value._replace(base=start)))
            start += heap_size
        else:
            forms.append(form)
    bit = 8 * offset
    for place, (form, narrowing) in enumerate(zip(forms, narrowings, strict=True)):
        value = form.value._replace(bit=bit)
        length = form.length._replace(bit=bit + value.bits)
        bit += value.bits + length.bits
        forms[place] = form._replace(value=value, length=length, null_bit=bit if narrowing.has_missing else None)
        bit += narrowing.has_missing
    return forms, bit
