"""Batches of `sequences(labels=True)`, with all that a model of Transformers needs to keep a row's documents apart.

| attention | needs |
|---|---|
| sdpa, eager | `position_ids` that restart, no `attention_mask`, and no cache |
| flash | `cu_seq_lens_q`, `cu_seq_lens_k`, `max_length_q` and `max_length_k`, for more than one row |
| linear, convolutional | `cu_seq_lens_q` and `seq_idx` |
"""

from collections.abc import Callable, Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data import default_collate

from shardfmt.callers import joining_collator
from shardfmt.errors import UsageError
from shardfmt.read.packed import FIELDS, unguarded_collator_refusal

from . import internals
from .collate import Sample

_IGNORED = -100


def collate_packed(rows: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """The `data_collator` or `collate_fn` for rows of `sequences(labels=True)`.

    `model(**batch)` then gives the loss of the documents one by one, whichever attention the model uses.
    """
    if missing := [name for name in FIELDS if not isinstance(rows[0], Mapping) or name not in rows[0]]:
        raise UsageError(
            f"collate_packed takes rows of sequences(labels=True), but these have no {missing[0]}. Trainer removes "
            "position_ids if the model takes none. Such a model cannot keep documents apart: train it without packing."
        )
    return with_boundaries(default_collate([dict(row) for row in rows]))


class PackedSample(Sample):
    """A row that may be kept in a list, and so reach a collator with no guard. Each reads its keys or its items."""

    def keys(self) -> Any:
        _refuse_unguarded_collator()
        return super().keys()

    def items(self) -> Any:
        _refuse_unguarded_collator()
        return super().items()


def _refuse_unguarded_collator() -> None:
    collator = joining_collator()
    if collator is not None:
        raise unguarded_collator_refusal(collator)


def with_boundaries(batch: dict[str, Any]) -> dict[str, Any]:
    """Every addition is a tensor, so that code which moves each entry to a device still works."""
    positions = batch.get("position_ids")
    if not isinstance(positions, torch.Tensor) or positions.ndim != 2 or not all(name in batch for name in FIELDS):
        return batch
    # In NumPy, because PyTorch would start a team of threads on each of the loader's.
    begins_document = positions.cpu().numpy() == 0
    begins_document[:, 0] = True
    bounds = np.append(np.flatnonzero(begins_document), positions.numel()).astype(np.int32)
    lengths = np.diff(bounds)
    document_numbers = np.arange(len(lengths), dtype=np.int32).repeat(lengths).reshape(positions.shape)
    boundaries = {
        "seq_idx": torch.from_numpy(document_numbers),
        "cu_seq_lens_q": torch.from_numpy(bounds),
        "cu_seq_lens_k": torch.from_numpy(bounds.copy()),
        "max_length_q": torch.tensor(int(lengths.max())),
        "max_length_k": torch.tensor(int(lengths.max())),
        "use_cache": torch.tensor(False),
    }
    return batch | {name: value.to(positions.device) for name, value in boundaries.items() if name not in batch}


def guard_collator() -> None:
    """Put a check behind the `collate_fn` of the DataLoader that is reading packed rows now, if there is one."""
    fetcher = internals.fetcher()
    if fetcher is not None and fetcher.auto_collation and not isinstance(fetcher.collate_fn, _GuardedCollator):
        fetcher.collate_fn = _GuardedCollator(fetcher.collate_fn)


class _GuardedCollator:
    """Completes a collator's batch if that has kept the rows as they were, and refuses it otherwise."""

    def __init__(self, collate: Callable[[Any], Any]) -> None:
        self._collate = collate

    def __call__(self, rows: list[Any]) -> Any:
        if not all(isinstance(row, Mapping) and all(name in row for name in FIELDS) for row in rows):
            return self._collate(rows)
        # Before the call, because some collators take entries out of the rows.
        positions = torch.cat([torch.as_tensor(row["position_ids"]) for row in rows])
        is_ignored = torch.cat([torch.as_tensor(row["labels"]) for row in rows]) == _IGNORED
        batch = self._collate(rows)
        if not isinstance(batch, MutableMapping) or not isinstance(batch.get("input_ids"), torch.Tensor):
            return batch  # It is not for a model of Transformers.
        made_positions = batch.get("position_ids")
        if made_positions is None or not torch.equal(made_positions.flatten().cpu().long(), positions):
            raise self._refusal("has dropped or changed position_ids, so the documents of a row would be joined")
        labels = batch.get("labels")
        if labels is not None and (labels.flatten().cpu()[is_ignored] != _IGNORED).any():
            raise self._refusal("has replaced labels, so padding and masked tokens would be trained on")
        mask = batch.get("attention_mask")
        if mask is not None and mask.ndim == 2:
            if not mask.all():
                raise self._refusal("has added an attention_mask, so the documents of a row would be joined")
            del batch["attention_mask"]  # It masks nothing, but makes Transformers ignore the boundaries.
        batch.update(with_boundaries(dict(batch)))
        if hasattr(self._collate, "signature_columns"):  # Trainer's DataParallel cannot divide a tensor with no axis.
            batch.update({name: batch[name].item() for name in batch if getattr(batch[name], "ndim", None) == 0})
        return batch

    def _refusal(self, problem: str) -> UsageError:
        collator = getattr(self._collate, "data_collator", self._collate)  # Trainer wraps the user's.
        name = getattr(collator, "__name__", type(collator).__name__)
        return UsageError(
            f"These are packed rows, and the collator {name} {problem}. Pass adapters.torch.collate_packed as the "
            "data_collator or collate_fn."
        )
