"""What the metadata says of the tokenizer, and whether the ids of several data sets mean the same tokens."""

import itertools
from collections.abc import Mapping
from typing import Any

from shardfmt.errors import quote

TOKENIZER_FACTS = ("tokenizer", "tokenizer_hash", "eos", "vocab_size")

Metadata = Mapping[str, Any]


def tokenizer_conflict(pieces: Mapping[str, Metadata]) -> str | None:
    """A sentence that names two pieces with different tokenizers, and what to do. The keys name the pieces."""
    # A job may have thousands of parts, but few that differ.
    distinct: dict[str, tuple[str, Metadata]] = {}
    for where, metadata in pieces.items():
        distinct.setdefault(_tokenizer(metadata), (where, metadata))
    for (first_where, first), (second_where, second) in itertools.combinations(distinct.values(), 2):
        # One tokenizer goes by many names, such as that on the Hub and a path, so the hash of its file counts first.
        have_hashes = first.get("tokenizer_hash") and second.get("tokenizer_hash")
        key = "tokenizer_hash" if have_hashes else "tokenizer"
        if first.get(key) and second.get(key) and first[key] != second[key]:
            other_way = "" if have_hashes else ' If these are one, give both the same "tokenizer" in their metadata.'
            return (
                f"The tokenizer of {first_where} is {_tokenizer(first)}, but that of {second_where} is "
                f"{_tokenizer(second)}, so one id would mean two tokens. Pack all the text with one tokenizer."
                f"{other_way}"
            )
    return None


def _tokenizer(metadata: Metadata) -> str:
    name = quote(metadata.get("tokenizer", "unnamed"))
    digest = metadata.get("tokenizer_hash")
    return f"{name} (tokenizer_hash {quote(digest)})" if digest else name
