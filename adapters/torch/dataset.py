"""The map-style data set."""

import dataclasses
import functools
import random
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, SupportsIndex

import numpy as np
import torch
from torch.utils.data import Dataset
from typing_extensions import Unpack

from shardfmt.errors import UsageError
from shardfmt.format.foreign import to_numpy
from shardfmt.load.form import Form
from shardfmt.load.options import DatasetOptions, RecordSettings
from shardfmt.load.records import INDEX, Records
from shardfmt.load.sizing import Sizing
from shardfmt.load.stages.axes import Axes, is_numeric
from shardfmt.load.stages.stage import Batch, Work
from shardfmt.load.stages.transform import blame
from shardfmt.options import documents
from shardfmt.read.dataset import PathOrDataset
from shardfmt.read.ragged import listed

from .collate import PADDING, RAGGED, Collated, Sample, collate, default_collate_is_next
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
        self._kinds = self._form({name: name in self._objects for name in self._records.types})
        self._may_vary = {name for name, field in types.items() if None in field.shape} | self._sizing.truncates.keys()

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
            samples = list(self._samples(indices, stock))
        else:
            batch = self._form(self._read(indices))
            return [Collated(list(batch) if isinstance(batch, tuple) else batch)]  # Torch collates pairs as lists.
        return [Collated(collate(samples, self._kinds))] if stock else samples

    def _read(self, indices: Sequence[Any]) -> Batch:
        records, sizing = self._records, self._sizing
        key = int if records.is_plain else functools.cache(lambda row: int(torch.randint(2**62, ())))
        batch = records.read(work := Work(records.reader.numbers(indices), key))
        if not self._transform:
            batch = sizing.pad(sizing.truncate(batch, work), work)
        # As lists first: each tensor then has a storage of its own size, to cross from a worker or go into a file.
        return to_tensors({name: listed(values) for name, values in batch.items()}, records.decoded)

    def _samples(self, indices: Sequence[Any], is_batch: bool = False) -> Iterator[Any]:
        batch = self._read(indices)
        records = [{name: _value(values, row) for name, values in batch.items()} for row in range(len(indices))]
        if self._transform and records:
            records = self._sized(list(map(self._transformed, records, indices)))
            for name in self._may_vary - self._sizing.pads.keys() if is_batch else ():
                value = records[0].get(name)
                if isinstance(value, torch.Tensor) and not hasattr(value, RAGGED) and self._axes.is_ragged(name):
                    setattr(value, RAGGED, True)
        for record in records:
            for name in self._sizing.pads.keys() & record.keys():
                setattr(record[name], PADDING, to_tensor(np.array(self._sizing.pads[name].value)).item())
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
                    record = {name: _value(values, 0) for name, values in self._read([number]).items()}
                    examples.append(self._transformed(record, number))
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


def _value(values: Any, row: int) -> Any:
    if isinstance(values, torch.Tensor):
        # A tensor crosses from a worker, or goes into a file, with its whole storage.
        return values[row].clone() if len(values) > 1 else values[row]
    if isinstance(values[row], torch.Tensor):
        setattr(values[row], RAGGED, True)
    return values[row]
