"""The stages that begin a batch: the stored values, checked, and the records' numbers."""

from time import perf_counter

from shardfmt.errors import UsageError, quote
from shardfmt.format.field import Field
from shardfmt.load.stages.stage import Batch, BatchContext, Schema, Setup, Stage
from shardfmt.read.gather import checking

INDEX = "__index__"


class Read(Stage):
    def __init__(self, setup: Setup) -> None:
        self._reader = setup.reader
        self._read_ahead = setup.read_ahead
        self._stats = setup.stats

    def __call__(self, batch: Batch, context: BatchContext) -> Batch:
        start = perf_counter()
        checked_before = checking.seconds
        self._read_ahead.before_read(context.numbers, context.upcoming)
        for name, (values, present) in self._reader.read(context.numbers).items():
            batch[name] = values
            if present is not None:
                context.present[name] = present
        seconds = perf_counter() - start
        self._read_ahead.after_read(len(context.numbers), seconds)
        checking_seconds = min(seconds, checking.seconds - checked_before)
        totals = self._stats.mine()
        totals["checking"] += checking_seconds
        totals["reading"] += seconds - checking_seconds
        return batch


class AddIndex(Stage):
    def __init__(self, setup: Setup) -> None:
        self.is_needed = bool(setup.options.index)
        if self.is_needed and INDEX in setup.types:
            raise UsageError(f"index=True adds {quote(INDEX)}, but a field has that name. Leave one of them out.")

    def types_after(self, types: Schema) -> Schema:
        return types | {INDEX: Field("int64")}

    def __call__(self, batch: Batch, context: BatchContext) -> Batch:
        batch[INDEX] = context.numbers.copy()
        return batch
