"""How options are defined, checked, listed in `help()`, and named in messages.

A set of options is one `TypedDict` whose entries are `Annotated[type, Option(...)]`. Editors and type checkers read
the types, and everything else is made from the `Option`s.
"""

import copyreg
import difflib
import inspect
import json
import numbers
import textwrap
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeVar, get_args

from shardfmt.errors import UsageError, quote

F = TypeVar("F", bound=Callable[..., Any])

_FLAGS = {"types": "--type", "quotes": "--no-quotes"}  # The others are named after their option.
_in_command = False


class Option(NamedTuple):
    default: Any
    help: str
    metavar: str | None = None  # What stands for the value on the command line. `None` if the option has no flag.


def options_of(definition: type) -> dict[str, Option]:
    return {name: hint.__metadata__[0] for name, hint in definition.__annotations__.items()}


def choices_of(definition: type, name: str) -> tuple[str, ...]:
    """The texts that an option of type `Literal[...]` or `Literal[...] | None` takes."""
    kind = get_args(definition.__annotations__[name])[0]
    return tuple(value for each in (kind, *get_args(kind)) for value in get_args(each) if isinstance(value, str))


def documents(*definitions: type) -> Callable[[F], F]:
    """Add the options to the docstring of a function or class."""

    def decorate(target: F) -> F:
        lines = [inspect.cleandoc(target.__doc__ or ""), "", "Options:"]
        for name, each in (item for definition in definitions for item in options_of(definition).items()):
            lines += textwrap.wrap(
                f"{name}={each.default!r}: {each.help}", 110, initial_indent=" " * 4, subsequent_indent=" " * 8
            )
        target.__doc__ = "\n".join(lines)
        return target

    return decorate


class Settings(SimpleNamespace):
    """The options of one call as attributes, with the defaults filled in."""

    def _take(self, definition: type, given: Mapping[str, Any]) -> None:
        known = options_of(definition)
        for name in given.keys() - known.keys():
            close = difflib.get_close_matches(name, known, 1)
            hint = f"Did you mean {close[0]}?" if close else f"The options are {', '.join(known)}."
            raise UsageError(f"There is no option {name} here. {hint}")
        vars(self).update({name: each.default for name, each in known.items()}, **given)

    def __reduce__(self) -> tuple[Any, ...]:
        return copyreg.__newobj__, (type(self),), vars(self)  # type: ignore[attr-defined]

    def _need(self, name: str, condition: object, expected: str) -> None:
        if not condition:
            raise UsageError(f"{option(name).rstrip('=')} must be {expected}, found {getattr(self, name)!r}.")

    def _need_booleans(self, *names: str) -> None:
        """Text and lists count as true in Python, so `"no"` would switch an option on."""
        for name in names:
            value = getattr(self, name)
            self._need(name, isinstance(value, numbers.Integral) or value in (None, False, True), "True or False")


def flag_of(name: str) -> str:
    return _FLAGS.get(name) or "--" + name.replace("_", "-")


def option(name: str, value: Any = ...) -> str:
    """An option as its user would write it: `on_error="skip"` in Python, and `--on-error skip` in a command."""
    if isinstance(value, Mapping):
        ((key, item),) = value.items()
        pair = (quote(f"{key}={item}"), f"{{{quote(key)}: {quote(item)}}}")
    else:
        pair = ("", "") if value is ... else ("", repr(value)) if type(value) is bool else (value, json.dumps(value))
    return f"{flag_of(name)} {pair[0]}".rstrip() if _in_command else f"{name}={pair[1]}"


def is_in_command() -> bool:
    return _in_command


@contextmanager
def in_command(active: bool = True) -> Iterator[None]:
    """Inside the block, messages from any thread name flags instead of arguments."""
    global _in_command
    before, _in_command = _in_command, active
    try:
        yield
    finally:
        _in_command = before
