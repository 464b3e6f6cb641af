"""What an export stores beside its values, so that packing it again loses nothing."""

import json
from typing import Any

from shardfmt.convert.input_files import read_file
from shardfmt.read.dataset import Dataset
from shardfmt.storage.location import Location

SCHEMA_NAME = "schema.json"
METADATA_KEY = b"shardfmt"


def description(dataset: Dataset) -> dict[str, Any]:
    return {
        "types": {name: str(field) for name, field in dataset.schema.items()},
        "classes": {name: dataset.classes(name) for name, field in dataset.schema.items() if field.meaning == "label"},
        "metadata": dataset.metadata,
    }


def description_of_tfrecords(folder: Location, names: list[str]) -> Any:
    """The description in `folder`, if `export` wrote all the files `names` there. Otherwise `None`."""
    try:
        facts = json.loads(read_file(folder / SCHEMA_NAME))
        return facts if set(names) <= {SCHEMA_NAME, *facts["tfrecords"]} else None
    except (FileNotFoundError, PermissionError, ValueError, KeyError, TypeError, RecursionError):
        return None
