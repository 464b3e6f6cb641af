"""A source whose records are what the user's `transform` makes of another's.

The transform sees what `pack` would have stored without it, in batches that depend on the input alone. It gets
each record once, unless it raises.
"""

import dataclasses
from collections.abc import Callable, Generator, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from itertools import chain, islice
from typing import IO, Any, NamedTuple

from shardfmt.arguments import option
from shardfmt.convert.function import Function
from shardfmt.convert.pack.converter import Converter, InputBatch
from shardfmt.convert.pack.recording import Recording
from shardfmt.convert.pack.row_order import OrderEvidence
from shardfmt.convert.pack.survey import OutputTypes, Survey, stored_types
from shardfmt.convert.pack.transform_batch import Outcome, TakenBatch, TransformCall, as_taken, fits
from shardfmt.convert.pack.workers import running
from shardfmt.convert.settings import PackSettings
from shardfmt.convert.sources.python.python_column import value_columns
from shardfmt.convert.sources.source import Chunk, Source
from shardfmt.errors import InputError, SchemaError
from shardfmt.format.field import Field
from shardfmt.storage.machine import cores

_BATCH_RECORDS = 1000


class _Step(NamedTuple):
    """One batch of the input."""

    number: int
    batch: InputBatch

    def where(self, row: int) -> str:
        return self.batch.where(self.batch.rows[row])


class Transformer:
    """Making one reads the input as far as its types need, because the function must get one type in every batch."""

    def __init__(self, source: Source, function: Function, options: PackSettings) -> None:
        self._source = source
        self._function = function
        self._options = options
        self._rest = source.chunks()
        self._first = list(islice(self._rest, 1))
        self._input_options = _input_options(source, self._first, options)
        self.input_survey = Survey(source, self._input_options, None)
        self.input_survey.add(self._first)
        if not (source.once or self.input_survey.knows_all()):
            self.input_survey.add(self._rest)
        self._first_wanted_step = 0
        self._is_uneven = False
        self._order: OrderEvidence | None = None

    @property
    def is_row_for_row(self) -> bool:
        """Whether each row so far was made from the input's row at the same place, as far as the results show."""
        return not self._is_uneven and not (self._order and self._order.is_reordered)

    @contextmanager
    def started(self, make_file: Callable[[], IO[bytes]]) -> Iterator[tuple[Source, PackSettings, Recording]]:
        """The output, the options that are left for it, and the record that lets it be read more than once."""
        plan = self.input_survey.output_types()
        with closing(self._outcomes(plan)) as outcomes:
            head = list(islice(outcomes, 1))
            live = (_chunk(step, outcome) for step, outcome in chain(head, outcomes))
            with closing(Recording(live, make_file)) as recording:
                first = head[0][1] if head else Outcome(range(0), {})
                options = _output_options(self._options, self._input_options, first.columns)
                yield self._output(plan, first, recording), options, recording

    def _output(self, plan: OutputTypes, first: Outcome, recording: Recording) -> Source:
        input_types = stored_types(plan, self._input_options)
        rename = self._input_options.rename
        input_classes = {rename.get(name, name): names for name, names in plan.classes.items() if names}
        types = {}
        classes = {}
        for name, values in first.columns.items():
            origin = first.origins.get(name, name)
            if origin in input_types and fits(values, input_types[origin]):
                types[name] = input_types[origin]
                if origin in input_classes:
                    classes[name] = input_classes[origin]

        declared = {rename.get(name, name) for name in self._input_options.types}

        def from_step(step: int) -> Iterator[Chunk]:
            if step and self._options.resume:
                self._skip_to(step, recording)
            return recording.chunks(step)

        return Source(
            recording.chunks,
            types,
            classes,
            self._source.metadata,
            None if self._is_uneven else self._source.count,
            self._source.files,
            names=list(first.columns),
            from_step=from_step,
            in_pieces=self._source.in_pieces,
            checked=all(name in first.origins for name, field in types.items() if field.meaning),
            may_widen=types.keys() - declared,
        )

    def _skip_to(self, step: int, recording: Recording) -> None:
        """A resumed run leaves out the batches that are done, unless the function's state depends on them.

        The first batch may have loaded a model, so a change counts only if the second makes one too.
        """
        state = self._function.state()
        is_constant = state == self._function.first_state
        if not is_constant:
            next(islice(recording.chunks(), 1, None), None)
            is_constant = self._function.state() == state
        if is_constant:
            self._first_wanted_step = step
        else:
            self._options.note("the transform remembers what it has seen, so it is given the earlier records again")

    def _outcomes(self, plan: OutputTypes) -> Generator[tuple[_Step, Outcome], None, None]:
        """Those that have rows. The workers live until the last."""
        options = self._options
        types = stored_types(plan, self._input_options)
        threads = min(8, options.workers or cores())
        call = TransformCall(self._function, types, options.on_error == "skip", bool(self._source.datasets))
        with ThreadPoolExecutor(threads) as pool, running(call, options.workers) as run:
            converter = Converter(self._source, plan, self._input_options, pool, threads)
            for step, outcomes in run(self._steps(converter, plan, types)):
                for outcome in outcomes:
                    if outcome.problem:
                        _refuse(step, outcome, options)
                    if outcome.length != len(outcome.rows):
                        self._is_uneven = True
                    if outcome.order:
                        self._order = self._order.merge(outcome.order) if self._order else outcome.order
                    if outcome.length:
                        yield step, outcome

    def _steps(
        self, converter: Converter, plan: OutputTypes, types: Mapping[str, Field]
    ) -> Iterator[tuple[_Step, TakenBatch]]:
        rename = self._input_options.rename
        if self._source.once:
            chunks: Iterator[Chunk] = chain(self._first, self.input_survey.watched(self._rest, plan))
        else:
            chunks = self._source.chunks()
        pieces = (piece for chunk in chunks for piece in converter.pieces(chunk, _BATCH_RECORDS))
        for number, piece in enumerate(pieces):
            if number < self._first_wanted_step:
                continue
            batch = converter.sift(piece())
            if batch.rows:
                columns = {rename.get(name, name): values for name, values in batch.columns.items()}
                yield _Step(number, batch._replace(columns={})), as_taken(columns, types)


def _input_options(source: Source, first: list[Chunk], options: PackSettings) -> PackSettings:
    """The options that are about the input's fields. A number's type for a field of numbers is about the output."""
    columns = first[0].columns if first else {}
    names = dict.fromkeys([*source.types, *columns])
    options.meet(names)

    def own_type(name: str) -> Field:
        return source.types.get(name) or columns[name].guess().field()

    types = {}
    for name in names:
        field = options.declared(name)
        if field and (field.meaning or not field.is_array or not own_type(name).is_array):
            types[name] = field
    has_images = any((types.get(name) or own_type(name)).meaning == "image" for name in names)
    return dataclasses.replace(
        options,
        types=types,
        patterns=[],
        fields=options.fields if set(options.fields or ()) <= names.keys() else None,
        rename={old: new for old, new in options.rename.items() if old in names},
        classes={name: classes for name, classes in options.classes.items() if name in names},
        inherited_classes={name: classes for name, classes in options.inherited_classes.items() if name in names},
        blocks=None,
        resize=options.resize if has_images else None,
        pixels=options.pixels if has_images else None,
    )


def _output_options(options: PackSettings, before: PackSettings, columns: Mapping[str, Any]) -> PackSettings:
    """The options that `before`, those of the input, has not used up."""

    def renamed(given: Mapping[str, Field]) -> dict[str, Field]:
        return {before.rename.get(name, name): field for name, field in given.items()}

    used = renamed(before.types)
    patterns = [name for name in options.patterns if not any(options.types[name] is field for field in used.values())]
    types = {}
    for name, field in renamed(options.types).items():
        if name in options.patterns:
            is_left = name in patterns
        else:
            is_left = name not in used or (field.is_array and not field.meaning and name in columns)
        if is_left:
            types[name] = field
    fields = None
    if options.fields and not before.fields:
        fields = [before.rename.get(name, name) for name in options.fields]
    inherited_classes = {
        name: classes
        for name, classes in options.inherited_classes.items()
        if name in columns and name not in before.inherited_classes
    }
    files_were_read = any(field.dtype == "bytes" for field in before.types.values())
    was_resized = before.resize or before.pixels
    return dataclasses.replace(
        options,
        types=types,
        patterns=patterns,
        fields=fields,
        rename={old: new for old, new in options.rename.items() if old not in before.rename},
        classes={name: classes for name, classes in options.classes.items() if name not in before.classes},
        inherited_classes=inherited_classes,
        root_folder=None if files_were_read else options.root_folder,
        resize=None if was_resized else options.resize,
        pixels=None if was_resized else options.pixels,
    )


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
    options.refuse(message + " The rest of its batch was given to the transform again." * outcome.is_repeat)
