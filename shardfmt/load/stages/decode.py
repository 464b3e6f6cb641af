"""What the decoding stages share: going through the records of a batch, and naming the one that fails."""

from collections.abc import Callable
from time import perf_counter
from typing import Any, TypeVar

from shardfmt.errors import CorruptError, quote
from shardfmt.format.field import Field
from shardfmt.load.options import RecordSettings
from shardfmt.load.stages.stage import Batch, Schema, Spread, Work
from shardfmt.load.stats import Stats
from shardfmt.read.ragged import Ragged, listed
from shardfmt.read.reader import Reader

T = TypeVar("T")


class Decode:
    """A stage for all the fields that have one of `MEANINGS`. A missing value becomes `None` in a list."""

    MEANINGS: tuple[str, ...] = ()

    def __init__(self, reader: Reader, options: RecordSettings, stats: Stats) -> None:
        self._reader, self._stats = reader, stats
        self.stored = {name: field for name, field in reader.schema.items() if field.meaning in self.MEANINGS}
        self.types: Schema = {}  # Of what it gives for each field.
        self.companions: dict[str, tuple[str, Field]] = {}  # For some fields, the name and type of an array beside it.
        self.is_plain = False  # Whether it has no work to do record by record.

    def __call__(self, batch: Batch, work: Work) -> Batch:
        raise NotImplementedError

    def _values(self, name: str, batch: Batch, work: Work) -> Callable[[int], Any]:
        """A function that gives a row's value. Copying all the files of a batch at once would cost page faults."""
        values, present = batch[name], work.present.get(name)
        is_files = isinstance(values, Ragged) and not values.field.is_array
        rows, offsets = (values.data.data, values.offsets.tolist()) if is_files else (listed(values), [])

        def value(row: int) -> Any:
            if present is not None and not present[row]:
                return None
            return bytes(rows[offsets[row] : offsets[row + 1]]) if is_files else rows[row]

        return value

    def _each(self, decode: Callable[[int], T], count: int, spread: Spread) -> list[T]:
        def timed(row: int) -> T:
            start = perf_counter()
            try:
                return decode(row)
            finally:
                self._stats.mine()["decoding"] += perf_counter() - start

        return list(spread(timed, count))

    def _damage(self, work: Work, row: int, name: str, problem: object) -> CorruptError:
        return CorruptError(
            f"{self._reader.where(int(work.numbers[row]))}, field {quote(name)}: {problem}. "
            'Pack the data set again without it, or give the loader on_corrupt="replace".'
        )
