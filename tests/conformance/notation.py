"""The notation of `expected.json`, as `spec/conformance/README.md` describes it."""

import numpy as np


def to_json(field, value):
    """From what the core or the reference reader gives."""
    if value is None or field.dtype in ("json", "str"):
        return value
    if field.dtype == "bytes":
        return [item.hex() for item in value] if field.shape else value.hex()
    if not isinstance(value, tuple):
        array = np.asarray(value, field.numpy_dtype)
        value = array.shape, array.tobytes()
    return {"shape": list(value[0]), "hex": value[1].hex()}


def from_json(field, value):
    if value is None or field.dtype in ("json", "str"):
        return value
    if field.dtype == "bytes":
        return [bytes.fromhex(item) for item in value] if field.shape else bytes.fromhex(value)
    return np.frombuffer(bytes.fromhex(value["hex"]), field.numpy_dtype).reshape(value["shape"])
