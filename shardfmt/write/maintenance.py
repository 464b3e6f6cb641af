"""The public functions `verify`, `repair`, `merge` and `gc`, which the commands of those names call."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from shardfmt.errors import UsageError
from shardfmt.progress import progress_bar
from shardfmt.read.dataset import Dataset, open
from shardfmt.read.verify import Fault, faults, merged, open_indexed
from shardfmt.storage.factory import folder_at
from shardfmt.storage.location import Location, Path, StorageOptions
from shardfmt.write.commit import parse_mode
from shardfmt.write.gc import Garbage, collect
from shardfmt.write.merge import merge as merge_into
from shardfmt.write.repair import copy_intact, recover, repair_index


@dataclass(frozen=True)
class Report:
    """What `verify` found. It is true if all is intact. `records` and `shards` are `None` if no index can be read.

    `damaged` has the start and stop of each run of damaged records. A fault has `file`, `message`, `records`, `field`.
    """

    ok: bool
    records: int | None
    shards: int | None
    damaged: list[list[int]]
    faults: list[Fault]

    def __bool__(self) -> bool:
        return self.ok

    def to_dict(self) -> dict[str, Any]:
        """What `shardfmt verify --json` prints."""
        runs = ([fault.records.start, fault.records.stop] if fault.records else None for fault in self.faults)
        return vars(self) | {"faults": [f._asdict() | {"records": r} for f, r in zip(self.faults, runs, strict=True)]}


@dataclass(frozen=True)
class Repaired(Report):
    """A report on the result of `repair`. `remarks` say what was done, and `lost` which records a copy left out."""

    remarks: list[str] = dataclasses.field(default_factory=list)
    lost: list[list[int]] = dataclasses.field(default_factory=list)


def verify(
    path: Path, *, deep: bool = False, progress: bool = False, storage_options: StorageOptions | None = None
) -> Report:
    """Check every byte of a data set. Damage is reported, not raised. With `deep`, every value is decoded too."""
    stored, found = open_indexed(folder_at(path, storage_options))
    if stored is None:
        return Report(False, None, None, [], found)
    with progress_bar(progress, total=stored.index.size, unit="B") as bar:
        found += faults(stored, bar.update, deep)
    return Report(not found, len(stored), len(stored.index.shards), _runs([f.records for f in found]), found)


def repair(
    path: Path,
    out: Path | None = None,
    *,
    deep: bool = False,
    progress: bool = False,
    storage_options: StorageOptions | None = None,
) -> Repaired:
    """Restore a data set's index from its backup, or else from the shards. Nothing is deleted.

    With `out`, write a copy without the damaged records there, and leave `path` as it is.
    """
    folder = folder_at(path, storage_options)
    if out is None:
        remarks = repair_index(folder).remarks
        return Repaired(
            **vars(verify(path, deep=deep, progress=progress, storage_options=storage_options)), remarks=remarks
        )
    target = folder_at(out, storage_options)
    if target.is_same(folder):
        raise UsageError(f"{target.name}: the copy cannot take the place of the data set. Choose another folder.")
    stored, remarks = recover(folder)
    with progress_bar(progress, total=stored.index.size, unit="B") as bar:
        lost = copy_intact(stored, target, bar.update, deep)
    copy = target.parse_index(target.require_index())
    return Repaired(True, copy.records, len(copy.shards), [], [], remarks, _runs(lost))


def merge(
    sources: Sequence[Path],
    out: Path,
    *,
    append: bool = False,
    overwrite: bool = False,
    single_writer: bool = False,
    storage_options: StorageOptions | None = None,
) -> Dataset:
    """Join data sets end to end, without rewriting a record, and open the result. Shards are hard-linked or copied.

    The schemas and the tokenizers must be the same, and of two class lists one must begin with the other.
    `single_writer` is as for `Writer`.
    """
    if not isinstance(sources, list | tuple) or any(isinstance(source, Dataset) for source in sources):
        raise UsageError("merge takes a list of paths. To store a view, pack it.")
    *parts, target = (Location.of(path, storage_options) for path in (*sources, out))
    merge_into(parts, target, mode=parse_mode(append, overwrite), single_writer=single_writer)
    return open(target)


def gc(
    path: Path,
    *,
    dry_run: bool = False,
    older_than: float | None = None,
    parts: bool = False,
    storage_options: StorageOptions | None = None,
) -> Garbage:
    """Delete the shards that an overwrite left behind, and the files of writers that died. Running writers are safe.

    Gives the numbers of `shards` and of unfinished writes (`stages`), and their `size` in bytes. Shards that left the
    index in the last `older_than` hours stay, for jobs that still read them: by default 24. With `parts`, parts that
    wait for a commit go too.
    """
    if older_than is not None and not (isinstance(older_than, int | float) and older_than >= 0):
        raise UsageError(f"older_than is a number of hours, found {older_than!r}.")
    return collect(Location.of(path, storage_options), dry_run=dry_run, older_than=older_than, parts=parts)


def _runs(ranges: list[range]) -> list[list[int]]:
    return [[run.start, run.stop] for run in merged(ranges)]
