"""The values of a batch of records: read, decoded, cast and filled. The record options up to `transform`."""

import dataclasses
import random
from collections.abc import Callable, Iterable, Mapping
from time import perf_counter
from typing import Any

import numpy as np

from shardfmt import images
from shardfmt.errors import CorruptError, UsageError, quote
from shardfmt.format.field import Field
from shardfmt.load import shaping
from shardfmt.load.options import RecordOptions, as_list
from shardfmt.load.stats import Stats
from shardfmt.order import derive_key
from shardfmt.read.ahead import ReadAhead
from shardfmt.read.clock import checking
from shardfmt.read.columns import PRESENT, Column, blank, companion, filled
from shardfmt.read.dataset import Dataset, Source, open
from shardfmt.read.views import Numbers
from shardfmt.storage.memory import aligned_empty

Batch = dict[str, Any]  # For each name, a stacked array or a list.
Key = Callable[[int], int]  # For a row of the batch, the key of that record's randomness.
Spread = Callable[[Callable[[int], Any], int], Iterable[Any]]  # Calls a function for each row, perhaps on threads.


def in_turn(work: Callable[[int], Any], count: int) -> Iterable[Any]:
    return map(work, range(count))


class Records:
    """Threads may share it, and it pickles small."""

    def __init__(self, source: Source, options: RecordOptions, whole_shards: bool = False) -> None:
        self._options, self._size = options, options.size
        names = None if options.fields is None else as_list(options.fields) + as_list(options.target)
        verify = options.verify
        if verify is None:
            verify = source._verify if isinstance(source, Dataset) else True
        self.dataset = dataset = open(source, fields=names, verify=verify)
        schema = dataset.schema
        self.stats, self.ahead = Stats(), ReadAhead(dataset._source, list(schema), whole_shards)
        self.pictures = [name for name, field in schema.items() if field.meaning == "image" and options.decode]
        if self._size and not self.pictures:
            raise UsageError(f"image_size is for image fields, and none is selected from {dataset!r}.")
        fills = options.fill
        if not isinstance(fills, Mapping):
            fills = {name: fills for name, field in schema.items() if field.nullable and fills is not None}
        for name in (*fills, *(options.cast or ())):
            dataset._field(name)
        self.types: dict[str, Field] = {}  # Of one record's share of each entry of a batch.
        self.owners: dict[str, str] = {}  # The field that each companion goes with.
        self._casts, self._fillers = {}, {}
        for name, field in schema.items():
            if name in self.pictures:
                field = Field("uint8", (*(self._size or (None, None)), options.channels), field.nullable)
            if name in (options.cast or ()):
                field = shaping.cast_type(name, field, (options.cast or {})[name])
                self._casts[name] = field.numpy_dtype
            self.types[name] = dataclasses.replace(field, nullable=False)
            if field.nullable:
                self._fillers[name] = (
                    shaping.filler(name, field, fills[name], "fill") if name in fills else blank(field)
                )
                if name not in fills:
                    self.types[companion(name, PRESENT, schema)] = Field("bool")
                    self.owners[name + PRESENT] = name

    def read(
        self, numbers: Numbers, key: Key, spread: Spread = in_turn, upcoming: Callable[[], Numbers] | None = None
    ) -> Batch:
        """The records `numbers`, with an entry for each of `types`. `upcoming` gives those that will be read next."""
        totals, ahead = self.stats.mine(), self.ahead
        start, checked = perf_counter(), checking.seconds
        if ahead.wanted:
            for some in (numbers, upcoming()) if upcoming else (numbers,):
                ahead.request(some)
        columns = self.dataset._read(numbers)
        ahead.observe(len(numbers), seconds := perf_counter() - start)
        totals["checking"] += (checked := checking.seconds - checked)
        totals["reading"] += seconds - checked
        batch = {}
        for name, column in columns.items():
            if name in self.pictures:
                column = Column(self._decode(name, column.values, numbers, key, spread), column.present)
            if name in self._casts:
                column = Column(shaping.cast(name, column.values, self._casts[name]), column.present)
            batch[name] = (
                column.values if column.present is None else filled(column, self.types[name], self._fillers[name])
            )
            if column.present is not None and name + PRESENT in self.owners:
                batch[name + PRESENT] = column.present
        return batch

    def _decode(self, name: str, files: list[bytes | None], numbers: Numbers, key: Key, spread: Spread) -> Any:
        options, size, out = self._options, self._size, None
        if size:
            out = aligned_empty(len(files) * size[0] * size[1] * options.channels).reshape(-1, *size, options.channels)

        def decode(row: int) -> Any:
            if (data := files[row]) is None:
                if out is not None:
                    out[row] = 0
                return None
            start = perf_counter()
            # Each image field of a record draws alike, so that a picture and its mask get the same crop.
            draw = random.Random(derive_key("crop", key(row))).random if options.resize == "random_crop" else float
            try:
                return images.decode(
                    data,
                    size=size,
                    resize=options.resize,
                    channels=options.channels,
                    exif=options.exif,
                    random=draw,
                    out=None if out is None else out[row],
                )
            except CorruptError as error:
                raise CorruptError(
                    f"{self.where(int(numbers[row]))}, field {quote(name)}: {error}. "
                    'Pack the data set again without it, or give the loader on_corrupt="replace".'
                ) from error
            finally:
                self.stats.mine()["decoding"] += perf_counter() - start

        pictures = list(spread(decode, len(files)))
        return pictures if out is None else out

    def where(self, number: int) -> str:
        """The file and stored number of a record, for a message."""
        ((stored, (inner,)),) = self.dataset._source.origins(np.array([number]))
        return f"{stored.folder.where(stored.index.shards[stored.shards.find(inner)[0]].name)}: record {inner:,}"

    def blame(self, error: Exception, number: int) -> None:
        """Add the record to an error that the user's transform raised, keeping its type."""
        note = f"Raised by the transform, on {self.where(number)}."
        if hasattr(error, "add_note"):
            error.add_note(note)
        else:
            error.args = (*error.args, note)
