"""The numbered parts of a job that has many writers.

Until the job is committed, each part is a data set of its own, in `.parts-JOB/NUMBER` inside the data set's folder.
So a part appears whole or not at all, another attempt replaces it, and `gc` leaves it alone unless asked.
"""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from shardfmt.errors import ConflictError, Error, UsageError, quote, whole
from shardfmt.format import index
from shardfmt.format.index import Index
from shardfmt.storage.folder import LOCK_NAME, Folder, Path
from shardfmt.storage.size import SHARD_SIZE
from shardfmt.storage.url import StorageOptions, options_for
from shardfmt.write.journal import clear_abandoned
from shardfmt.write.writer import Types, Writer

_JOB = re.compile(r"[\w.-]{0,100}", re.ASCII)
_JOB_FOLDER = re.compile(r"\.parts(?:-([\w.-]{1,100}))?", re.ASCII)
_PLACE = re.compile(r"\d+(-rewritten)?|terms")


@dataclass(frozen=True)
class Receipt:
    """Stands for one finished part. Pickle it, and hand it to `shardfmt.commit`."""

    job: str
    part: int
    _data: bytes = field(repr=False)

    @property
    def records(self) -> int:
        return self._index.records

    @cached_property
    def _index(self) -> Index:
        return Index.decode(self._data, f"the receipt for part {self.part}")

    @property
    def _terms(self) -> dict[str, Any] | None:
        """What `pack` was asked to do, if it wrote the part."""
        terms: dict[str, Any] | None = self._index.metadata["terms"]
        return terms


class Parts:
    """Where the parts of one job wait. A job that `pack` began need not have a name."""

    def __init__(self, path: Path, job: str, storage_options: StorageOptions | None = None) -> None:
        if not isinstance(job, str) or not _JOB.fullmatch(job):
            raise UsageError(f'job is a name of up to 100 letters, digits, ".", "-" and "_"; found {job!r:.120}.')
        self.storage_options = options_for(storage_options)
        self.target, self.job = Folder(path, self.storage_options), job
        self.name = f".parts-{job}" if job else ".parts"

    @classmethod
    def all_in(cls, path: Path) -> list["Parts"]:
        """The jobs that have begun to write parts to this folder, and whose parts are still there."""
        jobs = (cls(path, found[1] or "") for found in map(_JOB_FOLDER.fullmatch, Folder(path).subfolders()) if found)
        return [job for job in jobs if job.places()]

    def places(self) -> list[str]:
        """The names of all that the job keeps."""
        inner = Folder(self.target.path(self.name), self.storage_options).subfolders()
        return [name for name in inner if _PLACE.fullmatch(name)]

    def path(self, name: int | str) -> str:
        return self.target.path(f"{self.name}/{name}")

    def folder(self, name: int | str) -> Folder:
        return Folder(self.path(name), self.storage_options)

    def writer(self, name: str, schema: Types | None = None, **options: Any) -> Writer:
        """For something that the job keeps beside its parts."""
        return Writer(self.path(name), schema, mode="overwrite", storage_options=self.storage_options, **options)

    def receipt(self, part: int) -> Receipt | None:
        """For the last attempt that finished."""
        data = self.folder(part).read_index()
        return None if data is None else Receipt(self.job, part, data)

    def terms(self) -> dict[str, Any] | None:
        """What was last announced."""
        folder = self.folder("terms")
        data = folder.read_index()
        return None if data is None else Index.decode(data, folder.where(index.NAME)).metadata

    def announce(self, terms: dict[str, Any]) -> None:
        """Say what the job consists of, for a commit that has no receipts."""
        if self.terms() != terms:
            with suppress(ConflictError):  # Another part was quicker.
                self.writer("terms", metadata=terms).close()

    def discard(self, names: Iterable[int | str]) -> None:
        """Free what is no longer needed, as far as that can be done."""
        for folder in map(self.folder, names):
            with suppress(Error, OSError):
                clear_abandoned(folder, every_job=True)
                for name in (index.NAME, index.BACKUP_NAME, *folder.list_shards(), LOCK_NAME):
                    with suppress(Error):
                        folder.delete(name)
                if not folder.is_remote:  # In a store, a folder ends with its last file.
                    os.removedirs(folder.root)


class Attempt(Writer):
    """Writes a part, in place of any earlier attempt. `resume_as` is the `job` of a `Writer`."""

    def __init__(
        self,
        parts: Parts,
        part: int,
        schema: Types | None = None,
        *,
        terms: dict[str, Any] | None = None,
        metadata: Mapping[str, Any] | None = None,
        resume_as: str | None = None,
        **options: Any,
    ) -> None:
        self._place, self._terms = (parts, part), terms
        self._receipt: Receipt | None = None
        noted = {"terms": terms, "metadata": metadata or {}}
        options["storage_options"] = parts.storage_options
        super().__init__(parts.path(part), schema, mode="overwrite", metadata=noted, job=resume_as, **options)

    @property
    def receipt(self) -> Receipt:
        """What `shardfmt.commit` takes. There is one once the writer is closed."""
        if self._receipt is None:
            raise UsageError(f"Part {self._place[1]} has no receipt, for its writer was not closed.")
        return self._receipt

    def close(self) -> None:
        """Finish the part. Closing again does nothing."""
        if self._receipt is None:
            parts, part = self._place
            with suppress(ConflictError):  # Another attempt finished meanwhile, and is as good as this one.
                super().close()
            receipt = parts.receipt(part)
            if receipt is None or receipt._terms != self._terms:
                raise ConflictError(
                    f"{parts.target.name}: another job took part {part} of job {quote(parts.job)} meanwhile. "
                    "Give each job a name of its own."
                )
            self._receipt = receipt


class PartWriter(Attempt):
    """A `Writer` for one part of a job. No record is in the data set until `shardfmt.commit` is given every `receipt`.

    `job` names the whole job, and differs from that of any other that writes to `path`. `part` counts from 0. Any
    process may write a part any number of times, even at once: one attempt counts. Other options are `Writer`'s.
    """

    def __init__(
        self,
        path: Path,
        schema: Types | None = None,
        *,
        job: str,
        part: int,
        shard_size: int | str = SHARD_SIZE,
        types: Types | None = None,
        classes: Mapping[str, Sequence[str]] | None = None,
        metadata: Mapping[str, Any] | None = None,
        compress: bool = False,
        storage_options: StorageOptions | None = None,
    ) -> None:
        if not job:
            raise UsageError(f"job is a name that all the parts share, found {job!r}.")
        super().__init__(
            Parts(path, job, storage_options),
            whole("part", part, 0),
            schema,
            shard_size=shard_size,
            types=types,
            classes=classes,
            metadata=metadata,
            compress=compress,
        )

    def __enter__(self) -> "PartWriter":
        return self
