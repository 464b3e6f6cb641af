"""What the decoding stages share: going through the records of a batch, and naming the one that fails."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain
from time import perf_counter
from typing import Any, TypeVar

from shardfmt.arrays import evenly_spaced
from shardfmt.errors import CorruptError, UsageError, quote
from shardfmt.load.stages.stage import Batch, BatchContext, Schema, Setup, Stage
from shardfmt.read.ragged import Ragged, listed
from shardfmt.read.reader import Reader

T = TypeVar("T")

_TRIED = (4, 16, 64, 256, 1024, 4096)  # Records, in search of values that are not missing.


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

    @contextmanager
    def _timed(self, context: BatchContext) -> Iterator[None]:
        """Counts the block as decoding. What it gives to `map_rows` is counted on the threads that do it."""
        map_rows = context.map_rows

        def count(sign: int, function: Callable[..., T], *arguments: Any) -> T:
            start = perf_counter()
            try:
                return function(*arguments)
            finally:
                self._stats.mine()["decoding"] += sign * (perf_counter() - start)

        def timed_map_rows(function: Callable[[int], Any], rows: int) -> list[Any]:
            return count(-1, lambda: list(map_rows(partial(count, 1, function), rows)))

        context.map_rows = timed_map_rows
        start = perf_counter()
        try:
            yield
        finally:
            context.map_rows = map_rows
            self._stats.mine()["decoding"] += perf_counter() - start

    def _damage(self, context: BatchContext, row: int, name: str, problem: object) -> CorruptError:
        return damage(self._reader, context, row, name, problem)


def value_getter(name: str, batch: Batch, context: BatchContext) -> Callable[[int], Any]:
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


def damage(reader: Reader, context: BatchContext, row: int, name: str, problem: object) -> CorruptError:
    return CorruptError(
        f"{reader.where(int(context.numbers[row]))}, field {quote(name)}: {problem}. "
        'Pack the data set again without it, or give the loader on_corrupt="replace".'
    )


def some_values(reader: Reader, name: str, count: int, decode: Callable[[Any], T]) -> Iterator[T]:
    """Up to `count` values of a field, from all over the data set. Damage is reported when its record is delivered."""
    ever_closer = (evenly_spaced(len(reader.view), tried).tolist() for tried in _TRIED)
    for number in dict.fromkeys(chain.from_iterable(ever_closer)):
        with suppress(CorruptError):
            value = reader.view.record(number, [name], reader.verify)[name]
            if value is not None:
                yield decode(value)
                count -= 1
        if not count:
            return
