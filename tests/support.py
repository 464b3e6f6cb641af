"""What many tests share: a sample of every type, exact comparison, and the command line."""

import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np

import shardfmt

ROOT = Path(__file__).parent.parent

MIXED = {
    "id": "int64",
    "pixels": "uint8[2,3]",
    "score": "float32?",
    "tokens": "int32[*]",
    "boxes": "float32[*,4]",
    "text": "str",
    "words": "str[*]",
    "blob": "bytes?",
    "extra": "json",
    "kind": "label",
    "when": "datetime64[s]",
    "half": "bfloat16[2]",
}


def mixed_record(i):
    return {
        "id": np.int64(i),
        "pixels": np.full((2, 3), i % 256, np.uint8),
        "score": np.float32(i / 4) if i % 3 else None,
        "tokens": np.arange(i % 5, dtype=np.int32) + i,
        "boxes": np.full((i % 3, 4), i, np.float32),
        "text": f"né {i}\0",
        "words": [f"w{j}" for j in range(i % 4)],
        "blob": bytes([i % 256, 0]) if i % 2 else None,
        "extra": {"i": i, "odd": [None] * (i % 2)},
        "kind": ("cat", "dog", "猫")[i % 3],
        "when": np.datetime64(i * 1000, "s"),
        "half": np.array([i, -1.5], ml_dtypes.bfloat16),
    }


def mixed_expected(i):
    return mixed_record(i) | {"kind": i % 3}


def write(path, schema, records, **options):
    with shardfmt.Writer(path, schema, **options) as writer:
        for record in records:
            writer.write(record)
    return path


def write_mixed(path, count=20, **options):
    return write(path, MIXED, map(mixed_record, range(count)), **{"shard_size": 2000, **options})


def write_ids(path, count, **options):
    """A data set whose field `id` counts from 0, with `x` derived from it."""
    ids = np.arange(count)
    shardfmt.pack({"id": ids, "x": np.stack([ids, -ids], 1).astype(np.float32)}, path, **{"shard_size": 999, **options})
    return path


def bits(value):
    """A form of `value` that is equal to another only if the two agree in type, shape and every bit."""
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.name, value.shape, np.asarray(value, value.dtype.newbyteorder("=")).tobytes()
    if isinstance(value, dict):
        return {key: bits(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [bits(item) for item in value]
    return repr(value)


def files(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if not path.name.startswith(".")}


def shard_paths(folder):
    """In the index's order. They are made writable, so that a test can damage them."""
    paths = [Path(folder) / entry.name for entry in shardfmt.open(folder, fields=[])._source.index.shards]
    for path in filter(Path.exists, paths):
        path.chmod(0o644)
    return paths


def flip(path, offset):
    data = bytearray(path.read_bytes())
    data[offset] ^= 0x10
    path.chmod(0o644)
    path.write_bytes(data)


def cli(*arguments, **options):
    command = [sys.executable, "-m", "shardfmt", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)


def python(code, *arguments, **options):
    """Run `code` in a fresh interpreter, and return what it prints."""
    command = [sys.executable, "-c", code, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout
