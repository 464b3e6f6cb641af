"""Writing one source as one data set.

Types must hold for the whole input, but most inputs show theirs at once. So writing starts on the first chunk's types,
and each later chunk is held against them. If one needs more, the rest is surveyed and writing starts again.
"""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain, islice
from typing import Any

from xxhash import xxh3_128

from shardfmt.convert import tokens
from shardfmt.convert.batches import Batch, Converter
from shardfmt.convert.files import stamps
from shardfmt.convert.options import Options
from shardfmt.convert.plan import Plan, Survey, stored_types, token_field
from shardfmt.convert.progress import progress_bar
from shardfmt.convert.source import Chunk, Source
from shardfmt.errors import ConflictError, InputError, SchemaError, UsageError, quote
from shardfmt.format.field import Field
from shardfmt.read.dataset import Dataset, open
from shardfmt.storage.folder import Folder
from shardfmt.storage.url import in_force
from shardfmt.write.commit import starting_point
from shardfmt.write.writer import Writer


class _Outgrown(Exception):
    """A chunk needs other types than those being written."""


class Job:
    """`writing` has the arguments for `Writer`. `as_part` takes them in its place, to write a part and not `out`."""

    def __init__(
        self,
        source: Source,
        out: str,
        options: Options,
        writing: Mapping[str, Any],
        as_part: Callable[..., Writer] | None = None,
    ) -> None:
        if writing["resume"] and source.files is None:
            raise UsageError("resume needs an input of files, by which to tell that it has not changed.")
        self._source, self._out, self._options, self._writing = source, out, options, writing
        self._as_part = as_part
        exists = starting_point(Folder(out), "overwrite" if writing["resume"] else writing["mode"]) is not None
        base: Dataset | None = open(out) if exists and writing["mode"] == "append" else None
        self._survey = Survey(source, options, base)

    def schema(self) -> dict[str, Field]:
        """Read the input, and write nothing."""
        self._add(islice(self._source.chunks(), 1 if self._source.once else None))
        self._survey.report()
        return stored_types(self._survey.plan(), self._options)

    def write(self, workers: int | None, progress: bool) -> Writer:
        """Write every record, and return the writer for the caller to commit."""
        source, survey = self._source, self._survey
        rest = source.chunks()
        first = list(islice(rest, 1))
        self._add(first)

        def attempt(chunks: Callable[[Plan], Iterable[Chunk]]) -> Writer:
            plan = survey.plan()
            writer = self._write(plan, chunks(plan), workers or min(8, os.cpu_count() or 1), progress)
            survey.report()
            return writer

        if source.once or not survey.needs_all():
            try:
                return attempt(lambda plan: chain(first, self._watched(rest, plan)))
            except _Outgrown:
                pass
            except ConflictError:  # The run to be resumed may have outgrown these types already.
                if not self._writing["resume"]:
                    raise
        self._add(rest)
        return attempt(lambda _: source.chunks())

    def _add(self, chunks: Iterable[Chunk]) -> None:
        for chunk in chunks:
            self._survey.add(chunk)

    def _watched(self, chunks: Iterable[Chunk], plan: Plan) -> Iterator[Chunk]:
        for chunk in chunks:
            self._survey.add(chunk)
            if (needed := self._survey.plan()) != plan:
                if not self._source.once:
                    raise _Outgrown
                name = next(
                    name
                    for name, field in needed.types.items()
                    if field != plan.types.get(name) or needed.classes.get(name) != plan.classes.get(name)
                )
                is_type = needed.types[name] != plan.types.get(name)
                advice = f"types={{{quote(name)}: {quote(needed.types[name])}}}" if is_type else "its names in classes="
                raise SchemaError(
                    f"{chunk.where(0)} or soon after: field {quote(name)} outgrows what the first records showed, "
                    f"and this input can be read only once. Pass {advice}."
                )
            yield chunk

    def _write(self, plan: Plan, chunks: Iterable[Chunk], workers: int, progress: bool) -> Writer:
        source, options = self._source, self._options
        types = stored_types(plan, options)
        if not types and source.files and not self._as_part:
            raise InputError(f"{next(iter(source.files()))}: the input holds no record.")
        renamed = {name: options.rename.get(name, name) for name in plan.types}
        classes = {renamed[name]: names for name, names in plan.classes.items() if names and renamed[name] in types}
        settings = {**self._writing, "metadata": {**source.metadata, **self._writing["metadata"]}}
        make = self._as_part or partial(Writer, self._out)
        writer = make(types=types, classes=classes, job=self._fingerprint(), **settings)
        bar = progress_bar(progress, unit=" records", total=None if options.blocks else source.count)
        if writer.records:
            options.note(f"{self._out}: resuming after {writer.records:,} records", logging.INFO)
            bar.update(writer.records)
        try:
            with bar, ThreadPoolExecutor(workers, initializer=in_force.set, initargs=(in_force.get(),)) as pool:
                converter = Converter(source, plan, options, pool, workers)
                for batch in self._batches(converter, plan, chunks, writer.records):
                    try:
                        writer.write_batch({renamed[name]: values for name, values in batch.columns.items()})
                    except SchemaError:
                        converter.sift(batch)
                        raise
                    bar.update(len(batch.rows))
        except (_Outgrown, InputError):  # No later run could use these shards.
            writer.abort()
            raise
        except BaseException as error:
            writer.__exit__(type(error), error, None)
            raise
        return writer

    def _batches(self, converter: Converter, plan: Plan, chunks: Iterable[Chunk], done: int) -> Iterator[Batch]:
        """The records after the first `done`."""
        options = self._options
        if options.on_error == "raise" and not options.blocks:  # Each row is a record, so those done need no work.
            for chunk in chunks:
                yield from converter.batches(chunk, done)
                done = max(0, done - chunk.length)
            return
        batches: Iterable[Batch] = chain.from_iterable(map(converter.batches, chunks))
        if options.blocks:
            (field,) = stored_types(plan, options).values()
            batches = tokens.cut(batches, token_field(plan), field, options)
        for batch in batches:
            yield batch.pick(slice(done, None))
            done = max(0, done - len(batch.rows))

    def _fingerprint(self) -> str | None:
        """Changes if the options do, or the name, size or time of an input file."""
        if self._source.files is None:
            return None
        hasher = xxh3_128(ascii(self._options).encode())
        for stamp in stamps(self._source.files()):
            hasher.update(ascii(stamp).encode())
        return hasher.hexdigest()
