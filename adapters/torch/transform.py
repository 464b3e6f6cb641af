"""The `transform` of a `ShardDataset`, which gets tensors and may give anything."""

import dataclasses
import functools
import importlib
import random
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, TypeVar

import numpy as np
import torch

from shardfmt.arrays import Numbers
from shardfmt.errors import UsageError
from shardfmt.format.foreign import to_numpy
from shardfmt.load.stages.channels import ChannelsLast
from shardfmt.load.stages.erase import EraseLast
from shardfmt.load.stages.normalize import Normalize
from shardfmt.load.stages.read import INDEX
from shardfmt.load.stages.stage import Axes, Batch, BatchContext, Setup, is_numeric
from shardfmt.load.stages.transform import Transform, sample_of
from shardfmt.sampling.keys import Keys

from .collate import RAGGED, records_of
from .tensors import has_no_channels, to_tensors
from .torchvision_calls import refuse_if_left_behind, torchvision_is_in_use, watching_torchvision

T = TypeVar("T")

RECORDS = "__records__"


class TensorTransform(Transform):
    """Calls `f(record)`, or each function of a dict on its field.

    What that gives must reach a collator as it is. So the batch has it under `RECORDS`, and beside it only the arrays
    that the later stages are to cut and pad.
    """

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        if not self.is_needed:
            return
        by_field = self._function if isinstance(self._function, Mapping) else {}
        for name in by_field:
            setup.reader.field(name)
        if not all(map(callable, by_field.values() if by_field else [self._function])):
            raise UsageError(
                f'transform is a function f(record), or a dict such as {{"image": f}}; found {self._function!r}.'
            )
        self._has_channels_last = ChannelsLast(setup)
        stored = setup.reader.schema  # Crops are not among these.
        self._meanings = {name: stored[name].meaning if name in stored else "image" for name in setup.following}
        types = dict(setup.types)
        for name in [*setup.images, *setup.bands]:
            *others, height, width, channels = types[name].shape
            types[name] = dataclasses.replace(types[name], shape=(*others, channels, height, width))
        self._axes = setup.transformed_axes = Axes(types, self._examples)
        targets = [name for name in setup.following if name not in setup.images]
        if targets and setup.images and torchvision_is_in_use():
            self._refuse_leaving_behind(targets)

    def _refuse_leaving_behind(self, targets: list[str]) -> None:
        with watching_torchvision() as calls:
            untouched = self._tried(sample_of(self._reader)[:1], self._untouched_entries)
        for name in untouched[0] if untouched else ():
            if name in targets:
                refuse_if_left_behind(name, self._meanings[name] == "points", calls)

    def _untouched_entries(self, batch: Batch, context: BatchContext) -> list[list[str]]:
        (record,) = records_of(batch, self._has_channels_last)
        before = {name: record[name].clone() for name in self._meanings if isinstance(record[name], torch.Tensor)}
        result = self._apply(dict(record))
        return [
            [name for name in before if result.get(name) is record[name] and torch.equal(record[name], before[name])]
        ]

    def _examples(self) -> Iterator[Mapping[str, Any]]:
        return iter(self._tried(sample_of(self._reader), self._transformed))

    def _tried(self, sample: Numbers, function: Callable[[Batch, BatchContext], list[T]]) -> list[T]:
        """What `function` makes of each record. The global generators are left as they were."""
        python_state = random.getstate()
        numpy_state = np.random.get_state()
        examples = []
        with torch.random.fork_rng(devices=[]):
            for numbers in sample[:, None]:
                with suppress(Exception):  # A record that fails is reported when it is asked for.
                    context = BatchContext(numbers, functools.partial(random_keys, 1))
                    examples += function(self._stages_before(context), context)
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        return examples

    def __call__(self, batch: Batch, context: BatchContext) -> Batch:
        records = self._transformed(batch, context)
        sized = {
            name: [to_numpy(record[name]) for record in records]
            for name in sorted(self._truncated | self._padded)
            if all(is_numeric(record.get(name)) for record in records)
        }
        return {RECORDS: records, **sized}

    def _transformed(self, batch: Batch, context: BatchContext) -> list[dict[str, Any]]:
        results = []
        for number, record in zip(context.numbers.tolist(), records_of(batch, self._has_channels_last), strict=True):
            index = {INDEX: record[INDEX]} if self._keeps_index else {}
            result = dict(self._call(number, self._apply, record))
            results.append(result | {name: value for name, value in index.items() if name not in result})
        return results

    def _apply(self, record: dict[str, Any]) -> Any:
        marked = self._as_tv_tensors(record)
        given = record | marked
        if isinstance(self._function, Mapping):
            result = given | {name: function(given[name]) for name, function in self._function.items()}
        else:
            result = self._function(given)
        if not marked or not isinstance(result, Mapping):
            return result
        # Collators and later stages get plain tensors, as they do without a transform.
        plain = dict(result)
        for name, value in result.items():
            if name in marked and value is marked[name]:
                plain[name] = record[name]
            elif isinstance(value, _tv_tensors().TVTensor):
                plain[name] = value.as_subclass(torch.Tensor)
        return plain

    def _as_tv_tensors(self, record: Mapping[str, Any]) -> dict[str, Any]:
        """torchvision's transforms move a mask or boxes along with an image only if their classes say what they are."""
        tv_tensors = _tv_tensors() if self._meanings else None
        if tv_tensors is None:
            return {}
        marked = {}
        canvas_size = None  # Boxes follow the first image, or without one the first mask or map.
        for name, meaning in self._meanings.items():
            value = record[name]
            if isinstance(value, list):  # Images of several sizes.
                marked[name] = list(map(tv_tensors.Image, value))
            elif meaning == "video":
                marked[name] = tv_tensors.Video(value)
            elif meaning in ("image", "mask", "map"):  # As a mask, a map is moved, but neither blended nor coloured.
                marked[name] = tv_tensors.Image(value) if meaning == "image" else tv_tensors.Mask(value)
                canvas_size = canvas_size or tuple(value.shape[-2:])
            elif meaning == "boxes" and canvas_size:
                marked[name] = tv_tensors.BoundingBoxes(value, format="XYXY", canvas_size=canvas_size)
        return marked

    def mark_ragged(self, record: Mapping[str, Any]) -> None:
        """So that an entry whose shape varies is a list even in a batch where all its values have one shape."""
        for name in self._may_vary - self._padded:
            value = record.get(name)
            if isinstance(value, torch.Tensor) and not hasattr(value, RAGGED) and self._axes.is_ragged(name):
                setattr(value, RAGGED, True)


class TensorNormalize(Normalize):
    """For the records that a `TensorTransform` gave."""

    CHANNEL_AXES = (-3, -1)

    def __call__(self, batch: Batch, context: BatchContext) -> Batch:
        records = batch[RECORDS]
        self._check_names(records[0])
        for name in self._dtypes:
            _replace_images(batch, name, self._normalized(name, [_as_arrays(record[name]) for record in records]))
        return batch


class TensorErase(EraseLast):
    """For the records that a `TensorTransform` gave."""

    CHANNEL_AXES = (-3, -1)

    def __call__(self, batch: Batch, context: BatchContext) -> Batch:
        for name in self._recipes:
            images = [_as_arrays(record.get(name)) for record in batch[RECORDS]]
            self._erase(name, images, context)
            _replace_images(batch, name, images)
        return batch


def _as_arrays(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_as_arrays, value))
    return to_numpy(value) if isinstance(value, torch.Tensor) else value


def _replace_images(batch: Batch, name: str, images: list[Any]) -> None:
    for record, tensor in zip(batch[RECORDS], to_tensors({name: images}, has_no_channels)[name], strict=True):
        record[name] = tensor
    if name in batch:  # It is still to be cut or padded.
        batch[name] = images


@functools.cache
def _tv_tensors() -> Any:
    """`None` if torchvision is absent, or was built for another PyTorch."""
    try:
        return importlib.import_module("torchvision.tv_tensors")
    except (ImportError, RuntimeError):
        return None


def random_keys(count: int) -> Keys:
    """From torch's generator, which a DataLoader seeds for each worker and epoch."""
    keys: Keys = torch.randint(2**62, (count,), device="cpu").numpy().view(np.uint64)
    return keys
