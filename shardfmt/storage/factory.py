"""Making the kind of folder, or of draft, that fits a place: local, or in an object store."""

import os
import uuid
from collections.abc import Iterator
from contextlib import suppress

from shardfmt.errors import UsageError
from shardfmt.storage.draft import Draft, draft_names
from shardfmt.storage.folder import FILE_URL, Folder
from shardfmt.storage.location import Location, Path, StorageOptions, shown_value
from shardfmt.storage.remote.remote_folder import RemoteFolder
from shardfmt.storage.remote.upload import UploadDraft

_RETRIES = 100  # Not endless: a link that leads nowhere fails in the same way each time.


def folder_at(path: Path, storage_options: StorageOptions | None = None) -> Folder:
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise UsageError(f"Expected the path of a data set, found {shown_value(path)}.")
    location = Location.of(path, storage_options)
    is_remote = location.is_url and not str(location).startswith(FILE_URL)
    return RemoteFolder(location) if is_remote else Folder(location.address)


def make_draft(folder: Folder) -> Draft:
    workspace = folder.workspace()
    new_folders = list[str]()

    def attempt() -> Draft:
        parent = workspace.root
        while not os.path.exists(parent):
            if parent not in new_folders:
                new_folders.append(parent)
            parent = os.path.dirname(parent)
        name = f".stage-{uuid.uuid4().hex}"
        os.makedirs(workspace.path(name))
        draft = (UploadDraft if folder.is_remote else Draft)(folder, name, wait=True)
        draft.new_folders = new_folders
        return draft

    # Until it is locked, another writer may clear the draft away as abandoned, or its folder as empty. If that happens
    # while filelock checks the draft's folder, the error says that it exists.
    for _ in range(_RETRIES):
        with suppress(FileNotFoundError, FileExistsError):
            return attempt()
    return attempt()


def abandoned_drafts(folder: Folder) -> Iterator[Draft]:
    """Take over each draft whose writer is gone. The caller must `release`, `leave` or `remove` it."""
    for name in draft_names(folder):
        try:
            draft = (UploadDraft if folder.is_remote else Draft)(folder, name, wait=False)
        except OSError:  # In use, gone, or another user's.
            continue
        yield draft
