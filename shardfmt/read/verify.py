"""Checking every byte of a data set."""

from collections.abc import Callable, Iterator

import numpy as np
from xxhash import xxh3_128

from shardfmt.errors import CorruptError, NotFoundError
from shardfmt.format import index
from shardfmt.read.stored import Stored

_CHUNK = 2**22


def faults(stored: Stored, progress: Callable[[int], object]) -> Iterator[str]:
    """A message for each damaged or missing file. `progress` is told of the bytes checked."""
    folder = stored.folder
    try:
        if (backup := folder.read_index(index.BACKUP_NAME)) is not None:
            index.Index.decode(backup, folder.where(index.BACKUP_NAME))
    except CorruptError:
        yield f"{folder.where(index.BACKUP_NAME)}: the backup is damaged. Copy {index.NAME} over it."
    for shard in {entry.name: shard for shard, entry in enumerate(stored.index.shards)}.values():
        try:
            _check_shard(stored, shard, progress)
        except (CorruptError, NotFoundError) as error:
            yield str(error)


def _check_shard(stored: Stored, shard: int, progress: Callable[[int], object]) -> None:
    file, entry, hasher = stored.shards.open(shard).file, stored.index.shards[shard], xxh3_128()
    for start in range(0, file.size, _CHUNK):
        hasher.update(chunk := file.read(start, min(_CHUNK, file.size - start)))
        progress(len(chunk))
    if not entry.name.startswith(hasher.hexdigest()):
        names = [span.name for span in stored.index.layout.spans if hasattr(span, "field")]
        for number in np.arange(*stored.shards.bounds[shard : shard + 2]).tolist():
            stored.record(number, names, verify=True)
        raise stored.shards.damage(shard, f"the hash of its content is {hasher.hexdigest()}, which is not its name")
