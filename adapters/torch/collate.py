"""How a stock DataLoader gets whole batches.

A DataLoader hands the result of `__getitems__` to its `collate_fn`, which expects a list of samples. Cutting a batch
into samples only to stack them again costs more than reading it. So where the result is sure to go straight to
`default_collate`, it is a list of one `Collated`, whose entry in PyTorch's table of types unwraps the batch. Everyone
else gets a plain list of real samples. A list that fills itself on first use would not do: `torch.stack` and other C
code read a list's items without asking it.
"""

from collections import OrderedDict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils.data import default_collate, get_worker_info

from shardfmt.load.stages.stage import Batch
from shardfmt.read.ragged import listed

from . import internals
from .tensors import HasChannelsLast, Pieces, to_tensors

RAGGED = "_shardfmt_ragged"  # Set on a tensor whose shape differs from record to record.
PADDING = "_shardfmt_padding"  # Set on a tensor that `pad` names: the value to pad it with.


@dataclass
class Collated:
    batch: Any


class Sample(dict[str, Any]):
    """A dict that knows which of its entries hold text, bytes or JSON, so that a plain list of them collates well."""

    objects: frozenset[str] = frozenset()

    def __reduce__(self) -> tuple[Any, ...]:
        # torch.load takes an OrderedDict by default, and refuses both this class and a call to dict.
        return OrderedDict, (), None, None, iter(self.items())

    def __copy__(self) -> "Sample":
        twin = Sample(self)
        twin.objects = self.objects
        return twin


class TensorList(list[torch.Tensor]):
    """A list of tensors that leaves a worker as one. PyTorch spends a file descriptor on each tensor that it sends."""

    def __reduce__(self) -> tuple[Any, ...]:
        if not _are_alike(self):
            return list, (list(self),)
        elements = torch.cat([tensor.reshape(-1) for tensor in self])
        shapes = [list(tensor.shape) for tensor in self]
        return Pieces.tolist, (Pieces(elements, [tensor.numel() for tensor in self], shapes),)


@dataclass
class SentAsList:
    """Becomes a list of tensors when it has left a worker. Until then, no tensor is made for each record."""

    pieces: Pieces

    def __reduce__(self) -> tuple[Any, ...]:
        return Pieces.tolist, (self.pieces,)


def _are_alike(values: Sequence[Any]) -> bool:
    are_ordinary = all(type(value) is torch.Tensor and not value.requires_grad for value in values)
    return are_ordinary and len({(value.dtype, value.device) for value in values}) == 1


def as_column(values: Sequence[Any]) -> list[Any]:
    """The list that a batch has for values whose sizes vary."""
    return list(values) if get_worker_info() is None else TensorList(values)


def for_the_trainer(values: Any) -> Any:
    """An entry of `to_tensors`, for a batch that goes to the trainer with no code of the user's in between."""
    if isinstance(values, Pieces):
        return SentAsList(values)
    return as_column(values) if isinstance(values, list) else values


def records_of(batch: Batch, has_channels_last: HasChannelsLast, mark_ragged: bool = True) -> list[dict[str, Any]]:
    """A batch of arrays as records of tensors. Each has a storage of its own size, to leave a worker or be saved."""
    tensors = to_tensors({name: listed(values) for name, values in batch.items()}, has_channels_last)
    count = len(next(iter(tensors.values()), ()))

    def value_in(values: Any, row: int) -> Any:
        if isinstance(values, torch.Tensor):
            return values[row].clone() if count > 1 else values[row]
        if mark_ragged and isinstance(values[row], torch.Tensor):
            setattr(values[row], RAGGED, True)
        return values[row]

    return [{name: value_in(values, row) for name, values in tensors.items()} for row in range(count)]


def collate(values: Sequence[Any], objects: Any) -> Any:
    """As `default_collate`, which would fail on ragged values, and transpose lists of strings.

    `objects` has the form of a sample, with `True` wherever that holds text, bytes or JSON.
    """
    first = values[0]
    if hasattr(first, PADDING):  # Samples that were read one by one are not yet padded to one length.
        shape = np.max([value.shape for value in values], axis=0).tolist()
        dense = torch.full((len(values), *shape), getattr(first, PADDING), dtype=first.dtype)
        for row, value in zip(dense, values, strict=True):
            row[tuple(map(slice, value.shape))] = value
        return dense
    if isinstance(first, torch.Tensor | np.ndarray):
        if any(hasattr(value, RAGGED) or getattr(value, "shape", None) != first.shape for value in values):
            return as_column(values)
    elif objects is True and not isinstance(first, Sample):
        return list(values)
    elif isinstance(first, Sample) or (isinstance(objects, Mapping) and type(first) is dict):
        known = dict.fromkeys(first.objects, True) if isinstance(first, Sample) else objects
        return {name: collate([value[name] for value in values], known.get(name)) for name in first}
    elif isinstance(objects, tuple) and type(first) is tuple and len(first) == len(objects):
        return [collate(part, kinds) for part, kinds in zip(zip(*values, strict=True), objects, strict=True)]
    return default_collate(list(values))


_TYPES = internals.collate_types()
CAN_COLLATE = _TYPES is not None  # Whether `default_collate` knows the types above.
if _TYPES is not None:
    _TYPES[Collated] = lambda wrapped, **_: wrapped[0].batch
    _TYPES[Sample] = lambda samples, **_: collate(samples, None)
