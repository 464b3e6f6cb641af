"""The one path from record numbers to a batch, which every loader and adapter wraps."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardfmt.errors import UsageError, quote
from shardfmt.format.field import Field
from shardfmt.load.options import RecordOptions, as_list
from shardfmt.read.columns import PRESENT, blank, companion, filled
from shardfmt.read.dataset import Dataset, Source, open

Batch = dict[str, Any]  # For each name, a stacked array or a list.


class Batcher:
    """Reads batches. Threads may share it, and it pickles small."""

    def __init__(self, source: Source, options: RecordOptions) -> None:
        self.options = options
        names = None if options.fields is None else as_list(options.fields) + as_list(options.target)
        verify = options.verify
        if verify is None:
            verify = source._verify if isinstance(source, Dataset) else True
        self.dataset = open(source, fields=names, verify=verify)
        schema = self.dataset.schema
        self.types: dict[str, Field] = {}  # Of one record's share of each entry of a batch.
        self._owners: dict[str, str] = {}  # The field that each companion goes with.
        self._fillers = {name: blank(field) for name, field in schema.items() if field.nullable}
        for name, field in schema.items():
            self.types[name] = field
            if field.nullable:
                self._add_companion(name, PRESENT, Field("bool"))
        self._targets = as_list(options.target)
        for name in self._targets:
            self.dataset._field(name)
        if self._targets and not schema.keys() - self._targets:
            raise UsageError("target takes every field that is selected, which leaves no features.")
        for option in ("fields", "target"):
            if isinstance(name := getattr(options, option), str) and name + PRESENT in self._owners:
                raise UsageError(
                    f"Field {quote(name)} can be missing, and a bare array cannot show where. "
                    f"Pass {option}=[{quote(name)}] to get {quote(name + PRESENT)} beside it."
                )

    def _add_companion(self, name: str, suffix: str, field: Field) -> None:
        self.types[companion(name, suffix, self.dataset.schema)] = field
        self._owners[name + suffix] = name

    def read(self, numbers: NDArray[np.int64]) -> Batch:
        """The records `numbers`, which must exist, with an entry for each of `types`."""
        batch = {}
        for name, column in self.dataset._read(numbers).items():
            if column.present is None:
                batch[name] = column.values
            else:
                batch[name] = filled(column, self.types[name], self._fillers[name])
                batch[name + PRESENT] = column.present
        return batch

    def arrange(self, values: Mapping[str, Any], kind: Callable[..., dict[str, Any]] = dict) -> Any:
        """What the caller gets, as `fields` and `target` ask: a dict, a bare value, or a pair of these."""
        fields, target = self.options.fields, self.options.target
        if target is None:
            return values[fields] if isinstance(fields, str) else kind(values)
        features, targets = kind(), kind()
        for name, value in values.items():
            (targets if self._owners.get(name, name) in self._targets else features)[name] = value
        return (
            values[fields] if isinstance(fields, str) else features,
            values[target] if isinstance(target, str) else targets,
        )
