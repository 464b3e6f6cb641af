"""What the decoding stages share: going through the records of a batch, and naming the one that fails."""

from collections.abc import Callable
from time import perf_counter
from typing import Any, TypeVar

from shardfmt.errors import CorruptError, UsageError, quote
from shardfmt.load.stages.stage import Batch, BatchContext, MapRows, Schema, Setup, Stage
from shardfmt.read.ragged import Ragged, listed

T = TypeVar("T")


class Decode(Stage):
    """A stage for all the fields that have one of `MEANINGS`. A missing value becomes `None` in a list."""

    MEANINGS: tuple[str, ...] = ()

    goes_record_by_record = True

    def __init__(self, setup: Setup) -> None:
        self._reader = setup.reader
        self._stats = setup.stats
        self._options = setup.options
        self._stored = {name: field for name, field in setup.reader.schema.items() if field.meaning in self.MEANINGS}
        self._decoded_types: Schema = {}
        self.is_needed = bool(self._stored and setup.options.decode)

    def types_after(self, types: Schema) -> Schema:
        return types | self._decoded_types

    def _refuse_unused(self, option: str, kind: str, fields: list[str]) -> None:
        if getattr(self._options, option) and not fields:
            selected = {name: str(field) for name, field in self._reader.schema.items()}
            raise UsageError(
                f"{option} is for {kind} fields, and none is selected from {self._reader.view!r}: {selected}. To read "
                f'a stored field as one, use shardfmt.open(path, types={{"name": "{kind}"}}).'
            )

    def _value_getter(self, name: str, batch: Batch, context: BatchContext) -> Callable[[int], Any]:
        """A function that gives a row's value. Copying all the files of a batch at once would cost page faults."""
        values = batch[name]
        present = context.present.get(name)
        are_files = isinstance(values, Ragged) and not values.field.is_array
        rows = values.data.data if are_files else listed(values)
        offsets = values.offsets.tolist() if are_files else []

        def value(row: int) -> Any:
            if present is not None and not present[row]:
                return None
            return bytes(rows[offsets[row] : offsets[row + 1]]) if are_files else rows[row]

        return value

    def _for_each(self, decode: Callable[[int], T], count: int, map_rows: MapRows) -> list[T]:
        def timed(row: int) -> T:
            start = perf_counter()
            try:
                return decode(row)
            finally:
                self._stats.mine()["decoding"] += perf_counter() - start

        return list(map_rows(timed, count))

    def _damage(self, context: BatchContext, row: int, name: str, problem: object) -> CorruptError:
        return CorruptError(
            f"{self._reader.where(int(context.numbers[row]))}, field {quote(name)}: {problem}. "
            'Pack the data set again without it, or give the loader on_corrupt="replace".'
        )
