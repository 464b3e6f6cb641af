"""The one path from a step to its batch, which every loader wraps."""

import math
import warnings
from collections.abc import Generator, Iterable, Mapping
from time import perf_counter
from typing import Any

import numpy as np

from shardfmt.errors import CorruptError, Error, UsageError, listing
from shardfmt.format.field import Field
from shardfmt.load import shaping
from shardfmt.load.downloads import Downloads
from shardfmt.load.form import Form
from shardfmt.load.options import Options
from shardfmt.load.plan import Plan
from shardfmt.load.records import Batch, Records, Spread, in_turn
from shardfmt.order import derive_key
from shardfmt.read.columns import companion
from shardfmt.read.dataset import Source
from shardfmt.read.views import Numbers

_FEWEST_REPLACEMENTS = 16  # The cap on replaced records is this, or one in a hundred if that is more.
_TRIES = 64
_BYTES_PER_READ = 2**21
_MOST_STEPS_PER_READ = 32


class Batcher:
    """Makes batches. Threads may share it."""

    def __init__(self, source: Source, options: Options) -> None:
        self._options = options
        self.records = records = Records(source, options, whole_shards=options.shuffle == "blocks")
        self.view = records.dataset._source
        self._downloads = Downloads(self.view, options) if self.view.is_remote else None
        self.paddings = {name: shaping.Padding(name, option) for name, option in (options.pad or {}).items()}
        owners = records.owners | {companion(name, shaping.LENGTH, records.types): name for name in self.paddings}
        if options.transform is None:  # With one, only the batch shows what there is to pad.
            for name, padding in self.paddings.items():
                records.dataset._field(name)
                padding.types(records.types[name])
        self.form = Form(records, options, owners)
        self.replaced: set[int] = set()

    def step(self, plan: Plan, step: int, spread: Spread = in_turn, count: int = 1) -> Batch:
        """The batch of a step, or of `count` steps as one."""
        numbers = plan.records(step, count)
        if self._downloads:
            self._downloads.follow(plan, step)
        following = step + count
        upcoming = (lambda: plan.records(following, count)) if following < plan.steps else None
        batch = self.unpadded(numbers, plan.epoch, spread, upcoming)
        for name, padding in self.paddings.items():
            if not isinstance(batch.get(name, [None])[0], np.ndarray):
                raise UsageError(f"pad: the transform must give {name!r} as an array, or a list of numbers.")
            batch[name], batch[name + shaping.LENGTH] = padding.apply(batch[name], self.records.types.get(name))
        return batch

    def steps(self, plan: Plan) -> Generator[Batch, None, None]:
        """The batch of each step. Small, warm ones are read several at a time, which shares out Python's part."""
        size, step = self._options.batch_size, 0
        plain = self._options.transform is None and not self.paddings
        most = steps_in(_BYTES_PER_READ, self.records.types.values(), size) if plain else 1
        while step < plan.steps:
            count = min(most, plan.steps - 2 - step)  # Only the last two steps can be short.
            if count < 2 or not self.records.ahead.warm or (self._downloads and self._downloads.busy):
                yield self.step(plan, step)
                step += 1
                continue
            try:
                whole = self.step(plan, step, count=count)
            except Error:  # Again one by one, so that the batches before the bad one are delivered.
                most = 1
                continue
            for start in range(0, count * size, size):
                yield {name: values[start : start + size] for name, values in whole.items()}
            step += count

    def unpadded(self, numbers: Numbers, epoch: int, spread: Spread = in_turn, upcoming: Any = None) -> Batch:
        def key(row: int) -> int:
            return derive_key("augment", self._options.seed, epoch, int(numbers[row]))

        try:
            batch = self.records.read(numbers, key, spread, upcoming)
        except CorruptError:
            if self._options.on_corrupt == "raise":
                raise
            numbers = np.array([self._sound(number, epoch) for number in numbers.tolist()], np.int64)
            batch = self.records.read(numbers, key, spread)
        if self._options.transform is None:
            return batch

        def transform(row: int) -> tuple[Mapping[str, Any], set[str]]:
            start = perf_counter()
            given = {name: values[row] for name, values in batch.items()}
            try:
                made = self._options.transform(dict(given), np.random.default_rng(key(row)))
            except Exception as error:
                self.records.blame(error, int(numbers[row]))
                raise
            if not isinstance(made, Mapping):
                raise UsageError(f"A transform returns the record as a dict, found {type(made).__name__}.")
            self.records.stats.mine()["transforming"] += perf_counter() - start
            return made, {name for name in given if made.get(name) is given[name] and isinstance(batch[name], list)}

        rows, untouched = zip(*spread(transform, len(numbers)), strict=True)
        for number, row in zip(numbers.tolist(), rows, strict=True):
            if row.keys() != rows[0].keys():
                raise UsageError(
                    f"{self.records.where(number)}: the transform gave {listing(row)}, but earlier {listing(rows[0])}."
                )
        kept = set[str]().union(*untouched)
        stacked = {}
        for name in rows[0]:
            values = [row[name] for row in rows]
            stored = self.records.types.get(name)
            is_object = stored is not None and not stored.is_array and name in kept
            stacked[name] = (
                values if is_object else shaping.stack(values, keep_list=name in kept or name in self.paddings)
            )
        return stacked

    def _sound(self, number: int, epoch: int) -> int:
        """`number` if its record can be read, else the one that stands in for it in this epoch."""
        size, candidate = len(self.view), number
        cap = max(_FEWEST_REPLACEMENTS, size // 100)
        for attempt in range(_TRIES):
            try:
                self.records.read(np.array([candidate], np.int64), key=lambda _: 0)
                return candidate
            except CorruptError as error:
                last = error
            if not attempt and number not in self.replaced:
                if len(self.replaced) >= cap:
                    raise CorruptError(f"More than {cap:,} records are damaged, too many to replace. {last}") from last
                self.replaced.add(number)
                if len(self.replaced) <= _FEWEST_REPLACEMENTS:
                    warnings.warn(f"Another record stands in for a damaged one. {last}", stacklevel=2)
            candidate = derive_key("replace", self._options.seed, epoch, number, attempt) % size
        raise CorruptError(f"No sound record was found to stand in for a damaged one. {last}") from last


def steps_in(size: int, types: Iterable[Field], batch_size: int) -> int:
    """How many batches to read as one, within `size` bytes. Only fields of a fixed size are read so."""
    sizes = [
        f.numpy_dtype.itemsize * math.prod(n or 0 for n in f.shape) if f.placement == "record" else size for f in types
    ]
    return max(1, min(size // max(1, sum(sizes) * batch_size), _MOST_STEPS_PER_READ))
