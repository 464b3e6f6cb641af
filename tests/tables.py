"""Tables that are worth a compact shard."""

import numpy as np

import shardfmt

TABLE = {
    "id": "int64",
    "count": "int32?",
    "price": "float64",
    "flag": "bool",
    "when": "datetime64[ms]",
    "kind": "label",
    "city": "str?",
    "key": "str",
    "tokens": "int16[*]",
    "pair": "uint8[2]",
}
CITIES = ["Oslo", "", "São Paulo", None, "Ouagadougou"]


def table_record(i):
    return {
        "id": np.int64(i),
        "count": None if i % 7 == 3 else np.int32(i * i % 1000 - 500),
        "price": np.float64(i % 400 / 20),
        "flag": np.bool_(i % 3 == 0),
        "when": np.datetime64(1_700_000_000_000 + 60_000 * i, "ms"),
        "kind": i % 3,
        "city": CITIES[i % 5],
        "key": f"{i * 2654435761 % 2**24:x}",
        "tokens": np.arange(i % 3, dtype=np.int16),
        "pair": np.array([i % 256, 1], np.uint8),
    }


def write_table(path, rows=range(200), **options):
    records = list(map(table_record, rows))
    with shardfmt.Writer(path, TABLE, **{"classes": {"kind": ["a", "b", "c"]}, **options}) as writer:
        writer.write_batch({name: [record[name] for record in records] for name in TABLE})
    return path


def compact_shards(path):
    """For each shard, whether it is compact."""
    return [entry.record_size is not None for entry in shardfmt.open(path)._source.index.shards]


def forms_of(path, shard=0):
    ds = shardfmt.open(path)
    return dict(zip(ds.schema, ds._source.shards.open(shard).compact.forms, strict=True))
