"""Reading whole shards into the page cache.

A disk streams ten times as many bytes as it gives at random, so a pass that needs most of its shards gains even if
the trainer has to wait. The page cache is the machine's: a page that one process reads is not read by another.
"""

import os
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from io import FileIO

from shardfmt.errors import Error
from shardfmt.load.options import LoaderSettings
from shardfmt.load.plan import Plan
from shardfmt.read.ahead import ReadAhead
from shardfmt.read.reader import Reader
from shardfmt.read.views.view import stored_in
from shardfmt.storage.machine import free_memory
from shardfmt.storage.memory import cache_range

_PIECE = 2**25  # Bytes in one read. After each, the thread may wait 5 ms for the GIL.
_SMALL = 2**28  # Bytes that a shuffle waits for: reads of single records would only slow the streaming.
_SHORT_RUN = 32  # Steps. A look at the first batches of a larger data set does not start reading all of it.
_RECORDS_TO_FIND_SHARDS = 2**14
_RECORDS_TO_MEASURE = 32


class Preload:
    """Runs once for a loader, and stops when the loader is dropped. Threads may share it."""

    def __init__(self, reader: Reader, ahead: ReadAhead, options: LoaderSettings) -> None:
        self._reader, self._ahead, self._is_auto = reader, ahead, options.preload == "auto"
        self._is_due = options.threads != 0 if self._is_auto else options.preload
        self._waits = options.shuffle is True and sum(stored.index.size for stored in stored_in(reader.view)) <= _SMALL
        self._steps = 0

    def follow(self, plan: Plan, steps: int) -> None:
        """Call before `steps` more are read. `"auto"` waits for a sign that the records are not in memory already."""
        if not self._is_due:
            return
        if self._waits and not self._steps:
            self._ahead.try_out(plan.sample(1)[:1])
        self._steps += steps
        if self._is_auto and not (self._ahead.has_used_disk and (self._waits or self._steps > _SHORT_RUN)):
            return
        self._is_due, arguments = False, (self._reader, plan, self._is_auto, weakref.ref(self))
        if not self._waits:
            with suppress(RuntimeError):  # If the system has no thread to give, reads are only slower.
                threading.Thread(target=_preload, args=arguments, name="shardfmt-preload", daemon=True).start()
        elif _preload(*arguments):
            self._ahead.assume_warm()


def _preload(reader: Reader, plan: Plan, is_auto: bool, is_wanted: Callable[[], object]) -> bool:
    """Gives whether all the shards were read."""
    with suppress(Error, OSError):  # The loader's own read will say what is wrong, at the right step.
        sizes = _shards(reader, plan)
        if not sizes or (is_auto and not _is_worthwhile(reader, plan, sum(sizes.values()))):
            return False
        for path in sizes:
            with FileIO(path) as file:
                size = os.fstat(file.fileno()).st_size
                for start in range(0, size, _PIECE):
                    if not is_wanted():
                        return False
                    if not cache_range(file.fileno(), start, min(_PIECE, size - start)):
                        file.seek(start)
                        file.read(_PIECE)
        return True
    return False


def _shards(reader: Reader, plan: Plan) -> dict[str, int]:
    """The path and size of each local shard that a sample of this rank's records lies in, earliest first."""
    return {
        stored.folder.path(stored.index.shards[shard].name): stored.index.shards[shard].size
        for stored, inner, _ in reader.origins(plan.sample(_RECORDS_TO_FIND_SHARDS))
        for shard in (() if stored.is_remote else dict.fromkeys(stored.shards.homes(inner).tolist()))
    }


def _is_worthwhile(reader: Reader, plan: Plan, total: int) -> bool:
    """Whether all ranks together need over half of these bytes, and they fit in half of the free memory."""
    origins = reader.origins(sample := plan.sample(_RECORDS_TO_MEASURE))
    size = sum(stored.size_of(inner, names) for stored, inner, names in origins if not stored.is_remote)
    needed = size / max(1, len(sample)) * plan.records_in_shards
    return needed > total / 2 and total <= free_memory() / 2
