"""A shuffled epoch from an empty page cache, compared with reading the same files from start to end."""

import gc
import resource
import threading
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benchmarks.kernel.case import Case
from benchmarks.page_cache import evict, stream
from benchmarks.tables import compared
from benchmarks.timing import drain, take_turns, timed

TARGET = 0.6
PIECES = (2**18, 2**23)  # Bytes in one read. Disks differ in which streams faster, and the faster counts.


class NotCold(Exception):
    pass


def wait_for_preloads() -> None:
    """Call after dropping every loader. Until its thread ends, a loader warms the cache and keeps its files mapped."""
    gc.collect()
    for thread in threading.enumerate():
        if thread.name == "shardfmt-preload":
            thread.join(60)
            if thread.is_alive():
                raise TimeoutError("A loader is still reading shards a minute after it was dropped.")
    gc.collect()


def cold(case: Case) -> Iterator[list[str]]:
    path = case.packed("cold")  # A copy of its own, because how a file came into the cache affects later warm reads.
    loaders = []

    def epoch() -> None:
        loaders.append(case.loader(path))  # Opening is timed, and closing is not.
        drain(loaders[-1])

    def empty_cache() -> None:
        loaders.clear()
        wait_for_preloads()
        evict(path)

    empty_cache()
    case.check(case.loader(path))
    what = f"{case.workload.name}: a cold epoch / streaming the files"
    runs = {"ours": epoch} | {str(piece): partial(stream, path, piece) for piece in PIECES}
    trials = {name: partial(from_disk, run, path) for name, run in runs.items()}
    try:
        seconds = take_turns(trials, case.rounds, empty_cache)
    except NotCold:
        yield [what, "", "", f"{TARGET}", "not measured: the files stay in memory. Is --data on a disk?"]
    else:
        yield compared(what, case.workload.records, seconds.pop("ours"), min(seconds.values()), TARGET)


def from_disk(run: Callable[[], None], path: Path) -> float:
    """The seconds that `run` takes. Raises `NotCold` if it found over a twentieth of the bytes in memory."""
    before = resource.getrusage(resource.RUSAGE_SELF).ru_inblock
    seconds = timed(run)
    read = 512 * (resource.getrusage(resource.RUSAGE_SELF).ru_inblock - before)
    if read < 0.95 * sum(shard.stat().st_size for shard in path.glob("*.shard")):
        raise NotCold
    return seconds
