"""`on_corrupt="replace"`: choosing the records that replace damaged ones."""

import warnings

import numpy as np

from shardfmt.errors import CorruptError
from shardfmt.load.records import Records
from shardfmt.load.stages.stage import Work
from shardfmt.order.keys import derive_key
from shardfmt.storage.shards import Numbers

_FEWEST_REPLACEMENTS = 16  # The cap on replaced records is this, or one in a hundred if that is more.
_TRIES = 64


class StandIns:
    def __init__(self, records: Records, seed: int) -> None:
        self._records, self._seed = records, seed
        self.replaced: set[int] = set()

    def choose(self, numbers: Numbers, epoch: int) -> Numbers:
        """`numbers`, with each record that cannot be read replaced by its stand-in for this epoch."""
        return np.array([self._intact(number, epoch) for number in numbers.tolist()], np.int64)

    def _intact(self, number: int, epoch: int) -> int:
        size, candidate = len(self._records.dataset), number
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
            candidate = derive_key("replace", self._seed, epoch, number, attempt) % size
        raise CorruptError(f"No intact record was found to stand in for a damaged one. {last}") from last
