"""Missing steps in windows.

A window is never missing as a whole, so its field is not nullable. The stored field `<name>__present` has a flag for
each step, and this module lets a loader treat the pair as it treats a nullable field.
"""

import dataclasses
from typing import Any

from shardfmt.format.field import Field
from shardfmt.load.stages.fill import filler
from shardfmt.load.stages.stage import Batch, Work
from shardfmt.read.columns import PRESENT
from shardfmt.read.dataset import Dataset, reader_of
from shardfmt.read.reader import Reader


def step_flags(reader: Reader) -> dict[str, str]:
    """For each selected field whose steps can be missing, the name of its flags."""
    return {
        name: name + PRESENT
        for name, field in reader.schema.items()
        if field.placement == "record"
        and field.shape
        and not field.nullable
        and reader.known.get(name + PRESENT) == Field("bool", field.shape[:1])
    }


def with_step_flags(dataset: Dataset) -> Dataset:
    """The data set, with the flags selected wherever their field is."""
    reader = reader_of(dataset)
    absent = {flags: reader.known[flags] for flags in step_flags(reader).values() if flags not in reader.schema}
    if not absent:
        return dataset
    wider = Reader(reader.view, reader.schema | absent, reader.verify, reader.classes, reader.known, reader.asked_for)
    return Dataset(wider, dataset.metadata)


class FillSteps:
    """Writes `value` over the missing steps of one field. The flags then leave the batch, unless `keeps_flags`."""

    def __init__(self, name: str, field: Field, value: Any, keeps_flags: bool) -> None:
        self._name = name
        self._filler = filler(name, dataclasses.replace(field, shape=field.shape[1:]), value, "fill")
        self._keeps_flags = keeps_flags

    def __call__(self, batch: Batch, work: Work) -> Batch:
        flags = self._name + PRESENT
        batch[self._name][~batch[flags]] = self._filler
        if not self._keeps_flags:
            del batch[flags]
        return batch
