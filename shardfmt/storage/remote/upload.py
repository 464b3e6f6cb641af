"""The draft of a writer to an object store: shards leave it as they are finished, and one PUT commits."""

import os
from collections import deque
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import BinaryIO

from shardfmt.errors import ConflictError, StorageError
from shardfmt.format import index
from shardfmt.storage.draft import Draft
from shardfmt.storage.folder import Folder
from shardfmt.storage.remote.remote_folder import RemoteFolder

_AT_ONCE = 2  # Shards being uploaded. With the one being filled, this bounds the local space that a writer takes.


class UploadDraft(Draft):
    """It lies on this machine, with its notes; drafted shards lie in the store."""

    target: RemoteFolder

    def __init__(self, folder: Folder, name: str, wait: bool) -> None:
        super().__init__(folder, name, wait)
        self._pool = ThreadPoolExecutor(_AT_ONCE, "shardfmt-uploads")
        self._uploads: deque[Future[None]] = deque()

    @property
    def files(self) -> Folder:
        self._wait(0)
        return self.target

    def keep(self, file: BinaryIO, name: str) -> None:
        if not index.SHARD_NAME.fullmatch(name):
            super().keep(file, name)
            return
        file.close()
        self._unfinished.remove(file)
        self._wait(_AT_ONCE - 1)
        self._uploads.append(self._pool.submit(self._upload, name, file.name))

    def _upload(self, name: str, path: str) -> None:
        self.target.store.upload(name, path)
        os.unlink(path)

    def _wait(self, most: int) -> None:
        while len(self._uploads) > most:
            self._uploads[0].result()  # One that failed stays, so that nothing can be committed without it.
            self._uploads.popleft()

    def move_out(self, names: Iterable[str]) -> None:
        self._wait(0)
        for name in names:
            if not index.SHARD_NAME.fullmatch(name):
                self._upload(name, self._own.path(name))

    def publish(
        self, shard_names: set[str], index_bytes: bytes, replacing: bytes | None = None, single_writer: bool = False
    ) -> bool:
        folder = self.target
        if shard_names and (lost := shard_names - self.files.list_shards().keys()):
            raise ConflictError(
                f"{folder.where(min(lost))}: this shard was deleted before it could be committed. Nothing was "
                'written. Write again, and do not run "shardfmt gc" meanwhile.'
            )
        if not folder.store.swap(index.NAME, replacing, index_bytes, single_writer):
            return False
        try:
            backup = None
            latest = index_bytes
            while backup != latest:  # A later writer's backup may have arrived before this one.
                folder.store.write(index.BACKUP_NAME, backup := latest)
                latest = folder.require_index()
        except StorageError as error:
            raise StorageError(
                f"{folder.name}: the change is committed, but has no backup. "
                f'Run "shardfmt repair {folder.name}". {error}'
            ) from error
        return True

    def leave(self) -> None:
        self._pool.shutdown()
        super().leave()

    def remove(self) -> None:
        """Uploaded shards stay, because another index may list them. `shardfmt gc` deletes the unlisted ones."""
        self._pool.shutdown(cancel_futures=True)
        super().remove()
