"""`on_corrupt="replace"`: choosing the records that replace damaged ones."""

import warnings

import numpy as np

from shardfmt.errors import CorruptError
from shardfmt.load.plan import Job
from shardfmt.load.records import Records
from shardfmt.load.stages.stage import Work

_FEWEST_REPLACEMENTS = 16  # The cap on replaced records is this, or one in a hundred if that is more.
_TRIES = 64


class StandIns:
    def __init__(self, records: Records) -> None:
        self._records = records
        self.replaced: set[int] = set()

    def choose(self, job: Job) -> Job:
        """`job`, with each record that cannot be read replaced by its stand-in."""
        return job._replace(numbers=np.array([self._intact(job, row) for row in range(len(job.numbers))], np.int64))

    def _intact(self, job: Job, row: int) -> int:
        size, number = len(self._records.dataset), int(job.numbers[row])
        candidate = number
        cap = max(_FEWEST_REPLACEMENTS, size // 100)
        for attempt in range(_TRIES):
            try:
                self._records.read(Work(np.array([candidate], np.int64), key=lambda _: 0))
                return candidate
            except CorruptError as error:
                last = error
            if not attempt and number not in self.replaced:
                if len(self.replaced) >= cap:
                    raise CorruptError(f"More than {cap:,} records are damaged, too many to replace. {last}") from last
                self.replaced.add(number)
                if len(self.replaced) <= _FEWEST_REPLACEMENTS:
                    warnings.warn(f"Another record stands in for a damaged one. {last}", stacklevel=2)
            candidate = job.stand_in(row, attempt)
        raise CorruptError(f"No intact record was found to stand in for a damaged one. {last}") from last
