"""The numbered parts of a job that has many writers.

Until the job is committed, each part is a data set of its own, in `.parts-JOB/NUMBER` inside the data set's folder.
So a part appears whole or not at all, another attempt replaces it, and `gc` leaves it alone unless asked.
"""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from shardfmt.errors import ConflictError, Error, UsageError
from shardfmt.format import index
from shardfmt.storage.factory import folder_at
from shardfmt.storage.folder import LOCK_NAME, Folder
from shardfmt.storage.location import Location, Path, StorageOptions
from shardfmt.write.journal import clear_abandoned
from shardfmt.write.parts.receipt import Receipt
from shardfmt.write.retired import NOTE_NAME
from shardfmt.write.writer import Types, Writer

_JOB = re.compile(r"[\w.-]{0,100}", re.ASCII)
_JOB_FOLDER = re.compile(r"\.parts(?:-([\w.-]{1,100}))?", re.ASCII)
_PLACE = re.compile(r"\d+(-rewritten)?|terms")


class Parts:
    """Where the parts of one job wait. A job that `pack` began need not have a name."""

    def __init__(self, path: Path, job: str, storage_options: StorageOptions | None = None) -> None:
        if not isinstance(job, str) or not _JOB.fullmatch(job):
            raise UsageError(f'job is a name of up to 100 letters, digits, ".", "-" and "_"; found {job!r:.120}.')
        self.target = folder_at(path, storage_options)
        self.job = job
        self.name = f".parts-{job}" if job else ".parts"

    @classmethod
    def all_in(cls, path: Path) -> list["Parts"]:
        """The jobs that have begun to write parts to this folder, and whose parts are still there."""
        jobs = (
            cls(path, found[1] or "") for found in map(_JOB_FOLDER.fullmatch, folder_at(path).subfolders()) if found
        )
        return [job for job in jobs if job.places()]

    def places(self) -> list[str]:
        """The names of the job's folders."""
        inner = folder_at(self.target.locate(self.name)).subfolders()
        return [name for name in inner if _PLACE.fullmatch(name)]

    def path(self, name: int | str) -> Location:
        return self.target.locate(f"{self.name}/{name}")

    def folder(self, name: int | str) -> Folder:
        return folder_at(self.path(name))

    def writer(self, name: str, schema: Types | None = None, **options: Any) -> Writer:
        """A writer for a data set that the job keeps beside its parts. Of two at once, either may win."""
        return Writer(self.path(name), schema, mode="overwrite", single_writer=True, **options)

    def receipt(self, part: int) -> Receipt | None:
        """The receipt of the last attempt that finished."""
        data = self.folder(part).read_index()
        return None if data is None else Receipt(self.job, part, data)

    def terms(self) -> dict[str, Any] | None:
        """What was last passed to `announce`."""
        found = self.folder("terms").load_index()
        return found.metadata if found else None

    def announce(self, terms: dict[str, Any]) -> None:
        """Record what the job consists of, for a commit that has no receipts."""
        if self.terms() != terms:
            with suppress(ConflictError):  # Another part was quicker.
                self.writer("terms", metadata=terms).close()

    def discard(self, names: Iterable[int | str]) -> None:
        """Free what is no longer needed, as far as that can be done."""
        for folder in map(self.folder, names):
            with suppress(Error, OSError):
                clear_abandoned(folder, every_job=True)
                notes = folder.list_files(NOTE_NAME)
                for name in (index.NAME, index.BACKUP_NAME, *folder.list_shards(), *notes, LOCK_NAME):
                    with suppress(Error):
                        folder.delete(name)
                if not folder.is_remote:  # In a store, a folder ends with its last file.
                    os.removedirs(folder.root)
