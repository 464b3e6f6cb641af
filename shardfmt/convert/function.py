"""The user's `transform`: a function, or the text `module:function`."""

import functools
import importlib
import inspect
import os
import sys
from collections.abc import Callable
from typing import Any

from xxhash import xxh3_64_hexdigest

from shardfmt.arguments import option
from shardfmt.convert.function_state import state_hash
from shardfmt.errors import UsageError, quote
from shardfmt.storage.location import is_url, shown_value


class Function:
    """Its `repr` is the same in every process, and changes when the function's own code does."""

    def __init__(self, given: Any) -> None:
        self._given = given
        if is_url(given) or not callable(self._function):  # The error of an import would show a URL's password.
            raise UsageError(f"{option('transform')} takes a function, or module:function; found {shown_value(given)}.")

    @functools.cached_property
    def _function(self) -> Any:
        return _imported(self._given) if isinstance(self._given, str) and ":" in self._given else self._given

    def __call__(self, batch: dict[str, Any]) -> Any:
        return self._function(batch)

    def state(self) -> str:
        """Changes also with the values that the function uses, which may differ between the parts of a job."""
        return state_hash(self._function)

    @functools.cached_property
    def first_state(self) -> str:
        """Read it before the first call."""
        return self.state()

    def __getstate__(self) -> dict[str, Any]:
        return {"_given": self._given}

    def __repr__(self) -> str:
        return xxh3_64_hexdigest(ascii(_described(self._function)).encode())


def _imported(text: str) -> Any:
    """As `python -m` would, this also looks in the current folder. `folder/file.py:function` works too."""
    place, _, name = text.rpartition(":")
    folder, module = os.path.split(place.removesuffix(".py")) if place.endswith(".py") else ("", place)
    folder = os.path.abspath(folder)
    if folder not in sys.path:
        sys.path.insert(0, folder)
    try:
        return functools.reduce(getattr, name.split("."), importlib.import_module(module))
    except Exception as error:
        raise UsageError(f"Cannot import the transform {quote(text)}: {type(error).__name__}: {error}.") from error


def _described(value: Callable[..., Any] | object) -> Any:
    if isinstance(value, functools.partial):
        return _described((value.func, value.args, tuple(value.keywords.items())))
    if isinstance(value, tuple):
        return [_described(item) for item in value]
    if inspect.iscode(value):
        return value.co_code, value.co_names, _described(value.co_consts)
    if inspect.isfunction(value) or inspect.ismethod(value):
        return value.__name__, _described((value.__code__, value.__defaults__))
    if callable(value) and inspect.isfunction(type(value).__call__):
        return type(value).__name__, _described(type(value).__call__)
    return value if isinstance(value, int | float | str | bytes) else type(value).__name__
