"""The form of what a loader yields: a dict, a bare value, or a pair of these."""

from collections.abc import Callable, Mapping
from typing import Any

from shardfmt.errors import UsageError, listing, quote
from shardfmt.load.options import RecordSettings, as_list
from shardfmt.load.records import Records
from shardfmt.read.columns import PRESENT


class Form:
    """Arranges named values as `fields` and `target` ask. A companion goes where its field goes.

    If a transform gives nothing under the one name in `fields`, the features are the dict that it gave.
    """

    def __init__(self, records: Records, options: RecordSettings, owners: Mapping[str, str]) -> None:
        self._fields, self._target, self._owners = options.fields, options.target, owners
        self._targets = as_list(options.target)
        if not options.has_transform:
            for name in self._targets:
                records.reader.field(name)
        if options.index and isinstance(options.fields, str):
            raise UsageError(f"A bare array leaves no room for index=True. Pass fields=[{quote(options.fields)}].")
        if self._targets and not records.dataset.schema.keys() - self._targets and not options.has_transform:
            raise UsageError("target takes every field that is selected, which leaves no features.")
        for option in ("fields", "target"):
            name = getattr(options, option)
            if isinstance(name, str) and name + PRESENT in owners and name not in records.evident_when_missing:
                raise UsageError(
                    f"Field {quote(name)} can be missing, and a bare array cannot show where. Give it a value with "
                    f"fill=, or pass {option}=[{quote(name)}] to get {quote(name + PRESENT)} beside it."
                )

    def __call__(self, values: Mapping[str, Any], kind: Callable[..., dict[str, Any]] = dict) -> Any:
        fields, target = self._fields, self._target
        is_bare = isinstance(fields, str) and fields in values
        try:
            if target is None:
                return values[fields] if is_bare else kind(values)
            features, targets = kind(), kind({name: values[name] for name in self._targets})
            for name, value in values.items():
                (targets if self._owners.get(name, name) in self._targets else features)[name] = value
            return (
                values[fields] if is_bare else features,
                values[target] if isinstance(target, str) else targets,
            )
        except KeyError as error:
            raise UsageError(f"The transform must return {quote(error.args[0])}; it gave {listing(values)}.") from None
