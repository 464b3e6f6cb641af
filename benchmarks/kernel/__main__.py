"""The loader on arrays, tables, cold files and many data sets, and beside a trainer: a table with the targets.

Every read is shuffled, with checksums on and default options. Each side's first epoch is compared with the source.
Then the sides take turns, and the median counts.
"""

import argparse
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks import tables
from benchmarks.kernel.case import Case
from benchmarks.kernel.cold import cold, wait_for_preloads
from benchmarks.kernel.twin import twin
from benchmarks.kernel.waiting import waiting
from benchmarks.kernel.warm import clicks, concat, memmap, ragged, stacked
from benchmarks.workloads import ALL_WORKLOADS
from shardfmt import kernel

DATA = Path(__file__).parents[2] / "data/benchmarks"
# Each benchmark's workload, and the function that gives its rows.
BENCHMARKS = {
    "ragged-list": ("ragged", partial(ragged, padded=False)),
    "ragged-padded": ("ragged", partial(ragged, padded=True)),
    "clicks": ("clicks", clicks),
    "stack": ("clicks", stacked),
    **{f"memmap-{name}": (name, memmap) for name in ("small", "tokens", "frames")},
    "waiting-frames": ("frames", waiting),
    "waiting-ragged": ("ragged", waiting),
    "cold": ("small", cold),
    "concat": ("small", concat),
} | {f"twin-{name}": (name, twin) for name in ALL_WORKLOADS}


def rows(names: list[str], args: argparse.Namespace) -> Iterator[list[str]]:
    for workload, measure in map(BENCHMARKS.get, names):
        sized = ALL_WORKLOADS[workload].scaled(args.scale)
        yield from measure(Case(sized, args.data, args.rounds, args.scale))
        wait_for_preloads()


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.kernel", description=__doc__)
    only = f"run what starts with any of these: {', '.join(BENCHMARKS)}"
    parser.add_argument("--only", nargs="+", default=[], metavar="NAME", help=only)
    parser.add_argument("--rounds", type=int, default=7, help="after one that warms up; 7 by default")
    parser.add_argument("--data", type=Path, default=DATA, metavar="DIR", help="keeps the data sets: data/benchmarks")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the numbers of records, data sets and steps")
    args = parser.parse_args()
    names = list(BENCHMARKS)
    for start in args.only:
        if not any(name.startswith(start) for name in names):
            parser.error(f"--only {start} matches none of {', '.join(names)}.")
    if args.rounds < 1:
        parser.error(f"--rounds is at least 1, found {args.rounds}.")
    print(f"Kernel: {kernel.DESCRIPTION}. Medians of {args.rounds} rounds.\n")
    tables.show(rows([name for name in names if name.startswith(tuple(args.only) or "")], args))


if __name__ == "__main__":
    main()
