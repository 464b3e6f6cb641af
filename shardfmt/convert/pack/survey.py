"""Deciding the type of every field, and the classes of every label, from the chunks seen so far."""

import dataclasses
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from shardfmt.ahead import map_on_threads
from shardfmt.arguments import is_in_command, option
from shardfmt.convert.limits import MAX_FIELDS
from shardfmt.convert.pack.labels import (
    FoundLabels,
    FoundNames,
    Naming,
    frequent_classes,
    is_number,
    joined_lists,
    mark_among_numbers,
    with_unknown,
)
from shardfmt.convert.pack.media_types import better_type
from shardfmt.convert.pack.parsed_chunks import ParsedChunks
from shardfmt.convert.settings import PackSettings
from shardfmt.convert.sources.source import Chunk, Source
from shardfmt.errors import InputError, SchemaError, UsageError, listing, quote
from shardfmt.format.canonical import is_unicode
from shardfmt.format.field import Field
from shardfmt.media.boxes import POINTS_NAME
from shardfmt.media.shrink import shrunk_size
from shardfmt.read.dataset import Dataset
from shardfmt.write.heap_column import Flat
from shardfmt.write.infer import Guess

_TARGETS = ("mask", "map", "boxes", "points")

_MANY_NAMES = 2**16  # That are worth sorting on threads.


class OutputTypes(NamedTuple):
    """The types and classes to write, by the input's field names. `pixels` and `blocks` are not applied yet."""

    types: dict[str, Field]
    classes: dict[str, Sequence[str]]  # Empty for a label that has numbers and no class names.


class Outgrown(Exception):
    """A chunk needs other types than those being written."""


class Survey:
    """A field's type is the first of: the one declared, the one stored in `base`, the input's own, and a guess."""

    def __init__(self, source: Source, options: PackSettings, base: Dataset | None) -> None:
        self._source = source
        self._options = options
        self._given_classes = options.inherited_classes | options.classes
        self._stored_classes: dict[str, Sequence[str]] = {}
        self._known_types = dict(source.types)
        self._may_widen = set(source.may_widen)
        if base is not None and not options.blocks:
            inputs = {new: old for old, new in options.rename.items()}
            for name, field in base.schema.items():
                self._may_widen.discard(inputs.get(name, name))
                was_image = options.pixels and field.dtype == "uint8" and field.shape == (*options.pixels, 3)
                self._known_types[inputs.get(name, name)] = (
                    Field("bytes", (), field.nullable, "image") if was_image else field
                )
                if field.meaning == "label":
                    self._stored_classes[inputs.get(name, name)] = base.classes(name)
        self._known_types |= {name: field for name, field in options.types.items() if name not in options.patterns}
        stored = [
            name for name in self._known_types if base is not None and options.rename.get(name, name) in base.schema
        ]
        # For each field that has been looked at: "map", "mask" or "video" if its files turned out to be that.
        self._meanings: dict[str, str | None] = dict.fromkeys(stored)
        self._seen: dict[str, None] = {}
        self._meet(dict.fromkeys([*source.names, *source.types]))
        self._guesses = {name: Guess() for name in self._seen if options.wants(name)}
        self._sorted: dict[str, tuple[int, Sequence[str]]] = {}  # Class lists, with how much had been found by then.
        self._found_classes: dict[str, FoundNames] = {}
        self._namings: dict[str, Naming] = {}
        self._numbered: set[str] = set()
        self._shared_classes: dict[str, Sequence[str]] = {}  # The classes of the other splits, which come first.
        self._has_base_records = base is not None and len(base) > 0
        self.is_held_out = False  # With `min_count`, it then adds no class of its own.
        self.records = 0

    def _meet(self, names: Mapping[str, Any]) -> None:
        self._options.meet(names)
        for name in (name for name in names if name not in self._seen):
            self._seen[name] = None
            if field := self._options.declared(name):
                self._known_types[name] = field
                self._may_widen.discard(name)

    def add(self, chunks: Iterable[Chunk], parsed: ParsedChunks | None = None) -> None:
        """`parsed` gets the values of each chunk."""
        for chunk in chunks:
            labels = self._add(chunk)
            if parsed:
                types = {name: self._known_types.get(name) or guess.field() for name, guess in self._guesses.items()}
                parsed.add(chunk, types, labels)

    def _add(self, chunk: Chunk) -> dict[str, FoundLabels]:
        """Returns the columns of names that were collected."""
        labels = {}
        self._meet(chunk.columns)
        if len(self._seen) > MAX_FIELDS:
            raise InputError(
                f"{chunk.where(0)}: there are over {MAX_FIELDS:,} fields, such as {quote(list(self._seen)[-1])}. "
                f"If the keys of an object are data, keep it in one field with {option('types', {'NAME': 'json'})}."
            )
        for name in filter(self._options.wants, self._seen):
            before = self._guesses.setdefault(name, Guess(nullable=self.records > 0))
            column = chunk.columns.get(name)
            field = self._known_types.get(name)
            if field is None or name in self._may_widen:
                self._guesses[name] = before.merge(column.guess() if column else Guess(nullable=True))
            if field is not None and name in self._may_widen:
                field = self._known_types[name] = _widened(field, self._guesses[name])
            if column and name not in self._meanings and not self._source.checked:
                self._look_at_files(name, field, chunk)
            if column and self._collects(name):
                found = self._collect(name, column.values(field or Field("str")), chunk)
                if found:
                    labels[name] = found
        self.records += chunk.length
        return labels

    def follow(self, first: "Survey") -> None:
        """Give each column the dtype that the cells of the `first` split showed, if that holds its own values.

        A small split may have only whole numbers in a column of fractions, only digits in one of texts, or nothing.
        """
        if self._options.share:  # Each part sees other records of that split, and the parts must agree.
            return
        for name, own in self._guesses.items():
            theirs = first._guesses.get(name)
            if theirs and theirs.fallback == "str":  # Other formats state their values' types.
                both = own.merge(theirs._replace(nullable=False, spelled_nulls=False))
                if both.field().dtype == theirs.field().dtype:
                    self._guesses[name] = both

    def _look_at_files(self, name: str, field: Field | None, chunk: Chunk) -> None:
        guess = self._guesses[name]
        if field is not None or guess.dtype is not None:
            better = better_type(name, field or guess.field(), chunk, self._source, self._options)
            self._meanings[name] = better.meaning if better else None

    def watched(self, chunks: Iterable[Chunk], output: OutputTypes) -> Iterator[Chunk]:
        """`chunks`, added one by one. Raises `Outgrown` at the first that `output` does not fit."""
        for chunk in chunks:
            self._add(chunk)
            needed = self.output_types()
            if needed != output:
                if not self._source.once:
                    raise Outgrown
                name = next(
                    name
                    for name, field in needed.types.items()
                    if field != output.types.get(name) or needed.classes.get(name) != output.classes.get(name)
                )
                is_type = needed.types[name] != output.types.get(name)
                advice = option("types", {name: needed.types[name]}) if is_type else "its names in classes="
                raise SchemaError(
                    f"{chunk.where(0)} or soon after: field {quote(name)} does not fit the type of the first records, "
                    f"and this input can be read only once. Pass {advice}."
                )
            yield chunk

    def _collect(self, name: str, values: Any, chunk: Chunk) -> FoundLabels | None:
        if name not in self._found_classes:
            self._found_classes[name] = FoundNames()
            own = self._source.classes.get(name, ())
            self._namings[name] = Naming(own, True, self._options.missing) if self._counts(name) else Naming()
        names = self._found_classes[name]
        values = self._namings[name](values)
        labels = None
        if isinstance(values, Flat) and values.kind == "str":
            labels = names.add(values)
        elif names.add_labels(values) and not self._counts(name):
            self._numbered.add(name)
        if name in self._numbered and not all(map(is_number, names)):
            raise InputError(
                f"{chunk.where(0)} or soon after: field {quote(name)} has both numbers and names as labels. "
                f"Say which name each number stands for, with {option('classes_from')}."
            )
        return labels

    def _collects(self, name: str) -> bool:
        """Whether the field's class names must be collected from its values."""
        own = self._source.classes.get(name)
        field = self._known_types.get(name)
        is_label = field.meaning == "label" if field else bool(own)
        return is_label and not self._given_classes.get(name) and (not own or self._counts(name))

    def _counts(self, name: str) -> bool:
        """Whether `min_count` decides the label's classes. What a transform passes on has been through that."""
        is_passed_on = self._options.transform and self._source.from_step and self._source.classes.get(name)
        continues_numbers = self._has_base_records and name in self._stored_classes and not self._stored_classes[name]
        return bool(self._options.min_count) and not (
            self._given_classes.get(name) or is_passed_on or continues_numbers
        )

    def counted_fields(self) -> list[str]:
        """Those whose classes depend on how often each name comes in all the records."""
        return list(filter(self._counts, self._found_classes))

    def _absent(self) -> list[str]:
        options = self._options
        optional = {name for name, field in options.types.items() if field.nullable and self._source.files is None}
        seen = [*self._seen, *options.rename.values()]
        unmatched = [pattern for pattern in options.patterns if not any(fnmatchcase(name, pattern) for name in seen)]
        return [name for name in options.named() if name not in self._seen and name not in optional] + unmatched

    def knows_all(self) -> bool:
        """Whether the input declares all its types and classes, so that no record can change the types."""
        return bool(self._source.datasets) and not any(
            map(self._collects, [*self._options.types, *self._source.classes])
        )

    def needs_all(self) -> bool:
        """Whether the rest of the input is so likely to change the types that writing should wait for it."""
        files = any(field.is_file for field in self._options.types.values()) and not self._source.from_step
        return bool(self._absent()) or files or self.collects_names()

    def collects_names(self) -> bool:
        """Whether a class list depends on all the records."""
        return any(names or name not in self._numbered for name, names in self._found_classes.items())

    def has_named_labels(self) -> bool:
        return bool(self._source.classes) or self.collects_names()

    def output_types(self) -> OutputTypes:
        options = self._options
        if self._seen and (absent := self._absent()):
            raise SchemaError(f"The input has no field {quote(absent[0])}. Its fields are {listing(self._seen)}.")
        types = {}
        for name in options.fields or self._guesses | {
            n: f for n, f in options.types.items() if n not in options.patterns
        }:
            guess = self._guesses.get(name, Guess(nullable=True))
            if (
                guess.shape is None
                and name not in self._known_types
                and any(n.startswith(f"{name}.") for n in self._seen)
            ):
                continue  # An object that is sometimes null: its members are the fields.
            field = self._known_types.get(name) or guess.field()
            if (
                name not in self._known_types
                and not self._meanings.get(name)
                and (name in self._given_classes or name in self._source.classes)
                and not self._is_marked(name)
            ):
                field = Field("int64", (None,) * len(field.shape), field.nullable, "label")
            if self._meanings.get(name) and field.dtype in ("bytes", "str"):
                field = Field("bytes", field.shape, field.nullable, self._meanings[name])
            types[name] = field
            self._check_not_coordinates(name, field)
        if options.inherited_classes and not options.inherited_classes.keys() & types.keys():
            raise UsageError(
                f"{option('classes_from')} has classes for {listing(options.inherited_classes)}, but the fields "
                f"here are {listing(types)}. Match the names with {option('rename')}."
            )
        if options.min_count and types and not options.transform and all(f.meaning != "label" for f in types.values()):
            raise UsageError(
                f"{option('min_count', options.min_count)} is for class names, but no field is a label. "
                f"Declare some, as in {option('types', {'NAME': 'label'})}."
            )
        labels = [name for name, field in types.items() if field.meaning == "label"]
        has_many_names = sum(map(len, self._found_classes.values())) > _MANY_NAMES
        lists = (map_on_threads if has_many_names else map)(self._classes, labels)
        return OutputTypes(types, dict(zip(labels, lists, strict=True)))

    def _check_not_coordinates(self, name: str, field: Field) -> None:
        options = self._options
        if not (options.resize or options.pixels) or field.meaning or options.declared(name):
            return
        if field.shape[-1:] == (4,) and (field.shape[:-1] == (None,) or "box" in name.lower()):
            raise UsageError(
                f"Field {quote(name)} may hold boxes, which would no longer match the shrunk images. If its rows are "
                f"x1, y1, x2, y2 in pixels, pass {option('types', {name: 'boxes'})}, with {option('resize')}. "
                f"To store its numbers as they are, pass {option('types', {name: field})}."
            )
        if field.is_array and field.shape and POINTS_NAME.search(name):
            raise UsageError(
                f"Field {quote(name)} may hold points, which would no longer match the shrunk images. If it has x, y "
                f"and visibility for each point of each instance, pass {option('types', {name: 'points'})}, with "
                f"{option('resize')}. To store its numbers as they are, pass {option('types', {name: field})}."
            )

    def _is_marked(self, name: str) -> bool:
        """Whether the input's lists of labels have -1 in them. An item cannot be missing, so they stay numbers."""
        guess = self._guesses.get(name, Guess())
        return name in self._source.classes and name not in self._given_classes and bool(guess.shape) and guess.negative

    def _classes(self, name: str) -> Sequence[str]:
        found = self._found_classes.get(name) or FoundNames()
        progress = self.records if self._counts(name) else len(found)
        if name not in self._sorted or self._sorted[name][0] != progress:
            self._sorted[name] = progress, self._class_list(name, found)
        return self._sorted[name][1]

    def _class_list(self, name: str, found: FoundNames) -> Sequence[str]:
        min_count = self._options.min_count
        if given := self._given_classes.get(name):
            return with_unknown(tuple(given)) if min_count else tuple(given)
        stored = self._stored_classes.get(name, ())
        own = self._source.classes.get(name, ())
        if min_count and self._counts(name):
            shared = self._shared_classes.get(name)
            return joined_lists(stored, shared) if shared else frequent_classes(stored, own, found, min_count)
        first = list(stored)
        if own or name not in self._numbered:
            first += self._shared_classes.get(name, ())
        if not own and found and all(map(is_number, found)) and not any(map(is_number, first)):
            return tuple(stored)
        mark = mark_among_numbers(found)
        if mark is not None and mark not in stored:
            raise InputError(
                f"Field {quote(name)} has whole numbers as labels, and also {quote(mark)}. If that marks a missing "
                f"label, pass {option('missing', mark)} and {option('types', {name: 'label?'})}. "
                f"If it is a class, give the list with {option('classes_from' if is_in_command() else 'classes')}."
            )
        return joined_lists(first, own or found.in_natural_order())

    @staticmethod
    def class_names(surveys: Sequence["Survey"]) -> dict[str, Collection[str]]:
        """The names that these inputs have for each label without a given list, by the field's stored name."""
        names: dict[str, list[FoundNames]] = {}
        for survey in surveys:
            found = {name: labels for name, labels in survey._found_classes.items() if not all(map(is_number, labels))}
            for name, own in survey._source.classes.items():
                found[name] = FoundNames()
                found[name].add(filter(is_unicode, own))
            for name, labels in found.items():
                if not survey._given_classes.get(name):
                    names.setdefault(survey._options.rename.get(name, name), []).append(labels)
        return {name: FoundNames.of_all(parts) for name, parts in names.items()}

    @staticmethod
    def share_classes(surveys: Sequence["Survey"], beside: Mapping[str, Sequence[str]]) -> None:
        """Give the splits of one input one class list for each label. It begins with any list `beside` them."""
        for name in dict.fromkeys(
            name for survey in surveys for name in (*survey._found_classes, *survey._source.classes)
        ):
            first = beside.get(surveys[0]._options.rename.get(name, name), ())
            if surveys[0]._counts(name):
                Survey._share(surveys, name, Survey._counted_classes(surveys, name, first))
                continue
            if len(surveys) == 1 and not first:
                continue
            own = [label for survey in surveys for label in survey._source.classes.get(name, ())]
            found = Survey._found_in(surveys, name)
            are_numbers = not own and all(map(is_number, found))
            if not (own or are_numbers) and any(name in survey._numbered for survey in surveys):
                raise InputError(
                    f"Field {quote(name)} has numbers as labels in one split, and names in another. "
                    f"Say which name each number stands for, with {option('classes_from')}."
                )
            Survey._share(surveys, name, joined_lists(first, own, () if are_numbers else found.in_natural_order()))

    @staticmethod
    def _found_in(surveys: Sequence["Survey"], name: str) -> FoundNames:
        return FoundNames.of_all([survey._found_classes[name] for survey in surveys if name in survey._found_classes])

    @staticmethod
    def _share(surveys: Sequence["Survey"], name: str, classes: Sequence[str]) -> None:
        for survey in surveys:
            survey._shared_classes[name] = classes
            survey._sorted.pop(name, None)

    @staticmethod
    def _counted_classes(surveys: Sequence["Survey"], name: str, first: Sequence[str]) -> Sequence[str]:
        """Only the training split is counted, or the input as a whole if it has no splits."""
        min_count = surveys[0]._options.min_count or 1
        counted = [survey for survey in surveys if not survey.is_held_out]
        if not counted and not first:
            raise UsageError(
                f"With {option('min_count', min_count)}, the training split decides the classes of field "
                f"{quote(name)}, but there is none with that field. Pack it first, beside this split, or name it "
                f"with {option('classes_from')}."
            )
        own = [label for survey in counted for label in survey._source.classes.get(name, ())]
        return frequent_classes(first, own, Survey._found_in(counted, name), min_count)

    @property
    def given_classes(self) -> list[str]:
        """The stored names of the fields whose class lists the user gave."""
        return [self._options.rename.get(name, name) for name, names in self._given_classes.items() if names]


def _widened(field: Field, guess: Guess) -> Field:
    """The narrowest type that holds the values of both. A label, a box or a file can only become nullable."""
    if field.dtype == "json":
        return field
    if field.meaning:
        return dataclasses.replace(field, nullable=field.nullable or guess.nullable)
    wider = Guess(field.dtype, field.shape, field.nullable).merge(guess).field()
    return field if str(wider) == str(field) else wider


def stored_field(field: Field, options: PackSettings) -> Field:
    """The type of a field after `pixels`, `decoded` and `resize`."""
    if field.meaning in ("mask", "map") and field.is_array and options.resize:
        first = int(field.meaning == "mask" and len(field.shape) == 3)  # The axis of the height.
        return dataclasses.replace(field, shape=(*field.shape[:first], None, None, *field.shape[first + 2 :]))
    if field.meaning != "image":
        return field
    if field.is_list:
        return Field("uint8", (None, *options.pixels, 3), field.nullable) if options.pixels else field
    if field.is_file and options.pixels:
        return Field("uint8", (*options.pixels, 3), field.nullable)
    if field.is_file:
        return Field("uint8", (None, None, 3), field.nullable, "image") if options.decoded else field
    height, width, *channels = field.shape
    size = shrunk_size((height, width), options.resize) if height and width else (None, None)
    return dataclasses.replace(field, shape=(*size, *channels)) if options.resize else field


def stored_types(output: OutputTypes, options: PackSettings) -> dict[str, Field]:
    """The data set's schema."""
    resized = ("image", "map", "video") if options.resize else ("image",)
    images = [
        field for field in output.types.values() if field.meaning in resized and (field.is_file or not options.pixels)
    ]
    given = next((name for name in ("pixels", "resize", "decoded") if getattr(options, name)), None)
    lists = [name for name, field in output.types.items() if field in images and field.is_list]
    if options.decoded and lists:
        raise UsageError(f"{option('decoded', True)} cannot store {listing(lists)}, where a record has several images.")
    if given and not images:
        raise UsageError(
            f"{option(given)} needs an image field. Declare one with {option('types', {'NAME': 'image'})}."
        )
    if options.pixels and (targets := [n for n, field in output.types.items() if field.meaning in _TARGETS]):
        raise UsageError(
            f"{option('pixels')} crops the images, so {listing(targets)} would no longer match them. "
            f"Pass {option('resize')} and {option('decoded', True)}, and crop when loading."
        )
    types = {name: stored_field(field, options) for name, field in output.types.items()}
    if options.blocks:
        name = token_field(output)
        field = Field.parse(options.dtype or types[name].dtype)
        if "int" not in field.dtype or field.shape or field.meaning:
            raise UsageError(f"{option('dtype')} takes an integer type such as uint16, found {quote(options.dtype)}.")
        types = {name: dataclasses.replace(field, shape=(options.blocks,))}
    renamed = {options.rename.get(name, name): field for name, field in types.items()}
    if len(renamed) < len(types):
        raise UsageError(f"{option('rename')} gives two of the fields {listing(types)} one name.")
    return renamed


def token_field(output: OutputTypes) -> str:
    found = [name for name, f in output.types.items() if "int" in f.dtype and len(f.shape) == 1 and not f.meaning]
    if len(found) != 1:
        raise UsageError(
            f"{option('blocks')} cuts one field of integer lists, found {listing(found)}. "
            f"Choose it with {option('fields')}."
        )
    return found[0]
