"""The stages that begin a batch: the stored values, checked, and the records' numbers."""

from time import perf_counter

from shardfmt.arrays import Numbers
from shardfmt.errors import UsageError, quote
from shardfmt.format.field import Field
from shardfmt.load.stages.stack import gathered_matrices, with_matrices
from shardfmt.load.stages.stage import Batch, BatchContext, Schema, Setup, Stage
from shardfmt.load.stages.values import cast_exactly
from shardfmt.read.columns import PRESENT, Columns, LengthOf, MatrixOf, ValueChanged
from shardfmt.read.gather import checking

INDEX = "__index__"


class Read(Stage):
    def __init__(self, setup: Setup) -> None:
        self._reader = setup.reader
        self._read_ahead = setup.read_ahead
        self._stats = setup.stats
        self._matrices = gathered_matrices(setup)
        in_matrices = {name for matrix in self._matrices for name in matrix.fields}
        self._names = [*(name for name in self._reader.names if name not in in_matrices), *self._matrices]
        clip = setup.options.chosen_clip
        if clip and clip.seconds:  # `DecodeAudio` reads the part of each file that it needs.
            sounds = {name for name, field in self._reader.schema.items() if field.meaning == "audio"}
            self._names = [LengthOf(name) if name in sounds else name for name in self._names]

    def types_after(self, types: Schema) -> Schema:
        return with_matrices(types, self._matrices)

    def _read(self, numbers: Numbers) -> Columns:
        try:
            return self._reader.view.read(numbers, self._names, self._reader.verify)
        except ValueChanged:
            columns = self._reader.read(numbers)
            for matrix in self._matrices:
                for name in matrix.fields:
                    cast_exactly(name, columns[name].values, matrix.dtype)
            raise

    def __call__(self, batch: Batch, context: BatchContext) -> Batch:
        start = perf_counter()
        checked_before = checking.seconds
        self._read_ahead.before_read(context.numbers, context.upcoming)
        for name, (values, present) in self._read(context.numbers).items():
            batch[str(name)] = values
            if present is not None and isinstance(name, MatrixOf):
                present[:, name.filled_columns] = True
                batch[name + PRESENT] = present
            elif present is not None:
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
