"""The options of one call of `pack`, checked and parsed, and the notes that the call gives its user."""

import dataclasses
import logging
import os
import re
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, NamedTuple, Self, TypeVar

from shardfmt.arguments import option, options_of
from shardfmt.convert.decimal_marks import DecimalMarks
from shardfmt.convert.function import Function
from shardfmt.convert.pack_options import AllPackOptions, InputOptions
from shardfmt.errors import InputError, UsageError, printable
from shardfmt.format.field import Field
from shardfmt.media.geometry import MAX_PIXELS
from shardfmt.read.dataset import Dataset, open, reader_of
from shardfmt.read.mask_colours import mask_colours
from shardfmt.storage.location import Location
from shardfmt.write.commit import parse_mode
from shardfmt.write.writer import parse_classes, parse_types

log = logging.getLogger("shardfmt")

T = TypeVar("T")


class Share(NamedTuple):
    part: int
    of: int | None  # How many parts divide the input. `None` if this part has an input of its own.


@dataclass(frozen=True, kw_only=True)
class PackSettings(AllPackOptions):
    """The options in the one form that readers use. Field names are those of the input, from before `rename`.

    A step that needs other options, such as a reader that hands its text to the CSV reader, uses `dataclasses.replace`.
    """

    types: dict[str, Field]
    patterns: list[str]  # Those keys of `types` that are patterns.
    rename: Mapping[str, str]
    classes: dict[str, Sequence[str]]
    inherited_classes: dict[str, Sequence[str]]  # Those of `classes_from`.
    fields: list[str] | None
    missing: list[str]
    root_folder: Location | None
    transform: Function | None
    tokenizer: str | None
    text: list[str]
    chat_template: str | None
    pixels: tuple[int, int] | None
    share: Share | None  # What `part` says.
    said: set[str] = dataclasses.field(default_factory=set)  # The notes that were given, by any copy.
    # What the input's tables have shown of how it is written, for those that do not show it. Copies share these too.
    decimal_marks: DecimalMarks = dataclasses.field(default_factory=DecimalMarks)
    day_first: dict[str, bool] = dataclasses.field(default_factory=dict)  # By column.

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> Self:
        options = AllPackOptions.parse(given)
        options.check()
        parse_mode(options.append, options.overwrite)  # Refuses both at once, before any input is read.
        rename = options.rename or {}
        input_name = {new: old for old, new in rename.items()}  # A renamed field may be given by either name.

        def by_input_name(values: Mapping[str, T]) -> dict[str, T]:
            return {input_name.get(name, name): value for name, value in values.items()}

        types = by_input_name(parse_types(options.types or {}))
        parsed: dict[str, Any] = {
            "types": types,
            "patterns": [name for name in types if re.search(r"[*?\[]", name)],
            "rename": rename,
            "classes": by_input_name(parse_classes(options.classes)),
            "inherited_classes": by_input_name(_inherited_classes(options)),
            "missing": _listed(options.missing),
            "text": _listed(options.text or ()),
            "root_folder": None,
            "share": None,
        }
        if options.fields is not None:
            parsed["fields"] = [input_name.get(name, name) for name in _listed(options.fields)]
        if options.root is not None:
            parsed["root_folder"] = Location.of(os.path.expanduser(options.root), options.storage_options)
        if options.transform is not None:
            parsed["transform"] = Function(options.transform)
        if options.tokenizer is not None:
            parsed["tokenizer"] = os.fspath(options.tokenizer)
        if options.chat_template is not None:
            parsed["chat_template"] = os.fspath(options.chat_template)
        if options.pixels is not None:
            parsed["pixels"] = _parse_pixels(options.pixels)
        if options.part is not None:
            parsed["share"] = _parse_part(options.part)
        if options.delimiter in ("tab", "\\t"):
            parsed["delimiter"] = "\t"
        return cls(**(vars(options) | parsed))

    @property
    def mode(self) -> str:
        return parse_mode(self.append, self.overwrite)

    def declared(self, name: str) -> Field | None:
        """The type that the user gave a field: by its name, or else by the last pattern that matches."""
        names = (name, self.rename.get(name, name))
        matching = (self.types[each] for each in reversed(self.patterns) if any(fnmatchcase(n, each) for n in names))
        return self.types.get(name) or next(matching, None)

    def keeps_whole(self, name: str) -> bool:
        """Whether a nested object is one field, instead of one for each member."""
        if name in self.types or name in (self.fields or ()):
            return True
        field = self.declared(name) if self.patterns else None
        return field is not None and field.dtype == "json"

    def meet(self, names: Container[str]) -> None:
        """Note fields of the input. A pattern that is a field's very name stops being a pattern."""
        self.patterns[:] = [pattern for pattern in self.patterns if pattern not in names]

    def wants(self, name: str) -> bool:
        return self.fields is None or name in self.fields

    def named(self) -> list[str]:
        """Every field name that an option mentions."""
        exact = [name for name in self.types if name not in self.patterns]
        return [*exact, *(self.fields or ()), *self.rename, *self.classes]

    def note_unused(self, names: Iterable[str], reason: str) -> None:
        """Warn about those of these options that were given."""
        for name in names:
            if getattr(self, name) not in (options_of(AllPackOptions)[name].default, []):
                self.note(f"{option(name).rstrip('=')} has no effect, because {reason}")

    def locate(self, path: str | os.PathLike[str]) -> Location:
        return Location.of(path, self.storage_options)

    @property
    def identity(self) -> str:
        """A text that identifies the options that decide which records are written."""
        values = {name: getattr(self, name) for name in options_of(InputOptions)}
        values["root"] = self.root_folder
        values["classes_from"] = self.inherited_classes
        # Defaults are left out, so that a new option does not keep an unfinished run from being resumed.
        defaults = PackSettings.parse({})
        given = {name: value for name, value in values.items() if value not in (getattr(defaults, name), {})}
        return ascii(sorted(given.items()))

    def note(self, message: str, level: int = logging.WARNING, about: str | None = None, skip: bool = False) -> None:
        """Tell the user once, even if an input is read several times. With `about`, once for each value of `about`."""
        if (about or message) not in self.said:
            self.said.add(about or message)
            log.log(level, "%s", printable(message), extra={"is_skip": skip})

    def refuse(self, message: str, kind: type[Exception] = InputError) -> None:
        """Raise an error for one bad record, or list it as skipped."""
        if self.on_error == "raise":
            raise kind(f"{message} To leave such records out, pass {option('on_error', 'skip')}.") from None
        self.note(f"skipped {message}", skip=True)


def _inherited_classes(options: AllPackOptions) -> dict[str, Sequence[str]]:
    source = options.classes_from
    if source is None:
        return {}
    dataset = open(source if isinstance(source, Dataset) else Location.of(source, options.storage_options))
    labels = [name for name, field in dataset.schema.items() if field.meaning == "label" and dataset.classes(name)]
    if not labels and not mask_colours(dataset.metadata):
        raise UsageError(f"{reader_of(dataset).view!r}: it has no class names for {option('classes_from')} to take.")
    return {name: dataset.classes(name) for name in labels}


def _listed(names: Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _parse_part(part: Any) -> Share:
    text = "/".join(map(str, part)) if isinstance(part, list | tuple) else str(part)
    match = re.fullmatch(r"(\d+)(?:/(\d+))?", text, re.ASCII)
    if not match or (int(match[1]) >= int(match[2]) if match[2] else isinstance(part, str)):
        raise UsageError(f"{option('part')} takes K/N, where K counts from 0 to N-1, such as 0/8; found {part!r}.")
    return Share(int(match[1]), int(match[2]) if match[2] else None)


def _parse_pixels(pixels: Any) -> tuple[int, int]:
    text = "x".join(map(str, pixels)) if isinstance(pixels, list | tuple) else str(pixels)
    match = re.fullmatch(r"([1-9]\d*)x([1-9]\d*)", text)
    if not match:
        raise UsageError(f"{option('pixels')} takes a height and a width, such as 224x224; found {pixels!r}.")
    if int(match[1]) * int(match[2]) > MAX_PIXELS:
        raise UsageError(f"{option('pixels')} is {text}, which is more than the limit of {MAX_PIXELS:,} pixels.")
    return int(match[1]), int(match[2])
