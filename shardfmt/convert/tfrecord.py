"""The TFRecord container and the messages in it, without TensorFlow."""

import functools
import io
import struct
import zlib
from collections.abc import Iterator
from typing import IO, Any

from google_crc32c import value as crc32c

from shardfmt.convert.files import opened
from shardfmt.convert.options import Options
from shardfmt.errors import InputError
from shardfmt.format.field import Field

SCHEMA_NAME = "schema.json"
SHAPE = "__shape"

_HEADER = struct.Struct("<QI")
_LONGEST = 2**32
_WINDOW_BITS = {"GZIP": 31, "ZLIB": 15}


def _masked_crc(data: bytes) -> int:
    crc: int = crc32c(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def frame(record: bytes) -> bytes:
    length = len(record).to_bytes(8, "little")
    return b"".join([length, _masked_crc(length).to_bytes(4, "little"), record, struct.pack("<I", _masked_crc(record))])


def _is_header(data: bytes) -> bool:
    return len(data) >= _HEADER.size and _HEADER.unpack_from(data)[1] == _masked_crc(data[:8])


def compression(path: str) -> str | None:
    """ "", "GZIP" or "ZLIB"; `None` if this is no TFRecord file. A plain one may begin like either of the others."""
    with opened(path, gunzip=False) as stream:
        head = stream.read(2**16)
    if _is_header(head):
        return ""
    for name, bits in _WINDOW_BITS.items():
        try:
            if _is_header(zlib.decompressobj(bits).decompress(head, _HEADER.size)):
                return name
        except zlib.error:
            continue
    return None


class _Inflated(io.RawIOBase):
    """A zlib stream, for which the standard library has no file class."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream, self._inflater = stream, zlib.decompressobj()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._inflater.eof:
            packed = self._inflater.unconsumed_tail or self._stream.read(2**16)
            if data := self._inflater.decompress(packed, len(buffer)):
                buffer[: len(data)] = data
                return len(data)
            if not packed:
                raise EOFError("the zlib stream has no end")
        if self._inflater.unused_data or self._stream.read(1):
            raise EOFError("there is more after the zlib stream")
        return 0


def records(path: str, options: Options) -> Iterator[tuple[int, bytes]]:
    """Each record that passes its CRC, with its number."""
    kind = compression(path)
    with opened(path, gunzip=kind in ("GZIP", None)) as file:
        stream = io.BufferedReader(_Inflated(file), 2**16) if kind == "ZLIB" else file
        number = 0
        while header := stream.read(_HEADER.size):
            if not _is_header(header) or (length := _HEADER.unpack(header)[0]) > _LONGEST:
                raise InputError(
                    f"{path}: record {number:,}: its length fails its CRC. The file is damaged, or is not TFRecord."
                )
            data, footer = stream.read(length), stream.read(4)
            if len(footer) < 4:
                options.refuse(f"{path}: record {number:,}: the file ends in the middle of it.")
            elif int.from_bytes(footer, "little") != _masked_crc(data):
                options.refuse(f"{path}: record {number:,}: it fails its CRC.")
            else:
                yield number, data
            number += 1


@functools.cache
def example_class() -> Any:
    """`SequenceExample`. On the wire, an `Example` is one that has only its `context`."""
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    spec = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="example.proto", syntax="proto3")

    def add(message: Any, name: str, number: int, kind: int | str, repeated: bool = False, **more: Any) -> None:
        typed = {"type": spec.TYPE_MESSAGE, "type_name": f".{kind}"} if isinstance(kind, str) else {"type": kind}
        label = spec.LABEL_REPEATED if repeated else spec.LABEL_OPTIONAL
        message.field.add(name=name, number=number, label=label, **typed, **more)

    feature = file.message_type.add(name="Feature")
    feature.oneof_decl.add(name="kind")
    lists = {"bytes_list": spec.TYPE_BYTES, "float_list": spec.TYPE_FLOAT, "int64_list": spec.TYPE_INT64}
    for number, (name, kind) in enumerate(lists.items(), 1):
        add(file.message_type.add(name=name), "value", 1, kind, repeated=True)
        add(feature, name, number, name, oneof_index=0)
    add(file.message_type.add(name="FeatureList"), "feature", 1, "Feature", repeated=True)
    example = file.message_type.add(name="SequenceExample")
    maps = [("context", "feature", "Feature"), ("feature_lists", "feature_list", "FeatureList")]
    for number, (part, name, value) in enumerate(maps, 1):
        holder = file.message_type.add(name=f"{value}s")
        entry = holder.nested_type.add(name=f"{value}Entry")
        entry.options.map_entry = True
        add(entry, "key", 1, spec.TYPE_STRING)
        add(entry, "value", 2, value)
        add(holder, name, 1, f"{value}s.{value}Entry", repeated=True)
        add(example, part, number, f"{value}s")
    pool = descriptor_pool.DescriptorPool()  # Our own, so that TensorFlow's names stay free.
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("SequenceExample"))


def list_kind(field: Field) -> str:
    """The kind of feature that an export keeps a field in. Numbers in a `bytes_list` are raw and little-endian."""
    if field.dtype == "float32":
        return "float_list"
    is_raw = "float" in field.dtype or field.dtype == "uint64" or (field.dtype in ("uint8", "int8") and field.shape)
    return "int64_list" if field.is_array and not is_raw else "bytes_list"
