"""The options of one call of `pack`, checked and parsed, and the notes that the call gives its user."""

import codecs
import logging
import os
import re
from collections.abc import Container, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

from shardfmt.convert.function import Function
from shardfmt.convert.options import AllPackOptions, InputOptions
from shardfmt.errors import InputError, UsageError, listing, printable
from shardfmt.format.field import Field
from shardfmt.media.geometry import MAX_PIXELS
from shardfmt.options import Settings, choices_of, option, options_of
from shardfmt.read.dataset import Dataset, open, reader_of
from shardfmt.storage.location import Location
from shardfmt.write.commit import parse_mode
from shardfmt.write.writer import parse_classes, parse_types

log = logging.getLogger("shardfmt")

# Unfinished runs and waiting parts store a hash of `PackSettings.identity`, so its text must not change.
_IN_EVERY_IDENTITY = (
    *("types", "classes", "fields", "rename", "format", "root", "resize", "pixels", "raw", "blocks", "dtype", "eos"),
    *("encoding", "delimiter", "decimal", "header", "quotes", "missing", "on_error", "classes_from"),
)


class PackSettings(Settings):
    """Field names are those of the input, from before `rename`."""

    def __init__(self, given: Mapping[str, Any]) -> None:
        self._take(AllPackOptions, given)
        self._said: set[str] = set()
        self.mode = parse_mode(self.append, self.overwrite)
        self._check()
        self.rename: Mapping[str, str] = self.rename or {}
        old = {new: name for name, new in self.rename.items()}  # A renamed field may be given by either name.
        self.types: dict[str, Field] = {old.get(n, n): field for n, field in parse_types(self.types or {}).items()}
        self.patterns = [name for name in self.types if re.search(r"[*?\[]", name)]
        self.transform: Function | None = None if self.transform is None else Function(self.transform)
        self.tokenizer: str | None = None if self.tokenizer is None else os.fspath(self.tokenizer)
        self.classes: dict[str, Sequence[str]] = {old.get(n, n): v for n, v in parse_classes(self.classes).items()}
        self.classes_from: dict[str, Sequence[str]] = {old.get(n, n): v for n, v in self._classes_from().items()}
        self.fields: list[str] | None = None if self.fields is None else [old.get(n, n) for n in _listed(self.fields)]
        self.missing: list[str] = _listed(self.missing)
        self.root: Location | None = None if self.root is None else self.locate(os.path.expanduser(self.root))
        self.pixels: tuple[int, int] | None = None if self.pixels is None else _parse_pixels(self.pixels)
        self.part: tuple[int, int | None] | None = None if self.part is None else _parse_part(self.part)

    def _check(self) -> None:
        for name in ("format", "decimal", "on_error"):
            choices = choices_of(InputOptions, name) or (".", ",")
            self._need(name, getattr(self, name) in (None, *choices), f"one of {listing(choices)}")
        for name, least in {"resize": 1, "blocks": 1, "header": 0}.items():
            if (value := getattr(self, name)) is not None:
                self._need(name, isinstance(value, int) and value >= least, f"a whole number of at least {least}")
        self._need("workers", self.workers is None or self.workers >= 1, "a whole number of at least 1")
        if self.part is None and self.job is not None:
            raise UsageError(f"{option('job')} names a set of parts, so it needs {option('part')}.")
        if self.part is not None and (self.overwrite or self.dry_run):
            other = option("overwrite" if self.overwrite else "dry_run", True)
            raise UsageError(f"{option('part')} cannot be used with {other}. To overwrite, pass that to commit.")
        self._need_booleans("shuffle", "per_file", "single_writer")
        if self.part is not None and self.shuffle:
            raise UsageError(
                f"{option('shuffle', True)} cannot be used with {option('part')}, because a part holds only "
                f"its share of the records. Commit the parts, and pack that data set with {option('shuffle', True)}."
            )
        if (self.resize or self.decoded) and self.pixels is not None:
            other = option("resize") if self.resize else option("decoded", True)
            raise UsageError(f"Choose one of {other} and {option('pixels')}.")
        if not (self.blocks or self.tokenizer) and (self.dtype or self.eos is not None or self.format == "tokens"):
            others = f"{option('dtype')}, {option('eos')} and {option('format', 'tokens')}"
            raise UsageError(f"{others} need {option('blocks')}, the length of a block.")
        self.delimiter: str | None = "\t" if self.delimiter in ("tab", "\\t") else self.delimiter
        if self.delimiter is not None:
            is_valid = isinstance(self.delimiter, str) and re.fullmatch(r"[^\r\n]+", self.delimiter)
            self._need("delimiter", is_valid, 'one or more characters on one line, or "tab"')
        try:
            codecs.lookup(self.encoding or "utf-8")
        except LookupError:
            raise UsageError(f"There is no encoding {self.encoding!r}. Try utf-8, cp1252 or gbk.") from None

    def _classes_from(self) -> dict[str, Sequence[str]]:
        if (source := vars(self)["classes_from"]) is None:
            return {}
        dataset = open(source if isinstance(source, Dataset) else self.locate(source))
        labels = [name for name, field in dataset.schema.items() if field.meaning == "label" and dataset.classes(name)]
        if not labels:
            raise UsageError(
                f"{reader_of(dataset).view!r}: it has no class names for {option('classes_from')} to take."
            )
        return {name: dataset.classes(name) for name in labels}

    def declared(self, name: str) -> Field | None:
        """The type that the user gave a field: by its name, or else by the last pattern that matches."""
        names = (name, self.rename.get(name, name))
        matching = (self.types[each] for each in reversed(self.patterns) if any(fnmatchcase(n, each) for n in names))
        return self.types.get(name) or next(matching, None)

    def keeps_whole(self, name: str) -> bool:
        """Whether a nested object is one field, instead of one for each member."""
        is_json = self.patterns and (field := self.declared(name)) and field.dtype == "json"
        return bool(name in self.types or name in (self.fields or ()) or is_json)

    def meet(self, names: Container[str]) -> None:
        """Note fields of the input. A pattern that is a field's very name stops being a pattern."""
        self.patterns = [pattern for pattern in self.patterns if pattern not in names]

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
        others = [name for name, each in options_of(InputOptions).items() if getattr(self, name) != each.default]
        names = dict.fromkeys([*_IN_EVERY_IDENTITY, *others])
        return f"Options({', '.join(f'{name}={getattr(self, name)!a}' for name in names)})"

    def note(self, message: str, level: int = logging.WARNING, about: str | None = None, skip: bool = False) -> None:
        """Tell the user once, even if an input is read several times. With `about`, once for each value of `about`."""
        if (about or message) not in self._said:
            self._said.add(about or message)
            log.log(level, "%s", printable(message), extra={"is_skip": skip})

    def refuse(self, message: str, kind: type[Exception] = InputError) -> None:
        """Raise an error for one bad record, or list it as skipped."""
        if self.on_error == "raise":
            raise kind(f"{message} To leave such records out, pass {option('on_error', 'skip')}.") from None
        self.note(f"skipped {message}", skip=True)


def _listed(names: Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _parse_part(part: Any) -> tuple[int, int | None]:
    """The part's number, and how many parts share the input, if it is to be shared."""
    text = "/".join(map(str, part)) if isinstance(part, list | tuple) else str(part)
    match = re.fullmatch(r"(\d+)(?:/(\d+))?", text, re.ASCII)
    if not match or (int(match[1]) >= int(match[2]) if match[2] else isinstance(part, str)):
        raise UsageError(f"{option('part')} takes K/N, where K counts from 0 to N-1, such as 0/8; found {part!r}.")
    return int(match[1]), int(match[2]) if match[2] else None


def _parse_pixels(pixels: Any) -> tuple[int, int]:
    text = "x".join(map(str, pixels)) if isinstance(pixels, list | tuple) else str(pixels)
    if not (match := re.fullmatch(r"([1-9]\d*)x([1-9]\d*)", text)):
        raise UsageError(f"{option('pixels')} takes a height and a width, such as 224x224; found {pixels!r}.")
    if int(match[1]) * int(match[2]) > MAX_PIXELS:
        raise UsageError(f"{option('pixels')} is {text}, which is more than the limit of {MAX_PIXELS:,} pixels.")
    return int(match[1]), int(match[2])
