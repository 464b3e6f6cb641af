"""Short timed runs of a loader, and what they show."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from time import perf_counter
from typing import Any, NamedTuple

import psutil

from shardfmt.cli.adapter import adapter
from shardfmt.load.loader import Loader
from shardfmt.read.dataset import Dataset
from shardfmt.storage.machine import cores

_SOME_DISK = 2**20  # Bytes a second.
_TIE = 0.95  # A cheaper setting wins if it is at least this share as fast.


class Trial(NamedTuple):
    settings: dict[str, int]
    rate: float  # Records a second.
    memory: int  # Private bytes of the process and its workers.
    disk_rate: float  # Bytes a second that came from disk.
    stats: Mapping[str, Any]

    @property
    def label(self) -> str:
        return ", ".join(f"{name}={value}" for name, value in self.settings.items())


def sweep(count_option: str, depth_option: str) -> Iterator[dict[str, int]]:
    """Settings from the cheapest up: no workers, then more and more, each with a short and a long queue."""
    yield {count_option: 0}
    for count in sorted({min(2**power, cores()) for power in range(7)}):
        yield from ({count_option: count, depth_option: depth} for depth in (2, 4))


def loader_trials(dataset: Dataset, options: Mapping[str, Any], seconds: float) -> Iterator[Trial]:
    def attempt(settings: dict[str, Any], seed: int) -> Trial:
        loader = Loader(dataset, shuffle=True, seed=seed, **options, **settings)
        return run(loader, settings, len(dataset), options["batch_size"], seconds)

    # Each has its own seed, so that it does not find the records of the one before in the cache.
    first, *others = sweep("threads", "prefetch")
    yield (plain := attempt(first, 0))
    yield from (attempt(settings, seed) for seed, settings in enumerate(others, 1))
    if plain.disk_rate > _SOME_DISK:  # The others ran on a warmer cache, so run the first again.
        yield attempt(first, len(others) + 1)


def torch_trials(dataset: Dataset, options: Mapping[str, Any], batch_size: int, seconds: float) -> Iterator[Trial]:
    records = adapter("torch").ShardDataset(dataset, **options)
    from torch.utils.data import DataLoader

    for settings in sweep("num_workers", "prefetch_factor"):
        workers: dict[str, Any] = {**settings, "persistent_workers": settings["num_workers"] > 0}
        yield run(DataLoader(records, batch_size, shuffle=True, **workers), settings, len(dataset), batch_size, seconds)


def run(loader: Iterable[Any], settings: dict[str, int], records: int, batch_size: int, seconds: float) -> Trial:
    """Read from a loader of `records` records for about `seconds`, not counting its start."""

    def sizes() -> Iterator[int]:
        while True:
            yield from (min(batch_size, records - step * batch_size) for step, _ in enumerate(loader))

    batches = sizes()
    next(batches)
    count = 0
    before = _disk_bytes()
    start = perf_counter()
    while (elapsed := perf_counter() - start) < seconds or not count:
        count += next(batches)
    stats = loader.stats() if isinstance(loader, Loader) else {}
    return Trial(settings, count / elapsed, private_memory(), (_disk_bytes() - before) / elapsed, stats)


def best(trials: Iterable[Trial]) -> Trial:
    listed = list(trials)
    return next(trial for trial in listed if trial.rate >= _TIE * max(other.rate for other in listed))


def bottleneck(trial: Trial) -> str:
    """What limits the first trial of a sweep, in which one thread does everything and the cache is as it was found."""
    seconds = {stage: trial.stats[f"{stage}_seconds"] for stage in ("reading", "decoding", "waiting")}
    reading, decoding = (seconds[stage] / seconds["waiting"] for stage in ("reading", "decoding"))
    if decoding > 0.5:
        return f"decoding, at {decoding:.0%} of the time. Add cores, or pack smaller images with --resize or --pixels."
    if trial.disk_rate > _SOME_DISK and reading > 0.5:
        return (
            f"disk, which gave {trial.disk_rate / 1e6:,.0f} MB/s. Later epochs are faster if the data fits in "
            'memory; if it does not, try shuffle="blocks".'
        )
    return "Python: the data comes from memory, and copying and checking it is all that is left. Larger batches help."


def _processes() -> list[Any]:
    own = psutil.Process()
    return [own, *own.children(recursive=True)]


def private_memory() -> int:
    """The memory of this process and its children, without the page cache. On Linux, shared pages count once."""
    total = 0
    for process in _processes():
        with suppress(psutil.Error, FileNotFoundError, ProcessLookupError):
            if psutil.LINUX:
                with open(f"/proc/{process.pid}/smaps_rollup") as file:
                    total += sum(
                        int(line.split()[1]) * 1024 for line in file if line.startswith(("Pss_Anon", "Pss_Shmem"))
                    )
            else:
                total += process.memory_full_info().uss
    return total


def _disk_bytes() -> int:
    with suppress(psutil.Error, AttributeError, ValueError):  # macOS does not count them for a process.
        return sum(process.io_counters().read_bytes for process in _processes())
    return 0
