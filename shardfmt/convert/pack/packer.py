"""Writing one source as one data set.

A type must fit the whole input, but the first records usually decide it. So writing starts with the first chunk's
types, and each later chunk is checked. If one needs wider types, the rest is surveyed and writing starts again.
"""

import logging
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain, islice

from xxhash import xxh3_128

from shardfmt.convert.files import stamps
from shardfmt.convert.pack import blocks
from shardfmt.convert.pack.converter import Converter, InputBatch
from shardfmt.convert.pack.survey import OutputTypes, Survey, stored_types, token_field
from shardfmt.convert.settings import PackSettings
from shardfmt.convert.sources.source import Chunk, Source, between
from shardfmt.errors import ConflictError, InputError, SchemaError, UsageError, quote
from shardfmt.format.field import Field
from shardfmt.progress import progress_bar
from shardfmt.read.dataset import open
from shardfmt.storage.factory import folder_at
from shardfmt.storage.location import Location
from shardfmt.write.commit import starting_point
from shardfmt.write.writer import Writer


class _Outgrown(Exception):
    """A chunk needs other types than those being written."""


class Packer:
    """`as_part` makes the writer, if a part is to be written instead of `out`."""

    def __init__(
        self, source: Source, out: Location, options: PackSettings, as_part: Callable[..., Writer] | None = None
    ) -> None:
        if options.resume and source.files is None:
            raise UsageError("Only files can be resumed, because there is no way to tell if another input has changed.")
        self._source, self._out, self._options, self._as_part = source, out, options, as_part
        self._mode = "overwrite" if not options.append and (options.dry_run or as_part) else options.mode
        exists = starting_point(folder_at(out), "overwrite" if options.resume else self._mode) is not None
        self._survey = Survey(source, options, open(out) if exists and options.append else None)

    def schema(self) -> dict[str, Field]:
        """Read the input, and write nothing."""
        self._survey.add(islice(self._source.chunks(), 1 if self._source.once else None))
        self._survey.report()
        return stored_types(self._survey.plan(), self._options)

    def write(self) -> Writer:
        """Write every record, and return the writer for the caller to commit."""
        source, survey = self._source, self._survey
        rest = source.chunks()
        first = list(islice(rest, 1))
        survey.add(first)

        def attempt(chunks: Callable[[OutputTypes], Iterable[Chunk]]) -> Writer:
            plan = survey.plan()
            writer = self._write(plan, chunks(plan))
            survey.report()
            return writer

        if source.once or not survey.needs_all():
            try:
                return attempt(lambda plan: chain(first, self._watched(rest, plan)))
            except _Outgrown:
                pass
            except ConflictError:  # The run to be resumed may already have changed to wider types.
                if not self._options.resume:
                    raise
        survey.add(rest)
        return attempt(lambda _: source.chunks())

    def _watched(self, chunks: Iterable[Chunk], plan: OutputTypes) -> Iterator[Chunk]:
        for chunk in chunks:
            self._survey.add([chunk])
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
                    f"{chunk.where(0)} or soon after: field {quote(name)} does not fit the type of the first records, "
                    f"and this input can be read only once. Pass {advice}."
                )
            yield chunk

    def _write(self, plan: OutputTypes, chunks: Iterable[Chunk]) -> Writer:
        source, options = self._source, self._options
        types = stored_types(plan, options)
        if not types and source.files and not self._as_part:
            raise InputError(f"{next(iter(source.files()))}: the input holds no record.")
        renamed = {name: options.rename.get(name, name) for name in plan.types}
        classes = {renamed[name]: names for name, names in plan.classes.items() if names and renamed[name] in types}
        make = self._as_part or partial(Writer, self._out, mode=self._mode)
        writer = make(
            types=types,
            classes=classes,
            job=self._fingerprint(),
            metadata={**source.metadata, **(options.metadata or {})},
            **{name: getattr(options, name) for name in ("shard_size", "compress", "resume")},
        )
        workers = options.workers or min(8, os.cpu_count() or 1)
        bar = progress_bar(options.progress, unit=" records", total=None if options.blocks else source.count)
        if writer.records:
            options.note(f"{self._out}: resuming after {writer.records:,} records", logging.INFO)
            bar.update(writer.records)
        try:
            with bar, ThreadPoolExecutor(workers) as pool:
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

    def _batches(
        self, converter: Converter, plan: OutputTypes, chunks: Iterable[Chunk], done: int
    ) -> Iterator[InputBatch]:
        """The records after the first `done`."""
        options = self._options
        if options.on_error == "raise" and not options.blocks:  # Each row is a record, so skip them unconverted.
            chunks, done = between(chunks, done), 0
        batches: Iterable[InputBatch] = chain.from_iterable(map(converter.batches, chunks))
        if options.blocks:
            (field,) = stored_types(plan, options).values()
            batches = blocks.cut(batches, token_field(plan), field, options)
        for batch in batches:
            yield batch.pick(slice(done, None))
            done = max(0, done - len(batch.rows))

    def _fingerprint(self) -> str | None:
        """Changes if the options do, or the name, size or time of an input file."""
        if self._source.files is None:
            return None
        hasher = xxh3_128(self._options.identity.encode())
        for stamp in stamps(self._source.files()):
            hasher.update(ascii(stamp).encode())
        return hasher.hexdigest()
