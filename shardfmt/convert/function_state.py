"""A hash of all that a function's results depend on, as far as Python shows it. It is the same in every process.

That is its code, its defaults, the values of its closure and of the globals that it names or imports, and the same for
each of the user's functions, classes and objects among those. Code in an installed library counts by its name alone.
If any of that reads the environment, each variable counts whose name is among those values.
"""

import dis
import functools
import importlib.util
import inspect
import logging
import math
import os
import re
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from xxhash import xxh3_64_digest, xxh3_128

from shardfmt.format.foreign import to_numpy
from shardfmt.read.dataset import Dataset, reader_of

_PLAIN = frozenset({type(None), bool, int, float, complex, str, range, type(...)})
_PIECE = 2**16
_MOST_ELEMENTS = 2**27
_ENVIRONMENT_READERS = frozenset({"environ", "getenv", "expandvars"})
_VARIABLE = re.compile(r"\$\{?(\w+)")


def state_hash(function: object) -> str:
    hasher = xxh3_128()
    seen: dict[int, tuple[int, object]] = {}  # It holds each object, so that no other can get its id.
    environment = _Environment()
    waiting = [function]
    while waiting:  # Not recursion, because objects may be nested to any depth.
        value = waiting.pop()
        if type(value) in _PLAIN:
            hasher.update(ascii(value).encode())
        elif isinstance(value, bytes):
            hasher.update(xxh3_64_digest(value))
        elif id(value) in seen:
            hasher.update(b"again %d" % seen[id(value)][0])
        else:
            if not isinstance(value, tuple | frozenset):  # Whether two equal ones are one object is chance.
                seen[id(value)] = (len(seen), value)
            parts = [type(value).__name__]
            with suppress(Exception):  # What an object will not show cannot count.
                parts.extend(_parts(value))
            environment.look_at(value, parts)
            hasher.update(b"(%d" % len(parts))
            waiting += reversed(parts)
    hasher.update(ascii(environment.used()).encode())
    return hasher.hexdigest()


class _Environment:
    """Finds the environment variables that a function may read."""

    def __init__(self) -> None:
        self._wanted = _ENVIRONMENT_READERS.union(os.environ)
        self._named: set[str] = set()

    def look_at(self, value: Any, parts: list[Any]) -> None:
        if value is os.environ:
            self._named.add("environ")
        self._find_names(parts)
        if type(value) in (list, tuple, set, frozenset, dict):  # Their parts may be hashes already.
            self._find_names(value)
        if type(value) is dict:
            self._find_names(value.values())

    def _find_names(self, values: Iterable[Any]) -> None:
        for text in values:
            if type(text) is not str:
                continue
            for name in _VARIABLE.findall(text) if "$" in text else [text]:
                if name in self._wanted or (os.name == "nt" and name.upper() in self._wanted):
                    self._named.add(name)

    def used(self) -> list[tuple[str, str | None]]:
        if self._named.isdisjoint(_ENVIRONMENT_READERS):
            return []
        return [(name, os.environ.get(name)) for name in sorted(self._named)]


def _parts(value: Any) -> Iterator[Any]:
    if type(value) in (list, tuple):
        yield from _items(value)
    elif isinstance(value, set | frozenset):  # Their order differs between processes.
        yield from _items(sorted(ascii(item) if type(item) in _PLAIN else state_hash(item) for item in value))
    elif type(value) is dict:
        yield from _items(list(value))  # Their order counts: it may number classes or columns.
        yield from _items(list(value.values()))
    elif isinstance(value, CodeType):
        yield from (value.co_code, value.co_names, value.co_consts)
    elif isinstance(value, FunctionType):
        yield from _function_parts(value)
    elif inspect.ismethod(value):
        yield from (value.__func__, value.__self__)
    elif isinstance(value, type):
        yield value.__qualname__
        if not _is_installed(sys.modules.get(value.__module__)):
            yield value.__bases__
            yield {name: item for name, item in vars(value).items() if not _is_bookkeeping(name, item)}
    elif isinstance(value, staticmethod | classmethod):
        yield value.__func__
    elif isinstance(value, property):
        yield value.fget
    elif isinstance(value, functools.cached_property):
        yield value.func
    elif isinstance(value, ModuleType):
        yield value.__name__
    elif not isinstance(value, logging.Logger) and value is not os.environ:
        yield from _object_parts(value)


def _items(items: Any) -> Iterator[Any]:
    if len(items) > 16 and set(map(type, items)) <= _PLAIN:  # Far quicker, for a vocabulary.
        for start in range(0, len(items), _PIECE):
            yield xxh3_64_digest(ascii(items[start : start + _PIECE]).encode())
    else:
        yield from items


def _function_parts(function: FunctionType) -> Iterator[Any]:
    yield from (function.__name__, function.__defaults__, function.__kwdefaults__)
    used: list[Any] = []
    for cell in function.__closure__ or ():  # Also a library's: its wrapper may hold the user's function.
        with suppress(ValueError):  # The variable has no value yet.
            used.append(cell.cell_contents)
    if not _is_library_file(function.__code__.co_filename):
        yield function.__code__
        names = sorted(_names_in(function.__code__))
        used += [function.__globals__[name] for name in names if name in function.__globals__]
        used += _own_imports(function.__code__, function.__globals__)
        modules = set[ModuleType]()
        for value in used:  # It grows, so that `package.config.LIMIT` is found.
            if isinstance(value, ModuleType) and value not in modules and not _is_installed(value):
                modules.add(value)
                used += [vars(value)[name] for name in names if name in vars(value)]
    yield from used


def _own_imports(code: CodeType, namespace: dict[str, Any]) -> Iterator[ModuleType]:
    """The user's modules that this code imports. They are imported now, so that the first call changes no state."""
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for level, names, step in zip(steps, steps[1:], steps[2:], strict=False):
        if step.opname == "IMPORT_NAME":
            with suppress(Exception, SystemExit):  # The function may never reach this import, or may catch its error.
                if level.argval or _is_own_package(step.argval.partition(".")[0]):
                    yield __import__(step.argval, namespace, None, names.argval, level.argval)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _own_imports(constant, namespace)


def _is_own_package(name: str) -> bool:
    """This imports nothing, because a library may take long, or start a GPU that the workers need."""
    if name in sys.modules:
        module = sys.modules[name]
        places = [getattr(module, "__file__", None), *getattr(module, "__path__", ())]
    elif spec := importlib.util.find_spec(name):
        places = [spec.origin if spec.has_location else None, *(spec.submodule_search_locations or ())]
    else:
        return False
    return any(place and not _is_library_file(place) for place in places)


def _names_in(code: CodeType) -> set[str]:
    inner = (_names_in(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return set(code.co_names).union(*inner)


def _object_parts(value: Any) -> Iterator[Any]:
    kind = type(value)
    if isinstance(value, Dataset):
        yield from (reader_of(value).view.fingerprint, list(value.schema))
    elif isinstance(value, np.memmap) and value.filename:  # It may be larger than all the input.
        status = os.stat(value.filename)
        yield from (value.shape, value.strides, value.offset, status.st_size, status.st_mtime_ns)
    elif hasattr(kind, "__array__") and hasattr(value, "dtype"):  # A pickled tensor holds its address.
        if not isinstance(value, np.ndarray) and math.prod(value.shape) > _MOST_ELEMENTS:
            yield tuple(value.shape)  # It may lie on disk, as HDF5's do, and not fit in memory.
            return
        array = to_numpy(value)
        yield from (str(array.dtype), array.shape)
        if array.dtype.kind in "OT":
            yield array.tolist()
        else:
            yield xxh3_64_digest(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    elif hasattr(kind, "get_weights"):  # A pickled Keras model holds the date.
        yield value.get_weights()
    else:
        yield kind
        yield from _pickled_parts(value)


def _pickled_parts(value: Any) -> Iterator[Any]:
    """What pickling would store, or else the attributes."""
    try:
        reduced = value.__reduce_ex__(4)
    except Exception:
        yield dict(vars(value))
        return
    if isinstance(reduced, str):  # A name, as for a built-in function or one with a cache.
        yield from (reduced, getattr(value, "__wrapped__", None))
        return
    for part in reduced[1:]:
        if type(part) is dict and part is getattr(value, "__dict__", None):  # Attributes may be set in any order.
            part = dict(sorted(vars(value).items()))
        yield list(part) if isinstance(part, Iterator) and part is not value else part
    if isinstance(value, Mapping) and hasattr(value, "__dict__"):
        yield dict(vars(value))


def _is_bookkeeping(name: str, value: object) -> bool:
    """What Python itself keeps in a class, such as its line number."""
    return name == "_abc_impl" or (name.startswith("__") and not isinstance(value, FunctionType))


def _is_installed(module: ModuleType | None) -> bool:
    if module is None or module.__name__ == "__main__":
        return False
    folders = getattr(module, "__path__", ())  # A package without __init__.py has no file.
    return _is_library_file(getattr(module, "__file__", None) or next(iter(folders), "<frozen>"))


@functools.cache
def _is_library_file(path: str) -> bool:
    folders = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    folders.append(os.path.dirname(os.path.dirname(__file__)))  # shardfmt itself, wherever it lies.
    return path.startswith(("<frozen", *(os.path.join(folder, "") for folder in folders)))
