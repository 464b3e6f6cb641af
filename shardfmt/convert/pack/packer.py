"""Writing one split of an input as a data set.

A type must fit the whole input, but the first records usually decide it. So writing starts with the first chunk's
types, and each later chunk is checked. If one needs wider types, the rest is surveyed and writing starts again: from
the input, or, because a transform must see no record twice, from what was written and what the transform gave since.

To be shuffled, the records are first written to a draft on this machine, and then copied from there in a random order.
"""

import dataclasses
import logging
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from itertools import chain, islice
from typing import IO, Any

from xxhash import xxh3_128_hexdigest

from shardfmt.arguments import option
from shardfmt.convert.pack.converter import Converter, InputBatch
from shardfmt.convert.pack.parsed_chunks import ParsedChunks
from shardfmt.convert.pack.recording import Recording
from shardfmt.convert.pack.survey import Outgrown, OutputTypes, Survey, stored_types, token_field
from shardfmt.convert.pack.token_blocks import BlockCutter
from shardfmt.convert.pack.tokenize import tokenized
from shardfmt.convert.pack.transform import Transformer
from shardfmt.convert.pack.versions import input_version
from shardfmt.convert.pack.workers import WorkerDied
from shardfmt.convert.settings import PackSettings
from shardfmt.convert.sources.source import Chunk, Source, between
from shardfmt.convert.sources.splits import split_in
from shardfmt.errors import ConflictError, InputError, SchemaError, UsageError, quote
from shardfmt.format.field import Field
from shardfmt.progress import progress_bar
from shardfmt.read.dataset import open, reader_of
from shardfmt.read.stored import Stored
from shardfmt.sampling.keys import derive_key
from shardfmt.sampling.shuffle import Permutation
from shardfmt.storage.factory import folder_at
from shardfmt.storage.location import Location
from shardfmt.storage.machine import cores
from shardfmt.write.commit import starting_point
from shardfmt.write.copying import copy_records
from shardfmt.write.journal import Journal
from shardfmt.write.metadata import OWN_KEY, Lineage, check_same_ids, joined_lineage, made_from
from shardfmt.write.siblings import ClassLists, is_held_out
from shardfmt.write.writer import ScratchWriter, Writer, drafted_records, internals_of

_SHUFFLE_KEY = derive_key("pack")


class Packer:
    """Packs one split. `as_part` makes the writer, if a part is to be written instead of `out`."""

    # Set by `_prepare`: what is left after the transform and the tokenizer.
    _source: Source
    _options: PackSettings
    _metadata: dict[str, Any]
    # Set by `survey`: one pass over `_source`, and whether the survey has seen all of it.
    _first_chunk: list[Chunk]  # Until it has been written.
    _first_lengths: list[int]
    _remaining_chunks: Iterator[Chunk]
    _is_surveyed: bool

    def __init__(
        self, source: Source, out: Location, options: PackSettings, as_part: Callable[..., Writer] | None = None
    ) -> None:
        if options.resume and source.files is None and (options.transform or not source.datasets):
            raise UsageError(
                f"{option('resume', True)} needs files as the input, or a data set with no transform: there is no "
                "way to tell if another input has changed. Pack again without it."
            )
        self._original_source = source
        self._out = out
        self._user_options = options
        self._as_part = as_part
        self.folder = folder_at(out)
        self._mode = "overwrite" if not options.append and (options.dry_run or as_part) else options.mode
        changes_nothing_yet = bool(options.dry_run or as_part or (options.resume and self._mode == "create"))
        found = starting_point(
            self.folder, "overwrite" if options.resume else self._mode, options.single_writer or changes_nothing_yet
        )
        self._base = open(out) if found is not None and options.append else None
        self.stored_classes: ClassLists = dict(reader_of(self._base).classes) if self._base is not None else {}
        self._resume_id = None if options.dry_run else self._make_resume_id()
        self._transformer: Transformer | None = None
        self._recording: Recording | None = None
        self._parsed: ParsedChunks | None = None  # The chunks after the first, if the survey read those.
        self._had_input = False
        self.is_committed = False

    @property
    def is_part(self) -> bool:
        return self._as_part is not None

    @property
    def is_for_training(self) -> bool:
        return split_in(self._out.name).startswith("train")

    def survey_input(self) -> Survey:
        """Of what the transform will get."""
        return self._ready_to_count(self._started_transformer().input_survey, self._original_source)

    def _ready_to_count(self, survey: Survey, source: Source) -> Survey:
        """With `min_count`, a name's class depends on all the records of the training split."""
        if counted := survey.counted_fields():
            if self._as_part or source.once:
                reason = (
                    "a part has only its own share of them" if self._as_part else "this input can be read only once"
                )
                raise UsageError(
                    f"{option('min_count', self._user_options.min_count)} counts the names of field "
                    f"{quote(counted[0])} in all the records, but {reason}. Pack the records or a sample of them in "
                    f"one piece first, and pass that data set as {option('classes_from')}."
                )
            survey.is_held_out = is_held_out(self.folder)
        return survey

    def survey_all(self) -> Survey:
        """Read the input, and write nothing."""
        with ExitStack() as stack:
            survey = self._prepare(stack)
            for chunk in islice(self._source.chunks(), 1 if self._original_source.once else None):
                survey.add([chunk])
                self._forget_before(chunk.step or 0)
            return survey

    def schema(self, survey: Survey) -> dict[str, Field]:
        return stored_types(survey.output_types(), self._options)

    def survey(self, stack: ExitStack) -> Survey:
        """Read as much as must be known before writing starts. Any workers end with `stack`."""
        survey = self._prepare(stack)
        self._remaining_chunks = self._source.chunks()
        self._first_chunk = list(islice(self._remaining_chunks, 1))
        self._first_lengths = [chunk.length for chunk in self._first_chunk]
        self._is_surveyed = False
        survey.add(self._first_chunk)
        self._ready_to_count(survey, self._source)
        if not self._source.once and survey.needs_all():
            if survey.collects_names() and not (self._recording or self._source.listed):
                self._parsed = ParsedChunks(self._temporary_folder())
                stack.callback(self._parsed.close)
            self._survey_rest(survey)
        return survey

    def write(self, survey: Survey, commit_on_exit: ExitStack, is_alone: bool) -> Writer:
        """Write every record into a draft."""
        commit_on_exit.push(self._note_commit)
        writer = commit_on_exit.enter_context(self._write_in_order(survey))
        if self._user_options.shuffle:
            writer = self._write_shuffled(writer, survey, commit_on_exit)
        if not writer.records and (self._had_input or survey.records) and not self._as_part:
            writer.abort()
            raise self._nothing_left()
        internals = internals_of(writer)
        if is_alone or self._as_part:
            internals.settled_classes.intersection_update(survey.given_classes)
        if self._as_part:
            internals.metadata["had_input"] = self._had_input or survey.records > 0
        if lineage := self._lineage(writer):
            metadata = internals.metadata["metadata"] if self._as_part else internals.metadata
            metadata[OWN_KEY] = lineage
        return writer

    def _note_commit(self, error_type: type[BaseException] | None, *_: object) -> None:
        self.is_committed = error_type is None and not self._as_part

    def _started_transformer(self) -> Transformer:
        if self._transformer is None:
            assert self._user_options.transform is not None
            source = _with_file_names(self._original_source, self._user_options)
            self._transformer = Transformer(source, self._user_options.transform, self._user_options)
            self._had_input = self._transformer.input_survey.records > 0
        return self._transformer

    def _prepare(self, stack: ExitStack) -> Survey:
        """Put the transform and the tokenizer after the input."""
        source = _with_file_names(self._original_source, self._user_options)
        options = self._user_options
        if options.transform:
            started = self._started_transformer().started(self._temporary_file)
            source, options, self._recording = stack.enter_context(started)
        if options.tokenizer:
            source, options = stack.enter_context(tokenized(source, options))
        self._source = source
        self._options = options
        self._metadata = {key: value for key, value in source.metadata.items() if key != OWN_KEY}
        self._metadata.update(options.metadata or {})
        if self._base is not None and len(self._base):
            check_same_ids({str(self._out): self._base.metadata, "the new records": self._metadata})
        return Survey(source, options, self._base)

    def _temporary_file(self) -> IO[bytes]:
        return tempfile.TemporaryFile(dir=self._temporary_folder())

    def _temporary_folder(self) -> str:
        """On the disk that takes the shards, because the system's folder for such files may be small."""
        folder = self.folder.workspace().root
        while not os.path.isdir(folder):
            folder = os.path.dirname(folder)
        return folder

    def _survey_rest(self, survey: Survey) -> None:
        if self._recording:
            self._recording.keep_all()
        survey.add(self._remaining_chunks, self._parsed)
        self._is_surveyed = True

    def _forget_before(self, step: int) -> None:
        if self._recording:
            self._recording.forget_before(step)

    def _write_in_order(self, survey: Survey) -> Writer:
        if self._is_surveyed:
            return self._write_surveyed(survey)
        try:
            narrow = self._open_writer(survey.output_types())
        except ConflictError:  # The run to be resumed may already have changed to wider types.
            if not self._options.resume:
                raise
            self._survey_rest(survey)
            return self._write_surveyed(survey)
        with ExitStack() as on_failure:
            on_failure.push(partial(_stop, narrow))
            try:
                self._fill(narrow, survey.output_types(), survey)
            except Outgrown:
                if not self._recording:
                    narrow.abort()
                self._survey_rest(survey)
                wide = self._write_surveyed(survey, narrow if self._recording else None)
                narrow.abort()
                return wide
            on_failure.pop_all()
        return narrow

    def _write_surveyed(self, survey: Survey, narrow: Writer | None = None) -> Writer:
        """`narrow` has the first records, under types that turned out too narrow."""
        output = survey.output_types()
        writer = self._open_writer(output)
        with ExitStack() as on_failure:
            on_failure.push(partial(_stop, writer))
            if narrow:
                internals_of(writer).draft.new_folders += internals_of(narrow).draft.new_folders
                if writer.records <= narrow.records:
                    kept = [name for name in narrow.schema if name in stored_types(output, self._options)]
                    copy_records(drafted_records(narrow), writer, kept)
                    internals_of(writer).journal.mark = internals_of(narrow).journal.mark
                narrow.abort()
            self._fill(writer, output, survey)
            on_failure.pop_all()
        return writer

    def _open_writer(self, output: OutputTypes, is_shuffled: bool = False, job: str | None = None) -> Writer:
        options = self._options
        types = stored_types(output, options)
        if not types and not self._as_part and (self._had_input or self._source.files):
            raise self._nothing_left()
        self._check_root(output)
        classes = {options.rename.get(name, name): names for name, names in output.classes.items()}
        settings: dict[str, Any] = {
            "types": types,
            "classes": {name: names for name, names in classes.items() if names and name in types},
            "job": job or self._resume_id,
            "metadata": self._metadata,
            "shard_size": options.shard_size,
            "resume": options.resume,
        }
        if self._user_options.shuffle and not is_shuffled:
            writer: Writer = ScratchWriter(self.folder.workspace().root, **settings)
        elif self._as_part:
            writer = self._as_part(compress=options.compress, **settings)
        else:
            writer = Writer(
                self._out, mode=self._mode, compress=options.compress, single_writer=options.single_writer, **settings
            )
        if writer.records:
            options.note(f"{self._out}: resuming after {writer.records:,} records", logging.INFO)
        return writer

    def _fill(self, writer: Writer, output: OutputTypes, survey: Survey) -> None:
        """Write the records that the writer lacks. Raises `Outgrown` if one does not fit `output`."""
        source = self._source
        options = self._options

        def chunks(step: int) -> Iterable[Chunk]:
            if step and source.from_step:
                self._remaining_chunks = source.from_step(step)
                return self._remaining_chunks if self._is_surveyed else survey.watched(self._remaining_chunks, output)
            if not self._is_surveyed:
                return chain(_emptied(self._first_chunk), survey.watched(self._remaining_chunks, output))
            if self._parsed and self._parsed.has_values_for(output.types):
                return chain(_emptied(self._first_chunk), self._parsed.chunks())
            return source.chunks()

        workers = options.workers or min(8, cores())
        bar = progress_bar(options.progress, unit=" records", total=None if options.blocks else source.count)
        with bar, ThreadPoolExecutor(workers) as pool:
            bar.update(writer.records)
            converter = Converter(source, output, options, pool, workers)
            for batch in self._batches(converter, output, chunks, writer.records, internals_of(writer).journal):
                try:
                    writer.write_batch({options.rename.get(name, name): v for name, v in batch.columns.items()})
                except SchemaError:
                    converter.sift(batch)
                    raise
                bar.update(len(batch.rows))
                del batch  # A reader that runs ahead needs its memory before the next batch arrives here.

    def _write_shuffled(self, scratch: Writer, survey: Survey, stack: ExitStack) -> Writer:
        """The order depends on the number of records alone."""
        in_order = drafted_records(scratch)
        stack.callback(in_order.close)
        internals_of(scratch).draft.anchor()  # It may have made the data set's folder.
        job = self._resume_id and f"{self._resume_id} shuffled {in_order.fingerprint}"
        writer = stack.enter_context(self._open_writer(survey.output_types(), is_shuffled=True, job=job))
        permutation = Permutation(len(in_order), _SHUFFLE_KEY)
        with progress_bar(self._options.progress, unit=" records", total=len(in_order) - writer.records) as bar:

            def record_at(positions: Any) -> Any:
                bar.update(len(positions))
                return permutation(positions)

            copy_records(in_order, writer, list(scratch.schema), record_at)
        return writer

    def _check_root(self, output: OutputTypes) -> None:
        """A root that no field reads from means that the names of files would be stored in place of the files."""
        options = self._user_options
        if options.root_folder is None or options.transform or not output.types or self._original_source.listed:
            return
        fields = [*output.types.values(), *self._original_source.types.values(), *options.types.values()]
        if not any(field.dtype == "bytes" or field.meaning == "image" for field in fields):
            raise UsageError(
                f"{option('root', str(options.root_folder))} says where the files that a table lists are, but no "
                f"field is declared to name files. Declare it, as in {option('types', {'NAME': 'image'})}."
            )

    def _nothing_left(self) -> InputError:
        files = self._original_source.files
        where = next(iter(files()), self._out) if files else self._out
        if self._user_options.transform and self._had_input and not self._first_lengths:
            problem = "the transform gave no record"
        elif self._user_options.blocks and self._first_lengths:
            problem = f"the input has too few tokens for one block. Pass a smaller {option('blocks').rstrip('=')}"
        elif any(self._first_lengths):
            problem = "every record was skipped"
        else:
            problem = "the input holds no record"
        return InputError(f"{where}: {problem}. Nothing was written.")

    def _lineage(self, writer: Writer) -> Lineage | None:
        """Which records these belong beside, for `with_columns`. `None` if nothing is known about that."""
        options = self._user_options
        datasets = self._original_source.datasets
        has_every_record = not options.blocks and writer.records == self._original_source.count
        is_row_for_row = not self._transformer or self._transformer.is_row_for_row
        if (
            self._original_source.frame_order
            and has_every_record
            and is_row_for_row
            and not (options.shuffle or self._as_part)
        ):
            return {"frame_order": dict(self._original_source.frame_order)}
        is_whole = bool(datasets) and has_every_record
        if not writer.records or not (is_whole or options.shuffle):
            return None
        if not is_whole or not is_row_for_row:
            # No other records have this order, so these stand for themselves.
            return made_from(drafted_records(writer).fingerprint, writer.records)
        readers = [reader_of(dataset) for dataset in datasets]
        if options.shuffle:
            origin = "+".join(reader.rows_fingerprint for reader in readers)
            return made_from(xxh3_128_hexdigest(f"{origin} shuffled".encode()), writer.records)
        is_copy = not (options.transform or options.tokenizer)
        if is_copy and len(datasets) == 1 and isinstance(readers[0].view, Stored):
            lineage = datasets[0].metadata.get(OWN_KEY)  # It goes wherever its original goes.
            return joined_lineage([(lineage, len(datasets[0]))])
        pieces = [(made_from(reader.rows_fingerprint, len(reader.view)), len(reader.view)) for reader in readers]
        return joined_lineage(pieces)

    def _make_resume_id(self) -> str | None:
        """Changes if the options do, a value that the transform uses, or the input. `None` if that cannot be told."""
        options = self._user_options
        if self._original_source.files is not None:
            version = input_version(self._original_source, options)
        elif self._original_source.datasets and not options.transform:
            version = ascii(
                [(reader_of(each).view.fingerprint, list(each.schema)) for each in self._original_source.datasets]
            )
        else:
            return None
        state = options.transform.first_state if options.transform else ""
        return xxh3_128_hexdigest(f"{options.identity} {state} {version}".encode())

    def _batches(
        self,
        converter: Converter,
        output: OutputTypes,
        chunks: Callable[[int], Iterable[Chunk]],
        done: int,
        journal: Journal,
    ) -> Iterator[InputBatch]:
        """The records after the first `done`. The journal's mark lets a resumed run skip the steps that made those."""
        options = self._options
        step, position = journal.mark if done and journal.mark else (0, 0)
        wanted = chunks(step)
        if options.on_error == "raise" and not (options.blocks or self._source.from_step):
            # Each row is a record, so skip them unconverted.
            wanted = between(wanted, done)
            position = done
        cutter: BlockCutter | _RecordSkipper = _RecordSkipper(position, done)
        if options.blocks and output.types:
            (field,) = stored_types(output, options).values()
            cutter = BlockCutter(token_field(output), field, options, self._source.in_pieces, position, done)
        marks = [[step, position]]  # A step of the transform, and the position at which its output starts.
        for chunk in wanted:
            if chunk.step is not None and chunk.step != marks[-1][0]:
                marks.append([chunk.step, cutter.position])
            # Keep the latest step that starts within the records written so far.
            while len(marks) > 1 and marks[1][1] <= cutter.position - cutter.held_back:
                del marks[0]
            journal.mark = marks[0]
            self._forget_before(marks[0][0])
            yield from map(cutter.cut, converter.batches(chunk))
            del chunk  # As the batches are in `_fill`.
        if cutter.held_back:
            options.note(
                f"left out the last {cutter.held_back:,} tokens, which do not fill a block of {options.blocks:,}"
            )


class _RecordSkipper:
    """Leaves out the records that are `done`. It serves in place of a `BlockCutter` if there are no blocks."""

    held_back = 0

    def __init__(self, position: int, done: int) -> None:
        self.position = position  # The records that came before the next batch.
        self._done = done

    def cut(self, batch: InputBatch) -> InputBatch:
        first = max(0, self._done - self.position)
        self.position += len(batch.rows)
        return batch.pick(slice(first, None))


def _emptied(chunks: list[Chunk]) -> Iterator[Chunk]:
    while chunks:
        yield chunks.pop(0)


def _stop(writer: Writer, kind: type[BaseException] | None, error: BaseException | None, _: object) -> None:
    """After a bad input no later run could use the writer's shards, because the input must change."""
    if error is None or (isinstance(error, InputError) and not isinstance(error, WorkerDied)):
        writer.abort()
    else:
        writer.__exit__(kind, error, None)


def _with_file_names(source: Source, options: PackSettings) -> Source:
    """If an option names the field `NAME.path` and the input has none, it is the text of the listed file `NAME`."""
    listed = [name[:-5] for name in options.named() if name.endswith(".path")]
    listed = [name for name in listed if (field := options.declared(name)) and field.dtype == "bytes"]
    if not listed:
        return source

    def chunks() -> Iterator[Chunk]:
        for chunk in source.chunks():
            copies = {f"{name}.path": chunk.columns[name] for name in listed if name in chunk.columns}
            yield chunk._replace(
                columns={**chunk.columns, **{n: c for n, c in copies.items() if n not in chunk.columns}}
            )

    return dataclasses.replace(source, chunks=chunks)
