"""The map-style data set."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, SupportsIndex

import torch
from torch.utils.data import Dataset
from typing_extensions import Unpack

from shardfmt.errors import UsageError
from shardfmt.load.form import Form
from shardfmt.load.options import RecordOptions, RecordSettings
from shardfmt.load.records import Records
from shardfmt.load.stages.stage import Batch, Work
from shardfmt.load.stages.transform import blame
from shardfmt.options import documents
from shardfmt.read.dataset import PathOrDataset
from shardfmt.read.ragged import listed

from .collate import RAGGED, Collated, Sample, collate, default_collate_is_next
from .tensors import to_tensors


@documents(RecordOptions)
class ShardDataset(Dataset[Any]):
    """A data set for a stock `DataLoader`, which gets whole batches from it. It knows nothing of ranks.

    `transform` is `f(record)` or `{"image": f}`, and is given tensors, with images as CHW. Random crops draw
    from torch's generator. Samples and batches hold fresh, writable tensors; a field whose values vary in size is
    batched as a list. `dataset` is the underlying `shardfmt.Dataset`, with the class names.
    """

    def __init__(self, path: PathOrDataset, **options: Unpack[RecordOptions]) -> None:
        given = RecordSettings(options)
        self._records, self._transform = Records(path, given), given.transform
        self._form = Form(self._records, given, self._records.owners)
        self.dataset = self._records.dataset
        by_field = self._transform if isinstance(self._transform, Mapping) else {}
        for name in by_field:
            self._records.reader.field(name)
        if not all(map(callable, by_field.values() if by_field or not self._transform else [self._transform])):
            raise UsageError(
                f'transform is a function f(record), or a dict such as {{"image": f}}; found {self._transform!r}.'
            )
        self._objects = frozenset(name for name, field in self._records.types.items() if not field.is_array)
        self._kinds = self._form({name: name in self._objects for name in self._records.types})

    def __len__(self) -> int:
        return len(self.dataset)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.dataset!r})"

    def __getitem__(self, index: SupportsIndex) -> Any:
        return next(self._samples([index]))

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        stock = default_collate_is_next()
        if type(self).__getitem__ is not ShardDataset.__getitem__:  # A subclass's must not be skipped.
            samples = [self[index] for index in indices]
        elif self._transform or not stock:
            samples = list(self._samples(indices))
        else:
            batch = self._form(self._read(indices))
            return [Collated(list(batch) if isinstance(batch, tuple) else batch)]  # Torch collates pairs as lists.
        return [Collated(collate(samples, self._kinds))] if stock else samples

    def _read(self, indices: Sequence[Any]) -> Batch:
        records = self._records
        key = functools.cache(lambda row: int(torch.randint(2**62, ()))) if records.decoded else int
        batch = records.read(Work(records.reader.numbers(indices), key))
        # As lists first: each tensor then has a storage of its own size, to cross from a worker or go into a file.
        return to_tensors({name: listed(values) for name, values in batch.items()}, records.decoded)

    def _samples(self, indices: Sequence[Any]) -> Iterator[Any]:
        batch = self._read(indices)
        for row, index in enumerate(indices):
            record = {name: _value(values, row) for name, values in batch.items()}
            yield self._form(self._transformed(record, index) if self._transform else record, self._sample)

    def _transformed(self, record: dict[str, Any], index: Any) -> Mapping[str, Any]:
        try:
            if isinstance(self._transform, Mapping):
                return record | {name: function(record[name]) for name, function in self._transform.items()}
            made = self._transform(record)
        except Exception as error:
            blame(error, self._records.reader, int(index) % len(self))
            raise
        if not isinstance(made, Mapping):
            raise UsageError(f"A transform returns the record as a dict, found {type(made).__name__}.")
        return made

    def _sample(self, *values: Any) -> Sample:
        sample = Sample(*values)
        sample.objects = self._objects
        return sample


def _value(values: Any, row: int) -> Any:
    if isinstance(values, torch.Tensor):
        # A tensor crosses from a worker, or goes into a file, with its whole storage.
        return values[row].clone() if len(values) > 1 else values[row]
    if isinstance(values[row], torch.Tensor):
        setattr(values[row], RAGGED, True)
    return values[row]
