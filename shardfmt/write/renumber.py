"""Joining the class lists of two sets of shards, so that every label keeps its meaning."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from shardfmt.format.index import Entry, Index
from shardfmt.format.layout import Member
from shardfmt.read.scan import Flaw
from shardfmt.read.stored import Stored
from shardfmt.storage.draft import Draft
from shardfmt.storage.folder import Folder
from shardfmt.write.rewrite import Renumbering, rewrite

_PIECE = 2**16
_MOST_DIGITS = 600  # Python refuses to convert a much longer number.


def label_fields(index: Index) -> list[str]:
    return [span.name for span in index.layout.spans if isinstance(span, Member) and span.field.meaning == "label"]


def highest_label(folder: Folder, index: Index, name: str) -> int | None:
    """The largest label of a field, or `None` if no record has one."""
    stored = Stored(folder, index.encode(), "auto")
    highest = []
    for start in range(0, len(stored), _PIECE):
        values, present = stored.read(np.arange(start, min(start + _PIECE, len(stored))), [name], True)[name].unpacked()
        if isinstance(values, list):
            highest += [int(labels.max()) for labels in values if labels is not None and labels.size]
        elif (labels := values if present is None else values[present]).size:
            highest.append(int(labels.max()))
    return max(highest, default=None)


def renumbered(draft: Draft, written: Index, theirs: Mapping[str, Sequence[str]]) -> Index:
    """`written`, with class lists that begin with `theirs`. Drafted shards whose labels change are rewritten."""
    classes = dict(theirs)
    changes = {}
    for name, ours in written.classes.items():
        first = theirs.get(name, ())
        classes[name] = ours if ours[: len(first)] == first else tuple(dict.fromkeys((*first, *ours)))
        if classes[name] is not ours and classes[name][: len(ours)] != ours:
            numbers = {label: number for number, label in enumerate(classes[name])}
            changes[name] = np.array([numbers[label] for label in ours], np.int64)
    shards: tuple[Entry, ...] = written.shards
    if changes:
        drafted = Stored(draft.files, written.encode(), "pread")
        shards = tuple(filter(None, (_relabel(drafted, shard, draft, changes) for shard in range(len(shards)))))
    return dataclasses.replace(written, shards=shards, classes=classes)


def _relabel(drafted: Stored, shard: int, draft: Draft, changes: Renumbering) -> Entry | None:
    def refuse(flaw: Flaw) -> None:
        raise drafted.shards.damage(shard, f"the record at position {flaw.position:,}: {flaw.problem}")

    records = drafted.index.shards[shard].records
    return rewrite(drafted.shards.open(shard), drafted.index.layout, records, draft, refuse, labels=changes)


def natural(name: str) -> tuple[list[Any], str]:
    """A sort key that puts 2 before 10, and is the same on every system."""
    parts = re.split(r"([0-9]+)", name.casefold())
    return [int(part[:_MOST_DIGITS]) if place % 2 else part for place, part in enumerate(parts)], name
