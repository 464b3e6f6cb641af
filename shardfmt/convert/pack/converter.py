"""Converting chunks to batches for the writer. An error names the bad record by its place in the input."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np

from shardfmt.convert.pack.survey import OutputTypes, is_number
from shardfmt.convert.settings import PackSettings
from shardfmt.convert.sources import image_files
from shardfmt.convert.sources.python_column import Unreadable
from shardfmt.convert.sources.source import Chunk, Source
from shardfmt.errors import CorruptError, InputError, SchemaError, quote
from shardfmt.format.field import Field
from shardfmt.options import option
from shardfmt.storage.location import Location
from shardfmt.write.field_encoder import Classes, Encoder, RowMisfit
from shardfmt.write.infer import widen
from shardfmt.write.numbers import Misfit

_FILES_AT_ONCE = 64


class InputBatch(NamedTuple):
    columns: dict[str, Any]
    rows: Sequence[int]  # In the chunk.
    where: Callable[[int], str]

    def pick(self, places: slice | list[int]) -> "InputBatch":
        def part(values: Any) -> Any:
            is_direct = isinstance(places, slice) or isinstance(values, np.ndarray)
            return values[places] if is_direct else [values[place] for place in places]  # type: ignore[union-attr]

        return InputBatch({name: part(values) for name, values in self.columns.items()}, part(self.rows), self.where)


class Converter:
    """Converts chunks to the types of `plan`. `pool` reads and checks images."""

    def __init__(self, source: Source, plan: OutputTypes, options: PackSettings, pool: Executor, workers: int) -> None:
        self._source, self._plan, self._options, self._pool, self._workers = source, plan, options, pool, workers
        declared = [name for name, field in options.types.items() if field.dtype == "bytes" and not field.shape]
        self._files = [n for n, f in plan.types.items() if f.meaning == "image" or (options.root and n in declared)]
        if source.checked and not (options.resize or options.pixels):
            self._files = [name for name in self._files if plan.types[name] != source.types.get(name)]

    def batches(self, chunk: Chunk) -> Iterator[InputBatch]:
        if not chunk.length:
            return
        columns = {name: self._values(chunk, name, field) for name, field in self._plan.types.items()}
        whole = InputBatch(columns, range(chunk.length), chunk.where)
        step = _FILES_AT_ONCE if self._files else chunk.length
        folder = self._options.root or chunk.folder
        parts = (whole.pick(slice(start, start + step)) for start in range(0, chunk.length, step))
        started = ((part, {name: self._start(part, name, folder) for name in self._files}) for part in parts)
        # Taking them in pairs keeps the pool busy with the next part while this one is written.
        for (batch, tasks), _ in pairwise(chain(started, [(whole, {})])):
            batch = self._finish(batch, tasks)
            # Otherwise the writer's own check comes first, and `sift` only explains its refusal.
            yield self.sift(batch) if self._options.on_error == "skip" or self._options.blocks else batch

    def _values(self, chunk: Chunk, name: str, field: Field) -> Any:
        if name not in chunk.columns:
            return [None] * chunk.length
        values = chunk.columns[name].values(field)
        if name in self._options.types and isinstance(values, list) and not (field.meaning or field.shape):
            return self._coerced(values, name, field, chunk)
        if field.meaning != "label":
            return values
        classes, own = self._plan.classes[name], list(self._source.classes.get(name, ()))
        if own and classes[: len(own)] != own:  # The input's numbers refer to another class list.
            return _each(values, lambda v: own[v] if isinstance(v, int | np.integer) and 0 <= v < len(own) else v)
        if isinstance(values, np.ndarray) and values.dtype.kind in "iu":
            return values
        numbers = {label: number for number, label in enumerate(classes)}
        digits = not any(map(is_number, classes))

        def number(label: Any) -> Any:
            is_text = isinstance(label, str)
            return numbers.get(label, int(label) if digits and is_number(label) else label) if is_text else label

        return _each(values, number)

    def _coerced(self, values: list[Any], name: str, field: Field, chunk: Chunk) -> list[Any]:
        """JSON has no dates, and some files quote their numbers, or write text ids as numbers."""
        if field.dtype == "str":
            return [str(value) if type(value) is int else value for value in values]
        if field.is_array and (rows := [row for row, value in enumerate(values) if isinstance(value, str)]):
            from shardfmt.convert.sources.csv_column import text_column

            texts = text_column(name, [values[row] for row in rows], self._options, lambda n: chunk.where(rows[n]))
            values = list(values)
            for row, value in zip(rows, texts.values(field), strict=True):
                values[row] = value
        return values

    def _start(self, batch: InputBatch, name: str, folder: Location) -> list[Future[Any]]:
        """Have the pool read and check the files of one field."""
        is_image = self._plan.types[name].meaning == "image"
        is_listed = name not in self._source.types  # Otherwise the record's place already names the file.

        def load(value: Any) -> Any:
            try:
                data = image_files.read_listed(value, folder) if isinstance(value, str) else value
                return image_files.prepare(bytes(data), self._options) if is_image and isinstance(data, bytes) else data
            except CorruptError as error:
                prefix = f"{quote(value)}: " if is_listed and isinstance(value, str) else ""
                return Unreadable(prefix + str(error).rstrip("."))
            except (OSError, ValueError) as error:
                reason = getattr(error, "strerror", None) or error
                place = f"under {quote(str(folder) or '.')} (see {option('root')})"
                return Unreadable(f"cannot read {quote(value)} {place}: {reason}")

        # A few long tasks: a task for each image costs as much as checking a small image.
        values, size = batch.columns[name], -(-len(batch.rows) // self._workers) or 1
        parts = [values[start : start + size] for start in range(0, len(values), size)]
        return [self._pool.submit(lambda some: [load(value) for value in some], part) for part in parts]

    def _finish(self, batch: InputBatch, tasks: dict[str, list[Future[Any]]]) -> InputBatch:
        faults: dict[int, str] = {}
        for name, futures in tasks.items():
            batch.columns[name] = loaded = [value for future in futures for value in future.result()]
            faults |= {p: f"field {quote(name)}: {v}." for p, v in enumerate(loaded) if isinstance(v, Unreadable)}
        return self._without(batch, faults, InputError)

    def _without(self, batch: InputBatch, faults: dict[int, str], kind: type[Exception]) -> InputBatch:
        for place in sorted(faults):
            self._options.refuse(f"{batch.where(batch.rows[place])}, {faults[place]}", kind)
        return batch.pick([place for place in range(len(batch.rows)) if place not in faults]) if faults else batch

    def sift(self, batch: InputBatch) -> InputBatch:
        """Report each record that the writer would refuse, and return the others."""
        faults: dict[int, str] = {}
        for name, field in self._plan.types.items():
            if field.meaning == "image" and self._options.pixels:
                field = Field("uint8", (*self._options.pixels, 3), field.nullable)
            names = self._plan.classes.get(name)
            encoder = Encoder(name, field, True, None if names is None else Classes(names, bool(names), False))
            try:
                encoder.many(batch.columns[name])
            except RowMisfit:
                for place, value in enumerate(batch.columns[name]):
                    try:
                        encoder.one(value)
                    except Misfit as misfit:
                        faults.setdefault(place, _explain(name, field, value, misfit))
        return self._without(batch, faults, SchemaError)


def _each(values: Any, change: Callable[[Any], Any]) -> Any:
    """`change` applied to each label."""
    values = values.tolist() if isinstance(values, np.ndarray) else values
    changed = [list(map(change, v)) if isinstance(v, list | tuple) or np.ndim(v) else change(v) for v in values]
    return np.array(changed) if set(map(type, changed)) == {int} else changed


def _explain(name: str, field: Field, value: Any, misfit: Misfit) -> str:
    text = f"field {quote(name)}: the type is {field}, but {value if isinstance(value, Unreadable) else misfit}."
    wider = widen(field, value)
    return f"{text} To hold it, pass {option('types', {name: wider})}." if wider else text
