"""What a tokenizer does when it cuts and pads: the end token stays last, and a mask says where the padding is."""

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardfmt.format.foreign import to_numpy
from shardfmt.load.stages.axes import is_numeric
from shardfmt.load.stages.stage import Batch
from shardfmt.read.ragged import Ragged

INPUT_IDS = "input_ids"
ATTENTION_MASK = "attention_mask"
# These have a value for each token of `input_ids`, so they are cut with it, and padded with 0.
PER_TOKEN = (ATTENTION_MASK, "token_type_ids", "loss_mask", "assistant_masks")


def holds_tokens(name: str) -> bool:
    return name in ("tokens", "labels") or name.endswith(INPUT_IDS)


def attention_mask(lengths: NDArray[np.int64], width: int) -> NDArray[np.int64]:
    return (np.arange(width) < lengths[:, None]).astype(np.int64)


class Endings(NamedTuple):
    """The rows of a field that are too long, with their lengths and last values."""

    rows: NDArray[np.intp]
    lengths: NDArray[np.int64]
    values: NDArray[Any]


class EndTokens:
    """Keeps a final end token when its field is cut. A field that is cut alike, such as a mask, keeps its last value.

    The end token is `eos`, or the one that every record of `examples` ends with, whatever its length.
    """

    def __init__(
        self, limits: Mapping[str, int], eos: Any, examples: Callable[[], Iterable[Mapping[str, Any]]]
    ) -> None:
        self._limits = {name: limit for name, limit in limits.items() if limit}
        self._eos = [eos] if isinstance(eos, int) else []
        self._examples = examples

    def find(self, batch: Batch) -> dict[str, Endings]:
        """What `restore` must put back after the batch is cut."""
        if not any(map(holds_tokens, self._limits)):
            return {}
        too_long = {name: _endings(batch.get(name), limit) for name, limit in self._limits.items()}
        too_long = {name: endings for name, endings in too_long.items() if len(endings.rows)}
        ended = {
            name: Endings(*(part[np.isin(endings.values, self._end_tokens[name])] for part in endings))
            for name, endings in too_long.items()
            if holds_tokens(name)
        }
        kept = {}
        for name, endings in too_long.items():
            is_kept = np.zeros(len(endings.rows), bool)
            for tokens, ends in ended.items():
                if self._limits[tokens] == self._limits[name]:
                    _, ours, theirs = np.intersect1d(endings.rows, ends.rows, return_indices=True)
                    is_kept[ours] |= endings.lengths[ours] == ends.lengths[theirs]
            kept[name] = Endings(*(part[is_kept] for part in endings))
        return kept

    def restore(self, batch: Batch, kept: Mapping[str, Endings]) -> None:
        for name, endings in kept.items():
            values = batch[name]
            if isinstance(values, Ragged):
                values.elements[values.bounds[endings.rows + 1] - 1] = endings.values
            else:
                for row, last in zip(endings.rows, endings.values, strict=True):
                    values[row][-1] = last

    @cached_property
    def _end_tokens(self) -> dict[str, list[int]]:
        examples = list(self._examples())
        end_tokens = {}
        for name in filter(holds_tokens, self._limits):
            values = [to_numpy(example[name]) for example in examples if is_numeric(example.get(name))]
            values = [value for value in values if value.ndim == 1 and len(value)]
            last_tokens = {value[-1] for value in values}
            is_evident = len(last_tokens) == 1 and len({len(value) for value in values}) > 1
            end_tokens[name] = self._eos + (list(last_tokens) if is_evident else [])
        return end_tokens


def _endings(values: Any, limit: int) -> Endings:
    """Only flat arrays of varying length have an end."""
    if isinstance(values, Ragged) and values.field.is_array and len(values.field.shape) == 1:
        lengths = values.axes[:, 0]
        rows = np.flatnonzero(lengths > limit)
        return Endings(rows, lengths[rows], values.elements[values.bounds[rows + 1] - 1])
    is_flat = isinstance(values, list) and all(isinstance(row, np.ndarray) and row.ndim == 1 for row in values)
    lengths = np.array([len(row) for row in values] if is_flat else [], np.int64)
    rows = np.flatnonzero(lengths > limit)
    return Endings(rows, lengths[rows], np.array([values[row][-1] for row in rows]))
