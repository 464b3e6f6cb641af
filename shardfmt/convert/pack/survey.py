"""Deciding the type of every field, and the classes of every label, from the chunks seen so far."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from shardfmt.convert.settings import PackSettings
from shardfmt.convert.sources.source import Chunk, Source
from shardfmt.errors import InputError, SchemaError, UsageError, listing, quote
from shardfmt.format.field import Field
from shardfmt.options import option
from shardfmt.read.dataset import Dataset
from shardfmt.write.infer import MIXED, Guess
from shardfmt.write.labels import natural

_MOST_FIELDS = 20_000


class OutputTypes(NamedTuple):
    """The types and classes to write, by the input's field names. `pixels` and `blocks` are not applied yet."""

    types: dict[str, Field]
    classes: dict[str, list[str]]  # Empty for a label that has numbers and no class names.


class Survey:
    """A field's type is the first of: the one declared, the one stored in `base`, the input's own, and a guess."""

    def __init__(self, source: Source, options: PackSettings, base: Dataset | None) -> None:
        self._source, self._options = source, options
        self._given = options.classes_from | options.classes
        self._stored: dict[str, Sequence[str]] = {}
        self._known = dict(source.types)
        if base is not None and not options.blocks:
            inputs = {new: old for old, new in options.rename.items()}
            for name, field in base.schema.items():
                was_image = options.pixels and field.dtype == "uint8" and field.shape == (*options.pixels, 3)
                self._known[inputs.get(name, name)] = (
                    Field("bytes", (), field.nullable, "image") if was_image else field
                )
                if field.meaning == "label":
                    self._stored[inputs.get(name, name)] = base.classes(name)
        self._known |= options.types
        self._guesses = {name: Guess() for name in source.types if self.wants(name)}
        self._seen = dict.fromkeys(source.types)
        self._names: dict[str, set[str]] = {}
        self._numbered: set[str] = set()
        self._mixed: dict[str, str] = {}
        self.records = 0

    def wants(self, name: str) -> bool:
        return self._options.fields is None or name in self._options.fields

    def add(self, chunks: Iterable[Chunk]) -> None:
        for chunk in chunks:
            self._add(chunk)

    def _add(self, chunk: Chunk) -> None:
        self._seen |= dict.fromkeys(chunk.columns)
        if len(self._seen) > _MOST_FIELDS:
            raise InputError(
                f"{chunk.where(0)}: there are over {_MOST_FIELDS:,} fields, such as {quote(list(self._seen)[-1])}. "
                f"If the keys of an object are data, keep it in one field with {option('types', {'NAME': 'json'})}."
            )
        for name in filter(self.wants, self._seen):
            before = self._guesses.setdefault(name, Guess(nullable=self.records > 0))
            column, field = chunk.columns.get(name), self._known.get(name)
            if field is None:
                after = self._guesses[name] = before.merge(column.guess() if column else Guess(nullable=True))
                if after.dtype == MIXED:
                    self._mixed.setdefault(name, chunk.where(0))
            if column and self._collects(name):
                self._collect(name, column.values(field or Field("str")), chunk)
        self.records += chunk.length

    def _collect(self, name: str, values: Any, chunk: Chunk) -> None:
        names = self._names.setdefault(name, set())
        for value in values:
            for label in value if isinstance(value, list | tuple | np.ndarray) else [value]:
                if isinstance(label, str):
                    names.add(str(label))
                elif isinstance(label, int | np.integer):
                    self._numbered.add(name)
        if name in self._numbered and not all(map(is_number, names)):
            raise InputError(
                f"{chunk.where(0)} or soon after: field {quote(name)} has both numbers and names as labels. "
                f"Say which name each number stands for, with {option('classes_from')}."
            )

    def _collects(self, name: str) -> bool:
        """Whether the field's class names must be collected from its values."""
        is_label = name in self._known and self._known[name].meaning == "label"
        return is_label and not self._given.get(name) and not self._source.classes.get(name)

    def _absent(self) -> list[str]:
        options = self._options
        optional = {name for name, field in options.types.items() if field.nullable and self._source.files is None}
        named = [*options.types, *(options.fields or ()), *options.rename, *options.classes]
        return [name for name in named if name not in self._seen and name not in optional]

    def needs_all(self) -> bool:
        """Whether the rest of the input is so likely to change the plan that writing should wait for it."""
        files = any(field.meaning == "image" for field in self._options.types.values())
        return bool(self._absent()) or files or any(self._names.values())

    def plan(self) -> OutputTypes:
        options = self._options
        if self._seen and (absent := self._absent()):
            raise SchemaError(f"The input has no field {quote(absent[0])}. Its fields are {listing(self._seen)}.")
        types = {}
        for name in options.fields or self._guesses | options.types:
            guess = self._guesses.get(name, Guess(nullable=True))
            if guess.shape is None and name not in self._known and any(n.startswith(f"{name}.") for n in self._seen):
                continue  # An object that is sometimes null: its members are the fields.
            field = self._known.get(name) or guess.field()
            if name not in self._known and (name in self._given or name in self._source.classes):
                field = Field("int64", (None,) * len(field.shape), field.nullable, "label")
            types[name] = field
        if options.classes_from and not options.classes_from.keys() & types.keys():
            raise UsageError(
                f"{option('classes_from')} has classes for {listing(options.classes_from)}, but the fields here are "
                f"{listing(types)}. Match the names with {option('rename')}."
            )
        return OutputTypes(
            types, {name: self._classes(name) for name, field in types.items() if field.meaning == "label"}
        )

    def _classes(self, name: str) -> list[str]:
        if given := self._given.get(name):
            return list(given)
        stored, own, found = self._stored.get(name, ()), self._source.classes.get(name), self._names.get(name, set())
        if not own and all(map(is_number, found)) and not any(map(is_number, stored)):
            return list(stored)
        return list(dict.fromkeys([*stored, *(own or sorted(found, key=natural))]))

    def report(self) -> None:
        """Warn about fields with mixed values, which are stored as `json` or `str`."""
        for name, where in self._mixed.items():
            self._options.note(
                f"field {quote(name)} is stored as {self._guesses[name].field()}: no other type holds all its values "
                f"exactly (from {where} on). Pass {option('types')} to choose a type, "
                f"or {option('missing')} to name a text that marks missing values."
            )


def is_number(name: str) -> bool:
    return name.isascii() and name.isdigit() and (name == "0" or name[0] != "0")


def stored_types(plan: OutputTypes, options: PackSettings) -> dict[str, Field]:
    """The data set's schema."""
    types: Mapping[str, Field] = plan.types
    images = [name for name, field in types.items() if field.meaning == "image"]
    if (options.pixels or options.resize) and not images:
        given = option("pixels" if options.pixels else "resize")
        raise UsageError(f"{given} needs an image field. Declare one with {option('types', {'NAME': 'image'})}.")
    if options.pixels:
        types = {**types, **{name: Field("uint8", (*options.pixels, 3), types[name].nullable) for name in images}}
    if options.blocks:
        name = token_field(plan)
        field = Field.parse(options.dtype or types[name].dtype)
        if "int" not in field.dtype or field.shape or field.meaning:
            raise UsageError(f"{option('dtype')} takes an integer type such as uint16, found {quote(options.dtype)}.")
        types = {name: dataclasses.replace(field, shape=(options.blocks,))}
    renamed = {options.rename.get(name, name): field for name, field in types.items()}
    if len(renamed) < len(types):
        raise UsageError(f"{option('rename')} gives two of the fields {listing(types)} one name.")
    return renamed


def token_field(plan: OutputTypes) -> str:
    found = [name for name, f in plan.types.items() if "int" in f.dtype and len(f.shape) == 1 and not f.meaning]
    if len(found) != 1:
        raise UsageError(
            f"{option('blocks')} cuts one field of integer lists, found {listing(found)}. "
            f"Choose it with {option('fields')}."
        )
    return found[0]
