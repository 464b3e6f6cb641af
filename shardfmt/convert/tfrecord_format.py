"""The TFRecord container and the messages in it, without TensorFlow."""

import functools
import struct
from typing import Any

from google_crc32c import value as crc32c

from shardfmt.format.field import Field

SHAPE = "__shape"

HEADER = struct.Struct("<QI")


def masked_crc(data: bytes) -> int:
    crc: int = crc32c(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def frame(record: bytes) -> bytes:
    length = len(record).to_bytes(8, "little")
    return b"".join([length, masked_crc(length).to_bytes(4, "little"), record, struct.pack("<I", masked_crc(record))])


@functools.cache
def example_class() -> Any:
    """`SequenceExample`. A serialized `Example` is a `SequenceExample` that has only a `context`."""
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
    pool = descriptor_pool.DescriptorPool()  # A private pool, so that the names do not clash with TensorFlow's.
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("SequenceExample"))


def list_kind(field: Field) -> str:
    """The kind of feature that an export keeps a field in. Numbers in a `bytes_list` are raw and little-endian."""
    if field.dtype == "float32":
        return "float_list"
    is_raw = "float" in field.dtype or field.dtype == "uint64" or (field.dtype in ("uint8", "int8") and field.shape)
    return "int64_list" if field.is_array and not is_raw else "bytes_list"


def is_header(data: bytes) -> bool:
    return len(data) >= HEADER.size and HEADER.unpack_from(data)[1] == masked_crc(data[:8])
