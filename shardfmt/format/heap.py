"""The bytes of a heap value, from and to the Python value."""

import json
import math
import sys
import threading
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from shardfmt.format import video
from shardfmt.format.canonical import Malformed
from shardfmt.format.field import ELEMENT_SIZES, Field
from shardfmt.format.layout import WORD

if sys.version_info >= (3, 14):
    from compression import zstd as zstd
else:
    from backports import zstd as zstd

MAX_RAW_LENGTH = 2**28  # A longer value is stored uncompressed, so that no small file can ask for much memory.
_ANY_WINDOW: dict[int, int] = {zstd.DecompressionParameter.window_log_max: 31}  # Memory is bounded by the length.


class _Zstd(threading.local):
    """A compressor is costly to make, and threads that share one take turns."""

    @cached_property
    def compressor(self) -> zstd.ZstdCompressor:
        return zstd.ZstdCompressor(level=3)


_zstd = _Zstd()


def join(items: Sequence[bytes]) -> bytes:
    """The bytes of a `str[*]` or `bytes[*]` value: where each item ends, then the items."""
    return np.fromiter(accumulate(map(len, items)), "<u8", len(items)).tobytes() + b"".join(items)


def compress(raw: bytes) -> bytes:
    """A zstd frame if that is shorter than `raw`, else `raw`."""
    if len(raw) > MAX_RAW_LENGTH:
        return raw
    return min(raw, _zstd.compressor.compress(raw, zstd.ZstdCompressor.FLUSH_FRAME), key=len)


def unit_size(field: Field) -> int:
    """The bytes of an array whose varying axes all have length 1, or 0 for a field that is not an array."""
    return ELEMENT_SIZES.get(field.dtype, 0) * math.prod(n for n in field.shape if n is not None)


def decode(field: Field, stored: memoryview, raw_length: int, axes: Sequence[int]) -> Any:
    """The value in `stored`. An array is a view of it. Raises `Malformed` if the slot and the bytes disagree."""
    try:
        raw = stored if raw_length == len(stored) else _expand(field, stored, raw_length)
        if field.is_array:
            varying = iter(axes)
            shape = [next(varying) if n is None else n for n in field.shape]
            if math.prod(shape) * field.numpy_dtype.itemsize != raw_length:
                raise Malformed(f"shape {shape} does not take {raw_length:,} bytes")
            return np.frombuffer(raw, field.numpy_dtype).reshape(shape)
        if field.meaning == "video":
            return video.decode(raw)
        if field.shape:
            return [_decode_item(field.dtype, item) for item in _split(raw, axes[0])]
        return _decode_item(field.dtype, raw)
    except (ValueError, RecursionError, zstd.ZstdError) as error:
        raise Malformed(f"the value is not a valid {field}: {error}") from error


def decode_text(field: Field, raw: bytes) -> Any:
    """`decode` for the raw bytes of a value that has no axes."""
    try:
        return raw.decode() if field.dtype == "str" else _decode_item(field.dtype, raw)
    except (ValueError, RecursionError) as error:
        raise Malformed(f"the value is not a valid {field}: {error}") from error


def _decode_item(dtype: str, raw: bytes | memoryview) -> Any:
    if dtype == "bytes":
        return bytes(raw)
    text = str(raw, "utf-8")
    return json.loads(text) if dtype == "json" else text


def _expand(field: Field, stored: memoryview, raw_length: int) -> bytes:
    if not field.codec or raw_length > MAX_RAW_LENGTH or zstd.get_frame_info(stored).decompressed_size != raw_length:
        raise Malformed(f"its {len(stored):,} bytes cannot expand to {raw_length:,}")
    decompressor = zstd.ZstdDecompressor(options=_ANY_WINDOW)
    raw = decompressor.decompress(stored, raw_length + 1)
    if len(raw) != raw_length or not decompressor.eof or decompressor.unused_data:
        raise Malformed(f"its {len(stored):,} bytes are not one whole frame")
    return raw


def _split(raw: bytes | memoryview, count: int) -> list[bytes | memoryview]:
    if count * WORD > len(raw):
        raise Malformed(f"{count:,} items cannot lie in {len(raw):,} bytes")
    ends = [0, *np.frombuffer(raw, "<u8", count).tolist()]
    items = raw[count * WORD :]
    if ends[-1] != len(items) or ends != sorted(ends):
        raise Malformed("its items do not follow one another")
    return [items[start:end] for start, end in pairwise(ends)]
