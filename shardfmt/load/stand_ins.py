"""`on_corrupt="replace"`: choosing the records that replace damaged ones."""

import warnings
from itertools import chain

import numpy as np

from shardfmt.errors import CorruptError
from shardfmt.load.stages.stage import BatchContext, StageChain
from shardfmt.sampling.plan import Job

_FEWEST_REPLACEMENTS = 16  # The cap on replaced records is this, or one in a hundred if that is more.


class StandIns:
    """A record is intact if `reading` can make a batch of it."""

    def __init__(self, reading: StageChain, record_count: int) -> None:
        self._reading = reading
        self._cap = max(_FEWEST_REPLACEMENTS, record_count // 100)
        self.replaced: set[int] = set()

    def choose(self, job: Job) -> Job:
        """`job`, with each record that cannot be read replaced by its stand-in."""
        steps = [job.part(index) for index in range(job.steps)]
        intact = [self._intact(step, row) for step in steps for row in range(len(step.draws.records))]
        records = np.array(intact, np.int64)
        return job._replace(draws=job.draws._replace(records=records))

    def _intact(self, job: Job, row: int) -> int:
        for attempt, candidate in enumerate(chain([int(job.draws.records[row])], job.stand_ins(row))):
            try:
                self._reading(BatchContext(np.array([candidate], np.int64)))
                return candidate
            except CorruptError as error:
                damage = error
            if not attempt:
                self._note_replaced(candidate, damage)
        raise CorruptError(f"No intact record was found to stand in for a damaged one. {damage}") from damage

    def _note_replaced(self, record: int, damage: CorruptError) -> None:
        if record in self.replaced:
            return
        if len(self.replaced) >= self._cap:
            raise CorruptError(
                f"More than {self._cap:,} records are damaged, too many to replace. {damage}"
            ) from damage
        self.replaced.add(record)
        if len(self.replaced) <= _FEWEST_REPLACEMENTS:
            warnings.warn(f"Another record stands in for a damaged one. {damage}", stacklevel=2)
