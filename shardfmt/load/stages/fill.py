"""Missing values: each gets a stand-in value, and unless `fill` gave that, a `__present` array shows where.

A window is never missing as a whole, so its field is not nullable. Its stored field `<name>__present` has a flag for
each step, and the pair is treated here as a nullable field is.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from shardfmt.errors import UsageError, quote
from shardfmt.format.field import Field
from shardfmt.load.options import RecordOptions
from shardfmt.load.stages.stage import Batch, BatchContext, Schema, Setup, Stage, with_companions
from shardfmt.load.stages.values import as_value_of
from shardfmt.read.columns import BLANK, MISSING_LABEL, PRESENT, Column, companion, filled, shows_missing
from shardfmt.read.reader import Reader


class Fill(Stage):
    def __init__(self, setup: Setup) -> None:
        reader = setup.reader
        self._given = fill_values(reader, setup.options)
        self._fields = {name: field for name, field in setup.types.items() if field.nullable}
        self._fillers = {name: filler_for(setup, name, field, self._given) for name, field in self._fields.items()}
        self._flags = {name: companion(name, PRESENT, reader.schema) for name in self._fields.keys() - self._given}
        setup.owners |= {flags: name for name, flags in self._flags.items()}
        unlike_any = {name for name, field in self._fields.items() if shows_missing(field)}
        setup.shows_missing |= {name for name in unlike_any if reader.schema[name].meaning != "audio"}

        self._step_fillers = {}
        self._unwanted_flags = set()
        for name, flags in step_flags(reader).items():
            if name in self._given:
                step = dataclasses.replace(setup.types[name], shape=setup.types[name].shape[1:])
                self._step_fillers[name] = as_value_of(name, step, self._given[name], "fill")
            if flags in reader.asked_for:
                continue
            if name in self._given:
                self._unwanted_flags.add(flags)
            else:
                setup.owners[flags] = name
                setup.shows_missing |= {name} if shows_missing(reader.schema[name]) else set()
        self.is_needed = bool(self._fields or self._step_fillers)

    def types_after(self, types: Schema) -> Schema:
        kept = {
            name: dataclasses.replace(field, nullable=False)
            for name, field in types.items()
            if name not in self._unwanted_flags
        }
        return with_companions(kept, {name: {flags: Field("bool")} for name, flags in self._flags.items()})

    def __call__(self, batch: Batch, context: BatchContext) -> Batch:
        for name, field in self._fields.items():
            present = context.present[name]
            batch[name] = filled(Column(batch[name], present), field, self._fillers[name])
            if name in self._flags:
                batch[self._flags[name]] = present
        for name, filler in self._step_fillers.items():
            batch[name][np.logical_not(batch[name + PRESENT])] = filler
        for flags in self._unwanted_flags:
            del batch[flags]
        return batch


def filler_for(setup: Setup, name: str, field: Field, given: Mapping[str, Any]) -> Any:
    """For a stored field that is delivered as `field`. A missing class number must be no class."""
    if name in given:
        return as_value_of(name, field, given[name], "fill")
    if setup.reader.schema[name].meaning == "audio" and field.placement == "record":  # A missing clip is silence.
        return as_value_of(name, field, 0, "fill")
    marker = MISSING_LABEL if setup.reader.schema[name].meaning == "label" else setup.missing_masks.get(name)
    if marker is None or None in field.shape:
        return BLANK
    setup.shows_missing.add(name)
    try:
        return as_value_of(name, field, marker, "fill")
    except UsageError:
        raise UsageError(
            f"Field {quote(name)} can be missing, which is delivered as {marker}, and {field.dtype} cannot hold "
            "that. Cast it to a wider or signed type, or give it a value with fill=."
        ) from None


def fill_values(reader: Reader, options: RecordOptions) -> dict[str, Any]:
    """The option `fill`, by field."""
    if isinstance(options.fill, Mapping):
        for name in options.fill:
            reader.field(name)
        return dict(options.fill)
    nullable = [name for name, field in reader.schema.items() if field.nullable]
    return {} if options.fill is None else dict.fromkeys([*nullable, *step_flags(reader)], options.fill)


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


def with_step_flags(reader: Reader) -> Reader:
    """With the flags selected wherever their field is."""
    flags = {name: reader.known[name] for name in step_flags(reader).values()}
    return Reader(reader.view, reader.schema | flags, reader.verify, reader.classes, reader.known, reader.asked_for)
