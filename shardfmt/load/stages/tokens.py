"""The names by which tokens are known, and which entries are cut and padded along with another."""

from collections.abc import Mapping
from typing import Any

from shardfmt.load.stages.stage import Setup
from shardfmt.load.stages.vision import VISIBLE

INPUT_IDS = "input_ids"
ATTENTION_MASK = "attention_mask"

# The tokens that a model takes, and what the names of the fields that go with them begin with.
MODEL_INPUTS = {prefix + INPUT_IDS: prefix for prefix in ("", "chosen_", "rejected_")}

_PER_TOKEN = (ATTENTION_MASK, "token_type_ids", "loss_mask", "assistant_masks")


def holds_tokens(name: str) -> bool:
    return name in ("tokens", "labels") or name.endswith(INPUT_IDS)


def followers(setup: Setup, option: Mapping[str, Any] | None) -> dict[str, str]:
    """For `truncate` or `pad`: each entry that it does not name but that goes with a field it names, and that field.

    They have a value for each of the field's boxes or tokens. A transform may make or drop them.
    """
    leaders = {name: owner for name, owner in setup.owners.items() if name.endswith(VISIBLE)}
    for leader, prefix in MODEL_INPUTS.items():
        tokens = setup.types.get(leader)
        token_shapes = [(None,), tokens.shape] if tokens is not None and len(tokens.shape) == 1 else [(None,)]
        for name in (prefix + name for name in _PER_TOKEN):
            field = setup.types.get(name)
            may_be_made = field is None and bool(setup.options.transform)
            if may_be_made or (field is not None and field.is_array and field.shape in token_shapes):
                leaders[name] = leader
    named = option or {}
    return {name: leader for name, leader in leaders.items() if leader in named and name not in named}
