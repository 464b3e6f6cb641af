"""Joining data sets by listing their shards in one index."""

import dataclasses
from collections.abc import Sequence
from itertools import zip_longest

from shardfmt.errors import SchemaError, UsageError, quote, storage_errors
from shardfmt.format import index
from shardfmt.format.index import Index
from shardfmt.format.layout import Member, Span
from shardfmt.read.stored import Stored
from shardfmt.storage.factory import folder_at
from shardfmt.storage.local_file import content_hash
from shardfmt.storage.location import Path
from shardfmt.write.commit import commit, starting_point
from shardfmt.write.drafts import make_draft
from shardfmt.write.journal import clear_abandoned
from shardfmt.write.metadata import check_same_ids, joined_metadata
from shardfmt.write.renumber import highest_label, label_fields

_REPACK = "A merge rewrites no record: pack one of them again to match the other."


def merge(sources: Sequence[Path], out: Path, *, mode: str = "create", single_writer: bool = False) -> int:
    """Commit the records of `sources`, in order, to `out`. Returns the bytes that were copied and not hard-linked.

    `mode` is as for `Writer`. Where metadata has one key twice, the later data set's value stays.
    """
    if not sources:
        raise UsageError("A merge needs at least one data set.")
    parts = [Stored(folder, folder.require_index(), "pread") for folder in map(folder_at, sources)]
    target = folder_at(out)
    start = starting_point(target, mode, single_writer)
    if mode == "append" and start is not None:
        _joined([Stored(target, start, "pread"), *parts])
    joined = _joined(parts)
    copied = 0
    drafted = set[str]()
    clear_abandoned(target)
    with storage_errors(target.name), make_draft(target) as draft:
        for part in parts:
            for shard, entry in enumerate(part.index.shards):
                part.shards.open(shard)  # Compares its size and footer with the index.
                if entry.name not in drafted and not draft.adopt(part.folder, entry.name):
                    copied += entry.size
                    digest = content_hash(draft.files.open_shard(entry.name, "pread"))
                    if not entry.name.startswith(digest):
                        raise part.shards.damage(shard, f"the hash of its copy is {digest}, which is not its name")
                drafted.add(entry.name)
        commit(draft, mode, start, joined, single_writer=single_writer)
    return copied


def _joined(parts: Sequence[Stored]) -> Index:
    """One index for all the parts. Raises `SchemaError` if they cannot share one."""
    typed = [part for part in parts if part.index.layout.spans] or [parts[0]]
    for part in parts:
        part.index.check_writable(part.folder.where(index.NAME))
    check_same_ids({part.folder.name: part.index.metadata for part in parts if len(part)})
    for part in typed[1:]:
        if part.index.layout != typed[0].index.layout:
            raise SchemaError(f"Cannot merge: {_difference(typed[0], part)}. {_REPACK}")
    return dataclasses.replace(
        typed[0].index,
        shards=tuple(entry for part in parts for entry in part.index.shards),
        classes=dict(typed[0].index.classes) | {name: _classes(typed, name) for name in label_fields(typed[0].index)},
        metadata=joined_metadata([(part.index.metadata, len(part)) for part in parts]),
    )


def _difference(first: Stored, second: Stored) -> str:
    a, b = ({span.name: _type(span) for span in part.index.layout.spans} for part in (first, second))
    here = first.folder.name
    there = second.folder.name
    for name in a | b:
        if a.get(name) != b.get(name):
            return f"field {quote(name)} is {a.get(name, 'absent')} in {here}, but {b.get(name, 'absent')} in {there}"
    for number, (ours, theirs) in enumerate(zip_longest(a, b)):
        if ours != theirs:
            return f"field {number} is {quote(ours)} in {here}, but {quote(theirs)} in {there}"
    return f"{here} and {there} place their fields differently in the record"


def _type(span: Span) -> str:
    if not isinstance(span, Member):
        return "of an unknown type"
    return f"{span.field} with {span.field.codec}" if span.field.codec else str(span.field)


def _classes(parts: Sequence[Stored], name: str) -> Sequence[str]:
    """The longest class list, which every other must be the beginning of."""
    fullest = max(parts, key=lambda part: len(part.index.classes.get(name, ())))
    longest = fullest.index.classes.get(name, ())
    there = fullest.folder.name
    if longest:
        for part in parts:
            names = part.index.classes.get(name, ())
            here = part.folder.name
            if not names and highest_label(part.folder, part.index, name) is not None:
                raise SchemaError(
                    f"Cannot merge: field {quote(name)} has named classes in {there}, but bare numbers in {here}. "
                    + _REPACK
                )
            for number, (ours, theirs) in enumerate(zip(names, longest, strict=False)):
                if ours != theirs:
                    raise SchemaError(
                        f"Cannot merge: in field {quote(name)}, class {number:,} is {quote(theirs)} in {there}, "
                        f"but {quote(ours)} in {here}. {_REPACK}"
                    )
    return longest
