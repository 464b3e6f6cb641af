"""Making a draft of the kind that fits a folder, and taking over those whose writers are gone."""

import os
import uuid
from collections.abc import Iterator
from contextlib import suppress

from shardfmt.storage.draft import Draft, draft_names
from shardfmt.storage.folder import Folder
from shardfmt.storage.remote.upload import UploadDraft

_RETRIES = 100  # Not endless: a link that leads nowhere fails in the same way each time.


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
