"""Reading the records of a TFRecord file, which may be compressed."""

import zlib
from collections.abc import Iterator
from contextlib import suppress

import pyarrow as pa

from shardfmt.convert.input_files import opened
from shardfmt.convert.limits import MAX_VALUE, check_size, read_up_to
from shardfmt.convert.settings import PackSettings
from shardfmt.convert.tfrecord_format import HEADER, is_header, masked_crc
from shardfmt.errors import InputError
from shardfmt.storage.location import Location

_WINDOW_BITS = {"GZIP": 31, "ZLIB": 15}


def compression(path: Location) -> str | None:
    """One of "", "GZIP" and "ZLIB", or `None` if this is not TFRecord. A plain file may start like gzip or zlib."""
    with opened(path, decompress=False) as stream:
        head = stream.read(2**16)
    if is_header(head):
        return ""
    for name, bits in _WINDOW_BITS.items():
        with suppress(zlib.error):
            if is_header(zlib.decompressobj(bits).decompress(head, HEADER.size)):
                return name
    return None


def records(path: Location, options: PackSettings) -> Iterator[tuple[int, bytes]]:
    """Each record that passes its CRC, with its number."""
    kind = compression(path)
    with opened(path, *[OSError] * (kind == "ZLIB"), decompress=kind in ("GZIP", None)) as file:
        stream = pa.CompressedInputStream(file, "gzip") if kind == "ZLIB" else file  # Arrow's gzip also reads zlib.
        number = 0
        while header := stream.read(HEADER.size):
            if not is_header(header):
                raise InputError(
                    f"{path}: record {number:,}: its length fails its CRC. The file is damaged, or is not TFRecord."
                )
            length = HEADER.unpack(header)[0]
            if length > MAX_VALUE:
                check_size(length, f"{path}: record {number:,}")
            data = read_up_to(stream, length)
            footer = stream.read(4)
            if len(footer) < 4:
                options.refuse(f"{path}: record {number:,}: the file ends in the middle of it.")
            elif int.from_bytes(footer, "little") != masked_crc(data):
                options.refuse(f"{path}: record {number:,}: it fails its CRC.")
            else:
                yield number, data
            number += 1
