"""What an export stores beside its values, so that packing it again loses nothing."""

from typing import Any

from shardfmt.read.dataset import Dataset


def description(dataset: Dataset) -> dict[str, Any]:
    """What an export carries beside its values, so that packing it again loses nothing."""
    return {
        "types": {name: str(field) for name, field in dataset.schema.items()},
        "classes": {name: dataset.classes(name) for name, field in dataset.schema.items() if field.meaning == "label"},
        "metadata": dataset.metadata,
    }


SCHEMA_NAME = "schema.json"

METADATA_KEY = b"shardfmt"
