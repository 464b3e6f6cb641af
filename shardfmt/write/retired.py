"""When each shard left the index, which its own file does not show. `gc` spares it for some hours from then.

A note is a file that lists names of shards, one on each line. The time is that of the file.
"""

import re
import uuid
from collections.abc import Collection

from shardfmt.storage.draft import Draft
from shardfmt.storage.folder import Folder

NOTE_NAME = re.compile(r"\.retired-[0-9a-f]{32}")


def note_retired(draft: Draft, shard_names: Collection[str]) -> None:
    """The caller holds the folder's lock."""
    if shard_names:
        name = f".retired-{uuid.uuid4().hex}"
        draft.put(name, "\n".join(sorted(shard_names)).encode())
        draft.move_out([name])


def retirement_times(folder: Folder) -> dict[str, float]:
    """By a shard's name, the last time that it left the index."""
    times: dict[str, float] = {}
    for note, status in folder.list_files(NOTE_NAME).items():
        for name in (folder.read_index(note) or b"").decode("latin-1").split():
            times[name] = max(times.get(name, 0), status.st_mtime)
    return times
