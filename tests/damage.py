"""A data set, and the accidents that can befall its second shard."""

import shutil

import numpy as np

import shardfmt
from tests.support import flip, shard_paths

IDS = np.arange(90)
RECORD_SIZE, TABLE = 512, 64


def rows(ids):
    return np.repeat(np.asarray(ids)[:, None] + 1, 62, 1)


def write_target(path, ids=IDS):
    shardfmt.pack({"id": ids, "x": rows(ids)}, path, shard_size=30 * RECORD_SIZE)
    return path


def overwrite(folder, offset, data):
    with shard_paths(folder)[1].open("r+b") as file:
        file.seek(offset)
        file.write(data)


def record(folder, shard, position):
    return shard_paths(folder)[shard].read_bytes()[TABLE + position * RECORD_SIZE :][:RECORD_SIZE]


def swap_shards(folder):
    _, second, third = shard_paths(folder)
    second.rename(folder / "spare")
    third.rename(second)
    (folder / "spare").rename(third)


def plant_foreign_shard(folder):
    shutil.copy(shard_paths(write_target(folder.with_name("foreign"), IDS + 1000))[1], shard_paths(folder)[1])


DAMAGE = {
    "flipped byte": lambda folder: flip(shard_paths(folder)[1], 5000),
    "zeroed page": lambda folder: overwrite(folder, 4096, bytes(4096)),
    "swapped records": lambda folder: overwrite(folder, TABLE, record(folder, 1, 1) + record(folder, 1, 0)),
    "record of another shard": lambda folder: overwrite(folder, TABLE, record(folder, 0, 0)),
    "cut shard": lambda folder: shard_paths(folder)[1].write_bytes(shard_paths(folder)[1].read_bytes()[:6000]),
    "missing shard": lambda folder: shard_paths(folder)[1].unlink(),
    "swapped shards": swap_shards,
    "foreign shard": plant_foreign_shard,
}
