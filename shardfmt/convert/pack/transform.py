"""A source whose records are what the user's `transform` makes of another's.

The transform sees what `pack` would have stored without it, in batches that depend on the input alone.
"""

import copy
import dataclasses
import os
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import chain, islice
from typing import Any, NamedTuple

from shardfmt.convert.function import Function
from shardfmt.convert.pack.converter import Converter, InputBatch
from shardfmt.convert.pack.survey import Survey, stored_types
from shardfmt.convert.pack.transform_batch import Outcome, as_taken, attempt, fits
from shardfmt.convert.pack.workers import running
from shardfmt.convert.settings import PackSettings
from shardfmt.convert.sources.python_column import value_columns
from shardfmt.convert.sources.source import Chunk, Source
from shardfmt.errors import InputError, SchemaError
from shardfmt.format.field import Field
from shardfmt.options import option

_BATCH_RECORDS = 1000


class _Step(NamedTuple):
    """One batch of the input."""

    number: int
    batch: InputBatch

    def where(self, row: int) -> str:
        return self.batch.where(self.batch.rows[row])


class Transformed(NamedTuple):
    source: Source
    options: PackSettings  # Those that are left for the output.
    uneven: set[int]  # The steps so far that gave more or fewer rows than they got.


@contextmanager
def transformed(source: Source, function: Function, options: PackSettings) -> Iterator[Transformed]:
    """The workers live until the block ends."""
    rest = source.chunks()
    first = list(islice(rest, 1))
    before = _input_options(source, first, options)
    survey = Survey(source, before, None)
    survey.add(first)
    if not (source.once or survey.knows_all()):  # The transform must get one type in every batch.
        survey.add(rest)
    plan = survey.plan()
    survey.report()
    types = stored_types(plan, before)
    names = {name: before.rename.get(name, name) for name in plan.types}
    uneven: set[int] = set()
    threads = min(8, options.workers or os.cpu_count() or 1)
    call = partial(attempt, function, types, options.on_error == "skip")
    with ThreadPoolExecutor(threads) as pool, running(call, options.workers) as run:
        converter = Converter(source, plan, before, pool, threads)

        def steps(start: int) -> Iterator[tuple[_Step, Any]]:
            chunks = chain(first, survey.watched(rest, plan)) if source.once else source.chunks()
            pieces = (piece for chunk in chunks for piece in converter.pieces(chunk, _BATCH_RECORDS))
            for number, piece in islice(enumerate(pieces), start, None):
                if (batch := converter.sift(piece())).rows:
                    columns = {names[name]: values for name, values in batch.columns.items()}
                    yield _Step(number, batch._replace(columns={})), as_taken(columns, types)

        def outcomes(start: int) -> Iterator[tuple[_Step, Outcome]]:
            for step, results in run(steps(start)):
                for outcome in results:
                    if outcome.problem:
                        _refuse(step, outcome, options)
                    if outcome.length != len(outcome.rows):
                        uneven.add(step.number)
                    if outcome.warning:
                        options.note(outcome.warning)
                    if outcome.length:
                        yield step, outcome

        stream = outcomes(0)
        if (head := next(stream, None)) is None:
            yield Transformed(
                dataclasses.replace(source, chunks=lambda: iter(()), types={}, count=0),
                _output_options(options, before, {}),
                uneven,
            )
            return
        unused = [chain([head], stream)]

        def chunks(start: int = 0) -> Iterator[Chunk]:
            for step, outcome in unused.pop() if unused and not start else outcomes(start):
                yield _chunk(step, outcome)

        columns = head[1].columns
        origins = {name: head[1].origins.get(name, name) for name in columns}
        kept = {name: types[old] for name, old in origins.items() if old in types and fits(columns[name], types[old])}
        classes = {names[name]: found for name, found in plan.classes.items() if found}
        made = Source(
            chunks,
            kept,
            {name: classes[origins[name]] for name in kept if origins[name] in classes},
            source.metadata,
            None if uneven else source.count,
            source.files,
            names=list(columns),
            from_step=chunks,
            checked=all(name in head[1].origins for name, field in kept.items() if field.meaning),
            once=source.once,
        )
        yield Transformed(made, _output_options(options, before, columns), uneven)


def _input_options(source: Source, first: list[Chunk], options: PackSettings) -> PackSettings:
    """The options that are about the input's fields. A number's type for a field of numbers is about the output."""
    columns = first[0].columns if first else {}
    options.meet(names := dict.fromkeys([*source.types, *columns]))

    def converts(name: str, field: Field) -> bool:
        own = source.types.get(name) or columns[name].guess().field()
        return bool(field.meaning) or not field.is_array or not own.is_array

    before = copy.copy(options)
    declared = {name: field for name in names if (field := options.declared(name))}
    before.types, before.patterns = {name: field for name, field in declared.items() if converts(name, field)}, []
    before.fields = options.fields if set(options.fields or ()) <= names.keys() else None
    before.rename = {old: new for old, new in options.rename.items() if old in names}
    before.classes = {name: classes for name, classes in options.classes.items() if name in names}
    before.classes_from = {name: classes for name, classes in options.classes_from.items() if name in names}
    vars(before).update(blocks=None)
    fields = [before.types.get(name) or source.types.get(name) or columns[name].guess().field() for name in names]
    if not any(field.meaning == "image" for field in fields):
        vars(before).update(resize=None, pixels=None)
    return before


def _output_options(options: PackSettings, before: PackSettings, columns: Mapping[str, Any]) -> PackSettings:
    after = copy.copy(options)

    def renamed(given: Mapping[str, Any]) -> dict[str, Any]:
        return {before.rename.get(name, name): value for name, value in given.items()}

    used = renamed(before.types)
    types = renamed(options.types).items()
    after.types = {n: f for n, f in types if n not in used or (f.is_array and not f.meaning and n in columns)}
    after.patterns = [
        pattern for pattern in options.patterns if not any(options.types[pattern] is f for f in used.values())
    ]
    after.types = {n: f for n, f in after.types.items() if n in after.patterns or n not in options.patterns}
    after.fields = None if before.fields or not options.fields else [before.rename.get(n, n) for n in options.fields]
    after.rename = {old: new for old, new in options.rename.items() if old not in before.rename}
    after.classes = {name: names for name, names in options.classes.items() if name not in before.classes}
    after.classes_from = {
        n: names for n, names in options.classes_from.items() if n in columns and n not in before.classes_from
    }
    if any(field.dtype == "bytes" for field in before.types.values()):
        after.root = None
    if before.resize or before.pixels:
        vars(after).update(resize=None, pixels=None)
    return after


def _chunk(step: _Step, outcome: Outcome) -> Chunk:
    def where(row: int) -> str:
        if outcome.length == len(outcome.rows):
            return f"{step.where(outcome.rows[row])}, after the transform"
        return f"row {row:,} of what the transform made from {step.where(outcome.rows[0])} onward"

    return Chunk(value_columns(outcome.columns), outcome.length, where, step=step.number)


def _refuse(step: _Step, outcome: Outcome, options: PackSettings) -> None:
    """Raise the error, unless it is one record's and those are to be skipped."""
    more = f" (a batch of {len(outcome.rows):,} records from there)" if len(outcome.rows) > 1 else ""
    message = f"{step.where(outcome.rows[0])}{more}: {outcome.problem}"
    if outcome.cause is None:
        raise SchemaError(message)
    if more or options.on_error == "raise":
        advice = "" if more else f" To leave such records out, pass {option('on_error', 'skip')}."
        raise InputError(message + advice) from outcome.cause
    options.refuse(message)
