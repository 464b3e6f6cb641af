"""The map-style data set."""

import dataclasses
import functools
import random
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, SupportsIndex

import numpy as np
import torch
from torch.utils.data import Dataset, default_collate, get_worker_info
from typing_extensions import Unpack

from shardfmt.errors import UsageError
from shardfmt.format.foreign import to_numpy
from shardfmt.load.form import Form
from shardfmt.load.options import DatasetOptions, RecordSettings, as_list
from shardfmt.load.records import INDEX, Records
from shardfmt.load.sizing import Sizing
from shardfmt.load.stages.axes import Axes, is_numeric
from shardfmt.load.stages.stage import Batch, Work
from shardfmt.load.stages.transform import blame
from shardfmt.options import documents
from shardfmt.read.dataset import PathOrDataset
from shardfmt.read.ragged import listed

from . import internals
from .collate import CAN_COLLATE, PADDING, RAGGED, Collated, Sample, collate, whole_column
from .packed import are_packed_rows, guard_collator, with_boundaries
from .tensors import to_tensor, to_tensors


@documents(DatasetOptions)
class ShardDataset(Dataset[Any]):
    """A data set for a stock `DataLoader`, which gets whole batches from it. It knows nothing of ranks.

    `transform` is `f(record)` or `{"image": f}`, and is given tensors, with images as CHW. Random crops and flips draw
    from torch's generator. Samples and batches hold fresh, writable tensors; a field whose values vary in size is
    batched as a list, unless `pad` names it. `dataset` is the `shardfmt.Dataset` beneath, with the class names.
    """

    def __init__(self, path: PathOrDataset, **options: Unpack[DatasetOptions]) -> None:
        given = RecordSettings(options)
        self._records, self._transform = Records(path, given), given.transform
        types = dict(self._records.types)
        for name in self._records.decoded if self._transform else ():
            types[name] = dataclasses.replace(types[name], shape=(types[name].shape[2], *types[name].shape[:2]))
        self._axes = Axes(types, self._examples if self._transform else tuple)
        self._sizing = Sizing(self._records, given, self._axes)
        self._form = Form(self._records, given, self._sizing.owners)
        self.dataset = self._records.dataset
        by_field = self._transform if isinstance(self._transform, Mapping) else {}
        for name in by_field:
            self._records.reader.field(name)
        if not all(map(callable, by_field.values() if by_field or not self._transform else [self._transform])):
            raise UsageError(
                f'transform is a function f(record), or a dict such as {{"image": f}}; found {self._transform!r}.'
            )
        self._objects = frozenset(name for name, field in self._records.types.items() if not field.is_array)
        self._targets = as_list(given.target)
        names = [*self._records.types, *self._targets]
        self._kinds = self._form({name: name in self._objects for name in names})
        self._are_packed_rows = are_packed_rows(self._records.reader)
        self._may_vary = {name for name, field in types.items() if None in field.shape} | self._sizing.truncates.keys()

    def __len__(self) -> int:
        return len(self.dataset)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.dataset!r})"

    def __getitem__(self, index: SupportsIndex) -> Any:
        if self._are_packed_rows:
            guard_collator()
        return next(self._samples([index]))

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        is_stock = CAN_COLLATE and internals.next_collate_function() is default_collate
        is_overridden = type(self).__getitem__ is not ShardDataset.__getitem__  # A subclass's must not be skipped.
        if is_stock and not is_overridden and not self._transform:
            tensors = self._tensors(indices, in_one_buffer=get_worker_info() is not None)
            tensors = with_boundaries(tensors) if self._are_packed_rows else tensors
            batch = self._form({name: whole_column(values) for name, values in tensors.items()})
            return [Collated(list(batch) if isinstance(batch, tuple) else batch)]  # Torch collates pairs as lists.
        if self._are_packed_rows:
            guard_collator()
            is_stock = False  # The guard must see the rows.
        samples = [self[index] for index in indices] if is_overridden else list(self._samples(indices, is_stock))
        return [Collated(collate(samples, self._kinds))] if is_stock else samples

    def _tensors(self, indices: Sequence[Any], in_one_buffer: bool = False) -> Batch:
        """Unless `in_one_buffer`, each tensor of a list has a storage of its own size, as saving it needs."""
        records, sizing = self._records, self._sizing
        key = int if records.is_plain else functools.cache(lambda row: int(torch.randint(2**62, ())))
        batch = records.read(work := Work(records.reader.numbers(indices), key))
        if not self._transform:
            batch = sizing.pad(sizing.truncate(batch, work), work)
        if not in_one_buffer:
            batch = {name: listed(values) for name, values in batch.items()}
        return to_tensors(batch, records.decoded)

    def _records_at(self, indices: Sequence[Any]) -> list[dict[str, Any]]:
        batch = self._tensors(indices)
        return [{name: _value(values, row) for name, values in batch.items()} for row in range(len(indices))]

    def _samples(self, indices: Sequence[Any], is_batch: bool = False) -> Iterator[Any]:
        records = self._records_at(indices)
        if self._transform and records:
            records = self._sized(list(map(self._transformed, records, indices)))
            for name in self._may_vary - self._sizing.pads.keys() if is_batch else ():
                value = records[0].get(name)
                if isinstance(value, torch.Tensor) and not hasattr(value, RAGGED) and self._axes.is_ragged(name):
                    setattr(value, RAGGED, True)
        pad_values = self._sizing.pad_values()
        for record in records:
            for name in pad_values.keys() & record.keys():
                setattr(record[name], PADDING, to_tensor(np.array(pad_values[name])).item())
            yield self._form(record, self._sample)

    def _sized(self, records: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """What the transform made, truncated and padded."""
        sizing, work = self._sizing, Work(np.empty(0, np.int64), int)
        batch = {
            name: [to_numpy(record[name]) for record in records]
            for name in [*sizing.truncates, *sizing.pads]
            if all(is_numeric(record.get(name)) for record in records)
        }
        batch = to_tensors(sizing.pad(sizing.truncate(batch, work), work), ())
        for row, record in enumerate(records):
            record.update({name: v[row] if isinstance(v, list) else v[row].clone() for name, v in batch.items()})
        return records

    def _examples(self) -> list[Mapping[str, Any]]:
        """What the transform makes of a sample of the records. The global generators are left as they were."""
        examples, states = list[Mapping[str, Any]](), (random.getstate(), np.random.get_state())
        with torch.random.fork_rng(devices=[]):
            for number in self._records.sample().tolist():
                with suppress(Exception):  # A record that fails is reported when it is asked for.
                    examples.append(self._transformed(self._records_at([number])[0], number))
        random.setstate(states[0])
        np.random.set_state(states[1])
        return examples

    def _transformed(self, record: dict[str, Any], index: Any) -> dict[str, Any]:
        kept = {INDEX: record[INDEX]} if self._records.has_index else {}
        try:
            if isinstance(self._transform, Mapping):
                return record | {name: function(record[name]) for name, function in self._transform.items()}
            made = self._transform(record)
        except Exception as error:
            blame(error, self._records.reader, int(index) % len(self))
            raise
        if not isinstance(made, Mapping):
            raise UsageError(f"A transform returns the record as a dict, found {type(made).__name__}.")
        return {**made, **{name: value for name, value in kept.items() if name not in made}}

    def _sample(self, *values: Any) -> Sample:
        sample = Sample(*values)
        sample.objects = self._objects
        return sample


def targets_of(dataset: object) -> list[str]:
    """For the sampler. It is no part of the public interface."""
    return dataset._targets if isinstance(dataset, ShardDataset) else []


def _value(values: Any, row: int) -> Any:
    if isinstance(values, torch.Tensor):
        # A tensor crosses from a worker, or goes into a file, with its whole storage.
        return values[row].clone() if len(values) > 1 else values[row]
    if isinstance(values[row], torch.Tensor):
        setattr(values[row], RAGGED, True)
    return values[row]
