"""Telling a URL from a path, and keeping what is secret in it out of sight."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any, NamedTuple, ParamSpec, TypeVar, cast

from shardfmt.errors import UsageError

P = ParamSpec("P")
T = TypeVar("T")
StorageOptions = Mapping[str, Any]

_URL = re.compile(r"([a-z][\w+.-]+::)*[a-z][\w+.-]+://", re.IGNORECASE)
# A password may hold "/" and "@". Digits and a slash after the colon are a port. Over HTTP a lone name is a token.
_LOGIN = re.compile(r"(?<=://)[^/@:\s]*:(?!\d+/)[^@\s]*@(?:[^/@\s]*@)*|(?:(?<=http://)|(?<=https://))[^/@\s]+@")
_QUERY = re.compile(r"\?[^/?=\s]+=[^\s'\"]*")  # Without "=", a question mark is a wildcard.


def is_url(path: object) -> bool:
    return isinstance(path, str) and _URL.match(path) is not None


def shown(path: str) -> str:
    """A URL without its login and its query. A path stays as it is."""
    return without_secrets(path) if is_url(path) else path


def without_secrets(text: str) -> str:
    return _QUERY.sub("", _LOGIN.sub("", text))


def login_of(url: str) -> str:
    return match[0][:-1] if (match := _LOGIN.search(url)) else ""


def query_of(url: str) -> str:
    return match[0] if (match := _QUERY.search(url)) else ""


class Access(NamedTuple):
    """How one call, such as `pack`, reaches the URLs that it hands around as plain text."""

    options: StorageOptions
    hidden: dict[str, str]  # The URL behind each that `hide` gave.


in_force: ContextVar[Access | None] = ContextVar("access", default=None)


@contextmanager
def access(options: StorageOptions | None) -> Iterator[None]:
    """Inside the block, and in this thread, a URL is opened with `options` unless it is given others."""
    token = in_force.set(Access(options_for(options), outer.hidden if (outer := in_force.get()) else {}))
    try:
        yield
    finally:
        in_force.reset(token)


def takes_storage_options(function: Callable[P, T]) -> Callable[P, T]:
    """Run a function inside `access`, with the `storage_options` that it is given."""

    @wraps(function)
    def wrapped(*args: P.args, **kwargs: P.kwargs) -> T:
        with access(cast("StorageOptions | None", kwargs.get("storage_options"))):
            return function(*args, **kwargs)

    return wrapped


def options_for(given: StorageOptions | None) -> dict[str, Any]:
    if given is None:
        return dict(current.options) if (current := in_force.get()) else {}
    if not isinstance(given, Mapping):
        raise UsageError(f"storage_options is a dict for the store's driver, found {type(given).__name__}.")
    return dict(given)


def hide(path: str) -> str:
    """`shown(path)`, which until the end of the `access` block opens as `path` does, as do the names beneath it."""
    if (current := in_force.get()) is None or (plain := shown(path)) == path:
        return path
    current.hidden[plain] = path
    if not query_of(path):  # A login holds for the whole host, and so for whatever a pattern matches.
        scheme, _, host, *_ = plain.split("/")
        current.hidden[f"{scheme}//{host}"] = f"{scheme}//{login_of(path)}@{host}"
    return plain


def revealed(url: str) -> str:
    hidden = current.hidden if (current := in_force.get()) else {}
    for plain in sorted(hidden, key=len, reverse=True):
        if url == plain or url.startswith(plain.rstrip("/") + "/"):
            query = query_of(hidden[plain])
            return hidden[plain].removesuffix(query) + url[len(plain) :] + query
    return url
