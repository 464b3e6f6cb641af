"""What storing repeated texts as labels would save."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import shardfmt
from shardfmt.arguments import option
from shardfmt.errors import listing
from shardfmt.storage.size import format_size

# The bytes of each in a record.
_SLOT = 32
_LABEL = 8
_LEAST_RECORDS = 100
_SAMPLE_RECORDS = 5000
_SAMPLE_BYTES = 2**24


def label_savings(dataset: shardfmt.Dataset, facts: Mapping[str, Any]) -> str | None:
    """A line of advice, if such texts take most of the space. It is an estimate from the first records."""
    texts = [name for name, field in facts["fields"].items() if field["type"] in ("str", "str?") and not field["codec"]]
    if len(dataset) < _LEAST_RECORDS:
        return None
    sample = dataset[: min(_SAMPLE_RECORDS, _SAMPLE_BYTES * len(dataset) // facts["bytes"] + 1)]
    taken = 0.0
    saved = {}
    for name in texts:
        counts = Counter(text or "" for text in sample.column(name))
        seen = Counter(counts.values())
        unseen = seen[1] * (seen[1] - 1) / (2 * seen[2] + 2) if len(sample) < len(dataset) else 0  # Chao's estimate.
        distinct = len(counts) + unseen
        if distinct <= len(dataset) / 4 and len(counts) < len(sample):
            length = sum(len(text.encode()) * count for text, count in counts.items()) / len(sample)
            taken += (_SLOT + length) * len(dataset)
            saved[name] = (_SLOT + length - _LABEL) * len(dataset) - distinct * length
    if 2 * taken <= facts["bytes"]:
        return None
    name = next(iter(saved))
    example = option("types", {name: "label" + "?" * dataset.schema[name].nullable})
    return (
        f"Texts with few distinct values take most of the space: {listing(saved, 4)}. As labels ({example}), "
        f"they would save about {format_size(int(sum(saved.values())))}, and read faster."
    )
