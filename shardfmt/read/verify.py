"""Checking every byte of a data set, and saying which records are damaged."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from shardfmt.errors import CorruptError, NotFoundError, StorageError, quote
from shardfmt.format import index
from shardfmt.format.layout import Member
from shardfmt.read import scan
from shardfmt.read.stored import Stored
from shardfmt.storage.folder import Folder
from shardfmt.storage.local_file import content_hash

Progress = Callable[[int], object]  # Is called with each count of bytes checked.


class Fault(NamedTuple):
    file: str
    message: str
    records: range = range(0)  # Those that cannot be read because of it.
    field: str | None = None  # The damaged field, if the other fields can still be read.


def open_indexed(folder: Folder) -> tuple[Stored | None, list[Fault]]:
    """The data set by its index, or else by the backup, and the faults of those two files."""
    if not (folder.has(index.BACKUP_NAME) or folder.has(index.NAME)):
        folder.require_index()
    usable = []
    found = []
    for name in (index.NAME, index.BACKUP_NAME):
        try:
            data = folder.require_index() if name == index.NAME else folder.read_index(name)
            if data is not None:
                dict(index.Index.decode(data, folder.where(name)).classes)  # A long list is checked when it is used.
                usable.append(data)
        except (CorruptError, NotFoundError) as error:
            found.append(Fault(name, str(error)))
    return Stored(folder, usable[0], "pread") if usable else None, found


def faults(stored: Stored, progress: Progress = int, deep: bool = False) -> Iterator[Fault]:
    """The faults of every shard. With `deep`, values are decoded too, which finds a faulty writer's errors."""
    checked = set()
    for shard, entry in enumerate(stored.index.shards):
        if entry[:4] not in checked:
            found = list(shard_faults(stored, shard, progress, deep))
            yield from found
            if not found:
                checked.add(entry[:4])


def shard_faults(stored: Stored, shard: int, progress: Progress = int, deep: bool = False) -> Iterator[Fault]:
    entry = stored.index.shards[shard]
    start = int(stored.shards.bounds[shard])
    where = stored.folder.where(entry.name)
    try:
        opened = stored.shards.open(shard)
        digest = content_hash(opened.file, progress)
        intact = entry.name.startswith(digest)
        if intact and not deep:  # Every byte is as it was written, so there is no damaged record to look for.
            return
        flaws = [flaw for *_, some in scan.pieces(opened, stored.index.layout, entry.records) for flaw in some]
        if deep:
            flaws = sorted([*flaws, *_undecodable(stored, shard, flaws)], key=lambda flaw: flaw.position)
    except (CorruptError, StorageError) as error:
        yield Fault(entry.name, str(error), range(start, start + entry.records))
        return
    for field in dict.fromkeys(flaw.field for flaw in flaws):
        problems = {start + flaw.position: flaw.problem for flaw in flaws if flaw.field == field}
        for run in runs(problems):
            place = name_records(run) + ("" if field is None else f", field {quote(field)}")
            yield Fault(entry.name, f"{where}: {place}: {problems[run.start]}.", run, field)
    if not (intact or flaws):
        problem = f"the hash of its content is {digest}, which is not its name, though every record is intact"
        yield Fault(entry.name, f"{where}: {problem}.")


def _undecodable(stored: Stored, shard: int, known: list[scan.Flaw]) -> Iterator[scan.Flaw]:
    members = [span for span in stored.index.layout.spans if isinstance(span, Member)]
    names = [member.name for member in members if member.placement == "heap" or member.field.meaning == "label"]
    classes = {m.name: len(stored.index.classes.get(m.name, ())) for m in members if m.field.meaning == "label"}
    start = int(stored.shards.bounds[shard])
    damaged = {flaw.position for flaw in known}
    for position in range(stored.index.shards[shard].records):
        if position not in damaged:
            for name in names:
                try:
                    value = stored.record(start + position, [name], verify=False)[name]
                except CorruptError as error:
                    yield scan.Flaw(position, name, str(error.__cause__ or error))
                    continue
                if name in classes and value is not None and np.size(value):
                    low = int(np.min(value))
                    high = int(np.max(value))
                    if low < 0 or 0 < classes[name] <= high:
                        yield scan.Flaw(position, name, f"label {low if low < 0 else high} is not one of the classes")


def runs(numbers: Iterable[int]) -> list[range]:
    """Rising numbers as ranges."""
    return merged(range(number, number + 1) for number in numbers)


def merged(ranges: Iterable[range]) -> list[range]:
    """The numbers of `ranges`, in rising ranges that do not touch."""
    found: list[range] = []
    for run in sorted(filter(None, ranges), key=lambda run: run.start):
        if found and run.start <= found[-1].stop:
            found[-1] = range(found[-1].start, max(found[-1].stop, run.stop))
        else:
            found.append(run)
    return found


def name_records(run: range) -> str:
    return f"record {run.start:,}" if len(run) == 1 else f"records {run.start:,} to {run[-1]:,}"


def list_records(ranges: list[range], most: int = 20) -> str:
    """Ranges as `3, 10-19`, which can be pasted into other tools."""
    shown = ", ".join(str(run.start) if len(run) == 1 else f"{run.start}-{run[-1]}" for run in ranges[:most])
    return shown + (f" and {sum(map(len, ranges[most:])):,} more" if len(ranges) > most else "")
