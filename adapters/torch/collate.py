"""How a stock DataLoader comes to get whole batches.

A DataLoader hands the result of `__getitems__` to its `collate_fn`, which may be anyone's and expects a list of
samples. `Samples` is that list, but cuts its batch into samples only when someone looks. `default_collate` begins by
asking for item 0 and looking up its type; it alone is given a token, whose entry in PyTorch's table of types hands
back the batch as it was read. Any other look fills the list, and then the samples are collated as they stand.
"""

import sys
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data._utils.collate import collate, default_collate, default_collate_fn_map

RAGGED = "_shardfmt_ragged"  # Set on a tensor whose shape differs from record to record.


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


class Samples(list[Any]):
    """The samples of one batch.

    `whole` gives the collated batch, if there is one, and `each` gives the samples. `objects` has the form of a
    sample, with `True` wherever that holds text, bytes or JSON.
    """

    def __init__(self, count: int, each: Callable[[], Iterable[Any]], whole: Callable[[], Any] | None, objects: Any):
        super().__init__()
        self._count, self._whole, self._objects = count, whole, objects
        self._each: Callable[[], Iterable[Any]] | None = each
        if whole is None:
            self.fill()

    def fill(self) -> None:
        if each := self._each:
            self._each = self._whole = None
            list.extend(self, each())

    def collated(self) -> Any:
        return self._whole() if self._whole else _collate(list(self), self._objects)

    def __len__(self) -> int:
        return self._count if self._each else list.__len__(self)

    def __getitem__(self, index: Any) -> Any:
        caller = sys._getframe(1)
        if caller.f_code is collate.__code__ and caller.f_back and caller.f_back.f_code is default_collate.__code__:
            return _Token()
        self.fill()
        return list.__getitem__(self, index)

    def __radd__(self, other: list[Any]) -> list[Any]:
        return other + list(self)

    def __reduce_ex__(self, _: Any) -> tuple[Any, ...]:
        return list, (list(self),)


def _filling(name: str) -> Callable[..., Any]:
    def method(*arguments: Any, **options: Any) -> Any:
        for argument in arguments:
            if isinstance(argument, Samples):
                argument.fill()
        return getattr(list, name)(*arguments, **options)

    return method


for _name, _value in vars(list).items():
    if hasattr(_value, "__objclass__") and _name not in {*vars(Samples), "__getattribute__", "__class_getitem__"}:
        setattr(Samples, _name, _filling(_name))


class _Token:
    pass


def _collate(values: Sequence[Any], objects: Any) -> Any:
    """As `default_collate`, which would fail on ragged values, and transpose lists of strings."""
    first = values[0]
    if isinstance(first, torch.Tensor | np.ndarray):
        if any(hasattr(value, RAGGED) or getattr(value, "shape", None) != first.shape for value in values):
            return list(values)
    elif objects is True:
        return list(values)
    elif isinstance(first, Sample) or (isinstance(objects, Mapping) and type(first) is dict):
        known = dict.fromkeys(first.objects, True) if isinstance(first, Sample) else objects
        return {name: _collate([value[name] for value in values], known.get(name)) for name in first}
    elif isinstance(objects, tuple) and type(first) is tuple and len(first) == len(objects):
        return [_collate(part, kinds) for part, kinds in zip(zip(*values, strict=True), objects, strict=True)]
    return default_collate(list(values))  # type: ignore[no-untyped-call]


default_collate_fn_map[_Token] = lambda samples, **_: samples.collated()
default_collate_fn_map[Sample] = lambda samples, **_: _collate(samples, None)
