"""Deleting what no index lists and no writer needs."""

import math
import os
import re
import time
from typing import NamedTuple

from shardfmt.errors import Error, NotFoundError, storage_errors
from shardfmt.format import index
from shardfmt.format.canonical import Malformed
from shardfmt.format.index import Index
from shardfmt.format.shard import read_footer
from shardfmt.storage.draft import draft_names
from shardfmt.storage.factory import folder_at
from shardfmt.storage.folder import Folder
from shardfmt.storage.location import Path
from shardfmt.write.commit import settle
from shardfmt.write.drafts import abandoned_drafts, make_draft
from shardfmt.write.parts.job import Parts
from shardfmt.write.retired import NOTE_NAME, note_retired, retirement_times

_HOURS = 24.0
_INDEX_NAME = re.compile(re.escape(index.NAME))


class Garbage(NamedTuple):
    shards: int  # That the index does not list.
    stages: int  # Of writers that died, and one for each job whose parts are deleted.
    size: int  # Bytes that deleting both frees: none for a shard that is hard-linked elsewhere.


def freeable(path: Path) -> int:
    """The bytes of unlisted shards that `collect` would free now, if it spared none."""
    folder = folder_at(path)
    return _size(_unlisted(folder, folder.parse_index(folder.require_index())))


def spared(path: Path) -> int:
    """How many unlisted shards there still are."""
    folder = folder_at(path)
    current = folder.load_index()
    return len(_unlisted(folder, current)) if current else 0


def collect(path: Path, *, dry_run: bool = False, older_than: float | None = None, parts: bool = False) -> Garbage:
    """Delete the shards that the index does not list, and what dead writers left, work to be resumed included.

    Writers may be running. A reader that opened an earlier index fails at the first such shard it has not mapped.

    So shards that left the index in the last `older_than` hours stay, which is a day by default. So do those that were
    written since: in an object store, the shards of a running writer look like any other unlisted shard.

    With `parts`, the parts that wait for a commit are deleted too, except those of a job that is still running.
    """
    folder = folder_at(path)
    if not (len(draft_names(folder)) or Parts.all_in(path)) or folder.has(index.BACKUP_NAME):
        folder.require_index()  # Before the lock, which would make the folder.
    with storage_errors(folder.name), folder.lock():
        unlisted = {}
        if current := folder.load_index():  # With no index, shards may be all that is left of a data set.
            current.check_writable(folder.name)
            cutoff = _cutoff(_HOURS if older_than is None else older_than)
            unlisted = _unlisted(folder, current)
            if unlisted:
                _require_listed(folder, current)
                unlisted = _unused_since(folder, unlisted, cutoff, dry_run)
            if unlisted and not dry_run:
                settle(folder)  # Or a crash, or a repair, could bring back an index that lists them.
                for name in unlisted:
                    folder.delete(name)
            for name, status in folder.list_files(NOTE_NAME).items():
                if status.st_mtime < cutoff and not dry_run:
                    folder.delete(name)
        sizes = _abandoned(folder, remove=not dry_run)
    if parts:
        for job in Parts.all_in(path):
            size = _idle_size(job, older_than)
            if size is not None:
                sizes.append(size)
                if not dry_run:
                    job.discard(job.places())
    return Garbage(len(unlisted), len(sizes), _size(unlisted) + sum(sizes))


def _abandoned(folder: Folder, remove: bool) -> list[int]:
    """The size of each draft whose writer is gone."""
    sizes = []
    for draft in abandoned_drafts(folder):
        sizes.append(draft.size())
        if remove:
            draft.remove()
        else:
            draft.release()
    return sizes


def _idle_size(job: Parts, hours: float | None) -> int | None:
    """The size of a job's parts, or `None` if one of them is being written or is too new."""
    size = 0
    for folder in map(job.folder, job.places()):
        shards = folder.list_shards()
        drafts = _abandoned(folder, remove=False)
        if len(drafts) < len(draft_names(folder)) or not all(_is_old(folder, stat, hours) for stat in shards.values()):
            return None
        size += _size(shards) + sum(drafts)
    return size


def _cutoff(hours: float) -> float:
    """With no hours, every file is older, whatever the store's clock says."""
    return time.time() - hours * 3600 if hours else math.inf


def _is_old(folder: Folder, stat: os.stat_result, hours: float | None) -> bool:
    """For the shard of a part. Only in a store can it be that of a running writer."""
    return stat.st_mtime < _cutoff(_HOURS * folder.is_remote if hours is None else hours)


def _unlisted(folder: Folder, current: Index) -> dict[str, os.stat_result]:
    listed = {entry.name for entry in current.shards}
    return {name: stat for name, stat in folder.list_shards().items() if name not in listed and _is_ours(folder, name)}


def _unused_since(
    folder: Folder, unlisted: dict[str, os.stat_result], cutoff: float, dry_run: bool
) -> dict[str, os.stat_result]:
    """Those that were written, and left the index, before `cutoff`."""
    retired = retirement_times(folder)
    # A shard has no note if no index listed it, or if release 0.2 replaced that index. It left by the last commit.
    last_commit = max((stat.st_mtime for stat in folder.list_files(_INDEX_NAME).values()), default=time.time())
    if last_commit >= cutoff and not dry_run and (unnoted := unlisted.keys() - retired.keys()):
        with make_draft(folder) as draft:  # Or frequent commits would keep them for ever.
            note_retired(draft, unnoted)
    return {
        name: stat for name, stat in unlisted.items() if max(stat.st_mtime, retired.get(name, last_commit)) < cutoff
    }


def _is_ours(folder: Folder, name: str) -> bool:
    try:
        file = folder.open_shard(name, "pread")
        read_footer(file.read, file.size)
    except (Malformed, Error):
        return False
    return True


def _require_listed(folder: Folder, current: Index) -> None:
    present = folder.list_shards()
    for entry in current.shards:
        if entry.name not in present and not folder.has(entry.name):
            raise NotFoundError(
                f"{folder.where(entry.name)}: the index lists this shard, but it is missing, so the unlisted ones may "
                f'be needed. Nothing was deleted. Run "shardfmt verify {folder.name}".'
            )


def _size(files: dict[str, os.stat_result]) -> int:
    return sum(stat.st_size for stat in files.values() if stat.st_nlink <= 1)
