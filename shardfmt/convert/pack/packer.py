"""Writing one source as one data set.

A type must fit the whole input, but the first records usually decide it. So writing starts with the first chunk's
types, and each later chunk is checked. If one needs wider types, the rest is surveyed and writing starts again.
"""

import dataclasses
import logging
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import chain, islice
from typing import Any

import numpy as np
from xxhash import xxh3_128

from shardfmt.convert.files import stamps
from shardfmt.convert.pack.blocks import documents
from shardfmt.convert.pack.converter import Converter, InputBatch
from shardfmt.convert.pack.survey import Outgrown, OutputTypes, Survey, stored_types, token_field
from shardfmt.convert.pack.tokenize import tokenized
from shardfmt.convert.pack.transform import transformed
from shardfmt.convert.pack.workers import WorkerDied
from shardfmt.convert.settings import PackSettings
from shardfmt.convert.sources.source import Chunk, Source, between
from shardfmt.errors import ConflictError, InputError, SchemaError, UsageError
from shardfmt.format.field import Field
from shardfmt.progress import progress_bar
from shardfmt.read.dataset import open, reader_of
from shardfmt.storage.factory import folder_at
from shardfmt.storage.location import Location
from shardfmt.write.commit import starting_point
from shardfmt.write.journal import Journal
from shardfmt.write.parts.commit import OWN_KEY
from shardfmt.write.writer import Writer, internals_of


class Packer:
    """`as_part` makes the writer, if a part is to be written instead of `out`."""

    def __init__(
        self, source: Source, out: Location, options: PackSettings, as_part: Callable[..., Writer] | None = None
    ) -> None:
        if options.resume and source.files is None:
            raise UsageError("Only files can be resumed, because there is no way to tell if another input has changed.")
        self._input, self._out, self._given, self._as_part = source, out, options, as_part
        self._mode = "overwrite" if not options.append and (options.dry_run or as_part) else options.mode
        exists = starting_point(folder_at(out), "overwrite" if options.resume else self._mode) is not None
        self._base = open(out) if exists and options.append else None

    @contextmanager
    def _prepared(self) -> Iterator[Survey]:
        """Put the transform and the tokenizer after the input. Their workers run until the block ends."""
        source, options, self._uneven = _with_file_names(self._input, self._given), self._given, set[int]()
        with ExitStack() as stack:
            if options.transform:
                source, options, self._uneven = stack.enter_context(transformed(source, options.transform, options))
            if options.tokenizer:
                source, options = stack.enter_context(tokenized(source, options))
            self._source, self._options = source, options
            yield Survey(source, options, self._base)

    def schema(self) -> dict[str, Field]:
        """Read the input, and write nothing."""
        with self._prepared() as survey:
            survey.add(islice(self._source.chunks(), 1 if self._source.once else None))
            survey.report()
            return stored_types(survey.plan(), self._options)

    def write(self) -> Writer:
        """Write every record, and return the writer for the caller to commit."""
        with self._prepared() as survey:
            source = self._source
            rest = source.chunks()
            survey.add(first := list(islice(rest, 1)))

            def attempt(is_surveyed: bool) -> Writer:
                plan = survey.plan()

                def chunks(step: int) -> Iterable[Chunk]:
                    if step and source.from_step:
                        return source.from_step(step) if is_surveyed else survey.watched(source.from_step(step), plan)
                    return source.chunks() if is_surveyed else chain(first, survey.watched(rest, plan))

                writer = self._write(plan, chunks)
                survey.report()
                return writer

            if source.once or not survey.needs_all():
                try:
                    return attempt(is_surveyed=False)
                except Outgrown:
                    pass
                except ConflictError:  # The run to be resumed may already have changed to wider types.
                    if not self._options.resume:
                        raise
            survey.add(rest)
            return attempt(is_surveyed=True)

    def _write(self, plan: OutputTypes, chunks: Callable[[int], Iterable[Chunk]]) -> Writer:
        """`chunks` gives those from a step on."""
        source, options = self._source, self._options
        types = stored_types(plan, options)
        if not types and source.files and not self._as_part:
            problem = "the transform gave no record" if options.transform else "the input holds no record"
            raise InputError(f"{next(iter(source.files()))}: {problem}.")
        renamed = {name: options.rename.get(name, name) for name in plan.types}
        classes = {renamed[name]: names for name, names in plan.classes.items() if names and renamed[name] in types}
        make = self._as_part or partial(Writer, self._out, mode=self._mode)
        writer = make(
            types=types,
            classes=classes,
            job=self._fingerprint(),
            metadata={key: value for key, value in source.metadata.items() if key != OWN_KEY}
            | dict(options.metadata or {}),
            **{name: getattr(options, name) for name in ("shard_size", "compress", "resume")},
        )
        journal, metadata = internals_of(writer)
        workers = options.workers or min(8, os.cpu_count() or 1)
        bar = progress_bar(options.progress, unit=" records", total=None if options.blocks else source.count)
        if writer.records:
            options.note(f"{self._out}: resuming after {writer.records:,} records", logging.INFO)
            bar.update(writer.records)
        try:
            with bar, ThreadPoolExecutor(workers) as pool:
                converter = Converter(source, plan, options, pool, workers)
                self._note_unused(converter, types)
                for batch in self._batches(converter, plan, chunks, writer.records, journal):
                    try:
                        writer.write_batch({renamed[name]: values for name, values in batch.columns.items()})
                    except SchemaError:
                        converter.sift(batch)
                        raise
                    bar.update(len(batch.rows))
        except BaseException as error:
            # After a bad input no later run could use these shards, because the input must change.
            if isinstance(error, Outgrown | InputError) and not isinstance(error, WorkerDied):
                writer.abort()
            writer.__exit__(type(error), error, None)
            raise
        if made_from := self._made_from(writer):
            (metadata["metadata"] if self._as_part else metadata)[OWN_KEY] = {"made_from": made_from}
        return writer

    def _note_unused(self, converter: Converter, types: dict[str, Field]) -> None:
        options = self._options
        if not converter.reads_files or set(self._source.listed) & set(self._source.types):
            options.note_unused(["root"], "no field is read from files that a table lists")
        if not (converter.reads_files or options.transform or options.tokenizer):
            options.note_unused(["workers"], "there is no transform, and no image to read")
        if types and not any(field.compressible for field in types.values()):
            options.note_unused(["compress"], "no field is str, bytes or json")

    def _made_from(self, writer: Writer) -> dict[str, Any] | None:
        """Which data set these records belong beside, if they were made from it row for row."""
        dataset, options = self._input.dataset, self._given
        if dataset is None or not (options.transform or options.tokenizer) or options.blocks or options.append:
            return None
        if self._uneven or writer.records != self._input.count:
            return None
        return {"fingerprint": reader_of(dataset).rows_fingerprint, "records": len(dataset)}

    def _batches(
        self,
        converter: Converter,
        plan: OutputTypes,
        chunks: Callable[[int], Iterable[Chunk]],
        done: int,
        journal: Journal,
    ) -> Iterator[InputBatch]:
        """The records after the first `done`. The journal's mark lets a resumed run skip the steps that made those."""
        options = self._options
        size = options.blocks or 1
        step, position = journal.mark if done and journal.mark else (0, 0)  # `position` counts tokens for `blocks`.
        wanted, done = chunks(step), done * size
        if options.on_error == "raise" and not (options.blocks or self._source.from_step):
            wanted, position = between(wanted, done), done  # Each row is a record, so skip them unconverted.
        field = next(iter(stored_types(plan, options).values()), Field("int64"))
        rest = np.empty(0, field.numpy_dtype) if options.blocks else np.empty(0)
        marks = [[step, position]]
        for chunk in wanted:
            if chunk.step is not None and chunk.step != marks[-1][0]:
                marks.append([chunk.step, position])
            # Keep the latest step that starts within the records written so far.
            while len(marks) > 1 and marks[1][1] <= position - len(rest):
                del marks[0]
            journal.mark = marks[0]
            for batch in converter.batches(chunk):
                if not options.blocks:
                    yield batch.pick(slice(max(0, done - position), None))
                    position += len(batch.rows)
                    continue
                tokens = documents(batch, name := token_field(plan), field, options)
                rest, position = np.concatenate([rest, tokens[max(0, done - position) :]]), position + len(tokens)
                count = len(rest) // size
                yield InputBatch({name: rest[: count * size].reshape(count, size)}, range(count), batch.where)
                rest = rest[count * size :]
        if len(rest):
            options.note(f"left out the last {len(rest):,} tokens, which do not fill a block of {size:,}")

    def _fingerprint(self) -> str | None:
        """Changes if the options do, or the name, size or time of an input file."""
        if self._source.files is None:
            return None
        hasher = xxh3_128(self._given.identity.encode())
        for stamp in stamps(self._source.files()):
            hasher.update(ascii(stamp).encode())
        return hasher.hexdigest()


def _with_file_names(source: Source, options: PackSettings) -> Source:
    """If an option names the field `NAME.path` and the input has none, it is the text of the listed file `NAME`."""
    listed = [name[:-5] for name in options.named() if name.endswith(".path")]
    if not (listed := [name for name in listed if (field := options.declared(name)) and field.dtype == "bytes"]):
        return source

    def chunks() -> Iterator[Chunk]:
        for chunk in source.chunks():
            copies = {f"{name}.path": chunk.columns[name] for name in listed if name in chunk.columns}
            yield chunk._replace(
                columns={**chunk.columns, **{n: c for n, c in copies.items() if n not in chunk.columns}}
            )

    return dataclasses.replace(source, chunks=chunks)
