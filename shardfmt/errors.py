"""The errors that shardfmt raises.

Each is also the built-in that a caller would expect, and is built from one string, because PyTorch rebuilds a
worker's exception that way.
"""

import json
import numbers
import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import TypeVar

E = TypeVar("E", bound="Error")


class Error(Exception):
    """The base of every error that shardfmt raises."""

    file = ""  # The path or name of the file that is damaged or missing, where that is known.

    def __str__(self) -> str:
        """Names from the input are escaped. Line ends stay, because PyTorch puts a worker's traceback here."""
        text = super().__str__() if isinstance(self, OSError) else Exception.__str__(self)  # KeyError's adds quotes.
        return "\n".join(map(printable, text.split("\n")))


class UsageError(Error, ValueError):
    """An option or a call makes no sense as given."""


class SchemaError(Error, ValueError):
    """A type is malformed, or a value does not fit its field."""


class InputError(Error, ValueError):
    """An input to `pack` cannot be read."""


class FieldError(Error, KeyError):
    """The data set has no such field."""


class RangeError(Error, IndexError):
    """The data set has no such record."""


class StorageError(Error, OSError):
    """The file system or the object store refused."""


class NotFoundError(StorageError, FileNotFoundError):
    """A data set, a shard or an input is missing."""


class ForbiddenError(StorageError, PermissionError):
    """The store refused the credentials, or a folder that must be private is not."""


class ExistsError(StorageError, FileExistsError):
    """A data set is already there."""


class CorruptError(Error, OSError):
    """Stored bytes are not the ones that were written, or break the format's rules."""


class UnsupportedError(Error, NotImplementedError):
    """The data set needs a version, feature or type that this release lacks."""


class ConflictError(Error, RuntimeError):
    """Another writer changed the data set in a way that this one cannot build on."""


class DependencyError(Error, ImportError):
    """An optional package is needed."""


def about(file: str, error: E) -> E:
    error.file = file
    return error


def printable(text: str) -> str:
    """`text` with every character that could upset a terminal escaped."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def quote(name: object) -> str:
    return printable(json.dumps(str(name), ensure_ascii=False))


def listing(names: Iterable[object], most: int = 12) -> str:
    """Quote the first few of `names`, and count the rest."""
    every = names if isinstance(names, Collection) else list(names)
    if not len(every):
        return "none"
    rest = f" and {len(every) - most:,} more" if len(every) > most else ""
    return ", ".join(map(quote, islice(every, most))) + rest


def whole(option: str, value: object, least: int, most: int = 2**63 - 1) -> int:
    """The value of an option that must be a whole number in a range."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not least <= int(value) <= most:
        limit = f"from {least:,} to {most:,}" if most < 2**62 else f"of at least {least}"
        raise UsageError(f"{option} is a whole number {limit}, found {value!r}.")
    return int(value)


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Turn a failed import inside the block into an error that names the extra to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise DependencyError(f"{purpose} needs {error.name}. Run: pip install 'shardfmt[{extra}]'") from error


def require_pyarrow() -> None:
    """pyarrow 26 and later need NumPy 2, but do not tell pip."""
    try:
        import pyarrow  # noqa: F401
    except ImportError as error:
        raise DependencyError(
            f"pyarrow cannot be imported: {error}. To keep NumPy 1, run: pip install 'pyarrow<26'"
        ) from error


@contextmanager
def storage_errors(path: str | os.PathLike[str]) -> Iterator[None]:
    """Turn the operating system's refusals inside the block into our errors, naming `path` where they name none."""
    try:
        yield
    except Error:
        raise
    except OSError as error:
        kind = NotFoundError if isinstance(error, FileNotFoundError) else StorageError
        raise about(str(path), kind(f"{error.filename or path}: {error.strerror or error}.")) from error
