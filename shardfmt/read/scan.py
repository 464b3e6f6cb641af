"""Going through one shard record by record, without stopping at damage and without knowing the fields' types."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from shardfmt.format.layout import AXES, WORD, Layout, Span
from shardfmt.format.shard import HEADER
from shardfmt.storage.shards import OpenShard

_PIECE = 2**20


class Flaw(NamedTuple):
    position: int
    field: str | None  # `None` if the head is damaged, and with it every field.
    problem: str


def pieces(shard: OpenShard, layout: Layout, records: int) -> Iterator[tuple[int, NDArray[np.uint8], list[Flaw]]]:
    """For each run of records: the position of the first, a copy of their bytes, and what fails its checksum."""
    size = layout.record_size
    step = max(1, _PIECE // size)
    outside = [span for span in layout.spans if span.placement == "heap" or span.checksum is not None]
    for first in range(0, records, step):
        count = min(step, records - first)
        data = memoryview(bytearray(shard.file.read(shard.table + first * size, count * size)))
        flaws = []
        for row, position in enumerate(range(first, first + count)):
            record = data[row * size : (row + 1) * size]
            found = (xxh3_64_intdigest(record[: layout.head_size]) + shard.salt + position) % 2**64
            if problem := _mismatch(found, record, layout.head_size):
                flaws.append(Flaw(position, None, problem))
            elif outside:
                problems = ((span.name, _check_value(shard, span, record)) for span in outside)
                flaws += [Flaw(position, name, problem) for name, problem in problems if problem]
        yield first, np.frombuffer(data, np.uint8).reshape(count, size), flaws


def is_missing(span: Span, record: memoryview) -> bool:
    return span.null_bit is not None and bool(record[span.null_bit // 8] >> span.null_bit % 8 & 1)


def _check_value(shard: OpenShard, span: Span, record: memoryview) -> str | None:
    if span.checksum is not None:
        return _mismatch(xxh3_64_intdigest(record[span.offset : span.offset + span.size]), record, span.checksum)
    if is_missing(span, record):
        return None
    offset, length, *_ = struct.unpack_from(f"<{AXES}Q", record, span.offset)
    if offset < len(HEADER) or offset + length > shard.table:
        return "its value does not lie inside the heap"
    return _mismatch(xxh3_64_intdigest(shard.file.read(offset, length)), record, span.offset + 2 * WORD)


def _mismatch(found: int, record: memoryview, offset: int) -> str | None:
    (expected,) = struct.unpack_from("<Q", record, offset)
    return None if found == expected else f"checksum is {found:016x}, expected {expected:016x}"
