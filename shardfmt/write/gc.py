"""Deleting what no index lists and no writer needs."""

import os
import time
from typing import NamedTuple

from shardfmt.errors import Error, NotFoundError, storage_errors
from shardfmt.format import index
from shardfmt.format.canonical import Malformed
from shardfmt.format.index import Index
from shardfmt.format.shard import read_footer
from shardfmt.storage.folder import Folder, Path
from shardfmt.storage.stage import Stage
from shardfmt.write.commit import settle

_REMOTE_HOURS = 24.0


class Garbage(NamedTuple):
    shards: int  # That the index does not list.
    stages: int  # Of writers that died.
    size: int  # Bytes that deleting both gives back: none for a shard that is hard-linked elsewhere.


def freeable(path: Path) -> int:
    """The bytes of unlisted shards that `collect` would free now."""
    folder = Folder(path)
    return _size(_unlisted(folder, Index.decode(folder.require_index(), folder.where(index.NAME))))


def collect(path: Path, *, dry_run: bool = False, older_than: float | None = None) -> Garbage:
    """Delete the shards that the index does not list, and what dead writers left, work to be resumed included.

    Writers may be at work. A reader that opened an earlier index fails at the first such shard it has not mapped.

    Shards written in the last `older_than` hours stay. In an object store that is a day unless given, for there the
    shards of a writer at work look like any other that is not listed.
    """
    folder = Folder(path)
    if not Stage.any_in(folder) or folder.has(index.BACKUP_NAME):
        folder.require_index()  # Before the lock, which would make the folder.
    with storage_errors(folder.name), folder.lock():
        unlisted = {}
        if (data := folder.read_index()) is not None:  # With no index, shards may be all that is left of a data set.
            current = Index.decode(data, folder.where(index.NAME))
            current.check_writable(folder.name)
            unlisted = _unlisted(folder, current, older_than)
            if unlisted:
                _require_listed(folder, current)
            if unlisted and not dry_run:
                settle(folder)  # Or a crash, or a repair, could bring back an index that lists them.
                for name in unlisted:
                    folder.delete(name)
        sizes = []
        for stage in Stage.abandoned(folder):
            sizes.append(stage.size())
            if dry_run:
                stage.release()
            else:
                stage.remove()
    return Garbage(len(unlisted), len(sizes), _size(unlisted) + sum(sizes))


def _unlisted(folder: Folder, current: Index, hours: float | None = None) -> dict[str, os.stat_result]:
    hours = _REMOTE_HOURS * folder.is_remote if hours is None else hours
    old = {
        n: stat for n, stat in folder.list_shards().items() if not hours or stat.st_mtime < time.time() - hours * 3600
    }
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
