"""Deleting what no index lists and no writer needs."""

import os
import time
from typing import NamedTuple

from shardfmt.errors import Error, NotFoundError, storage_errors
from shardfmt.format import index
from shardfmt.format.canonical import Malformed
from shardfmt.format.index import Index
from shardfmt.format.shard import read_footer
from shardfmt.storage.factory import abandoned_stages, folder_at
from shardfmt.storage.folder import Folder
from shardfmt.storage.location import Path
from shardfmt.storage.stage import stage_names
from shardfmt.write.commit import settle
from shardfmt.write.parts.folder import Parts

_REMOTE_HOURS = 24.0


class Garbage(NamedTuple):
    shards: int  # That the index does not list.
    stages: int  # Of writers that died, and one for each job whose parts are deleted.
    size: int  # Bytes that deleting both frees: none for a shard that is hard-linked elsewhere.


def freeable(path: Path) -> int:
    """The bytes of unlisted shards that `collect` would free now."""
    folder = folder_at(path)
    return _size(_unlisted(folder, folder.parse_index(folder.require_index())))


def collect(path: Path, *, dry_run: bool = False, older_than: float | None = None, parts: bool = False) -> Garbage:
    """Delete the shards that the index does not list, and what dead writers left, work to be resumed included.

    Writers may be running. A reader that opened an earlier index fails at the first such shard it has not mapped.

    Shards written in the last `older_than` hours stay. In an object store that is a day by default, because there the
    shards of a running writer look like any other unlisted shard.

    With `parts`, the parts that wait for a commit are deleted too, except those of a job that is still running.
    """
    folder = folder_at(path)
    if not (len(stage_names(folder)) or Parts.all_in(path)) or folder.has(index.BACKUP_NAME):
        folder.require_index()  # Before the lock, which would make the folder.
    with storage_errors(folder.name), folder.lock():
        unlisted = {}
        if current := folder.load_index():  # With no index, shards may be all that is left of a data set.
            current.check_writable(folder.name)
            unlisted = _unlisted(folder, current, older_than)
            if unlisted:
                _require_listed(folder, current)
            if unlisted and not dry_run:
                settle(folder)  # Or a crash, or a repair, could bring back an index that lists them.
                for name in unlisted:
                    folder.delete(name)
        sizes = _abandoned(folder, remove=not dry_run)
    if parts:
        for job in Parts.all_in(path):
            if (size := _idle_size(job, older_than)) is not None:
                sizes.append(size)
                if not dry_run:
                    job.discard(job.places())
    return Garbage(len(unlisted), len(sizes), _size(unlisted) + sum(sizes))


def _abandoned(folder: Folder, remove: bool) -> list[int]:
    """The size of each stage whose writer is gone."""
    sizes = []
    for stage in abandoned_stages(folder):
        sizes.append(stage.size())
        if remove:
            stage.remove()
        else:
            stage.release()
    return sizes


def _idle_size(job: Parts, hours: float | None) -> int | None:
    """The size of a job's parts, or `None` if one of them is being written or is too new."""
    size = 0
    for folder in map(job.folder, job.places()):
        shards, stages = folder.list_shards(), _abandoned(folder, remove=False)
        if len(stages) < len(stage_names(folder)) or not all(_is_old(folder, stat, hours) for stat in shards.values()):
            return None
        size += _size(shards) + sum(stages)
    return size


def _is_old(folder: Folder, stat: os.stat_result, hours: float | None) -> bool:
    hours = _REMOTE_HOURS * folder.is_remote if hours is None else hours
    return not hours or stat.st_mtime < time.time() - hours * 3600


def _unlisted(folder: Folder, current: Index, hours: float | None = None) -> dict[str, os.stat_result]:
    old = {name: stat for name, stat in folder.list_shards().items() if _is_old(folder, stat, hours)}
    listed = {entry.name for entry in current.shards}
    return {name: stat for name, stat in old.items() if name not in listed and _is_ours(folder, name)}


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
