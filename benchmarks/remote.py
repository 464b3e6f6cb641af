"""Reading from an S3 server on loopback, with 20 ms added to each request: rates, and bytes downloaded."""

import argparse
import os
import shutil
import statistics
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import s3fs

import shardfmt
from benchmarks.timing import drain, interleave
from tests.storage.remote.servers import Proxy, environment, s3_server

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
    """Each machine is one rank with a cache of its own. They run one after another, and their downloads add up."""
    proxy.delay = 0
    print("one epoch by blocks, about 10.5 shards to a lane: what all machines download, as a multiple of the data")
    for machines in (3, 16, 64)[: 3 if scale >= 1 else 1]:
        half = 21 * machines // 4  # So that lanes meet inside shards, which are then needed twice.
        parts = {name: upload(store, root / f"{name}-{machines}", half + odd, 65) for odd, name in enumerate("ab")}
        size = sum(size for *_, size in parts.values())
        kinds = {"plain": {"lanes": machines}, "70/30": {"lanes": machines, "weights": {"a": 0.7, "b": 0.3}}}
        for kind, options in (kinds | ({"plain, 8 lanes": {}} if machines < 64 else {})).items():
            proxy.reset()
            for rank in range(machines):
                data = shardfmt.concat(
                    {name: shardfmt.open(url, cache_dir=root / "machine") for name, (url, *_) in parts.items()}
                )
                drain(shardfmt.Loader(data, batch_size=8, shuffle="blocks", rank=rank, world_size=machines, **options))
                data.close()
                shutil.rmtree(root / "machine")
            print(f"{machines:2} machines, {kind}: {proxy.downloaded() / size:.2f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the number of shards")
    parser.add_argument("--only", choices=["rates", "traffic"])
    args = parser.parse_args()
    warnings.filterwarnings("ignore", "With lanes=")
    with tempfile.TemporaryDirectory() as root, s3_server(root) as port, Proxy(port) as proxy:
        os.environ.update(environment(proxy.port))
        store = s3fs.S3FileSystem(use_listings_cache=False)
        store.mkdir("bench")
        for benchmark in (rates, traffic):
            if args.only in (None, benchmark.__name__):
                benchmark(store, proxy, Path(root), args.scale)


if __name__ == "__main__":
    main()
