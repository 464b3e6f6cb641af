"""The options of `pack`, checked once, and where its notes go."""

import codecs
import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from shardfmt.convert.formats import FORMATS
from shardfmt.errors import InputError, UsageError, listing
from shardfmt.format.field import Field

log = logging.getLogger("shardfmt")


@dataclass
class Options:
    """How to read an input; `pack` documents each. Field names are the input's, from before `rename`."""

    types: dict[str, Field]
    classes: dict[str, Sequence[str]]
    fields: Sequence[str] | None
    rename: Mapping[str, str]
    format: str | None
    root: str | None
    resize: int | None
    pixels: tuple[int, int] | None
    raw: bool
    blocks: int | None
    dtype: str | None
    eos: int | None
    encoding: str | None
    delimiter: str | None
    decimal: str | None
    header: int | None
    quotes: bool
    missing: Sequence[str]
    on_error: str
    classes_from: dict[str, Sequence[str]] = field(default_factory=dict)
    _said: set[str] = field(default_factory=set, repr=False)

    def __post_init__(self) -> None:
        for name, choices in {"format": FORMATS, "decimal": (".", ","), "on_error": ("raise", "skip")}.items():
            if (value := getattr(self, name)) is not None and value not in choices:
                raise UsageError(f"{name} is one of {listing(choices)}, found {value!r}.")
        for name, least in {"resize": 1, "blocks": 1, "header": 0}.items():
            if (value := getattr(self, name)) is not None and (not isinstance(value, int) or value < least):
                raise UsageError(f"{name} is a whole number from {least} up, found {value!r}.")
        if self.resize and self.pixels:
            raise UsageError("Choose one of --resize and --pixels.")
        if not self.blocks and (self.dtype or self.eos is not None or self.format == "tokens"):
            raise UsageError("--dtype, --eos and --format tokens go with --blocks N.")
        self.delimiter = "\t" if self.delimiter in ("tab", "\\t") else self.delimiter
        if self.delimiter is not None and not (len(self.delimiter) == 1 and self.delimiter.isascii()):
            raise UsageError(f'delimiter is one ASCII character or "tab", found {self.delimiter!r}.')
        try:
            codecs.lookup(self.encoding or "utf-8")
        except LookupError:
            raise UsageError(f"There is no encoding {self.encoding!r}. Try utf-8, cp1252 or gbk.") from None

    def note(self, message: str, level: int = logging.WARNING, about: str | None = None) -> None:
        """Tell the user once, though an input may be read several times; with `about`, once for each subject."""
        if (about or message) not in self._said:
            self._said.add(about or message)
            log.log(level, "%s", message)

    def refuse(self, message: str, kind: type[Exception] = InputError) -> None:
        """Raise for one bad record, or list it as skipped."""
        if self.on_error == "raise":
            raise kind(f"{message} To leave such records out, pass --on-error skip.") from None
        self.note(f"skipped {message}")


def parse_mode(append: bool, overwrite: bool) -> str:
    if append and overwrite:
        raise UsageError("Choose one of append and overwrite.")
    return "append" if append else "overwrite" if overwrite else "create"


def parse_part(part: int | str | Sequence[int]) -> tuple[int, int | None]:
    """The part's number, and how many parts share the input, if it is to be shared."""
    text = "/".join(map(str, part)) if isinstance(part, list | tuple) else str(part)
    match = re.fullmatch(r"(\d+)(?:/(\d+))?", text, re.ASCII)
    if not match or (int(match[1]) >= int(match[2]) if match[2] else isinstance(part, str)):
        raise UsageError(f"part is K/N, where K counts from 0 to N-1, such as 0/8; found {part!r}.")
    return int(match[1]), int(match[2]) if match[2] else None


def parse_pixels(pixels: str | Sequence[int] | None) -> tuple[int, int] | None:
    if pixels is None:
        return None
    text = "x".join(map(str, pixels)) if isinstance(pixels, list | tuple) else str(pixels)
    if not (match := re.fullmatch(r"([1-9]\d*)x([1-9]\d*)", text)):
        raise UsageError(f"pixels is a height and a width, such as 224x224; found {pixels!r}.")
    return int(match[1]), int(match[2])
