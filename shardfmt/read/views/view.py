"""What every view offers."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from shardfmt.read.columns import Column, Columns
from shardfmt.read.stored import Stored
from shardfmt.read.stores import RecordStore, Storage
from shardfmt.storage.shards import Numbers


class View(Protocol):
    """Records numbered from 0. Callers pass only numbers that exist."""

    @property
    def fingerprint(self) -> str:
        """Identifies the records and their order."""

    @property
    def is_remote(self) -> bool:
        """Whether any of them may lie in an object store."""

    @property
    def stores(self) -> tuple[RecordStore, ...]:
        """The data sets and derived views that it chooses from."""

    @property
    def storage(self) -> Storage:
        """The records of `stores`, one data set after another."""

    @property
    def run(self) -> range | None:
        """What `resolve` gives for all the records, if that is known to be a range."""

    def __len__(self) -> int: ...

    def resolve(self, numbers: Numbers) -> Numbers:
        """The numbers of these records in `storage`."""

    def record(self, number: int, names: Sequence[str], verify: bool) -> dict[str, Any]: ...

    def blocks(self) -> Numbers:
        """The lengths of the runs of records that lie in one shard."""

    def close(self) -> None: ...


def read_from(view: View, numbers: Numbers, names: Sequence[str], verify: bool) -> Columns:
    return view.storage.read(view.resolve(numbers), names, verify)


def whole_column(view: View, name: str, verify: bool) -> Column:
    """One field of every record, as an array or a list."""
    return read_from(view, np.arange(len(view), dtype=np.int64), [name], verify)[name].unpacked()


def stored_in(view: View) -> list[Stored]:
    """The stored data sets beneath a view."""
    return [stored for store in view.stores for stored in store.beneath]
