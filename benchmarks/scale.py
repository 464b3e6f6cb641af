"""What 10,000 shards cost under `ulimit -n 1024`, and how `verify` compares with only reading the files.

Run it as `python -m benchmarks.scale`. Every figure is for a warm page cache.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np

import shardfmt
from benchmarks.timing import drain, interleave
from benchmarks.workloads import WORKLOADS
from shardfmt.read.verify import faults, open_indexed
from shardfmt.storage.factory import folder_at

MANY, FEW = 10_000, 4
ROUNDS = 7


def pack_in_shards(arrays: dict[str, np.ndarray], path: Path, shards: int) -> Path:
    record_size = sum(array[:1].nbytes for array in arrays.values()) + 8
    shardfmt.pack(arrays, path, shard_size=len(arrays["y"]) // shards * record_size)
    return path


def many_shards(root: Path, scale: float) -> None:
    workload = WORKLOADS["small"]
    arrays, many = workload.arrays(scale), max(FEW, int(MANY * scale))
    paths = {count: pack_in_shards(arrays, root / str(count), count) for count in (FEW, many)}
    opening = interleave({"open": lambda: shardfmt.open(paths[many])}, ROUNDS)["open"]
    print(f"open, {len(list(paths[many].glob('*.shard'))):,} shards: {opening:.3f} s (target: under 0.2)")

    loaders = {n: shardfmt.Loader(path, batch_size=workload.batch_size, shuffle=True) for n, path in paths.items()}
    start = time.perf_counter()
    seen = np.concatenate([batch["y"] for batch in loaders[many]])
    print(f"first epoch, which opens every shard: {time.perf_counter() - start:.2f} s")
    if not np.array_equal(np.sort(seen), arrays["y"]):
        raise SystemExit("The epoch did not give every record once.")
    seconds = interleave({str(n): lambda loader=loader: drain(loader) for n, loader in loaders.items()}, ROUNDS)
    for count, taken in seconds.items():
        print(f"shuffled reads, {int(count):,} shards: {len(seen) / taken:,.0f} records/s")
    print(f"  ratio: {seconds[str(FEW)] / seconds[str(many)]:.2f} (target: 0.4)")


def read_files(path: Path) -> None:
    buffer = bytearray(2**18)
    for shard in path.glob("*.shard"):
        with shard.open("rb", buffering=0) as file:
            while file.readinto(buffer):
                pass


def verify(path: Path) -> None:
    stored, found = open_indexed(folder_at(path))
    if stored is None or found or list(faults(stored)):
        raise SystemExit(f"{path} is damaged.")


def verifying(root: Path, scale: float) -> None:
    shardfmt.pack(WORKLOADS["frames"].arrays(scale), path := root / "frames")
    size = sum(shard.stat().st_size for shard in path.glob("*.shard"))
    seconds = interleave({"only reading": lambda: read_files(path), "verify": lambda: verify(path)}, ROUNDS)
    for name, taken in seconds.items():
        print(f"{name}: {size / taken / 1e9:.2f} GB/s")
    print(f"  ratio: {seconds['only reading'] / seconds['verify']:.2f} (target: 0.5)")


def main() -> None:
    import resource

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the numbers of records and shards")
    scale = parser.parse_args().scale
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    with tempfile.TemporaryDirectory() as root:
        many_shards(Path(root), scale)
        verifying(Path(root), scale)


if __name__ == "__main__":
    main()
