"""The map-style data set."""

import functools
from collections.abc import Sequence
from typing import Any, SupportsIndex

import numpy as np
from torch.utils.data import Dataset, default_collate, get_worker_info

from shardfmt.arguments import method_takes
from shardfmt.load.options import RecordOptions
from shardfmt.load.pipeline import STAGES, Pipeline
from shardfmt.load.stages.erase import EraseLast
from shardfmt.load.stages.normalize import Normalize
from shardfmt.load.stages.stage import Batch, BatchContext, Stage
from shardfmt.load.stages.transform import Transform
from shardfmt.read.dataset import PathOrDataset
from shardfmt.read.packed import are_packed_rows
from shardfmt.read.ragged import listed

from . import internals
from .collate import CAN_COLLATE, PADDING, Collated, Sample, collate, for_the_trainer, records_of
from .packed import PackedSample, guard_collator, with_boundaries
from .tensors import has_no_channels, to_tensor, to_tensors
from .transform import RECORDS, TensorErase, TensorNormalize, TensorTransform, random_keys

_ON_TENSORS: dict[type[Stage], type[Stage]] = {
    Transform: TensorTransform,
    Normalize: TensorNormalize,
    EraseLast: TensorErase,
}
_STAGES = [_ON_TENSORS.get(stage, stage) for stage in STAGES]


class ShardDataset(Dataset[Any]):
    """A data set for a stock `DataLoader`, which gets whole batches from it. It knows nothing of ranks.

    `transform` is `f(record)` or `{"image": f}`, and is given tensors, with images as CHW. Crops, flips and `augment`
    draw from torch's generator. Samples and batches hold fresh, writable tensors; a field whose values vary in size is
    batched as a list, unless `pad` names it. `dataset` is the `shardfmt.Dataset` beneath, with the class names.
    """

    @method_takes(RecordOptions)
    def __init__(self, path: PathOrDataset, **options: Any) -> None:
        parsed = RecordOptions.parse(options)
        pipeline = Pipeline(path, parsed, _STAGES)
        self._options = parsed
        self.dataset = pipeline.dataset
        self._pipeline = pipeline
        self._tensor_transform = next((each for each in pipeline.stages if isinstance(each, TensorTransform)), None)
        self._are_packed_rows = are_packed_rows(pipeline.reader)
        # Text, bytes, JSON and lists of images, which are collated into plain lists.
        others = [name for name, field in pipeline.read_types.items() if not field.is_array]
        self._objects = frozenset(others + pipeline.image_lists)
        names = [*pipeline.read_types, *pipeline.split_target.targets]
        self._objects_in_sample = pipeline.split_target({name: name in self._objects for name in names})

    def __len__(self) -> int:
        return len(self.dataset)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.dataset!r})"

    def __getitem__(self, index: SupportsIndex) -> Any:
        if self._are_packed_rows:
            guard_collator()
        return self._samples([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        collates_here = CAN_COLLATE and internals.next_collate_function() is default_collate
        is_overridden = type(self).__getitem__ is not ShardDataset.__getitem__  # A subclass's must not be skipped.
        if collates_here and not is_overridden and self._tensor_transform is None:
            return [Collated(self._whole_batch(indices))]
        if self._are_packed_rows:
            guard_collator()
            collates_here = False  # The guard must see the rows.
        samples = [self[index] for index in indices] if is_overridden else self._samples(indices, collates_here)
        return [Collated(collate(samples, self._objects_in_sample))] if collates_here else samples

    def _make(self, indices: Sequence[Any]) -> Batch:
        pipeline = self._pipeline
        numbers = pipeline.reader.numbers(indices)
        return pipeline.make_batch(BatchContext(numbers, functools.partial(random_keys, len(numbers))))

    def _whole_batch(self, indices: Sequence[int]) -> Any:
        pipeline = self._pipeline
        batch = self._make(indices)
        if get_worker_info() is None:  # Each tensor of a list then has a storage of its own size, as saving it needs.
            batch = {name: listed(values) for name, values in batch.items()}
        tensors = to_tensors(batch, pipeline.has_channels_last)
        if self._are_packed_rows:
            tensors = with_boundaries(tensors)
        arranged = pipeline.split_target({name: for_the_trainer(values) for name, values in tensors.items()})
        return list(arranged) if isinstance(arranged, tuple) else arranged  # Torch collates pairs as lists.

    def _samples(self, indices: Sequence[Any], are_collated_here: bool = False) -> list[Any]:
        if not len(indices):
            return []
        pipeline = self._pipeline
        batch = self._make(indices)
        if self._tensor_transform is None:
            records = records_of(batch, pipeline.has_channels_last)
        else:
            records = batch.pop(RECORDS)
            for record, sized in zip(records, records_of(batch, has_no_channels, mark_ragged=False), strict=False):
                record.update(sized)
            if are_collated_here:
                self._tensor_transform.mark_ragged(records[0])
        pad_values = {name: to_tensor(np.array(value)).item() for name, value in pipeline.pad_values.items()}
        for record in records:
            for name in pad_values.keys() & record.keys():
                setattr(record[name], PADDING, pad_values[name])
        return [pipeline.split_target(record, self._new_sample) for record in records]

    def _new_sample(self, *entries: Any) -> Sample:
        sample = PackedSample(*entries) if self._are_packed_rows else Sample(*entries)
        sample.objects = self._objects
        return sample


def options_of(dataset: object) -> RecordOptions | None:
    """For the sampler. It is no part of the public interface."""
    return dataset._options if isinstance(dataset, ShardDataset) else None


def targets_of(dataset: object) -> list[str]:
    """For the sampler. It is no part of the public interface."""
    return dataset._pipeline.split_target.targets if isinstance(dataset, ShardDataset) else []
