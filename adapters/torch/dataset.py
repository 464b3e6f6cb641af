"""The map-style data set."""

from collections.abc import Iterator, Sequence
from typing import Any, SupportsIndex

import torch
from torch.utils.data import Dataset

from shardfmt.load.batch import Batch, Batcher
from shardfmt.load.options import RecordOptions
from shardfmt.read.dataset import Source

from .collate import RAGGED, Collated, Sample, collate, default_collate_is_next
from .tensors import to_tensors


class ShardDataset(Dataset[Any]):
    """A data set for a stock `DataLoader`, which gets whole batches from it. It knows nothing of ranks.

    It takes the record options. Samples and batches hold fresh, writable tensors; a field whose values vary in size
    is batched as a list. `dataset` is the `shardfmt.Dataset` beneath, with the schema and the class names.
    """

    def __init__(self, path: Source, **options: Any) -> None:
        self._batcher = Batcher(path, RecordOptions.given(options))
        self.dataset = self._batcher.dataset
        self._objects = frozenset(name for name, field in self._batcher.types.items() if not field.is_array)
        self._form = self._batcher.arrange({name: name in self._objects for name in self._batcher.types})

    def __len__(self) -> int:
        return len(self.dataset)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.dataset!r})"

    def __getitem__(self, index: SupportsIndex) -> Any:
        return next(self._samples(self._read([index]), 1))

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        stock = default_collate_is_next()
        if type(self).__getitem__ is not ShardDataset.__getitem__:  # A subclass's must not be skipped.
            samples = [self[index] for index in indices]
            return [Collated(collate(samples, self._form))] if stock else samples
        if not stock:
            return list(self._samples(self._read(indices), len(indices)))
        batch = self._batcher.arrange(self._read(indices))
        return [Collated(list(batch) if isinstance(batch, tuple) else batch)]  # default_collate gives pairs as lists.

    def _read(self, indices: Sequence[Any]) -> Batch:
        return to_tensors(self._batcher.read(self.dataset._numbers(indices)))

    def _samples(self, batch: Batch, count: int) -> Iterator[Any]:
        for row in range(count):
            yield self._batcher.arrange({name: _value(values, row) for name, values in batch.items()}, self._sample)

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
