"""Replacing the index, which is what makes written records part of a data set."""

import dataclasses
from collections.abc import Callable
from contextlib import suppress

from shardfmt.arguments import option
from shardfmt.errors import ConflictError, CorruptError, ExistsError, UnsupportedError, UsageError, quote
from shardfmt.format import index
from shardfmt.format.index import Index
from shardfmt.storage.draft import Draft
from shardfmt.storage.folder import Folder
from shardfmt.storage.remote import retry
from shardfmt.storage.remote.swap import collision_error
from shardfmt.write.drafts import make_draft
from shardfmt.write.metadata import check_same_ids, joined_metadata
from shardfmt.write.renumber import highest_label, label_fields, renumbered
from shardfmt.write.retired import note_retired

_TRIES = 50


def parse_mode(append: bool, overwrite: bool) -> str:
    if append and overwrite:
        raise UsageError(f"Choose one of {option('append', True)} and {option('overwrite', True)}.")
    return "append" if append else "overwrite" if overwrite else "create"


def starting_point(folder: Folder, mode: str, single_writer: bool = False) -> bytes | None:
    """The index that a writer in `mode` builds on or replaces. Raises if it may not write here."""
    found = folder.read_index()
    if mode == "overwrite":
        check_replaceable(folder)
    elif found is None and folder.has(index.BACKUP_NAME):
        found = folder.require_index()  # Raises if the index was lost: a new one would also replace the backup.
    if mode == "create" and found is not None:
        raise ExistsError(
            f"{folder.name}: a data set is already there. Choose another folder, or ask to append or overwrite."
        )
    if found is not None and not single_writer and (reason := folder.why_writers_may_collide()):
        raise collision_error(folder.name, reason)
    return found


def check_replaceable(folder: Folder) -> None:
    """Refuse a folder where another program's file has the name of the index or its backup."""
    found = {name: data for name in (index.NAME, index.BACKUP_NAME) if (data := folder.read_index(name)) is not None}
    if found and not any(map(index.resembles_index, found.values())):
        raise ExistsError(
            f"{folder.where(next(iter(found)))}: shardfmt did not write this file, and will not replace it. "
            "Move it away, or choose another folder."
        )


def commit(
    draft: Draft,
    mode: str,
    start: bytes | None,
    written: Index,
    announce: Callable[[Draft, Index, bytes], None] | None = None,
    single_writer: bool = False,
) -> None:
    """Publish `written`, which lists only the drafted shards. `start` is what `starting_point` gave the writer.

    `announce` is called with the new index just before it is published.
    """
    folder = draft.target
    for tries in range(1, _TRIES + 1):
        with folder.lock():
            found = starting_point(folder, mode, single_writer)
            drafted = written
            new = written
            if mode == "append" and found is not None:
                current = folder.parse_index(found)
                _check_appendable(draft, start, current, written)
                drafted = renumbered(draft, written, current.classes)
                new = dataclasses.replace(
                    current,
                    layout=current.layout if current.layout.spans else drafted.layout,
                    shards=current.shards + drafted.shards,
                    classes=drafted.classes,
                    metadata=joined_metadata(
                        [(current.metadata, current.records), (drafted.metadata, drafted.records)]
                    ),
                )
            elif found != start:
                raise ConflictError(f"{folder.name}: another writer has changed the data set. Nothing was written.")
            data = new.encode()
            if announce:
                announce(draft, new, data)
            if mode == "overwrite" and found is not None:
                note_retired(draft, _listed_names(folder, found) - {entry.name for entry in new.shards})
            if draft.publish({entry.name for entry in drafted.shards}, data, found, single_writer):
                return
        retry.pause(min(tries, 4))  # Another writer got in between, which only an object store allows.
    raise ConflictError(
        f"{folder.name}: other writers committed first {_TRIES} times. Nothing was written. Use fewer at once."
    )


def _listed_names(folder: Folder, index_bytes: bytes) -> set[str]:
    with suppress(CorruptError, UnsupportedError):  # An overwrite may replace an index that it cannot read.
        return {entry.name for entry in folder.parse_index(index_bytes).shards}
    return set()


def settle(folder: Folder) -> None:
    """Finish a commit that was cut short: make the index durable, and the backup equal. The caller holds the lock."""
    folder.sync()
    data = folder.require_index()
    if data != folder.read_index(index.BACKUP_NAME):
        with make_draft(folder) as draft:
            draft.put(index.BACKUP_NAME, data)
            draft.move_out([index.BACKUP_NAME])


def _check_appendable(draft: Draft, start: bytes | None, current: Index, written: Index) -> None:
    folder = draft.target
    current.check_writable(folder.name)
    if current.shards:
        check_same_ids({folder.name: current.metadata, "the new records": written.metadata})
    if written.layout.spans and current.layout.spans and written.layout != current.layout:
        raise ConflictError(f"{folder.name}: another writer changed the schema meanwhile. Nothing was written.")
    for name in label_fields(written):
        ours = written.classes.get(name)
        theirs = current.classes.get(name)
        problem = None
        if theirs and not ours and highest_label(draft.files, written, name) is not None:
            problem = "has named classes, but the labels being appended are bare numbers"
        elif ours and not theirs and current.shards:
            # A class list names the bare numbers that were there when the writer started, but no later ones.
            seen = {entry.name for entry in folder.parse_index(start).shards} if start else set()
            later = dataclasses.replace(current, shards=tuple(e for e in current.shards if e.name not in seen))
            if highest_label(folder, later, name) is not None:
                problem = "was given bare numbers by another writer meanwhile, but the labels being appended are names"
            elif (highest := highest_label(folder, current, name) or 0) >= len(ours):
                problem = f"has the label {highest:,}, but only {len(ours):,} classes are listed"
        if problem:
            raise ConflictError(
                f"{folder.name}: field {quote(name)} {problem}. Nothing was written. "
                "Give every writer the whole list in classes=."
            )


def check_mode(mode: str) -> None:
    if mode not in ("create", "append", "overwrite"):
        raise UsageError(f'mode is "create", "append" or "overwrite", found {mode!r}.')
