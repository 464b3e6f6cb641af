"""The options `fields` and `target`: whether a batch is delivered as a dict, a bare value, or a pair of these."""

from collections.abc import Callable, Mapping
from typing import Any

from shardfmt.errors import UsageError, listing, quote
from shardfmt.load.options import as_list
from shardfmt.load.stages.stage import Setup
from shardfmt.read.columns import PRESENT


class FeaturesAndTarget:
    """It comes after the last stage, and after an adapter has made tensors. A companion goes where its field goes.

    If a transform gives nothing under the one name in `fields`, the features are the dict that it gave.
    """

    def __init__(self, setup: Setup) -> None:
        options = setup.options
        self._fields = options.fields
        self._target = options.target
        self._owners = setup.owners
        self.targets = as_list(options.target)
        if options.index and isinstance(options.fields, str):
            raise UsageError(f"A bare array leaves no room for index=True. Pass fields=[{quote(options.fields)}].")
        if self.targets and not options.has_transform:
            taken = [name for target in self.targets for name in as_list((options.stack or {}).get(target, target))]
            for name in taken:
                setup.reader.field(name)
            if not setup.reader.schema.keys() - taken:
                raise UsageError("target takes every field that is selected, which leaves no features.")
        for option, bare in (("fields", options.fields), ("target", options.target)):
            if isinstance(bare, str) and bare + PRESENT in setup.owners and bare not in setup.shows_missing:
                raise UsageError(
                    f"Field {quote(bare)} can be missing, and a bare array cannot show where. Give it a value with "
                    f"fill=, or pass {option}=[{quote(bare)}] to get {quote(bare + PRESENT)} beside it."
                )

    def __call__(self, entries: Mapping[str, Any], new_dict: Callable[..., dict[str, Any]] = dict) -> Any:
        bare_name = self._fields if isinstance(self._fields, str) and self._fields in entries else None
        if self._target is None:
            return new_dict(entries) if bare_name is None else entries[bare_name]
        for name in self.targets:
            if name not in entries:
                raise UsageError(f"The transform must return {quote(name)}; it gave {listing(entries)}.")
        features = new_dict()
        targets = new_dict({name: entries[name] for name in self.targets})
        for name, values in entries.items():
            side = targets if self._owners.get(name, name) in self.targets else features
            side[name] = values
        return (
            features if bare_name is None else entries[bare_name],
            entries[self._target] if isinstance(self._target, str) else targets,
        )
