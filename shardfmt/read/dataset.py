"""The public data set, and `open`."""

import copy
import math
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any, SupportsIndex, overload

import numpy as np
from numpy.typing import ArrayLike

from shardfmt.errors import SchemaError, UsageError, listing, quote, whole
from shardfmt.format.field import Field
from shardfmt.read.columns import PRESENT, companion, filled
from shardfmt.read.ragged import listed
from shardfmt.read.reader import Reader
from shardfmt.read.remote import RemoteStored
from shardfmt.read.stored import Stored
from shardfmt.read.views.joined import Joined
from shardfmt.read.views.selected import Selected
from shardfmt.read.views.split import Split
from shardfmt.read.views.view import View, whole_column
from shardfmt.storage.factory import folder_at
from shardfmt.storage.location import Path, StorageOptions
from shardfmt.storage.remote.cache import Cache
from shardfmt.storage.remote.folder import RemoteFolder

_IO = ("auto", "mmap", "pread")
_TRUSTED_LENGTH = 2**22  # An array of this many record numbers is cheap, even if the index is wrong.


class Dataset:
    """A sequence of records. Get one from `shardfmt.open`, or as a view of others, which copies no record.

    Threads may share it. It pickles without its records, and stays on the index that it opened whatever is written
    to the folder later.
    """

    def __init__(self, reader: Reader, classes: Mapping[str, tuple[str, ...]], metadata: dict[str, Any]) -> None:
        self._reader, self._classes, self._metadata = reader, classes, metadata
        self._source, self._schema, self._verify = reader.view, reader.schema, reader.verify

    @property
    def schema(self) -> Mapping[str, Field]:
        """The type of each field, in order."""
        return MappingProxyType(self._schema)

    @property
    def metadata(self) -> dict[str, Any]:
        """A copy of the metadata that the writer was given."""
        return copy.deepcopy(self._metadata)

    def classes(self, name: str) -> list[str]:
        """The class names of a label field, by number. Empty if its labels were written as plain numbers."""
        if (field := self._reader.field(name)).meaning != "label":
            raise UsageError(f"{self._source!r}: field {quote(name)} is {field}, not a label, so it has no classes.")
        return list(self._classes.get(name, ()))

    def __len__(self) -> int:
        return len(self._source)

    def __repr__(self) -> str:
        fields = {name: str(field) for name, field in self._schema.items()}
        return f"Dataset({self._source!r}, records={len(self)}, schema={fields})"

    @overload
    def __getitem__(self, index: SupportsIndex) -> dict[str, Any]: ...
    @overload
    def __getitem__(self, index: slice) -> "Dataset": ...
    def __getitem__(self, index: SupportsIndex | slice) -> "dict[str, Any] | Dataset":
        """One record, or a view for a slice.

        A record's arrays are read-only views that keep their mapping alive; a missing value is `None`.
        """
        if isinstance(index, slice):
            return self._view(Selected(self._source, range(len(self))[index]))
        try:
            number = operator.index(index)
        except TypeError:
            hint = f"column({index!r}) for a field" if isinstance(index, str) else "take(indices) for many records"
            raise UsageError(f"An index is an integer, found {type(index).__name__}. Use {hint}.") from None
        length = len(self._source)
        if not -length <= number < length:
            raise self._reader.out_of_range(number)
        return self._reader.record(number % length)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return map(self._reader.record, range(len(self)))

    def take(self, indices: ArrayLike) -> dict[str, Any]:
        """Many records: for each field a fresh, writable, stacked array, or a list if its values vary in size.

        A missing value is NaN, zero or empty, and a nullable field has the bool array `<name>__present` beside it.
        """
        batch = {}
        for name, column in self._reader.read(self._reader.numbers(indices)).items():
            batch[name] = listed(filled(column, self._schema[name]))
            if column.present is not None:
                batch[companion(name, PRESENT, self._schema)] = column.present
        return batch

    def column(self, name: str) -> Any:
        """One field of every record, as a fresh array, or a list if its values vary in size.

        Missing values are masked in an array, and `None` in a list. Other large or variable-length fields are not read.
        """
        field = self._reader.field(name)
        self._check_length()
        values, present = whole_column(self._source, name, self._verify)
        if present is None or field.placement == "heap":
            return values
        mask = np.broadcast_to(~present.reshape(-1, *[1] * len(field.shape)), values.shape)
        return np.ma.MaskedArray(values, mask.copy())

    def select(self, indices: ArrayLike) -> "Dataset":
        """A view of these records, in this order. It holds the indices, at 8 bytes each."""
        return self._view(Selected(self._source, self._reader.numbers(indices).copy()))

    def split(self, fractions: Sequence[float], *, seed: int = 0, stratify: str | None = None) -> list["Dataset"]:
        """Random views that divide the records, in stored order, each very close to its fraction.

        With `stratify`, that holds for each value of the field. An append moves no record from one view to another.
        """
        shares = np.asarray(fractions)
        if shares.ndim != 1 or shares.dtype.kind not in "fi" or (shares < 0).any() or not math.isclose(sum(shares), 1):
            raise UsageError(f"The fractions of a split add up to 1, as in [0.9, 0.1]; found {fractions!r}.")
        if stratify is not None and (
            (field := self._reader.field(stratify)).shape or field.dtype == "json" or field.meaning not in (None, "label")
        ):
            raise UsageError(f"stratify needs a field of single labels, numbers or text; {quote(stratify)} is {field}.")
        self._check_length()
        split = Split(self._source, shares.tolist(), whole("seed", seed, 0, 2**64 - 1), stratify, self._verify)
        return [self._view(part) for part in split.parts()]

    def close(self) -> None:
        """Release the mappings. Views stay valid, and a later read maps its shard again."""
        self._source.close()

    def __enter__(self) -> "Dataset":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _view(self, source: View) -> "Dataset":
        return Dataset(Reader(source, self._schema, self._verify), self._classes, self._metadata)

    def _check_length(self) -> None:
        """Before memory is spent on every record, open some shards: an index can claim more than they hold."""
        if len(self) > _TRUSTED_LENGTH:
            for number in range(0, len(self), len(self) // 8):
                self._source.record(number, (), False)


PathOrDataset = Path | Dataset


def reader_of(dataset: Dataset) -> Reader:
    """For loaders and adapters. It is no part of the public interface."""
    return dataset._reader


def open(
    path: PathOrDataset,
    *,
    fields: str | Sequence[str] | None = None,
    verify: bool = True,
    io: str = "auto",
    cache_dir: Path | None = None,
    cache_size: int | str | None = None,
    storage_options: StorageOptions | None = None,
) -> Dataset:
    """Open the data set in a folder or at a URL. This reads its index alone; a shard is opened when it is first needed.

    `fields` selects fields. With `verify`, every read is checked against its checksums. `io` is `"mmap"`, `"pread"`
    or `"auto"`. Given a data set, this returns one with the same records and the `fields` and `verify` asked for.

    For a URL, shards are kept in `cache_dir`, up to `cache_size`, and `storage_options` goes to the store's driver.
    A local folder needs none of the three, and ignores them.
    """
    if io not in _IO:
        raise UsageError(f'io is "auto", "mmap" or "pread", found {io!r}.')
    if not isinstance(fields, Iterable | None):
        raise UsageError(f"fields is a field's name or a list of names, found {fields!r}.")
    names = [fields] if isinstance(fields, str) else fields
    if isinstance(path, Dataset):
        if io != "auto":
            raise UsageError("io is fixed when a data set is first opened. Pass its path to choose another.")
        if (cache_dir, cache_size, storage_options) != (None, None, None):
            raise UsageError("The cache and storage_options are fixed when a data set is first opened. Pass its URL.")
        schema = path._schema if names is None else {name: path._reader.field(name) for name in names}
        return Dataset(Reader(path._source, schema, verify), path._classes, path._metadata)
    folder = folder_at(path, storage_options)
    stored: Stored
    if isinstance(folder, RemoteFolder):
        stored = RemoteStored(folder, folder.require_index(), io, Cache(folder, cache_dir, cache_size))
    else:
        stored = Stored(folder, folder.require_index(), io)
    schema = {member.name: member.field for member in stored.index.layout.select(names, folder.name)}
    return Dataset(Reader(stored, schema, verify), stored.index.classes, stored.index.metadata)


def concat(sources: Sequence[PathOrDataset]) -> Dataset:
    """A view of several data sets, one after another. They need the same fields, and class lists that agree."""
    if not sources or not isinstance(sources, list | tuple):
        raise UsageError("concat takes a list of one or more data sets or paths.")
    parts = [source if isinstance(source, Dataset) else open(source) for source in sources]
    first, classes, metadata = parts[0], dict[str, tuple[str, ...]](), dict[str, Any]()
    for part in parts:
        for name in first._schema | part._schema:
            ours, theirs = (str(each._schema.get(name, "absent")) for each in (first, part))
            if ours != theirs:
                raise SchemaError(
                    f"Field {quote(name)} is {ours} in {first._source!r}, but {theirs} in {part._source!r}."
                )
        for name in (name for name in part._classes if name in part._schema and len(part)):
            shorter, longer = sorted((classes.get(name, part._classes[name]), part._classes[name]), key=len)
            if longer[: len(shorter)] != shorter or (longer and not shorter):
                raise SchemaError(
                    f"Field {quote(name)} has the classes {listing(part._classes[name])} in {part._source!r}, but "
                    f"{listing(classes[name])} before it. Pack them with one class list."
                )
            classes[name] = longer
        metadata = part._metadata | metadata
    reader = Reader(Joined([part._source for part in parts]), first._schema, any(part._verify for part in parts))
    return Dataset(reader, {**first._classes, **classes}, metadata)
