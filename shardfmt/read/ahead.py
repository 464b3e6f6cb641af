"""Read-ahead: telling the kernel which pages a shuffled read is about to need, for as long as they come from disk.

Left alone, it answers each fault by reading the neighbours too, which for a shuffle can be a hundred times the
bytes needed. Advice costs a system call a record, several times a warm read, so it stops once the disk falls silent.
"""

import threading
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from shardfmt.errors import Error
from shardfmt.format.index import Index
from shardfmt.format.layout import LENGTH, OFFSET, WORD
from shardfmt.read.views import Numbers, View
from shardfmt.storage.shards import Shards

try:
    import resource

    _SCOPE = getattr(resource, "RUSAGE_THREAD", resource.RUSAGE_SELF)
except ImportError:
    resource = None  # type: ignore[assignment]

_QUIET_READS = 8  # Reads in a row with no disk traffic, after which the cache counts as warm.
_LONG_READ = 1024  # Records that count as one more read.
_SURELY_WARM = 0.0005  # Seconds in which a batch cannot have come from disk.
_ADVICE_SIZE = 2**17  # The kernel cuts one piece of advice down to the device's read-ahead, which is at least this.
_RECENT_SHARDS = 64


def disk_activity() -> int:
    """A count that grows whenever this thread reads from disk."""
    if resource is None:
        return 0
    usage = resource.getrusage(_SCOPE)
    return usage.ru_inblock + usage.ru_majflt


class ReadAhead:
    """Threads may share it: a race costs only some needless advice. With `whole`, it asks for whole shards."""

    def __init__(self, view: View, names: Sequence[str], whole: bool) -> None:
        self._view, self._names, self._whole = view, set(names), whole
        self._quiet, self._latest = 0, np.empty(0, np.int64)
        self._recent: dict[str, None] = {}
        self._activity: dict[int, int] = {}  # Not a threading.local, which TensorFlow's threads lose after each call.

    @property
    def warm(self) -> bool:
        return self._quiet >= _QUIET_READS

    @property
    def wanted(self) -> bool:
        return self._whole or not self.warm

    def observe(self, records: int, seconds: float) -> None:
        """Note a read that took this long. Asking the kernel would itself slow the quickest reads by a twentieth."""
        if not self.warm or seconds > _SURELY_WARM:
            thread, now = threading.get_ident(), disk_activity()
            before, self._activity[thread] = self._activity.get(thread), now
            if before is not None:
                self._quiet = self._quiet + 1 + records // _LONG_READ if now == before else 0

    def request(self, numbers: Numbers) -> None:
        if np.array_equal(numbers, self._latest):  # As the batch that was to come next.
            return
        self._latest = numbers
        with suppress(Error):  # The read itself will say what is wrong, at the right step.
            for stored, inner in self._view.origins(numbers):
                if shards := stored.at_hand(inner):
                    (self._request_shards if self._whole else self._request_records)(stored.index, shards, inner)

    def _request_shards(self, index: Index, source: Shards, numbers: Numbers) -> None:
        for shard in set(source.homes(numbers).tolist()):
            if (name := index.shards[shard].name) not in self._recent:
                self._recent = dict.fromkeys([*self._recent, name][-_RECENT_SHARDS:])
                _will_need(source, [shard], [0], [source.open(shard).file.size])

    def _request_records(self, index: Index, source: Shards, numbers: Numbers) -> None:
        layout, rows = index.layout, source.locate(numbers)
        spans, shards = [span for span in layout.spans if span.name in self._names], rows.shards.tolist()
        large = [(span.offset, span.size) for span in spans if span.checksum is not None]
        for offset, size in [(0, layout.head_size + WORD), *large]:
            _will_need(source, shards, (rows.offsets + offset).tolist(), [size] * len(shards))
        for span in spans:
            if span.placement == "heap" and source.mapped:  # Unchecked, but advice can do no harm.
                slots = source.gather(rows, span.offset, 2 * WORD).view("<u8")
                _will_need(source, shards, slots[:, OFFSET].tolist(), np.minimum(slots[:, LENGTH], 2**26).tolist())


def _will_need(source: Shards, shards: list[int], offsets: list[int], sizes: list[int]) -> None:
    by_shard: dict[int, list[tuple[int, int]]] = {}
    for shard, offset, size in zip(shards, offsets, sizes, strict=True):
        end = offset + size
        by_shard.setdefault(shard, []).extend(
            (at, min(_ADVICE_SIZE, end - at)) for at in range(offset, end, _ADVICE_SIZE)
        )
    for shard, ranges in by_shard.items():
        source.open(shard).file.will_need(ranges)
