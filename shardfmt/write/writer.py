"""The public writer."""

import dataclasses
import warnings
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from shardfmt.errors import (
    ConflictError,
    ExistsError,
    SchemaError,
    UsageError,
    listing,
    printable,
    quote,
    storage_errors,
)
from shardfmt.format import canonical
from shardfmt.format.field import Field
from shardfmt.format.index import Entry, Index
from shardfmt.format.layout import Layout
from shardfmt.read.stored import Stored
from shardfmt.storage.draft import Draft
from shardfmt.storage.factory import folder_at
from shardfmt.storage.location import Path, StorageOptions
from shardfmt.storage.size import SHARD_SIZE, parse_size
from shardfmt.write.builder import Builder
from shardfmt.write.commit import check_mode, commit, settle, starting_point
from shardfmt.write.drafts import make_draft
from shardfmt.write.field_encoder import Classes, Encoder, plain
from shardfmt.write.journal import Journal, clear_abandoned
from shardfmt.write.metadata import check_same_ids
from shardfmt.write.record_encoder import RecordEncoder, as_columns, infer_column
from shardfmt.write.renumber import renumbered
from shardfmt.write.siblings import classes_beside

Types = Mapping[str, str | Field]


class Writer:
    """Writes records to a data set. They appear all at once when it is closed; until then the folder reads as before.

    `schema` declares every field. Without it the fields are those of the first record or batch, with the types in
    `types` and otherwise inferred. `classes` lists the class names of label fields, which otherwise grow as names
    are written: from the list of the split beside `path`, if that is a folder such as `data/test`. `mode` is
    `"create"`, `"append"` or `"overwrite"`. `compress` applies zstd to str, bytes and json. `storage_options` goes to
    the driver of a URL. `single_writer` promises that nobody else writes there, which a store needs to be told if it
    cannot keep writers apart.

    `job` is any text that identifies the caller's input and options. With it, finished shards outlive a crash, an
    interrupt or a full disk, and a writer with the same `job` and `resume=True` takes them over: skip the first
    `records` records, and write the rest. With nothing to take over it starts from the first; if what it finds is
    another job's, it raises `ConflictError`. Resuming an append that has finished adds nothing, and warns.

    A record or batch that does not fit raises `SchemaError` and leaves no trace, so the caller may go on. A writer
    belongs to one thread.
    """

    def __init__(
        self,
        path: Path,
        schema: Types | None = None,
        *,
        shard_size: int | str = SHARD_SIZE,
        mode: str = "create",
        types: Types | None = None,
        classes: Mapping[str, Sequence[str]] | None = None,
        metadata: Mapping[str, Any] | None = None,
        compress: bool = False,
        job: str | None = None,
        resume: bool = False,
        single_writer: bool = False,
        storage_options: StorageOptions | None = None,
    ) -> None:
        check_mode(mode)
        if schema is not None and types:
            raise UsageError("Give schema, which declares every field, or types, which declares some; not both.")
        if not isinstance(job, str) and (resume or job is not None):
            raise UsageError(f"job is text that identifies the input, and resume needs it; found {job!r:.80}.")
        self._folder = folder_at(path, storage_options)
        self._mode = mode
        self._compress = compress
        self._shard_size = parse_size(shard_size, "shard_size")
        self._declared = parse_types(schema or types or {})
        self._classes = parse_classes(classes)
        self._settled_classes = {name for name, names in self._classes.items() if names}
        self._single_writer = single_writer
        self._metadata = _checked_metadata(metadata or {})
        self._encoder_and_builder: tuple[RecordEncoder, Builder] | None = None
        self._inferred: Sequence[str] = ()
        self._state = "open"
        # Everything but the records that decides what the files will hold.
        declared = [[name, str(field), field.codec] for name, field in self._declared.items()]
        terms = {"mode": mode, "shard_size": self._shard_size, "compress": bool(compress), "metadata": self._metadata}
        more = {"types": [bool(schema), declared], "classes": list(self._classes.items())}
        self._journal = journal = Journal(self._folder, job, terms | more)
        with storage_errors(self._folder.name):
            draft = journal.take_over() if resume else None
            if draft is None:
                journal.start = self._starting_point()
                clear_abandoned(self._folder, job)
            self._draft = draft or make_draft(self._folder)
        try:
            self._prepare(whole=bool(schema))
        except BaseException as error:
            self._fail(error)

    def _starting_point(self) -> bytes | None:
        return starting_point(self._folder, self._mode, self._single_writer)

    def _prepare(self, whole: bool) -> None:
        journal = self._journal
        self._base = Index(Layout.plan({}))
        if self._mode == "append" and journal.start is not None:
            self._base = self._folder.parse_index(journal.start)
            self._base.check_writable(self._folder.name)
            if self._base.shards:
                check_same_ids({self._folder.name: self._base.metadata, "the new records": self._metadata})
        self._layout = self._base.layout
        self._count = sum(entry.records for entry in journal.entries)
        if journal.layout:
            self._begin(journal.layout, journal.inferred)
        elif self._layout.spans:
            self._check_appendable(whole)
            self._begin(self._layout, inferred=())
        elif whole:
            self._begin(self._plan(self._declared), inferred=())

    @property
    def schema(self) -> dict[str, Field]:
        """The type of each field. Empty until the first record, if it is to be inferred."""
        return self._layout.schema(self._folder.name)

    @property
    def records(self) -> int:
        """How many records this writer has taken, those of the run that it resumes included."""
        return self._count

    def write(self, record: Mapping[str, Any]) -> None:
        """Add one record. A nullable field may be `None` or left out."""
        if type(record) is not dict and not isinstance(record, Mapping):
            raise SchemaError(
                f"{self._folder.name}: record {self._count:,} is of type {type(record).__name__}. "
                "A record is a dict from field name to value."
            )
        if self._encoder_and_builder is None:
            if not record and not self._declared:
                raise SchemaError(f"{self._folder.name}: record 0 has no fields.")
            self.write_batch({name: [record.get(name)] for name in record or self._declared})
            return
        encoder, builder = self._encoder_and_builder
        values = encoder.record(record, self._count)
        try:
            builder.add(values)
        except BaseException as error:
            self._fail(error)
        self._count += 1

    def write_batch(self, batch: Mapping[str, Any]) -> None:
        """Add many records: for each field, an array or a list with one entry for each. Arrays may be memory maps."""
        self._check_open()
        columns, count = as_columns(batch, self._folder.name)
        fresh = self._encoder_and_builder is None
        if fresh and not count and not (columns and all(hasattr(values, "dtype") for values in columns.values())):
            return
        encoder, builder = self._encoder_and_builder or self._infer(columns)
        try:
            encoded = encoder.batch(columns, count, self._count)
        except SchemaError:
            if fresh:
                self._encoder_and_builder = None
                self._layout = self._base.layout
            raise
        try:
            builder.add_batch(encoded, count)
        except BaseException as error:
            self._fail(error)
        self._count += count

    def close(self) -> None:
        """Commit. Closing again does nothing."""
        if self._state == "closed":
            return
        self._check_open()
        try:
            written = self._written()
            is_repeat = self._journal.repeats(self._base)
            if self._journal.committed or is_repeat:
                with self._folder.lock():
                    settle(self._folder)
            else:
                written = self._numbered_as_siblings(written)
                commit(
                    self._draft,
                    self._mode,
                    self._journal.start,
                    written,
                    self._journal.note_commit,
                    single_writer=self._single_writer,
                )
        except BaseException as error:
            self._fail(error)
        self.abort()  # The records are committed, so this only removes the draft.
        self._state = "closed"
        if self._mode != "append":  # No earlier run can be resumed now.
            clear_abandoned(self._folder, every_job=True)
        elif is_repeat:
            problem = "these records are in the data set already. To append them again, leave out resume."
            warnings.warn(printable(f"{self._folder.name}: {problem}"), stacklevel=2)

    def _written(self) -> Index:
        """Finish the open shard, and list all that is drafted."""
        encoder, builder = self._encoder_and_builder or self._infer({})
        builder.finish_shard()
        return Index(self._layout, tuple(self._journal.entries), encoder.class_names(), self._metadata)

    def _inherited_classes(self, name: str, first_label: str) -> Sequence[str]:
        return classes_beside(self._folder, self._base.classes, {name: [first_label]}, is_partial=True).get(name, ())

    def _numbered_as_siblings(self, written: Index) -> Index:
        """Another split may have been committed since this writer chose its numbers."""
        free = {name for name, names in written.classes.items() if names} - self._settled_classes
        if not free:
            return written
        beside = classes_beside(self._folder, self._base.classes, {name: written.classes[name] for name in free})
        return renumbered(self._draft, written, {name: names for name, names in beside.items() if name in free})

    def abort(self) -> None:
        """Discard everything that was written, unless it has been committed."""
        self._stop(None)

    def __enter__(self) -> "Writer":
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, *_: object) -> None:
        if kind:
            self._stop(error)
        elif self._state != "aborted":
            self.close()

    def _stop(self, error: BaseException | None) -> None:
        if self._state == "open":
            self._state = "aborted"
            self._encoder_and_builder = None
            would_recur = isinstance(error, SchemaError | ConflictError | ExistsError)
            if error is not None and not would_recur and self._journal.resumable:
                self._draft.leave()
            else:
                self._draft.remove()

    def _check_open(self) -> None:
        if self._state != "open":
            raise UsageError(f"{self._folder.name}: this writer has {self._state}. Open a new one.")

    def _fail(self, error: BaseException) -> None:
        """Give up: half a record may be in a shard."""
        self._stop(error)
        self._state = "failed"
        with storage_errors(self._folder.name):
            raise error

    def _infer(self, columns: Mapping[str, Any]) -> tuple[RecordEncoder, Builder]:
        where = self._folder.name
        for name, field in self._declared.items():
            if columns and name not in columns and not field.nullable:
                raise SchemaError(f"{where}: {quote(name)} has a type, but the fields are {listing(columns)}.")
        inferred = {}
        for name in (name for name in columns if name not in self._declared):
            field = infer_column(name, columns[name], where)
            if name in self._classes:
                field = Field("int64", (None,) * len(field.shape), field.nullable, "label")
            inferred[name] = field
        schema = parse_types({name: self._declared.get(name) or inferred[name] for name in columns}) | self._declared
        return self._begin(self._plan(schema), inferred=tuple(inferred))

    def _plan(self, schema: Mapping[str, Field]) -> Layout:
        squeezed = {n: dataclasses.replace(f, codec="zstd") for n, f in schema.items() if f.compressible}
        return Layout.plan({**schema, **squeezed} if self._compress else schema)

    def _check_appendable(self, whole: bool) -> None:
        schema = self.schema
        for name in schema | self._declared if whole else self._declared:
            ours = self._declared.get(name, "absent")
            theirs = schema.get(name, "absent")
            if str(ours) != str(theirs):
                raise SchemaError(
                    f"{self._folder.name}: field {quote(name)} is {theirs} in the data set, but {ours} in what is "
                    "being appended. An append cannot change the schema."
                )

    def _begin(self, layout: Layout, inferred: Sequence[str]) -> tuple[RecordEncoder, Builder]:
        members = layout.select(None, self._folder.name)
        labels = {m.name: self._label_classes(m.name) for m in members if m.field.meaning == "label"}
        if members and (stray := self._classes.keys() - labels.keys()):
            raise SchemaError(f"{self._folder.name}: classes are given for {listing(stray)}, which is not a label.")
        encoders = [Encoder(m.name, m.field, m.name not in inferred, labels.get(m.name)) for m in members]
        builder = Builder(self._draft, layout, members, self._shard_size, self._drafted)
        self._layout = layout
        self._inferred = inferred
        self._labels = labels
        self._encoder_and_builder = RecordEncoder(encoders, self._folder.name), builder
        return self._encoder_and_builder

    def _drafted(self, entry: Entry) -> None:
        self._journal.note_shard(self._draft, entry, self._layout, self._inferred, self._labels)

    def _label_classes(self, name: str) -> Classes:
        stored = self._base.classes.get(name, ())
        names: Sequence[str] = self._classes.get(name) or stored
        if names[: len(stored)] != stored:
            raise SchemaError(
                f"{self._folder.name}: the classes of field {quote(name)} must begin with the stored ones, "
                f"{listing(stored)}; found {listing(names)}."
            )
        names, unnamed = self._journal.classes.get(name, (names, not names and bool(self._base.shards)))
        return Classes(
            names, bool(self._classes.get(name)), unnamed, lambda label: self._inherited_classes(name, label)
        )


class ScratchWriter(Writer):
    """Holds records in a draft, to be read again with `drafted_records`. It ignores any data set in its folder.

    It is never committed: leaving its `with` block discards the records, unless a later run can resume from them.
    """

    def __init__(self, path: Path, **options: Any) -> None:
        super().__init__(path, mode="append", **options)  # In this mode, a resume allows others to have committed.

    def _starting_point(self) -> None:
        return None

    def close(self) -> None:
        self.abort()


class WriterInternals(NamedTuple):
    journal: Journal
    draft: Draft
    metadata: dict[str, Any]  # What `close` will store.
    settled_classes: set[str]  # The label fields that do not follow the split beside the data set.


def internals_of(writer: Writer) -> WriterInternals:
    """For `pack`. It is no part of the public interface."""
    return WriterInternals(writer._journal, writer._draft, writer._metadata, writer._settled_classes)


def finish_shards(writer: Writer) -> None:
    """For `pack`: leave only the commit for `close` to do. The writer must be given no more."""
    try:
        writer._written()
    except BaseException as error:
        writer._fail(error)


def drafted_records(writer: Writer) -> Stored:
    """For `pack`: what an open writer has taken. It must be given no more."""
    with storage_errors(writer._folder.name):
        index = writer._written()
        return Stored(writer._draft.files, index.encode(), "pread")


def parse_types(types: Types) -> dict[str, Field]:
    if not isinstance(types, Mapping):
        raise SchemaError(f"A schema is a dict from field name to type, found {type(types).__name__}.")
    fields = {}
    for name, shorthand in types.items():
        try:
            canonical.encode({name: None})
            fields[str(name)] = Field.parse(shorthand)
        except canonical.Malformed:
            raise SchemaError(f"A field's name is valid text, found {name!r}.") from None
        except SchemaError as error:
            raise SchemaError(f"Field {quote(name)}: {error}") from None
    return fields


def parse_classes(classes: Mapping[str, Sequence[str]] | None) -> dict[str, Sequence[str]]:
    if not isinstance(classes, Mapping | None):
        raise SchemaError(f'classes is a dict such as {{"label": ["cat", "dog"]}}, found {classes!r:.60}.')
    parsed: dict[str, Sequence[str]] = {}
    for name, names in (classes or {}).items():
        if isinstance(names, canonical.CheckedNames | canonical.EncodedNames):
            parsed[name] = names
            continue
        is_list = isinstance(names, Collection) and not isinstance(names, str | set | Mapping)
        if not is_list or not all(issubclass(t, str) for t in set(map(type, names))) or len(set(names)) < len(names):
            raise SchemaError(f"The classes of field {quote(name)} must be a list of different strings, in order.")
        if not canonical.is_unicode("".join(names)):
            bad = next(n for n in names if not canonical.is_unicode(n))
            raise SchemaError(f"Class {quote(bad)} of field {quote(name)} has a lone surrogate. Rename it.")
        parsed[name] = canonical.CheckedNames(map(str, names))
    return parsed


def _checked_metadata(metadata: Mapping[str, Any]) -> dict[str, Any]:
    try:
        checked: dict[str, Any] = plain(dict(metadata))
        canonical.encode({"metadata": checked})
    except (ValueError, TypeError, RecursionError) as error:
        raise UsageError(f"metadata must be a JSON-like dict, but {error}.") from None
    return checked
