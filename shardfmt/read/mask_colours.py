"""What the metadata says of masks, when records of several data sets are joined."""

from collections.abc import Mapping, Sequence
from typing import Any

from shardfmt.arguments import option
from shardfmt.errors import SchemaError, quote

MASK_COLOURS = "mask_colours"


def mask_colours(metadata: Mapping[str, Any]) -> dict[str, list[str]]:
    """For each mask that was packed from colours, the colour of each id."""
    lists = metadata.get(MASK_COLOURS)
    return {name: own for name, own in lists.items() if isinstance(own, list)} if isinstance(lists, dict) else {}


def joined_mask_colours(pieces: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """The entry for the joined metadata, if there is one. It has each field's longest list."""
    longest: dict[str, list[str]] = {}
    for metadata in pieces:
        for name, colours in mask_colours(metadata).items():
            longest[name] = max(longest.get(name, []), colours, key=len)
    return {MASK_COLOURS: longest} if longest else {}


def check_same_colours(pieces: Mapping[str, Mapping[str, Any]]) -> None:
    """One piece's colours may go on from another's. The keys name the pieces for the message."""
    longest = mask_colours(joined_mask_colours(list(pieces.values())))
    for where, metadata in pieces.items():
        for name, colours in mask_colours(metadata).items():
            if longest[name][: len(colours)] != colours:
                raise SchemaError(
                    f"In {where}, the ids of {quote(name)} stand for other colours than in the records to be joined "
                    f"with them. Pack one with the other as {option('classes_from')}."
                )
