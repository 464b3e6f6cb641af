"""The metadata of records that are joined from several writes: by an append, a merge, or the commit of parts."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from shardfmt.errors import SchemaError
from shardfmt.read.annotation_facts import check_same_flip_pairs, joined_category_ids
from shardfmt.read.mask_colours import check_same_colours, joined_mask_colours
from shardfmt.read.tokenizer_facts import TOKENIZER_FACTS, tokenizer_conflict

OWN_KEY = "shardfmt"  # What lies under it is shardfmt's, and not the user's.

Metadata = Mapping[str, Any]
Lineage = dict[str, Any]


def check_same_ids(pieces: Mapping[str, Metadata]) -> None:
    """Refuse to join records in which one number means different things. The keys name the pieces for the message."""
    if conflict := tokenizer_conflict(pieces):
        raise SchemaError(f"{conflict} Nothing was written.")
    check_same_colours(pieces)
    check_same_flip_pairs(pieces)


def joined_metadata(pieces: Sequence[tuple[Metadata, int]]) -> dict[str, Any]:
    """From each piece's metadata and number of records. Of two values for a key, the later piece's stays."""
    joined: dict[str, Any] = {}
    for metadata, records in pieces:
        for key, value in metadata.items():
            if records or key not in TOKENIZER_FACTS or key not in joined:  # An empty piece has tokenized nothing.
                joined[key] = value
    joined |= joined_mask_colours([metadata for metadata, _ in pieces])
    joined |= joined_category_ids([metadata for metadata, _ in pieces])
    joined.pop(OWN_KEY, None)
    lineage = joined_lineage([(metadata.get(OWN_KEY), records) for metadata, records in pieces])
    if lineage:
        joined[OWN_KEY] = lineage
    return joined


def made_from(fingerprint: str, records: int) -> Lineage:
    """For records that lie row for row beside those with this fingerprint."""
    return {"made_from": {"fingerprint": fingerprint, "records": records}}


def joined_lineage(pieces: Sequence[tuple[Any, int]]) -> Lineage | None:
    """From what each piece has under `OWN_KEY`, and its number of records. `read/lineage.py` reads the result."""
    filled = [(lineage, records) for lineage, records in pieces if records]
    lineages = [lineage for lineage, _ in filled if lineage]
    total = sum(records for _, records in filled)
    # The parts of one job each name the origin of all the job's records.
    if lineages and lineages.count(lineages[0]) == len(lineages) and _origins(lineages[0], total):
        return dict(lineages[0])
    listed = []
    for lineage, records in filled:
        listed += _origins(lineage, records) or [{"fingerprint": "", "records": records}]
    return {"merged_from": listed} if any(origin["fingerprint"] for origin in listed) else None


def _origins(lineage: Any, records: int) -> list[dict[str, Any]]:
    """The origin of each run of records, or nothing if `lineage` does not describe that many."""
    with suppress(TypeError, KeyError):  # Anybody may have written the metadata.
        stored = [lineage["made_from"]] if "made_from" in lineage else lineage["merged_from"]
        origins = [{"fingerprint": origin["fingerprint"], "records": origin["records"]} for origin in stored]
        if sum(origin["records"] for origin in origins) == records:
            return origins
    return []
