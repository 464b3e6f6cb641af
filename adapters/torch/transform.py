"""The `transform` of a `ShardDataset`, which gets tensors and may give anything."""

import dataclasses
import random
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import torch

from shardfmt.errors import UsageError
from shardfmt.format.foreign import to_numpy
from shardfmt.load.stages.read import INDEX
from shardfmt.load.stages.stage import Axes, Batch, BatchContext, Setup, is_numeric
from shardfmt.load.stages.transform import Transform, sample_of

from .collate import RAGGED, records_of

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
        self._images = setup.images
        types = dict(setup.types)
        for name in self._images:
            height, width, channels = types[name].shape
            types[name] = dataclasses.replace(types[name], shape=(channels, height, width))
        self._axes = setup.transformed_axes = Axes(types, self._examples)

    def _examples(self) -> Iterator[Mapping[str, Any]]:
        """The global generators are left as they were."""
        python_state = random.getstate()
        numpy_state = np.random.get_state()
        examples = []
        with torch.random.fork_rng(devices=[]):
            for numbers in sample_of(self._reader)[:, None]:
                with suppress(Exception):  # A record that fails is reported when it is asked for.
                    context = BatchContext(numbers, lambda _: random_key())
                    examples += self._transformed(self._stages_before(context), context)
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        return iter(examples)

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
        for number, record in zip(context.numbers.tolist(), records_of(batch, self._images), strict=True):
            index = {INDEX: record[INDEX]} if self._keeps_index else {}
            result = dict(self._call(number, self._apply, record))
            results.append(result | {name: value for name, value in index.items() if name not in result})
        return results

    def _apply(self, record: dict[str, Any]) -> Any:
        if isinstance(self._function, Mapping):
            return record | {name: function(record[name]) for name, function in self._function.items()}
        return self._function(record)

    def mark_ragged(self, record: Mapping[str, Any]) -> None:
        """So that an entry whose shape varies is a list even in a batch where all its values have one shape."""
        for name in self._may_vary - self._padded:
            value = record.get(name)
            if isinstance(value, torch.Tensor) and not hasattr(value, RAGGED) and self._axes.is_ragged(name):
                setattr(value, RAGGED, True)


def random_key() -> int:
    return int(torch.randint(2**62, ()))
