"""Records that the user's code takes from a data set keep its types, though they hold plain bytes and numbers."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from shardfmt.arguments import option
from shardfmt.convert.settings import PackSettings
from shardfmt.convert.sources.media.image_files import is_image
from shardfmt.errors import InputError, quote
from shardfmt.format.field import Field
from shardfmt.read.reader import Reader, record_watcher

_MOST_KEPT = 16  # A filter may read any number of records for each that it gives.


class _ClassNumber(int):
    """A label that is an object of its own, so that it can be followed. Python shares its small integers."""


class TakenRecords:
    """The first record decides `types` and `classes`: those of each value that is the very object that was read."""

    def __init__(self, options: PackSettings) -> None:
        self.types: dict[str, Field] = {}
        self.classes: dict[str, Sequence[str]] = {}
        self._options = options
        self._taken: list[tuple[Reader, dict[str, Any]]] = []
        self._is_decided = False

    def watch(self, records: Iterator[Mapping[str, Any]]) -> Iterator[Mapping[str, Any]]:
        number = 0
        while True:
            token = record_watcher.set(self._note)
            try:
                record = next(records, None)
            finally:
                record_watcher.reset(token)
            if record is None:
                return
            if not self._is_decided:
                self._decide(record)
            self._check_labels(record, number)
            yield {name: int(value) if type(value) is _ClassNumber else value for name, value in record.items()}
            number += 1

    def _note(self, reader: Reader, record: dict[str, Any]) -> None:
        for name, value in record.items():
            if type(value) is int and reader.schema[name].meaning == "label":
                record[name] = _ClassNumber(value)
        self._taken.append((reader, dict(record)))  # A copy, because the caller may change it.
        del self._taken[:-_MOST_KEPT]

    def _is_open(self, name: str) -> bool:
        """Whether the field is stored, and the user has not said how."""
        options = self._options
        is_given = options.declared(name) or name in options.classes or name in options.inherited_classes
        return options.wants(name) and not is_given

    def _origins(self, name: str, value: Any) -> Iterator[tuple[Reader, str]]:
        """The fields that `value` was read from, the latest first. `None` and plain integers need the same name."""
        is_shared = value is None or type(value) in (int, bool)
        for reader, record in reversed(self._taken):
            if not is_shared:
                yield from ((reader, own_name) for own_name, own_value in record.items() if own_value is value)
            elif name in record and isinstance(record[name], type(value)) and record[name] == value:
                yield reader, name

    def _decide(self, record: Mapping[str, Any]) -> None:
        self._is_decided = True
        for name in filter(self._is_open, record):
            value = record[name]
            origin = next(self._origins(name, value), None)
            if origin is None:
                self._check_changed(name, value)
                continue
            reader, own_name = origin
            field = reader.schema[own_name]
            if field.meaning or field.dtype == "json":
                self.types[name] = field
            if field.meaning == "label":
                self.classes[name] = reader.classes.get(own_name, ())

    def _check_changed(self, name: str, value: Any) -> None:
        """A new value under an old name may or may not mean what the old one did. An image file speaks for itself."""
        for reader, _ in self._taken:
            field = reader.schema.get(name)
            if field is None or not field.meaning:
                continue
            if not (field.meaning == "image" and (not isinstance(value, bytes) or is_image(value))):
                raise InputError(f"record 0, field {quote(name)}: {self._advice(name, field)}")

    def _check_labels(self, record: Mapping[str, Any], number: int) -> None:
        for name, classes in self.classes.items():
            value = record.get(name)
            if value is None or not classes:
                continue
            reader, own_name = next(self._origins(name, value), (None, ""))
            if reader is None or not _same(reader.classes.get(own_name, ()), classes):
                raise InputError(f"record {number:,}, field {quote(name)}: {self._advice(name, self.types[name])}")

    def _advice(self, name: str, field: Field) -> str:
        if field.meaning == "label":
            keep = f"Pass {option('classes_from')} if its numbers mean the same classes"
        else:
            keep = f"Pass {option('types', {name: field})} if it still is"
        return (
            f"it was of type {field} in the data set that it came from, but this is another value, or one from "
            f"another data set. {keep}, or declare another type with {option('types')}."
        )


def _same(first: Sequence[str], second: Sequence[str]) -> bool:
    return first is second or first == second
