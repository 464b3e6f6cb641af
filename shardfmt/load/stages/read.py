"""The first stage: the stored values, checked."""

from time import perf_counter

from shardfmt.load.stages.stage import Batch, Work
from shardfmt.load.stats import Stats
from shardfmt.read.ahead import ReadAhead
from shardfmt.read.clock import checking
from shardfmt.read.reader import Reader


class Read:
    def __init__(self, reader: Reader, ahead: ReadAhead, stats: Stats) -> None:
        self._reader, self._ahead, self._stats = reader, ahead, stats

    def __call__(self, batch: Batch, work: Work) -> Batch:
        totals, ahead = self._stats.mine(), self._ahead
        start, checked = perf_counter(), checking.seconds
        if ahead.wanted:
            ahead.request(work.numbers, work.upcoming)
        for name, (values, present) in self._reader.read(work.numbers).items():
            batch[name] = values
            if present is not None:
                work.present[name] = present
        ahead.observe(len(work.numbers), seconds := perf_counter() - start)
        totals["checking"] += (checked := min(seconds, checking.seconds - checked))
        totals["reading"] += seconds - checked
        return batch
