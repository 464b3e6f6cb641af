"""Reading from an S3 server on loopback, with 20 ms added to each request: rates, and bytes downloaded."""

import argparse
import os
import shutil
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import s3fs

import shardfmt
from benchmarks.timing import drain, interleave
from tests.remote.servers import Proxy, environment, s3_server

DELAY = 0.02


def upload(store: s3fs.S3FileSystem, folder: Path, shards: int, per_shard: int) -> tuple[str, list[str], int]:
    """Write records of 1,024 tokens to a folder and to the store. Gives the URL, the shards' URLs and their size."""
    rng = np.random.default_rng(0)
    with shardfmt.Writer(folder, {"tokens": "int32[1024]"}, shard_size=per_shard * 4104) as writer:
        for _ in range(shards):
            writer.write_batch({"tokens": rng.integers(50_000, size=(per_shard, 1024), dtype=np.int32)})
    store.put(str(folder), url := f"s3://bench/{folder.name}", recursive=True)
    files = list(folder.glob("*.shard"))
    return url, [f"{url}/{file.name}" for file in files], sum(file.stat().st_size for file in files)


def rates(store: s3fs.S3FileSystem, proxy: Proxy, root: Path, scale: float) -> None:
    url, shards, size = upload(store, folder := root / "rates", max(8, round(24 * scale)), 2000)
    cache, proxy.delay = root / "cache", DELAY
    print(f"{len(shards)} shards of {size / len(shards) / 2**20:.1f} MiB, {DELAY * 1000:.0f} ms added to each request")

    def loader(source: str | Path, shuffle: bool | str) -> shardfmt.Loader:
        return shardfmt.Loader(shardfmt.open(source, cache_dir=cache), batch_size=256, shuffle=shuffle)

    def download(names: list[str]) -> None:
        store.get(names, [str(cache / str(number)) for number in range(len(names))], batch_size=8)

    def empty_cache() -> None:
        shutil.rmtree(cache, ignore_errors=True)

    orders = {"in order": False, "by blocks": "blocks", "global": True}
    epochs = {name: lambda order=order: drain(loader(url, order)) for name, order in orders.items()}
    seconds = interleave({"download": lambda: download(shards), **epochs}, 3, empty_cache)
    print(f"only downloading, 8 at a time: {size / seconds['download'] / 1e6:.0f} MB/s")
    for name in orders:
        print(f"first epoch, {name}: {seconds['download'] / seconds[name]:.2f} of that rate")
    for name, order in orders.items():
        pair = {"local": loader(folder, order), "cached": loader(url, order)}
        seconds = interleave({kind: lambda each=each: drain(each) for kind, each in pair.items()}, 15)
        print(f"cached epoch, {name}: {seconds['local'] / seconds['cached']:.2f} of the local rate")
    one = interleave({"one": lambda: download(shards[:1])}, 5, empty_cache)["one"]
    for name in ("in order", "by blocks"):
        waits = []
        for _ in range(3):
            empty_cache()
            ready = loader(url, orders[name])
            proxy.reset()
            start = time.perf_counter()
            next(iter(ready))
            waits.append(time.perf_counter() - start)
        fetched, wait = proxy.downloaded() * len(shards) / size, statistics.median(waits)
        print(f"first batch, {name}: {wait * 1000:.0f} ms, {wait / one:.1f}x one shard's time, {fetched:.1f} shards")


def traffic(store: s3fs.S3FileSystem, proxy: Proxy, root: Path, scale: float) -> None:
    proxy.delay = 0
    count = 8 * max(12, round(25 * scale)) + 5  # So that lanes meet inside shards, which are then needed twice.
    url, shards, size = upload(store, root / "traffic", count, 65)
    print(f"one epoch by blocks over {len(shards)} shards, with a tenth of their size as each machine's cache")
    for machines, ranks in ((1, 1), (1, 8), (2, 4), (3, 2), (4, 2), (8, 2), (16, 1)):
        proxy.reset()
        cache = {"cache_dir": root / f"cache-{machines}-{ranks}", "cache_size": size // 10}
        options = {"batch_size": 8, "shuffle": "blocks", "world_size": machines * ranks}
        loaders = [shardfmt.Loader(shardfmt.open(url, **cache), rank=rank, **options) for rank in range(ranks)]
        drain(zip(*loaders, strict=True))
        print(
            f"{machines:2} machines of {ranks} ranks: the first downloads {proxy.downloaded() / size:.2f}x the data set"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the number of shards")
    scale = parser.parse_args().scale
    with tempfile.TemporaryDirectory() as root, s3_server(root) as port, Proxy(port) as proxy:
        os.environ.update(environment(proxy.port))
        store = s3fs.S3FileSystem(use_listings_cache=False)
        store.mkdir("bench")
        rates(store, proxy, Path(root), scale)
        traffic(store, proxy, Path(root), scale)


if __name__ == "__main__":
    main()
