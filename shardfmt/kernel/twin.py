"""The kernel's functions in plain NumPy. They are used where the C is not compiled, and they are its specification.

Arrays are C-contiguous, and the caller makes those that a function fills. `sources` are numbered buffers of bytes, and
`homes` has for each row the number of the buffer that it lies in. A range outside its buffer raises `ValueError`.
"""

import ctypes
import math
import mmap
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_digest, xxh3_64_intdigest

Bytes = NDArray[np.uint8]
Words = NDArray[np.int64] | NDArray[np.uint64]
Mismatch = tuple[int, int, int, int]  # The column and the row, the checksum found, and the one expected.

OFFSET, LENGTH, CHECKSUM, RAW_LENGTH, AXES = range(5)  # The words of a slot.

_TILE = 2**18  # Bytes copied at a time, so that they are still in the CPU's cache when they are cut into fields.
_ADVICE_SIZE = 2**17  # Linux cuts one piece of advice down to the device's read-ahead, which is at least this.
_MOST_ADVISED = 2**26  # Of one range. Its size may come from a slot that has not been checked yet.


def locate(numbers: Words, bounds: Words, tables: Words, salts: Words, record_size: int, out: Words) -> None:
    """Fill the three rows of `out` with each record's shard, its offset there, and its salt plus its position.

    `bounds` has the number of each shard's first record, and then the total. `tables` has each first record's offset.
    """
    _need((numbers.view(np.uint64) < int(bounds[-1])).all())
    out[0] = homes = bounds[1:].searchsorted(numbers, "right")
    positions = numbers - bounds[homes]
    out[1] = tables[homes] + positions * record_size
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


def measure(slots: Words, homes: Words, start: int, ends: Words, unit: int, offsets: Words) -> tuple[int | None, bool]:
    """Fill `offsets` with where each slot's value begins when all are laid end to end, and then the total.

    Returns the first row whose value does not lie between `start` and its home's entry of `ends`, or `None`; and
    whether all values are plain. A plain value is not compressed and, unless `unit` is 0, has `unit` bytes times the
    product of its axes.
    """
    total = 0
    plain = True
    limits = ends[homes].tolist()
    totals = [0]
    for row, (offset, length, _, raw_length, *axes) in enumerate(slots.view(np.uint64).tolist()):
        if offset < start or offset + length > limits[row]:
            return row, False
        plain &= length == raw_length
        if unit:
            plain &= length == unit * math.prod(axes) and unit * math.prod(filter(None, axes)) < 2**48
        total = total + length
        totals.append(total)
    _need(total < 2**63)
    offsets[:] = totals
    return None, plain


def gather_values(
    sources: list[Any], homes: Words, verify: bool, columns: tuple[tuple[Words, Words, Bytes], ...]
) -> Mismatch | None:
    """For each of `columns`, which is slots, offsets and an array, copy each slot's value to its offset in the array.

    Only the first three words of a slot are used. With `verify`, each value must end by the next offset, so that none
    is overwritten before it is checked. It then returns the first mismatch, by column and then by row.
    """
    first = None
    for column, (slots, offsets, out) in enumerate(columns):
        starts = offsets.view(np.uint64)
        _need(not verify or bool(np.all(starts[:-1] + slots[:, LENGTH].view(np.uint64) <= starts[1:])))
        lengths = slots[:, LENGTH].tolist()
        data = out.data
        digests = []
        values = _views(sources, homes.tolist(), slots[:, OFFSET].tolist(), lengths)
        for place, value in zip(_views([data], [0] * len(homes), offsets[:-1].tolist(), lengths), values, strict=True):
            place[:] = value
            if verify:  # At once, while the copy is still in the CPU's cache.
                digests.append(xxh3_64_intdigest(place))
        if verify and first is None:
            first = _mismatch(column, 0, np.array(digests, np.uint64), slots[:, CHECKSUM].view(np.uint64))
    return first


def split(data: Bytes, offsets: Words, as_text: bool) -> list[Any]:
    """The values between neighbouring `offsets`, as `bytes` or as `str`. Raises `UnicodeDecodeError`."""
    values = _between(data, offsets)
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
    parts = [values.view(np.uint64) >> width, values.view(np.uint64) & masks[1]]
    for turn, row in enumerate(rounds):
        x = parts[1 - turn % 2] ^ row.take(which)
        x = (x ^ x >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
        x = (x ^ x >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
        parts[turn % 2] = parts[turn % 2] + (x ^ x >> np.uint64(31)) & masks[turn % 2]
    values.view(np.uint64)[:] = parts[0] << width | parts[1]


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
    out[:] = _hashes(_views([memoryview(source)], [0] * len(offsets), offsets.tolist(), sizes.tolist()))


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


def resize(*images: tuple[Any, ...]) -> None:
    """Each image is a tuple of the arguments of `_resize`. The compiled kernel releases the GIL once for them all."""
    for image in images:
        _resize(*image)


def _resize(
    source: Bytes,
    shape: tuple[int, int, int],
    box: tuple[float, float, float, float],
    flip: bool,
    levels: NDArray[np.float32] | None,
    out: NDArray[Any],
    size: tuple[int, int],
) -> None:
    """Resize the `box` (left, top, right, bottom) of an image of `shape` into `out`, whose height and width are `size`.

    The filter is Pillow's `BILINEAR`, and the compiled kernel is within one level of it. With `levels`, which has a row
    of factors and a row of offsets with one for each channel, `out` is float32: each level times factor, plus offset.
    """
    from PIL import Image  # Slow to import.

    _need(0 <= box[0] < box[2] <= shape[1] and 0 <= box[1] < box[3] <= shape[0])
    image = Image.fromarray(source.reshape(shape if shape[2] > 1 else shape[:2]))
    pixels = np.atleast_3d(np.asarray(image.resize(size[::-1], Image.Resampling.BILINEAR, box)))
    pixels = pixels[:, ::-1] if flip else pixels
    out.reshape(pixels.shape)[:] = pixels if levels is None else pixels * levels[0] + levels[1]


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


def _views(sources: list[Any], homes: list[int], offsets: list[int], sizes: list[int]) -> list[memoryview]:
    _need(not homes or (0 <= min(homes) <= max(homes) < len(sources) and min(offsets) >= 0))
    views = [sources[home][at : at + size] for home, at, size in zip(homes, offsets, sizes, strict=True)]
    _need(list(map(len, views)) == sizes)
    _need(all(sizes) or all(at <= len(sources[home]) for home, at in zip(homes, offsets, strict=True)))
    return views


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
