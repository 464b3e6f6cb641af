"""A path or a URL, with the credentials that reach it. No secret appears in its text."""

import os
import posixpath
import re
from collections.abc import Mapping
from typing import Any

from shardfmt.errors import UsageError

Path = str | os.PathLike[str]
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


def shown_value(value: object) -> str:
    """The start of the `repr` of a wrong argument, such as a list of URLs, without their secrets."""
    return without_secrets(repr(value))[:80]


def joined(path: Path, name: str) -> str:
    """`name` inside a folder. A URL is joined with "/" on every system, and keeps its query at the end."""
    folder = os.fspath(path)
    if not is_url(folder):
        return os.path.join(folder, name)
    query = query_of(folder)
    return posixpath.join(folder.removesuffix(query), name) + query


def without_secrets(text: str) -> str:
    return _QUERY.sub("", _LOGIN.sub("", text))


def login_of(url: str) -> str:
    match = _LOGIN.search(url)
    return match[0][:-1] if match else ""


def query_of(url: str) -> str:
    match = _QUERY.search(url)
    return match[0] if match else ""


class Location:
    """Its text is the path, or the URL without login and query. `options` go to the driver of the store.

    Its pickle gives the login, the query and the options to this program's own processes alone. Anywhere else,
    `lost_options` names the options that it had.
    """

    lost_options: tuple[str, ...] = ()

    def __init__(self, address: str, options: StorageOptions | None = None) -> None:
        self._text = shown(address)
        self.options = {}
        self._login = ("", "")
        self._query = ("", "")
        if is_url(address):
            if not isinstance(options, Mapping | None):
                raise UsageError(f"storage_options must be a dict for the driver, found {type(options).__name__}.")
            start = address[: max((login.end() for login in _LOGIN.finditer(address)), default=0)]
            self._login, self._query = (without_secrets(start), start), (self._text.rstrip("/"), query_of(address))
            self.options = dict(options or {})

    @classmethod
    def of(cls, path: Path, options: StorageOptions | None = None) -> "Location":
        if isinstance(path, Location):
            return path
        if not isinstance(path, str | os.PathLike):
            raise UsageError(f"Expected a path, found {shown_value(path)}.")
        return cls(os.fspath(path), options)

    @property
    def address(self) -> str:
        """The text with its secrets. The login is for the whole host, and the query for what lies under its URL."""
        (start, with_login) = self._login
        (signed, query) = self._query
        address = with_login + self._text[len(start) :] if self._text.startswith(start) else self._text
        return address + query if f"{self._text}/".startswith(f"{signed}/") else address

    @property
    def is_url(self) -> bool:
        return is_url(self._text)

    @property
    def name(self) -> str:
        return os.path.basename(self._text)

    @property
    def parent(self) -> "Location":
        return self.with_text(os.path.dirname(self._text))

    def with_text(self, text: str) -> "Location":
        """Another place on the same host, with the same credentials."""
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        other._text = text
        return other

    def __getstate__(self) -> dict[str, Any]:
        state = dict(vars(self))
        if self.options or self._login[1] or self._query[1]:
            from shardfmt.storage.sealing import sealed

            secrets = {name: state[name] for name in ("options", "_login", "_query")}
            state.update(options={}, _login=("", ""), _query=("", ""), lost_options=tuple(map(str, self.options)))
            state["sealed"] = sealed(secrets | {"lost_options": self.lost_options})
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "sealed" in state:
            from shardfmt.storage.sealing import unsealed

            vars(self).update(unsealed(vars(self).pop("sealed")) or {})

    def __truediv__(self, name: str) -> "Location":
        return self.with_text(posixpath.join(self._text, name) if self.is_url else os.path.join(self._text, name))

    def __fspath__(self) -> str:
        return self._text

    __str__ = __fspath__

    def __repr__(self) -> str:
        return repr(self._text)
