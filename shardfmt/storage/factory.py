"""Making the kind of folder that fits a place: local, or in an object store."""

import os

from shardfmt.errors import UsageError
from shardfmt.storage.folder import FILE_URL, Folder
from shardfmt.storage.location import Location, Path, StorageOptions, shown_value


def folder_at(path: Path, storage_options: StorageOptions | None = None) -> Folder:
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise UsageError(f"Expected the path of a data set, found {shown_value(path)}.")
    location = Location.of(path, storage_options)
    if not location.is_url or str(location).startswith(FILE_URL):
        return Folder(location.address)
    from shardfmt.storage.remote.remote_folder import RemoteFolder  # Local reads need none of the code for stores.

    return RemoteFolder(location)
