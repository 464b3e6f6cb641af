"""What the metadata says of annotated objects, when records of several data sets are joined."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from shardfmt.errors import SchemaError

_CATEGORY_IDS = "category_ids"
_FLIP_PAIRS = "flip_pairs"

Metadata = Mapping[str, Any]


def joined_category_ids(pieces: Sequence[Metadata]) -> dict[str, Any]:
    """The entry for the joined metadata, if there is one. Of two ids for a name, the later piece's stays."""
    tables = [metadata[_CATEGORY_IDS] for metadata in pieces if _CATEGORY_IDS in metadata]
    if not tables or not all(isinstance(table, dict) for table in tables):
        return {}
    return {_CATEGORY_IDS: {name: number for table in tables for name, number in table.items()}}


def check_same_flip_pairs(pieces: Mapping[str, Metadata]) -> None:
    """The keys name the pieces for the message."""
    distinct: dict[frozenset[Any], str] = {}
    for where, metadata in pieces.items():
        with suppress(KeyError, TypeError):  # Anybody may have written the metadata.
            distinct.setdefault(frozenset(map(frozenset, metadata[_FLIP_PAIRS])), where)
    if len(distinct) > 1:
        first, second, *_ = distinct.values()
        raise SchemaError(
            f"The metadata of {first} has other flip_pairs than that of {second}, so one place in a list of points "
            "would mean two things. Put the points in one order, and give both the same flip_pairs."
        )
