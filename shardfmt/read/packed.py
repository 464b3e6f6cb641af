"""Knowing packed rows, whose documents a collator must keep apart. `adapters/torch/packed.py` says how."""

from contextlib import suppress

from shardfmt.arrays import evenly_spaced
from shardfmt.callers import joining_collator
from shardfmt.errors import CorruptError, UsageError
from shardfmt.read.reader import Reader

FIELDS = ("input_ids", "labels", "position_ids")
_EXAMPLES = 16


def are_packed_rows(reader: Reader) -> bool:
    """Whether these are rows of `sequences(labels=True)`, also when they were mixed, selected or stored again."""
    if not all(name in reader.schema and len(reader.schema[name].shape) == 1 for name in FIELDS):
        return False
    if "segment_ids" in reader.known:
        return True
    if "attention_mask" in reader.schema:  # Positions may then start again only because of padding.
        return False
    for number in evenly_spaced(len(reader.view), _EXAMPLES).tolist():
        with suppress(CorruptError):  # Damage is reported when its record is delivered.
            positions = reader.view.record(number, ["position_ids"], reader.verify)["position_ids"]
            if positions is not None and (positions[1:] == 0).any():
                return True
    return False


def unguarded_collator_refusal(collator: str) -> UsageError:
    return UsageError(
        f"These are packed rows, and the collator {collator} would join their documents. Pass "
        "adapters.torch.collate_packed as the data_collator or collate_fn."
    )


def refuse_joining_collator(reader: Reader) -> None:
    """For records that go straight to a DataLoader, with no `ShardDataset` to check what its collator makes."""
    collator = joining_collator() if all(name in reader.schema for name in FIELDS) else None
    if collator is not None and are_packed_rows(reader):
        raise unguarded_collator_refusal(collator)
