"""Numbered records at a URL, and what the cache holds of them."""

import os
from pathlib import Path

import numpy as np

import shardfmt

PER_SHARD = 256


def write(url, shards, start=0, per_shard=PER_SHARD, **options):
    numbers = np.arange(start, start + shards * per_shard)
    with shardfmt.Writer(url, shard_size=per_shard * 128, **options) as writer:
        writer.write_batch({"id": numbers, "x": np.repeat(numbers[:, None], 14, axis=1)})
    return url


def size(dataset):
    return dataset._source.index.size


def ids(batches):
    return np.concatenate([batch["id"] for batch in batches]).tolist()


def cached(pattern="*.shard*"):
    return sorted(Path(os.environ["SHARDFMT_CACHE_DIR"]).glob(f"shards*/{pattern}"))
