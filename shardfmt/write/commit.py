"""Replacing the index, which is what makes written records part of a data set."""

import dataclasses

from shardfmt.errors import ConflictError, ExistsError, quote
from shardfmt.format import index
from shardfmt.format.index import Index
from shardfmt.storage.folder import Folder, Stage


def starting_point(folder: Folder, mode: str) -> bytes | None:
    """The index that a writer in `mode` builds on or replaces. Raises if it may not write here."""
    found = folder.read_index()
    if mode != "overwrite" and found is None and folder.has(index.BACKUP_NAME):
        folder.require_index()  # The index was lost. Writing a new one would lose its backup too.
    if mode == "create" and found is not None:
        raise ExistsError(
            f"{folder.name}: a data set is already there. Choose another folder, or ask to append or overwrite."
        )
    return found


def commit(folder: Folder, stage: Stage, mode: str, start: bytes | None, written: Index) -> None:
    """Publish `written`, which lists only the staged shards. `start` is what `starting_point` gave the writer."""
    with folder.lock():
        found = starting_point(folder, mode)
        new = written
        if mode == "append" and found is not None:
            new = _appended(Index.decode(found, folder.where(index.NAME)), written, folder.name)
        elif found != start:
            raise ConflictError(f"{folder.name}: another writer changed the data set meanwhile. Nothing was written.")
        stage.publish({entry.name for entry in written.shards}, new.encode())


def _appended(current: Index, written: Index, where: str) -> Index:
    current.check_writable(where)
    layout = current.layout if current.layout.spans else written.layout
    if written.layout.spans and written.layout != layout:
        raise ConflictError(f"{where}: another writer changed the schema meanwhile. Nothing was written.")
    classes = dict(current.classes)
    for name, ours in written.classes.items():
        shorter, classes[name] = sorted((classes.get(name, ()), ours), key=len)
        if classes[name][: len(shorter)] != shorter:
            raise ConflictError(
                f"{where}: another writer gave field {quote(name)} other classes meanwhile. Nothing was written. "
                "Give every writer the whole list in classes=."
            )
    shards, metadata = current.shards + written.shards, current.metadata | written.metadata
    return dataclasses.replace(current, layout=layout, shards=shards, classes=classes, metadata=metadata)
