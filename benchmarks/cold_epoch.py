"""A shuffled epoch from an empty page cache, beside streaming the files and then reading them warm, at three sizes."""

import argparse
import resource
import tempfile
from collections.abc import Callable
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

import shardfmt
from benchmarks import tables
from benchmarks.kernel.cold import PIECES, from_disk, wait_for_preloads
from benchmarks.page_cache import evict, stream
from benchmarks.timing import drain, take_turns

RECORD_SIZE = 800  # With its number and its checksum.
LOOK = 10  # Batches.


def write(path: Path, count: int) -> None:
    images = np.random.default_rng(0).integers(0, 256, (min(count, 2**16), 28, 28), np.uint8)
    with shardfmt.Writer(path) as writer:
        for first in range(0, count, len(images)):
            numbers = np.arange(first, min(count, first + len(images)))
            writer.write_batch({"image": images[: len(numbers)], "id": numbers})


def measure(path: Path, rounds: int) -> list[str]:
    loaders = []

    def epoch(steps: int | None = None, **options: Any) -> None:
        # Opening is timed, and closing is not.
        loaders.append(shardfmt.Loader(path, batch_size=256, shuffle=True, **options))
        drain(islice(loaders[-1], steps))

    def streamed_then_warm(piece: int) -> None:
        stream(path, piece)
        epoch(preload=False)

    def empty_cache() -> None:
        loaders.clear()
        wait_for_preloads()
        evict(path)

    runs: dict[str, Callable[[], None]] = {str(piece): partial(streamed_then_warm, piece) for piece in PIECES}
    runs["cold"] = epoch
    seconds = take_turns({name: partial(from_disk, run, path) for name, run in runs.items()}, rounds, empty_cache)
    cold = seconds.pop("cold")
    baseline = min(seconds.values())

    empty_cache()
    blocks_before = resource.getrusage(resource.RUSAGE_SELF).ru_inblock
    epoch(LOOK)
    empty_cache()
    looked_at = 512 * (resource.getrusage(resource.RUSAGE_SELF).ru_inblock - blocks_before)
    return [f"{cold:.2f} s", f"{baseline:.2f} s", f"{cold / baseline:.2f}", f"{looked_at / 1e6:,.0f} MB"]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.cold_epoch", description=__doc__)
    parser.add_argument("--megabytes", type=float, nargs="+", default=[200, 2000, 8000], metavar="N")
    parser.add_argument("--rounds", type=int, default=5, help="after one that warms up; 5 by default")
    parser.add_argument("--data", metavar="DIR", help="a folder on the disk to measure")
    args = parser.parse_args()
    head = ["size", "cold epoch", "streaming, then a warm epoch", "ratio", f"read for {LOOK} batches"]
    print(tables.line(head), tables.line(["---"] * len(head)), sep="\n", flush=True)
    for megabytes in args.megabytes:
        with tempfile.TemporaryDirectory(dir=args.data) as folder:
            write(Path(folder), int(megabytes * 1e6 / RECORD_SIZE))
            print(tables.line([f"{megabytes:,g} MB", *measure(Path(folder), args.rounds)]), flush=True)


if __name__ == "__main__":
    main()
