"""The kernel's functions in plain NumPy. They are used where the C is not compiled, and they are its specification.

Arrays are C-contiguous, and the caller makes those that a function fills. `sources` are numbered buffers of bytes, and
`homes` has for each row the number of the buffer that it lies in. A range outside its buffer raises `ValueError`.
"""

import ctypes
import math
import mmap
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_digest, xxh3_64_intdigest

Bytes = NDArray[np.uint8]
Words = NDArray[np.int64] | NDArray[np.uint64]
Mismatch = tuple[int, int, int, int]  # The column and the row, the checksum found, and the one expected.

OFFSET, LENGTH, CHECKSUM, RAW_LENGTH, AXES = range(5)  # The words of a slot.

# The words of a form, which says how one shard stores one field. A code is four words: its bit, mask, step and base.
FORM_WORDS = 16
KIND, SIZE, NULL_BYTE, NULL_MASK, SIGN, DIVISOR, NAN, SALT, VALUE_CODE = range(9)
LENGTH_CODE = VALUE_CODE + 4
PLAIN, INLINE_TEXT, TABLE_TEXT = range(3)  # Its kinds.

# How `gather_fields` gives a field.
AS_IS = 0  # The low bytes of a single element. An integer can be widened this way.
AS_NARROWER = 1  # An integer as a narrower, signed one.
AS_FLOAT = 2  # An integer as a float32 or float64.
AS_OTHER_FLOAT = 3  # A float32 as a float64, or the reverse.
AS_BYTES = 4  # The bytes of a plain form.
AS_SLOT = 5  # The four words of a slot. Its offset is 0 if the value lies where it may not.
IS_PRESENT = 6
CHECKSUM_FOLLOWS = 7  # Whether the value is in a table of texts. Its slot then has the tie in place of the checksum.

CELL_SLACK = 16  # The bytes that `split_cells` needs behind each column.

_TILE = 2**18  # Bytes copied at a time, so that they are still in the CPU's cache when they are cut into fields.
_ADVICE_SIZE = 2**17  # Linux cuts one piece of advice down to the device's read-ahead, which is at least this.
_MOST_ADVISED = 2**26  # Of one range. Its size may come from a slot that has not been checked yet.


class CodeColumn(NamedTuple):
    """A row's code is `lookup[integer]`, or else `(integer - base) // step`. A row that is not `present` gets 0."""

    integers: NDArray[np.integer[Any]]
    is_signed: bool
    lookup: Words | None
    present: NDArray[np.bool_] | None
    bit: int
    bits: int  # At most 56. A longer code loses its high bits.
    base: int
    step: int
    texts: Any = None  # If they are given, they lie end to end, and the integers are their lengths.
    offset: int = 0  # Of each text in its row.
    size: int = 0  # The most bytes that a text may have.


def locate(numbers: Words, bounds: Words, tables: Words, salts: Words, sizes: Words, out: Words) -> None:
    """Fill the three rows of `out` with each record's shard, its offset there, and its salt plus its position.

    `bounds` has the number of each shard's first record, and then the total. `tables` has each first record's offset,
    and `sizes` the size of each shard's records.
    """
    _need((numbers.view(np.uint64) < int(bounds[-1])).all())
    out[0] = homes = bounds[1:].searchsorted(numbers, "right")
    positions = numbers - bounds[homes]
    out[1] = tables[homes] + positions * sizes[homes]
    out[2] = salts.view(np.int64)[homes] + positions


def gather_heads(
    sources: list[Any],
    homes: Words,
    offsets: Words,
    ties: Words | None,
    size: int,
    parts: tuple[tuple[int, int, Bytes], ...],
) -> Mismatch | None:
    """For each of `parts`, an offset, a length and an array, copy that range of every head into the array.

    A head has `size` bytes, and a checksum follows it. Given `ties`, that must equal the head's hash plus its tie.
    Returns the first mismatch.
    """
    count = len(homes)
    span = size + 8
    first = None
    step = max(1, _TILE // span)
    homes = homes.view(np.int64)
    offsets = offsets.view(np.int64)
    _need(not count or (0 <= homes.min() <= homes.max() < len(sources) and 0 <= offsets.min() <= offsets.max() < 2**62))
    for start in range(0, count, step):
        rows = slice(start, start + step)
        places = zip(homes[rows].tolist(), offsets[rows].tolist(), strict=True)
        joined = b"".join([sources[home][at : at + span] for home, at in places])
        _need(len(joined) == span * len(homes[rows]))
        heads = np.frombuffer(joined, np.uint8).reshape(-1, span)
        for offset, length, out in parts:
            out.reshape(count, length)[rows] = heads[:, offset : offset + length]
        if ties is not None and first is None:
            found = _hashes([joined[at : at + size] for at in range(0, len(joined), span)]) + ties[rows].view(np.uint64)
            first = _mismatch(0, start, found, heads[:, size:].copy().view("<u8")[:, 0])
    return first


def gather_fields(
    sources: list[Any],
    homes: Words,
    offsets: Words,
    ties: Words | None,
    forms: list[Any],
    shards: Words,
    places: Words,
    tables: Words,
    outputs: tuple[tuple[Words, int, Bytes], ...],
) -> tuple[Mismatch | None, bool]:
    """`gather_heads` for records whose layouts differ. Also returns whether a conversion changed a value.

    Row `i` is a record of shard `shards[i]`, and lies at `places[i]` in its file. For each shard, `forms` has the size
    of its heads and then the form of each field, and `tables` has the end of its heap. An output is a matrix: a cell
    for each column, the size of an element, and the array. A cell is the number of a field, how to give it, and the
    bytes that stand for a missing number.
    """
    count = len(homes)
    if not count:
        return None, False
    _need((shards.view(np.uint64) < len(forms)).all())
    used, shard_of_row = np.unique(shards, return_inverse=True)
    described = np.stack([forms[shard] for shard in used.tolist()]).view(np.uint64)
    _need((described[:, 0] <= 2**30).all())
    head_sizes = described[shard_of_row, 0].view(np.int64)
    records = _views(sources, homes, offsets, head_sizes + 8)
    width = int(head_sizes.max()) + 8
    copies = [bytes(record).ljust(width) for record in records]
    heads = _Heads(np.frombuffer(b"".join(copies), np.uint8), np.arange(count) * width, head_sizes.view(np.uint64))
    first = None
    if ties is not None:
        found = _hashes([copy[:size] for copy, size in zip(copies, head_sizes.tolist(), strict=True)])
        first = _mismatch(0, 0, found + ties.view(np.uint64), heads.words(heads.sizes))
    by_field = described[:, 1:].reshape(len(used), -1, FORM_WORDS)
    is_changed = False
    for cells, size, out in outputs:
        for column, (field, how, filler) in enumerate(cells.view(np.uint64).reshape(-1, 3).tolist()):
            _need(field < by_field.shape[1] and how <= CHECKSUM_FOLLOWS)
            form = by_field[shard_of_row if len(used) > 1 else [0], field].T
            is_missing = heads.bytes(form[NULL_BYTE], 1)[:, 0] & form[NULL_MASK] != 0
            values: NDArray[Any]
            if how < AS_BYTES:
                values, changes = _converted(np.where(is_missing, np.uint64(0), heads.elements(form)), how, size)
                values[is_missing] = filler
                is_changed |= changes
            elif how == AS_BYTES:
                values = heads.bytes(form[VALUE_CODE] // np.uint64(8), size)
            elif how == AS_SLOT:
                values = heads.slots(form, places.view(np.uint64), tables.view(np.uint64)[shards])
                values[is_missing] = 0
            else:
                values = ~is_missing & ((how == IS_PRESENT) | (form[KIND] == TABLE_TEXT))
            as_bytes = values.view(np.uint8).reshape(count, values.nbytes // count)
            out.reshape(count, cells.size // 3, size)[:, column] = as_bytes[:, :size]
    return first, is_changed


class _Heads(NamedTuple):
    """Copies of heads, each with its checksum. A `form` here has a column for each head, or one for them all."""

    data: Bytes
    starts: NDArray[np.int64]
    sizes: NDArray[np.uint64]

    def bytes(self, offsets: NDArray[np.uint64], size: int, beyond: int = 0) -> Bytes:
        _need((offsets <= self.sizes).all() and (offsets + np.uint64(size) <= self.sizes + np.uint64(beyond)).all())
        return np.lib.stride_tricks.sliding_window_view(self.data, size)[self.starts + offsets.view(np.int64)]

    def words(self, offsets: NDArray[np.uint64]) -> NDArray[np.uint64]:
        return self.bytes(offsets, 8, beyond=8).view("<u8")[:, 0]

    def codes(self, code: NDArray[np.uint64]) -> NDArray[np.uint64]:
        codes: NDArray[np.uint64] = self.words(code[0] // np.uint64(8)) >> code[0] % np.uint64(8) & code[1]
        return codes

    def numbers(self, code: NDArray[np.uint64], sign: Any = 0) -> NDArray[np.uint64]:
        numbers: NDArray[np.uint64] = (self.codes(code) ^ sign) * code[2] + code[3]
        return numbers

    def elements(self, form: NDArray[np.uint64]) -> NDArray[np.uint64]:
        """The bytes of single elements. An integer fills its word."""
        numbers = self.numbers(form[VALUE_CODE:], form[SIGN])
        if not form[DIVISOR].any():
            return numbers
        values = numbers.view(np.int64) / np.where(form[DIVISOR] != 0, form[DIVISOR].view(np.int64), 1)
        values[self.codes(form[VALUE_CODE:]) == form[NAN]] = np.nan
        floats = np.where(form[SIZE] == 4, values.astype(np.float32).view(np.uint32), values.view(np.uint64))
        return np.where(form[DIVISOR] != 0, floats, numbers)

    def slots(self, form: NDArray[np.uint64], places: Words, tables: Words) -> NDArray[np.uint64]:
        slots = np.zeros((len(self.starts), AXES), np.uint64)
        form = np.broadcast_to(form, (FORM_WORDS, len(slots)))
        lengths = slots[:, LENGTH] = slots[:, RAW_LENGTH] = self.numbers(form[LENGTH_CODE:])
        at = form[VALUE_CODE] // np.uint64(8)

        offsets = self.numbers(form[VALUE_CODE:])
        room = tables - offsets
        rows = (form[KIND] > INLINE_TEXT) & (offsets <= tables) & (room >= 8) & (lengths <= room - np.uint64(8))
        slots[rows, OFFSET] = offsets[rows]
        slots[rows, CHECKSUM] = (form[SALT] + offsets)[rows]

        rows = form[KIND] == INLINE_TEXT
        _need((form[SIZE] <= self.sizes - at)[rows].all())
        rows &= lengths <= form[SIZE]
        slots[rows, OFFSET] = (places + at)[rows]
        starts = (self.starts + at.view(np.int64))[rows]
        slots[rows, CHECKSUM] = _hashes(_views_of(self.data, starts, lengths[rows]))

        rows = form[KIND] == PLAIN
        if rows.any():
            plain = _Heads(self.data, self.starts[rows], self.sizes[rows]).bytes(at[rows], 8 * AXES).view("<u8")
            plain[(plain[:, OFFSET] > tables[rows]) | (plain[:, LENGTH] > tables[rows] - plain[:, OFFSET]), OFFSET] = 0
            slots[rows] = plain
        return slots


def _converted(words: NDArray[np.uint64], how: int, size: int) -> tuple[NDArray[np.uint64], bool]:
    """Elements in their new type, and whether any has changed. Rounding a float to a narrower one is no change."""
    _need(size in ((4, 8) if how >= AS_FLOAT else (1, 2, 4, 8)))
    integers = words.view(np.int64)
    if how == AS_IS:
        return words, False
    if how == AS_NARROWER:
        return words, bool((integers.astype(f"i{size}") != integers).any())
    with np.errstate(all="ignore"):
        if how == AS_FLOAT:
            floats = integers.astype(f"f{size}")
            changes = (floats >= 2.0**63) | (floats.astype(np.int64) != integers)
        else:
            before = words.view(np.float64) if size == 4 else words.astype(np.uint32).view(np.float32)
            floats = before.astype(f"f{size}")
            changes = np.isinf(floats) & ~np.isinf(before)
    return floats.view(f"u{size}").astype(np.uint64), bool(changes.any())


def number_texts(
    data: Any,
    offsets: Words,
    present: NDArray[np.bool_] | None,
    buckets: Words,
    known: Bytes,
    known_offsets: Words,
    count: int,
    may_add: bool,
    out: Words,
) -> int:
    """Fill `out` with the number of each text among the `count` known ones, and return how many are known then.

    A missing text gets -1, and so does a new one unless `may_add`. `buckets` is a hash table with linear probing, whose
    size is a power of two. A bucket is 0, or has the high half of a text's hash, and then its number plus one. The
    highest bits of the hash say where the search for it begins.
    """
    table = buckets.view(np.uint64).data
    ends = known_offsets.view(np.uint64).data
    texts = known.data
    mask = len(table) - 1
    numbers = [-1] * len(out)
    for row, text in enumerate(_between(data, offsets)):
        if present is not None and not present[row]:
            continue
        hashed = xxh3_64_intdigest(text)
        home = (hashed >> 32) * len(table) >> 32
        for place in range(home, home + len(table)):
            bucket = table[place & mask]
            if not bucket:
                if may_add:
                    start = ends[count]
                    _need(count + 1 < len(ends) and start + len(text) <= len(texts))
                    texts[start : start + len(text)] = text
                    numbers[row] = count
                    count += 1
                    ends[count] = start + len(text)
                    table[place & mask] = hashed >> 32 << 32 | count
                break
            if bucket >> 32 == hashed >> 32:
                number = bucket % 2**32 - 1
                _need(0 <= number < count and ends[number] <= ends[number + 1] <= len(texts))
                if texts[ends[number] : ends[number + 1]] == text:
                    numbers[row] = number
                    break
        else:
            _need(False)
    out[:] = numbers
    return count


def natural_keys(data: Any, offsets: Words, out: Bytes, ends: Words, prefixes: NDArray[np.uint64]) -> bool:
    """Lay in `out` keys whose bytes sort as the texts do in natural order, which ignores case and puts 2 before 10.

    A key is its text in lower case. Each number there loses its leading zeros, and follows a byte that is its length
    plus one. `ends` gets the keys' offsets, and `prefixes` the first 8 bytes of each as a big-endian number. `out` has
    twice the bytes of the texts, and 8 more. Returns whether all is printable ASCII, with no number over 30 digits.
    """
    texts = list(map(bytes, _between(data, offsets)))
    if any(re.search(rb"[^ -\x7f]|[1-9][0-9]{30}", text) for text in texts):
        return False
    keys = [re.sub(rb"(?=[0-9])0*([0-9]*)", lambda n: bytes([len(n[1]) + 1]) + n[1], text.lower()) for text in texts]
    ends[:] = np.cumsum([0, *map(len, keys)])
    _need(all(end + 2 * len(text) + 8 <= len(out) for end, text in zip(ends.tolist(), texts, strict=False)))
    out.data[: ends[-1]] = b"".join(keys)
    prefixes[:] = np.frombuffer(b"".join(key[:8].ljust(8, b"\0") for key in keys), ">u8")
    return True


def split_cells(
    text: Any,
    delimiter: int,
    has_quotes: bool,
    odd_edges: NDArray[np.bool_],
    width: int,
    out: Bytes,
    places: Words,
    offsets: NDArray[np.int32],
) -> int | None:
    """Lay the cells of whole lines in `out`, column by column. Each gets its place there, and `offsets` from that.

    With `has_quotes`, a cell that begins and ends with a quote loses those two, and the result is how many did. It is
    `None` unless there are just enough cells for `offsets`, every line's last is followed by a newline, and no other
    cell begins or ends with a byte in `odd_edges`. A column has room for its cells as they lie in `text`, and
    `CELL_SLACK` more. What is left of that room may hold anything.
    """
    codes = np.frombuffer(text, np.uint8)
    bounds = offsets.reshape(width, -1)
    rows = bounds.shape[1] - 1
    starts = np.concatenate([[0], np.flatnonzero((codes == delimiter) | (codes == ord("\n"))) + 1])
    if (
        len(starts) != rows * width + 1
        or starts[-1] != len(codes)
        or (codes[starts[width::width] - 1] != ord("\n")).any()
    ):
        return None
    lengths = (np.diff(starts) - 1).reshape(rows, width).T
    starts = starts[:-1].reshape(rows, width).T
    firsts = codes[starts]
    lasts = codes[starts + lengths - 1]
    is_quoted = has_quotes & (lengths > 1) & (firsts == ord('"')) & (lasts == ord('"'))
    if ((odd_edges[firsts] | odd_edges[lasts]) & (lengths > 0) & ~is_quoted).any():
        return None
    rooms = lengths.sum(axis=1) + rows + CELL_SLACK
    starts = starts + is_quoted
    lengths = lengths - 2 * is_quoted
    places[:] = rooms.cumsum() - rooms
    bounds[:, 0] = 0
    bounds[:, 1:] = lengths.cumsum(axis=1)
    for place, ends, its_starts, its_lengths in zip(places.tolist(), bounds, starts, lengths, strict=True):
        shifts = (its_starts - ends[:-1]).repeat(its_lengths)
        out[place : place + ends[-1]] = codes[np.arange(ends[-1]) + shifts]
    return int(is_quoted.sum())


def count_byte(text: Any, byte: int) -> int:
    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == byte))


def parse_integers(text: Any, offsets: NDArray[np.int32], out: NDArray[np.int64]) -> bool:
    """Fill `out` with the integers between the offsets, and return whether every cell is a plain one.

    That is 0, or up to 18 digits that begin with another digit, perhaps after a minus. If not, `out` may hold anything.
    """
    codes = np.frombuffer(text, np.uint8)
    starts = offsets[:-1].astype(np.int64)
    ends = offsets[1:]
    _need(((starts >= 0) & (starts <= ends) & (ends <= len(codes))).all())
    if (starts == ends).any():
        return False
    is_negative = codes.take(starts) == ord("-")
    starts += is_negative
    lengths = ends - starts
    if ((lengths == 0) | (lengths > 18)).any():
        return False
    if ((codes.take(starts) == ord("0")) & (lengths + is_negative > 1)).any():
        return False
    out[:] = 0
    for place in range(int(lengths.max(initial=0))):  # From the last digit.
        digits = (codes.take(ends - 1 - place, mode="clip") ^ np.uint8(ord("0"))) * (lengths > place)
        if (digits > 9).any():
            return False
        out += digits.astype(np.int64) * 10**place
    np.negative(out, out=out, where=is_negative)
    return True


def measure(slots: Words, homes: Words, start: int, ends: Words, unit: int, offsets: Words) -> tuple[int | None, bool]:
    """Fill `offsets` with where each slot's value begins when all are laid end to end, and then the total.

    Returns the first row whose value does not lie between `start` and its home's entry of `ends`, or `None`; and
    whether all values are plain. A plain value is not compressed and, unless `unit` is 0, has `unit` bytes times the
    product of its axes.
    """
    words = slots.view(np.uint64)
    starts = words[:, OFFSET]
    lengths = words[:, LENGTH]
    limits = ends.view(np.uint64)[homes]
    is_outside = (starts < start) | (starts > limits) | (lengths > limits - starts)
    if is_outside.any():
        return int(is_outside.argmax()), False
    _need(sum(lengths.tolist()) < 2**63)
    offsets[0] = 0
    offsets[1:] = lengths.cumsum()
    plain = bool((lengths == words[:, RAW_LENGTH]).all())
    if unit:  # Python's integers, because a product of damaged axes can pass 64 bits.
        for length, axes in zip(lengths.tolist(), words[:, AXES:].tolist(), strict=True):
            plain &= length == unit * math.prod(axes) and unit * math.prod(filter(None, axes)) < 2**48
    return None, plain


def gather_values(
    sources: list[Any], homes: Words, verify: bool, columns: tuple[tuple[Any, ...], ...]
) -> Mismatch | None:
    """For each of `columns`, which is slots, offsets and an array, copy each slot's value to its offset in the array.

    Only the first three words of a slot are used. With `verify`, each value must end by the next offset, so that none
    is overwritten before it is checked. It then returns the first mismatch, by column and then by row.

    A column may also have a flag for each value whose checksum follows it in its source. That must equal the value's
    hash plus the third word of its slot.
    """
    first = None
    for column, (slots, offsets, out, *flags) in enumerate(columns):
        starts = offsets.view(np.uint64)
        _need(not verify or bool(np.all(starts[:-1] + slots[:, LENGTH].view(np.uint64) <= starts[1:])))
        lengths = slots[:, LENGTH]
        digests = []
        values = _views(sources, homes, slots[:, OFFSET], lengths)
        for place, value in zip(_views_of(out, offsets[:-1], lengths), values, strict=True):
            place[:] = value
            if verify:  # At once, while the copy is still in the CPU's cache.
                digests.append(xxh3_64_intdigest(place))
        expected = slots[:, CHECKSUM].astype(np.uint64)
        if verify and flags and flags[0] is not None:
            rows = flags[0]
            ends = slots[rows, OFFSET] + slots[rows, LENGTH]
            following = b"".join(map(bytes, _views(sources, homes[rows], ends, np.full(len(ends), 8))))
            expected[rows] = np.frombuffer(following, "<u8") - expected[rows]
        if verify and first is None:
            first = _mismatch(column, 0, np.array(digests, np.uint64), expected)
    return first


def split(data: Bytes, offsets: Words, as_text: bool) -> list[Any]:
    """The values between neighbouring `offsets`, as `bytes` or as `str`. Raises `UnicodeDecodeError`."""
    values = _views_of(data, offsets[:-1], np.diff(offsets))
    return [str(value, "utf-8") for value in values] if as_text else list(map(bytes, values))


def pad(data: Bytes, offsets: Words, filler: bytes, out: Bytes) -> None:
    """Start each of the equal rows of `out` with its value, and fill the rest with `filler`, which is one element."""
    values = _between(data, offsets)
    kind = f"u{len(filler)}"
    out.view(kind)[:] = np.frombuffer(filler, kind)
    for row, value in zip(out.reshape(len(values), -1) if values else (), values, strict=True):
        _need(len(value) % len(filler) == 0)
        row.data[: len(value)] = value


def feistel(keys: Words, bits: Words, which: Words, values: Words) -> None:
    """Take each of `values` once through the network of `spec/order.md` that `which` names.

    A network has a number of `bits`, and a row of 12 `keys`.
    """
    _need((which.view(np.uint64) < len(bits)).all() and (bits.view(np.uint64).take(which) < 64).all())
    total = bits.view(np.uint64).take(which)
    one = np.uint64(1)
    rounds = keys.view(np.uint64).reshape(-1, 12).T
    width = total + one >> one
    masks = (one << (total >> one)) - one, (one << width) - one
    parts: list[Any] = [values.view(np.uint64) >> width, values.view(np.uint64) & masks[1]]
    for turn, row in enumerate(rounds):
        mixed = _scramble(parts[1 - turn % 2] ^ row.take(which))
        parts[turn % 2] = parts[turn % 2] + mixed & masks[turn % 2]
    values.view(np.uint64)[:] = parts[0] << width | parts[1]


def permute(keys: Words, size: int, values: Words) -> None:
    """Replace positions in `range(size)` by their records in the shuffle of `spec/order.md` that has these 12 keys."""
    _need((values.view(np.uint64) < size).all())
    bits = max(6, (size - 1).bit_length())
    low_bits = bits - bits // 2
    round_keys = keys.view(np.uint64)
    tables = None
    if 2**low_bits <= len(values):  # A look-up is several times faster than mixing.
        tables = _scramble(np.arange(2**low_bits, dtype=np.uint64) ^ round_keys[:, None]).view(np.int64)
    records = values.view(np.int64)
    rows: Any = slice(None)
    while len(walking := records[rows]):
        halves = [walking >> low_bits, walking & 2**low_bits - 1]
        for turn, key in enumerate(round_keys):
            changed = halves[turn % 2]
            other = halves[1 - turn % 2]
            if tables is None:
                changed += _scramble(other.view(np.uint64) ^ key).view(np.int64)
            else:
                changed += tables[turn].take(other, mode="wrap")  # Skips a range check.
            changed &= 2 ** (low_bits if turn % 2 else bits // 2) - 1
        records[rows] = walking = halves[0] << low_bits | halves[1]
        outside = np.flatnonzero(walking >= size)
        rows = outside if isinstance(rows, slice) else rows[outside]


def _scramble(x: NDArray[np.uint64]) -> NDArray[np.uint64]:
    x = (x ^ x >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ x >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return x ^ x >> np.uint64(31)


def count_up(places: Words, sizes: Words, firsts: Words, step: int, width: int, out: Bytes) -> None:
    """Write runs of integers of `width` bytes, 4 or 8, that start at `firsts` and rise by `step`.

    `places` and `sizes` count elements of `out`.
    """
    elements = out.view(f"u{width}")
    for place, size, first in zip(places.tolist(), sizes.tolist(), firsts.astype(elements.dtype), strict=True):
        _need(0 <= place <= place + size <= len(elements))
        elements[place : place + size] = first + step * np.arange(size, dtype=elements.dtype)


def hash_ranges(source: Any, offsets: Words, sizes: Words, out: NDArray[np.uint64]) -> None:
    """Fill `out` with the XXH3-64 of each range of `source`."""
    out[:] = _hashes(_views_of(source, offsets, sizes))


def build_heap(
    count: int, columns: tuple[tuple[Any, Words, NDArray[np.bool_] | None, int, Words], ...], start: int, out: Bytes
) -> int:
    """Lay the values of `count` records in `out`, record by record, and return how many bytes they take.

    `out` will lie at offset `start` of its file. Each column is its values end to end, their offsets, which of them are
    present, their alignment, and their slots. The first four words of each present value's slot are filled.
    """
    cut = [
        (_between(data, offsets), present, alignment, slots.view(np.uint64))
        for data, offsets, present, alignment, slots in columns
    ]
    pieces: list[bytes | memoryview] = []
    end = start
    for row in range(count):
        for values, present, alignment, slots in cut:
            if present is None or present[row]:
                value = values[row]
                padding = -end % alignment
                slots[row, :AXES] = end + padding, len(value), xxh3_64_intdigest(value), len(value)
                pieces += [bytes(padding), value]
                end += padding + len(value)
    out.data[: end - start] = b"".join(pieces)
    return end - start


def build_heads(count: int, columns: tuple[CodeColumn, ...], out: Bytes) -> None:
    """Fill `count` rows with zeros, but for each column's code and text. A row has 8 bytes from a code's first on."""
    row_size = out.size // count
    # A row for each word of the head, so that every step below runs over contiguous memory.
    words = np.zeros((row_size // 8 + 1, count), "<u8")
    for integers, _, lookup, present, bit, bits, base, step, *_ in columns:
        if not bits:
            continue
        codes = integers.astype(np.uint64)
        if lookup is not None:
            if present is not None:
                codes *= present
            _need((codes < len(lookup)).all())
            codes = lookup.view(np.uint64).take(codes.view(np.int64))
        else:
            codes -= np.uint64(base % 2**64)
            if step > 1:
                codes //= np.uint64(step)
        codes &= np.uint64(2**bits - 1)
        if present is not None:
            codes *= present
        word, shift = divmod(bit, 64)
        words[word] |= codes << np.uint64(shift)
        if shift + bits > 64:
            words[word + 1] |= codes >> np.uint64(64 - shift)
    rows = out.reshape(count, row_size)
    rows[:] = np.ascontiguousarray(words.T).view(np.uint8)[:, :row_size]
    for column in columns:
        if column.texts is not None:
            texts = np.frombuffer(column.texts, np.uint8)
            _need(((column.integers >= 0) & (column.integers <= column.size)).all())
            is_text = np.arange(column.size) < column.integers[:, None].astype(np.int64)
            total = np.count_nonzero(is_text)
            _need(total <= len(texts))
            rows[:, column.offset : column.offset + column.size][is_text] = texts[:total]


def advise(sources: list[Any], homes: Words, offsets: Words, sizes: Words) -> None:
    """Have the system fetch these ranges of mapped files in the background. Those outside their buffers are skipped."""
    advice = getattr(mmap, "MADV_WILLNEED", None)
    if advice is None:
        return
    for home in (home for home in set(homes.tolist()) if 0 <= home < len(sources)):
        buffer = np.frombuffer(sources[home], np.uint8)
        rows = homes == home
        start = buffer.ctypes.data
        for offset, size in _advice(offsets[rows], sizes[rows]):
            if 0 <= offset <= len(buffer) - size:
                before = (start + offset) % mmap.PAGESIZE
                _madvise()(start + offset - before, size + before, advice)


def advise_file(descriptor: int, offsets: Words, sizes: Words) -> None:
    """Have the system fetch these ranges of an open file in the background."""
    if hasattr(os, "posix_fadvise"):
        for offset, size in _advice(offsets, sizes):
            with suppress(OSError, OverflowError):
                os.posix_fadvise(descriptor, offset, size, os.POSIX_FADV_WILLNEED)


def read_ranges(descriptor: int, offsets: Words, sizes: Words, out: Bytes) -> bool:
    """Read ranges of an open file into `out`, end to end. Returns `False` if the file ends too soon."""
    _need((offsets.view(np.int64) >= 0).all())
    places = _between(out, np.cumsum([0, *sizes.tolist()]))
    with open(descriptor, "rb", buffering=0, closefd=False) as file:
        for offset, place in zip(offsets.tolist(), places, strict=True):
            if place:
                file.seek(offset)
            while place:  # One call gives at most 2 GiB.
                got = file.readinto(place)
                if not got:
                    return False
                place = place[got:]
    return True


def _views(sources: list[Any], homes: Words, offsets: Words, sizes: Words) -> Iterator[memoryview]:
    """One at a time, because thousands of live views keep Python's garbage collector busy."""
    _need((homes.view(np.uint64) < len(sources)).all())
    used, place_of_row = np.unique(homes, return_inverse=True)
    ends = np.array([len(sources[home]) for home in used.tolist()], np.uint64)[place_of_row]
    starts = offsets.astype(np.uint64)
    _need(((starts <= ends) & (sizes.astype(np.uint64) <= ends - starts)).all())
    ranges = zip(homes.tolist(), offsets.tolist(), sizes.tolist(), strict=True)
    return (sources[home][at : at + size] for home, at, size in ranges)


def _views_of(source: Any, offsets: Words, sizes: Words) -> Iterator[memoryview]:
    return _views([memoryview(source)], np.zeros(len(offsets), np.int64), offsets, sizes)


def _between(data: Any, offsets: Words) -> list[memoryview]:
    whole = memoryview(data)
    bounds = offsets.tolist()
    _need(len(bounds) == 1 or (bounds == sorted(bounds) and bounds[0] >= 0 and bounds[-1] <= len(whole)))
    return [whole[start:end] for start, end in pairwise(bounds)]


def _hashes(values: Iterable[Any]) -> NDArray[np.uint64]:
    # Joining digests is quicker than having NumPy unbox integers.
    return np.frombuffer(b"".join(map(xxh3_64_digest, values)), ">u8").astype(np.uint64)


def _mismatch(column: int, first_row: int, found: NDArray[np.uint64], expected: NDArray[np.uint64]) -> Mismatch | None:
    for row in np.flatnonzero(found != expected).tolist():
        return column, first_row + row, int(found[row]), int(expected[row])
    return None


@cache
def _madvise() -> Any:
    """libc's, because Python's takes only its own maps, and holds the GIL while the system works."""
    return ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)(
        ("madvise", ctypes.CDLL(None))
    )


def _advice(offsets: Words, sizes: Words) -> Iterator[tuple[int, int]]:
    for offset, size in zip(offsets.tolist(), sizes.tolist(), strict=True):
        end = offset + min(size, _MOST_ADVISED)
        yield from ((at, min(_ADVICE_SIZE, end - at)) for at in range(offset, end, _ADVICE_SIZE))


def _need(condition: object) -> None:
    if not condition:
        raise ValueError("a range lies outside its buffer")
