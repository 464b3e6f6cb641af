"""Read-ahead: telling the system which pages a shuffled read is about to need, for as long as they come from disk.

Left alone, it answers each fault by reading the neighbours too, which for a shuffle can be a hundred times the
bytes needed. Advice costs one system call per record, more than a warm read, so it stops when the disk is idle.
"""

import threading
from contextlib import suppress

import numpy as np

from shardfmt.errors import Error
from shardfmt.read.reader import Reader
from shardfmt.storage.shards import Numbers

try:
    import resource

    _SCOPE = getattr(resource, "RUSAGE_THREAD", resource.RUSAGE_SELF)
except ImportError:
    resource = None  # type: ignore[assignment]

_QUIET_READS = 8  # Reads in a row with no disk traffic, after which the cache counts as warm.
_LONG_READ = 1024  # Records that count as one more read.
_SURELY_WARM = 0.0005  # Seconds in which a batch cannot have come from disk.
_PIECE = 2**26  # The most of one range that the kernel gives advice on.
_RECENT_SHARDS = 512


def disk_activity() -> int:
    """A count that grows whenever this thread reads from disk."""
    if resource is None:
        return 0
    usage = resource.getrusage(_SCOPE)
    return usage.ru_inblock + usage.ru_majflt


class ReadAhead:
    """Threads may share it: a race costs only some needless advice. With `whole`, it asks for whole shards."""

    def __init__(self, reader: Reader, whole: bool) -> None:
        self._reader, self._whole = reader, whole
        self._quiet = 0
        self.has_used_disk = False
        self._recent: dict[str, None] = {}
        self._activity: dict[int, int] = {}  # Not a threading.local, which TensorFlow's threads lose after each call.

    @property
    def warm(self) -> bool:
        return self._quiet >= _QUIET_READS

    @property
    def wanted(self) -> bool:
        return self._whole or not self.warm

    def assume_warm(self) -> None:
        """Until a read shows otherwise."""
        self._quiet = _QUIET_READS

    def try_out(self, numbers: Numbers) -> None:
        """Set `has_used_disk` if these records are not in memory."""
        before = disk_activity()
        with suppress(Error):
            self._reader.advise(numbers)
        self.has_used_disk |= disk_activity() != before

    def observe(self, records: int, seconds: float) -> None:
        """Note a read that took this long. Asking the system would itself slow the quickest reads by a twentieth."""
        if not self.warm or seconds > _SURELY_WARM:
            thread, now = threading.get_ident(), disk_activity()
            before, self._activity[thread] = self._activity.get(thread), now
            if before is not None:
                self._quiet = self._quiet + 1 + records // _LONG_READ if now == before else 0
                self.has_used_disk |= now != before

    def request(self, numbers: Numbers, upcoming: Numbers | None) -> None:
        """Have the disk start on the records that are about to be read, and then on those that follow."""
        if (thread := threading.get_ident()) not in self._activity:
            self._activity[thread] = disk_activity()
        with suppress(Error):  # The read itself will say what is wrong, at the right step.
            for some in (numbers,) if upcoming is None else (numbers, upcoming):
                (self._request_shards if self._whole else self._reader.advise)(some)

    def _request_shards(self, numbers: Numbers) -> None:
        for stored, inner, _ in self._reader.origins(numbers[-_RECENT_SHARDS:]):  # Enough to meet each lane.
            if not (shards := stored.at_hand(inner)):
                continue
            for shard in set(shards.homes(inner).tolist()):
                if (entry := stored.index.shards[shard]).name not in self._recent:
                    self._recent = dict.fromkeys([*self._recent, entry.name][-_RECENT_SHARDS:])
                    file = shards.open(shard).file  # This checks the size that the index gives.
                    starts = np.arange(0, file.size, _PIECE, dtype=np.int64)
                    file.will_need(starts, np.minimum(file.size - starts, _PIECE))
