"""Repairing an index in place, and copying a data set without its damaged records. Neither destroys anything."""

import dataclasses
from contextlib import suppress
from typing import NamedTuple

from xxhash import xxh3_64_hexdigest

from shardfmt.errors import CorruptError, StorageError, storage_errors
from shardfmt.format import index
from shardfmt.format.index import Entry
from shardfmt.read.salvage import index_from_shards, without_footer
from shardfmt.read.stored import Stored
from shardfmt.read.verify import Progress, merged, open_indexed, runs, shard_faults
from shardfmt.storage.draft import Draft
from shardfmt.storage.folder import Folder
from shardfmt.write.commit import commit, starting_point
from shardfmt.write.drafts import make_draft
from shardfmt.write.journal import clear_abandoned
from shardfmt.write.rewrite import rewrite


class Recovered(NamedTuple):
    stored: Stored  # Opened with the best index there is, which may not be in the folder yet.
    remarks: list[str]  # Where that came from, and what could not be known.


def recover(folder: Folder) -> Recovered:
    """Find the index, its backup, or else one made from the shards. This changes nothing."""
    _require_remains(folder)
    stored, found = open_indexed(folder) if folder.has(index.NAME) or folder.has(index.BACKUP_NAME) else (None, [])
    if stored is None:
        salvaged, doubts = index_from_shards(folder)
        remarks = ["Neither the index nor its backup is intact, so a new index is made from the shards.", *doubts]
        return Recovered(Stored(folder, salvaged.encode(), "pread"), remarks)
    if not any(fault.file == index.NAME for fault in found):
        return Recovered(stored, [])
    remarks = [f"The index is missing or damaged, so {index.BACKUP_NAME} takes its place."]
    if unlisted := folder.list_shards().keys() - {entry.name for entry in stored.index.shards}:
        remarks.append(
            f"It does not list {len(unlisted):,} of the shards here. They were overwritten, or belong to a last "
            'commit that the backup missed. Check which before you run "shardfmt gc".'
        )
    return Recovered(stored, remarks)


def _require_remains(folder: Folder) -> None:
    with suppress(StorageError):
        if folder.has(index.NAME) or folder.has(index.BACKUP_NAME) or folder.list_shards():
            return
    folder.require_index()


def repair_index(folder: Folder) -> Recovered:
    """Make the index and its backup valid and equal. What they held before is kept under other names."""
    _require_remains(folder)  # Before the lock, which would make the folder.
    with storage_errors(folder.name), folder.lock():
        stored, remarks = recover(folder)
        for name in (index.NAME, index.BACKUP_NAME):
            old = folder.read_index(name)
            if old != stored.index_bytes:
                remarks.append(f"Wrote {folder.where(name)}.")
                with make_draft(folder) as draft:
                    if old is not None:
                        kept = f"index.replaced-{xxh3_64_hexdigest(old)}.msgpack"
                        draft.adopt(folder, name, kept)
                        draft.move_out([kept])
                        remarks.append(f"Kept what was there as {kept}.")
                    draft.put(name, stored.index_bytes)
                    draft.move_out([name])
    return Recovered(stored, remarks)


def copy_intact(stored: Stored, out: Folder, progress: Progress = int, deep: bool = False) -> list[range]:
    """Create a data set of the records that pass every check, and return the numbers of the others."""
    stored.index.check_writable(stored.folder.name)
    start = starting_point(out, "create")
    clear_abandoned(out)
    entries = []
    lost = []
    with storage_errors(out.name), make_draft(out) as draft:
        for shard in range(len(stored.index.shards)):
            entry, left_out = _copy_shard(stored, shard, draft, progress, deep)
            entries += [entry] if entry else []
            lost += left_out
        commit(draft, "create", start, dataclasses.replace(stored.index, shards=tuple(entries)))
    return merged(lost)


def _copy_shard(
    stored: Stored, shard: int, draft: Draft, progress: Progress, deep: bool
) -> tuple[Entry | None, list[range]]:
    entry = stored.index.shards[shard]
    layout = stored.index.layout
    first = int(stored.shards.bounds[shard])
    found = list(shard_faults(stored, shard, progress, deep))
    if not found:
        draft.adopt(stored.folder, entry.name)
        return entry, []
    whole = range(first, first + entry.records)
    try:
        opened = stored.shards.open(shard)
        records = entry.records
        lost = {number - first for fault in found for number in fault.records}
    except (CorruptError, StorageError):
        remains = without_footer(stored.folder, entry, layout)
        if remains is None:
            return None, [whole]
        (opened, records) = remains
        lost = set()
    if len(lost) == records:  # Nothing to read, which matters if it is the disk that fails.
        return None, [whole]
    copy = rewrite(opened, layout, records, draft, lambda flaw: lost.add(flaw.position), without=lost)
    return copy, [*runs(first + position for position in lost), whole[records:]]
