"""Time to the first batch, and private memory, as data sets grow. Run `python -m benchmarks.startup`."""

import argparse
import multiprocessing
import os
import tempfile
import time
from itertools import islice

import numpy as np

import shardfmt
from benchmarks.timing import drain
from shardfmt.cli.tune_trials import private_memory


def start(path: str) -> str:
    """Runs in a fresh process."""
    before, began = private_memory(), time.perf_counter()
    next(batches := iter(loader := shardfmt.Loader(path, batch_size=256, shuffle=True)))
    first = time.perf_counter() - began
    drain(islice(batches, 3000))
    state, began = loader.state_dict(), time.perf_counter()
    resumed = shardfmt.Loader(path, batch_size=256, shuffle=True)
    resumed.load_state_dict(state | {"position": state["records"] // 2})
    next(iter(resumed))
    again, added = time.perf_counter() - began, private_memory() - before
    return f"first batch {first:.3f} s, resume {again:.3f} s, private memory added {added / 1e6:.1f} MB"


def workers(path: str) -> str:
    from torch.utils.data import DataLoader

    from adapters.torch import ShardDataset, ShardSampler

    dataset = ShardDataset(path)
    loader = DataLoader(dataset, 256, sampler=ShardSampler(dataset, shuffle=True), num_workers=2)
    marks = {len(loader) * tenths // 10 for tenths in (1, 5, 9)}
    sizes = [f"{private_memory() / 1e6:.1f} MB" for step, _ in enumerate(loader) if step in marks]
    return f"trainer and 2 workers at 10%, 50% and 90% of an epoch: {', '.join(sizes)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1)
    scale = parser.parse_args().scale
    for count in (int(10**6 * scale), int(10**8 * scale)):
        with tempfile.TemporaryDirectory() as path:
            with shardfmt.Writer(path, {"id": "int64"}) as writer:
                for first in range(0, count, 10**6):
                    writer.write_batch({"id": np.arange(first, min(count, first + 10**6))})
            os.sync()
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(f"{count:,} records: {pool.apply(start, [path])}", flush=True)
            if count <= 10**6 * scale:
                print(f"{count:,} records: {workers(path)}", flush=True)


if __name__ == "__main__":
    main()
