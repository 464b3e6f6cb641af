"""Converting chunks to batches for the writer. An error names the bad record by its place in the input."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from shardfmt.ahead import map_ahead
from shardfmt.arguments import option
from shardfmt.convert.pack.labels import UNKNOWN, Numbering
from shardfmt.convert.pack.media import MediaLoader
from shardfmt.convert.pack.segments import as_segments
from shardfmt.convert.pack.survey import OutputTypes, stored_field
from shardfmt.convert.settings import PackSettings
from shardfmt.convert.sources.cells.column import text_column
from shardfmt.convert.sources.python.python_column import Unreadable
from shardfmt.convert.sources.source import Chunk, InputColumn, Source
from shardfmt.errors import InputError, SchemaError, quote
from shardfmt.format.canonical import is_unicode
from shardfmt.format.field import Field
from shardfmt.storage.location import Location
from shardfmt.write.field_encoder import Classes, Encoder, RowMisfit
from shardfmt.write.infer import widen
from shardfmt.write.numbers import Misfit

_FILES_AT_ONCE = 64
_VIDEOS_PER_WORKER = 2  # Each is in memory whole.


class InputBatch(NamedTuple):
    columns: dict[str, Any]
    rows: Sequence[int]  # In the chunk.
    where: Callable[[int], str]

    def pick(self, places: slice | list[int]) -> "InputBatch":
        def part(values: Any) -> Any:
            is_direct = isinstance(places, slice) or isinstance(values, np.ndarray)
            values = values if is_direct else list(values)
            return values[places] if is_direct else [values[place] for place in places]  # type: ignore[union-attr]

        return InputBatch({name: part(values) for name, values in self.columns.items()}, part(self.rows), self.where)


class _Loading(NamedTuple):
    """A batch whose files are being read."""

    tasks: Sequence[Future[Any]]
    result: Callable[[], InputBatch]

    def cancel(self) -> None:
        for task in self.tasks:
            task.cancel()


class Converter:
    """Converts chunks to the types of `output`. `pool` reads and checks images."""

    def __init__(
        self, source: Source, output: OutputTypes, options: PackSettings, pool: Executor, workers: int
    ) -> None:
        self._source = source
        self._output = output
        self._options = options
        self._pool = pool
        self._workers = workers
        self._encoders: dict[str, Encoder] = {}
        self._media = MediaLoader(source, output.types, options)
        self._files = self._media.names
        has_videos = any(output.types[name].meaning == "video" for name in self._files)
        self._files_at_once = _VIDEOS_PER_WORKER * workers if has_videos else _FILES_AT_ONCE
        self._numberings = {
            name: Numbering(classes, source.classes.get(name, ()), options.missing, bool(options.min_count))
            for name, classes in output.classes.items()
        }

    def batches(self, chunk: Chunk) -> Iterator[InputBatch]:
        if not chunk.length:
            return
        whole = InputBatch(self._columns(chunk), range(chunk.length), chunk.where)
        step = self._files_at_once if self._has_work(whole) else chunk.length
        parts = (whole.pick(slice(start, start + step)) for start in range(0, chunk.length, step))
        # The pool reads the files of the next part while this one is written.
        for batch in map_ahead(lambda part: self._start_loading(part, chunk.folder), parts, 2):
            # Otherwise the writer's own check comes first, and `sift` only explains its refusal.
            yield self.sift(batch) if self._options.on_error == "skip" or self._options.blocks else batch

    def pieces(self, chunk: Chunk, most: int) -> Iterator[Callable[[], InputBatch]]:
        """For each batch of up to `most` records, a function that makes it. One that is not called costs nothing."""
        whole = cache(lambda: InputBatch(self._columns(chunk), range(chunk.length), chunk.where))
        step = min(most, self._files_at_once) if self._files else most

        def piece(rows: slice) -> InputBatch:
            return self._start_loading(whole().pick(rows), chunk.folder).result()

        for start in range(0, chunk.length, step):
            yield partial(piece, slice(start, start + step))

    def _columns(self, chunk: Chunk) -> dict[str, Any]:
        types = self._output.types
        columns = {name: self._values(chunk, name, field) for name, field in types.items()}
        sounds = [name for name in self._files if types[name].meaning == "audio"]
        if self._source.seconds in columns and "audio" in self._source.types:
            sounds.append(self._source.seconds)
        return columns | {name: as_segments(columns[name], chunk) for name in sounds}

    def _has_work(self, batch: InputBatch) -> bool:
        """Whether there are files to read or to check. Pixels that come as one array need neither."""
        columns = [batch.columns[name] for name in self._files]
        are_pixels = (isinstance(values, np.ndarray) and values.ndim > 2 for values in columns)
        return bool(columns) and bool(self._options.resize or not all(are_pixels))

    def _start_loading(self, batch: InputBatch, folder: Location) -> _Loading:
        """Have the pool read and check the files."""
        if not self._has_work(batch):
            return _Loading([], lambda: batch)
        # A few long tasks: a task for each image costs as much as checking a small image.
        records = list(zip(*(batch.columns[name] for name in self._files), strict=True))
        size = math.ceil(len(records) / self._workers) or 1

        def load(run: list[Any]) -> list[Any]:
            return [self._media.load(folder, record) for record in run]

        tasks = [self._pool.submit(load, records[start : start + size]) for start in range(0, len(records), size)]
        return _Loading(tasks, partial(self._finish, batch, tasks))

    def _values(self, chunk: Chunk, name: str, field: Field) -> Any:
        if name not in chunk.columns:
            return [None] * chunk.length
        if name == self._source.seconds:
            return chunk.columns[name].values(Field("str"))
        if field.meaning == "image" and field.is_array and (files := _as_files(chunk.columns[name])) is not None:
            return files
        values = chunk.columns[name].values(field)
        if isinstance(values, list) and self._options.declared(name) and not (field.meaning or field.shape):
            return self._coerced(values, name, field, chunk)
        return self._numbered(values, name, chunk) if field.meaning == "label" else values

    def _numbered(self, labels: Any, name: str, chunk: Chunk) -> Any:
        numbers = self._numberings[name](labels)
        if (digits := self._numberings[name].doubtful_digits) is not None:
            raise InputError(
                f"{chunk.where(0)} or near it: field {quote(name)} has the names of classes, and also {quote(digits)}, "
                "which is not among them. If that is a class's number, write its name. If it is a new name, add it to "
                f"the classes, or pass {option('min_count', 1)} to store it as {UNKNOWN}."
            )
        return numbers

    def _coerced(self, values: list[Any], name: str, field: Field, chunk: Chunk) -> list[Any]:
        """JSON has no dates, and some files quote their numbers, or write text ids as numbers."""
        if field.dtype == "str":
            return [str(value) if type(value) is int else value for value in values]
        if field.is_array and (
            rows := [row for row, value in enumerate(values) if isinstance(value, str) and is_unicode(value)]
        ):
            texts = text_column(name, [values[row] for row in rows], self._options, lambda n: chunk.where(rows[n]))
            values = list(values)
            for row, value in zip(rows, texts.values(field), strict=True):
                values[row] = value
        return values

    def _finish(self, batch: InputBatch, tasks: Sequence[Future[Any]]) -> InputBatch:
        faults: dict[int, str] = {}
        records = [record for task in tasks for record in task.result()]
        for place, name in enumerate(self._files):
            batch.columns[name] = loaded = [record[place] for record in records]
            own = {p: f"field {quote(name)}: {v}." for p, v in enumerate(loaded) if isinstance(v, Unreadable)}
            faults = own | faults
        return self._without(batch, faults, InputError)

    def _without(self, batch: InputBatch, faults: dict[int, str], kind: type[Exception]) -> InputBatch:
        for place in sorted(faults):
            self._options.refuse(f"{batch.where(batch.rows[place])}, {faults[place]}", kind)
        return batch.pick([place for place in range(len(batch.rows)) if place not in faults]) if faults else batch

    def sift(self, batch: InputBatch) -> InputBatch:
        """Report each record that the writer would refuse, and return the others."""
        faults: dict[int, str] = {}
        for name, field in self._output.types.items():
            field = stored_field(field, self._options)
            if name not in self._encoders:
                names = self._output.classes.get(name)
                classes = None if names is None else Classes(names, bool(names), False)
                self._encoders[name] = Encoder(name, field, True, classes)
            encoder = self._encoders[name]
            try:
                encoder.many(batch.columns[name])
            except RowMisfit:
                for place, value in enumerate(batch.columns[name]):
                    try:
                        encoder.one(value)
                    except Misfit as misfit:
                        faults.setdefault(place, _explain(name, field, value, misfit))
                        if self._options.on_error == "raise":  # Only the first is reported.
                            break
        return self._without(batch, faults, SchemaError)


def _as_files(column: InputColumn) -> Any:
    """The image files or their names, if a column for decoded images has those. Text may also list the pixels."""
    if column.guess().dtype not in ("str", "image"):
        return None
    values = column.values(Field.parse("image?"))
    first = next((value for value in values if value is not None), None)
    return None if isinstance(first, str) and re.fullmatch(r"[\s\[]*\d+[\s,;][\d\s,;\[\]]+", first) else values


def _explain(name: str, field: Field, value: Any, misfit: Misfit) -> str:
    text = f"field {quote(name)}: the type is {field}, but {value if isinstance(value, Unreadable) else misfit}."
    if field.meaning == "label" and isinstance(value, int | np.integer) and value < 0:
        as_missing = f"{option('missing', str(value))} and {option('types', {name: 'label?'})}"
        return (
            f"{text} If it marks a missing label, pass {as_missing}. Otherwise pass {option('types', {name: 'int64'})}."
        )
    wider = widen(field, None if value is np.ma.masked else value)
    return f"{text} To hold it, pass {option('types', {name: wider})}." if wider else text
