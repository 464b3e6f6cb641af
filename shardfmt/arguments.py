"""How options are defined, checked, listed in `help()`, and named in messages.

A set of options is one frozen dataclass, whose fields are `described`. The function that `takes` it as keywords gets
its signature from there, for editors, type checkers and `help()` alike.
"""

import dataclasses
import difflib
import inspect
import json
import numbers
import textwrap
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Concatenate, NamedTuple, ParamSpec, Self, TypeVar, get_args

from shardfmt.errors import UsageError, quote, whole

P = ParamSpec("P")
A = TypeVar("A")
B = TypeVar("B")
R = TypeVar("R")

_FLAGS = {"types": "--type", "quotes": "--no-quotes"}  # The others are named after their option.
_in_command = False


class Option(NamedTuple):
    default: Any
    help: str
    metavar: str | None  # What stands for the value on the command line. `None` if the option has no flag.


def described(default: Any, help: str, metavar: str | None = None) -> Any:
    return dataclasses.field(default=default, metadata={"option": Option(default, help, metavar)})


def options_of(definition: Any) -> dict[str, Option]:
    return {field.name: field.metadata["option"] for field in dataclasses.fields(definition)}


def choices_of(definition: Any, name: str) -> tuple[str, ...]:
    """The texts that an option of type `Literal[...]` or `Literal[...] | None` takes."""
    (kind,) = (field.type for field in dataclasses.fields(definition) if field.name == name)
    return tuple(value for each in (kind, *get_args(kind)) for value in get_args(each) if isinstance(value, str))


@dataclass(frozen=True, kw_only=True)
class Options:
    """The options of one call. A subclass checks them in `__post_init__`, and may bring them into one form there."""

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> Self:
        known = options_of(cls)
        for name in given.keys() - known.keys():
            close = difflib.get_close_matches(name, known, 1)
            hint = f"Did you mean {close[0]}?" if close else f"The options are {', '.join(known)}."
            raise UsageError(f"There is no option {name} here. {hint}")
        return cls(**given)

    def __post_init__(self) -> None:
        pass

    def _set(self, name: str, value: object) -> None:
        object.__setattr__(self, name, value)

    def _need(self, name: str, condition: object, expected: str) -> None:
        if not condition:
            raise UsageError(f"{option(name).rstrip('=')} must be {expected}, found {getattr(self, name)!r}.")

    def _need_whole(self, name: str, least: int, most: int = 2**63 - 1) -> None:
        self._set(name, whole(name, getattr(self, name), least, most))

    def _need_booleans(self, *names: str) -> None:
        """Text and lists count as true in Python, so `"no"` would switch an option on."""
        for name in names:
            value = getattr(self, name)
            self._need(name, isinstance(value, numbers.Integral) or value in (None, False, True), "True or False")


def takes(
    definition: Callable[P, Options],
) -> Callable[[Callable[Concatenate[A, ...], R]], Callable[Concatenate[A, P], R]]:
    """For a function with one argument and `**options`."""
    return lambda function: list_options(function, definition)


def method_takes(
    definition: Callable[P, Options],
) -> Callable[[Callable[Concatenate[A, B, ...], R]], Callable[Concatenate[A, B, P], R]]:
    """As `takes`, for a function with two arguments, or a method with one."""
    return lambda function: list_options(function, definition)


def list_options(function: Any, definition: Any) -> Any:
    """Put the options into a function's signature, in place of `**options`, and into its docstring."""
    signature = inspect.signature(function)
    parameters = {name: each for name, each in signature.parameters.items() if each.kind != each.VAR_KEYWORD}
    lines = [inspect.cleandoc(function.__doc__ or ""), "", "Options:"]
    for name, each in options_of(definition).items():
        keyword = inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=each.default)
        default = parameters.setdefault(name, keyword).default
        start = name if default is inspect.Parameter.empty else f"{name}={default!r}"
        lines += textwrap.wrap(f"{start}: {each.help}", 110, initial_indent=" " * 4, subsequent_indent=" " * 8)
    function.__doc__ = "\n".join(lines).strip()
    function.__signature__ = signature.replace(parameters=list(parameters.values()))
    return function


def flag_of(name: str) -> str:
    return _FLAGS.get(name) or "--" + name.replace("_", "-")


def option(name: str, value: Any = ...) -> str:
    """An option as its user would write it: `on_error="skip"` in Python, and `--on-error skip` in a command."""
    if isinstance(value, Mapping):
        ((key, item),) = value.items()
        after_flag = quote(f"{key}={item}")
        in_python = f"{{{quote(key)}: {quote(item)}}}"
    elif value is ... or type(value) is bool:
        after_flag = ""
        in_python = "" if value is ... else repr(value)
    else:
        after_flag = value
        in_python = json.dumps(value)
    flag = "--no-exif" if name == "exif" and value is False else flag_of(name)
    return f"{flag} {after_flag}".rstrip() if _in_command else f"{name}={in_python}"


def is_in_command() -> bool:
    return _in_command


@contextmanager
def in_command(active: bool = True) -> Iterator[None]:
    """Inside the block, messages from any thread name flags instead of arguments."""
    global _in_command
    before = _in_command
    _in_command = active
    try:
        yield
    finally:
        _in_command = before
