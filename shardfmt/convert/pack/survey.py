"""Deciding the type of every field, and the classes of every label, from the chunks seen so far."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from shardfmt.convert.limits import MAX_FIELDS
from shardfmt.convert.pack.labels import in_natural_order, is_number, names_in, renumbered_name
from shardfmt.convert.settings import PackSettings
from shardfmt.convert.sources.source import Chunk, Source
from shardfmt.errors import InputError, SchemaError, UsageError, listing, quote
from shardfmt.format.field import Field
from shardfmt.media.shrink import shrunk_size
from shardfmt.options import option
from shardfmt.read.dataset import Dataset
from shardfmt.write.infer import MIXED, Guess


class OutputTypes(NamedTuple):
    """The types and classes to write, by the input's field names. `pixels` and `blocks` are not applied yet."""

    types: dict[str, Field]
    classes: dict[str, list[str]]  # Empty for a label that has numbers and no class names.


class Outgrown(Exception):
    """A chunk needs other types than those being written."""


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
        self._known |= {name: field for name, field in options.types.items() if name not in options.patterns}
        self._seen: dict[str, None] = {}
        self._meet(dict.fromkeys([*source.names, *source.types]))
        self._guesses = {name: Guess() for name in self._seen if options.wants(name)}
        self._sorted: dict[str, tuple[int, list[str]]] = {}  # Class lists, with the number of names found by then.
        self._names: dict[str, set[str]] = {}
        self._numbered: set[str] = set()
        self._mixed: dict[str, str] = {}
        self.records = 0

    def _meet(self, names: Mapping[str, Any]) -> None:
        self._options.meet(names)
        for name in (name for name in names if name not in self._seen):
            self._seen[name] = None
            if field := self._options.declared(name):
                self._known[name] = field

    def add(self, chunks: Iterable[Chunk]) -> None:
        for chunk in chunks:
            self._add(chunk)

    def _add(self, chunk: Chunk) -> None:
        self._meet(chunk.columns)
        if len(self._seen) > MAX_FIELDS:
            raise InputError(
                f"{chunk.where(0)}: there are over {MAX_FIELDS:,} fields, such as {quote(list(self._seen)[-1])}. "
                f"If the keys of an object are data, keep it in one field with {option('types', {'NAME': 'json'})}."
            )
        for name in filter(self._options.wants, self._seen):
            before = self._guesses.setdefault(name, Guess(nullable=self.records > 0))
            column, field = chunk.columns.get(name), self._known.get(name)
            if field is None:
                after = self._guesses[name] = before.merge(column.guess() if column else Guess(nullable=True))
                if after.dtype == MIXED:
                    self._mixed.setdefault(name, chunk.where(0))
            if column and self._collects(name):
                self._collect(name, column.values(field or Field("str")), chunk)
        self.records += chunk.length

    def watched(self, chunks: Iterable[Chunk], plan: OutputTypes) -> Iterator[Chunk]:
        """`chunks`, added one by one. Raises `Outgrown` at the first that `plan` does not fit."""
        for chunk in chunks:
            self._add(chunk)
            if (needed := self.plan()) != plan:
                if not self._source.once:
                    raise Outgrown
                name = next(
                    name
                    for name, field in needed.types.items()
                    if field != plan.types.get(name) or needed.classes.get(name) != plan.classes.get(name)
                )
                is_type = needed.types[name] != plan.types.get(name)
                advice = option("types", {name: needed.types[name]}) if is_type else "its names in classes="
                raise SchemaError(
                    f"{chunk.where(0)} or soon after: field {quote(name)} does not fit the type of the first records, "
                    f"and this input can be read only once. Pass {advice}."
                )
            yield chunk

    def _collect(self, name: str, values: Any, chunk: Chunk) -> None:
        names = self._names.setdefault(name, set())
        found, has_numbers = names_in(values)
        names.update(found)
        if has_numbers:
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
        seen = [*self._seen, *options.rename.values()]
        unmatched = [pattern for pattern in options.patterns if not any(fnmatchcase(name, pattern) for name in seen)]
        return [name for name in options.named() if name not in self._seen and name not in optional] + unmatched

    def knows_all(self) -> bool:
        """Whether the input declares all its types and classes, so that no record can change the plan."""
        return self._source.dataset is not None and not any(map(self._collects, self._options.types))

    def needs_all(self) -> bool:
        """Whether the rest of the input is so likely to change the plan that writing should wait for it."""
        files = any(field.is_file for field in self._options.types.values()) and not self._source.from_step
        return bool(self._absent()) or files or any(self._names.values())

    def plan(self) -> OutputTypes:
        options = self._options
        if self._seen and (absent := self._absent()):
            raise SchemaError(f"The input has no field {quote(absent[0])}. Its fields are {listing(self._seen)}.")
        types = {}
        for name in options.fields or self._guesses | {
            n: f for n, f in options.types.items() if n not in options.patterns
        }:
            guess = self._guesses.get(name, Guess(nullable=True))
            if guess.shape is None and name not in self._known and any(n.startswith(f"{name}.") for n in self._seen):
                continue  # An object that is sometimes null: its members are the fields.
            field = self._known.get(name) or guess.field()
            if (
                name not in self._known
                and (name in self._given or name in self._source.classes)
                and not self._is_marked(name)
            ):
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

    def _is_marked(self, name: str) -> bool:
        """Whether the input's lists of labels have -1 in them. An item cannot be missing, so they stay numbers."""
        guess = self._guesses.get(name, Guess())
        return name in self._source.classes and name not in self._given and bool(guess.shape) and guess.negative

    def _classes(self, name: str) -> list[str]:
        found = self._names.get(name, set())
        if name not in self._sorted or self._sorted[name][0] != len(found):
            stored, own = self._stored.get(name, ()), self._source.classes.get(name)
            if given := self._given.get(name):
                classes = list(given)
            elif not own and all(map(is_number, found)) and not any(map(is_number, stored)):
                classes = list(stored)
            else:
                new = own or in_natural_order(found)
                classes = list(dict.fromkeys([*stored, *new])) if stored or own else list(new)
            self._sorted[name] = len(found), classes
        return self._sorted[name][1]

    def report(self) -> None:
        """Warn about fields that are stored in a way that the user may not expect."""
        for name in filter(self._is_marked, self._guesses.keys() - self._known.keys()):
            self._options.note(
                f"field {quote(name)} has -1 in its lists of labels, so it is stored as {self._guesses[name].field()} "
                f"with the same numbers, and without the class names {listing(self._source.classes[name], 3)}."
            )
        for name in self._names:
            if not self._stored.get(name) and (changed := renumbered_name(classes := self._classes(name))):
                self._options.note(
                    f"field {quote(name)}: its labels are taken as names, so {quote(changed)} is stored as "
                    f"{classes.index(changed)}. To keep numbers, give it a number's type with {option('types')}, "
                    f"and name any mark for missing values with {option('missing')}."
                )
        for name, where in self._mixed.items():
            self._options.note(
                f"field {quote(name)} is stored as {self._guesses[name].field()}: no other type holds all its values "
                f"exactly (from {where} on). Pass {option('types')} to choose a type, "
                f"or {option('missing')} to name a text that marks missing values."
            )


def stored_field(field: Field, options: PackSettings) -> Field:
    """The type of a field after `pixels`, `decoded` and `resize`."""
    if field.meaning != "image":
        return field
    if field.is_file and options.pixels:
        return Field("uint8", (*options.pixels, 3), field.nullable)
    if field.is_file:
        return Field("uint8", (None, None, 3), field.nullable, "image") if options.decoded else field
    height, width, *channels = field.shape
    size = shrunk_size((height, width), options.resize) if height and width else (None, None)
    return dataclasses.replace(field, shape=(*size, *channels)) if options.resize else field


def stored_types(plan: OutputTypes, options: PackSettings) -> dict[str, Field]:
    """The data set's schema."""
    images = [
        field for field in plan.types.values() if field.meaning == "image" and (field.is_file or not options.pixels)
    ]
    if (
        given := next((name for name in ("pixels", "resize", "decoded") if getattr(options, name)), None)
    ) and not images:
        raise UsageError(
            f"{option(given)} needs an image field. Declare one with {option('types', {'NAME': 'image'})}."
        )
    if options.pixels and (targets := [n for n, field in plan.types.items() if field.meaning in ("mask", "boxes")]):
        raise UsageError(
            f"{option('pixels')} crops the images, so {listing(targets)} would no longer match them. "
            f"Pass {option('resize')} and {option('decoded', True)}, and crop when loading."
        )
    types = {name: stored_field(field, options) for name, field in plan.types.items()}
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
