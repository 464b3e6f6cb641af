"""JSON Lines, with an object on each line, and JSON files that hold one array of objects."""

import json
import math
import re
from collections.abc import Iterator
from typing import IO, Any

from shardfmt.convert.files import suffix
from shardfmt.convert.settings import PackSettings
from shardfmt.convert.sources.source import Source
from shardfmt.convert.sources.text import lines_of, text_chunks
from shardfmt.errors import InputError, quote
from shardfmt.options import option
from shardfmt.storage.location import Location

_READ_SIZE = 2**20
_SPACE = re.compile(r"[ \t\n\x1a]*")
_DOCUMENT = "Load it in Python, with json.load or pandas.read_json, and pass its records to shardfmt.pack."


def read(paths: list[Location], options: PackSettings) -> Source:
    decoder = json.JSONDecoder(object_pairs_hook=_object, parse_float=_float)

    def records(path: Location, text: IO[str]) -> Iterator[tuple[int, Any, int]]:
        is_array = text.read(4096).lstrip().startswith("[")
        text.seek(0)
        count, value = 0, None
        for number, item in _items(text, path) if is_array else lines_of(text, path, options):
            count += 1
            try:
                if isinstance(value := decoder.decode(item), dict):
                    yield number, _flat(value, "", options, {}), len(item)
                    continue
                problem = "it is not a JSON object"
            except json.JSONDecodeError as error:
                if count == 1 and item.strip() == "{":
                    raise InputError(f"{path}: this is one JSON document, not records. {_DOCUMENT}") from None
                problem = f"it is not JSON at column {error.colno:,}: {error.msg}"
            except (ValueError, RecursionError) as error:
                problem = str(error)
            options.refuse(f"{path}: line {number:,}: {problem}.")
        if count == 1 and not is_array and suffix(path) not in (".jsonl", ".ndjson") and _holds_records(value):
            options.note(f"{path}: this is one JSON document, and became one record. {_DOCUMENT}", about="document")

    return Source(lambda: text_chunks(paths, options, records))


def _holds_records(value: Any) -> bool:
    """Whether an object is like a table: rows under one key, rows by key, or columns."""
    if not isinstance(value, dict):
        return False
    members = list(value.values())
    has_rows = any(isinstance(m, list) and m and isinstance(m[0], dict | list) for m in members)
    is_keyed = any(isinstance(m, dict) and len(m) > 1 and all(map(str.isdigit, m)) for m in [value, *members])
    return has_rows or is_keyed or (bool(members) and all(isinstance(m, dict | list) and len(m) > 1 for m in members))


def _items(text: IO[str], path: Location) -> Iterator[tuple[int, str]]:
    """The text of each item of an array, with the line where it starts. Only a few items are in memory at a time."""
    scan, buffer, at, line = json.JSONDecoder().raw_decode, "", 0, 1

    def read_more() -> bool:
        nonlocal buffer, at
        more = text.read(max(_READ_SIZE, len(buffer) - at))
        buffer, at = buffer[at:] + more, 0
        return bool(more)

    def peek() -> str:
        nonlocal at, line
        while True:
            end = _SPACE.match(buffer, at).end()  # type: ignore[union-attr]
            line, at = line + buffer.count("\n", at, end), end
            if at < len(buffer) or not read_more():
                return buffer[at : at + 1]

    mark, failed_at = peek(), None
    while mark != "]":
        at += 1
        if peek() == "]":
            break
        while True:
            try:
                end = scan(buffer, at)[1]
                break
            except json.JSONDecodeError as error:
                # The item may only be cut off by the buffer's end. Then more text moves the error, or ends a string.
                is_stuck = failed_at == error.pos - at and buffer[error.pos : error.pos + 1] != '"'
                failed_at, where = error.pos - at, line + buffer.count("\n", at, error.pos)
                if is_stuck or not read_more():
                    raise InputError(f"{path}: line {where:,}: it is not JSON: {error.msg}.") from None
            except (ValueError, RecursionError) as error:
                raise InputError(f"{path}: line {line:,}: {error}.") from None
        yield line, buffer[at:end]
        line, at, failed_at = line + buffer.count("\n", at, end), end, None
        if (mark := peek()) not in (",", "]"):
            raise InputError(f"{path}: line {line:,}: expected a comma or the end of the array. It may be cut short.")
    at += 1
    if peek():
        raise InputError(f"{path}: line {line:,}: more follows the array. Each record must be a JSON object.")


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(members := dict(pairs)) < len(pairs):
        keys = [key for key, _ in pairs]
        raise ValueError(f"key {quote(max(keys, key=keys.count))} comes twice")
    return members


def _float(text: str) -> float:
    if math.isinf(value := float(text)):
        raise ValueError(f"{text} is too large for a float")
    return value


def _flat(members: dict[str, Any], prefix: str, options: PackSettings, record: dict[str, Any]) -> dict[str, Any]:
    """Nested objects under dotted names, unless the user has named the object itself."""
    for key, value in members.items():
        name = prefix + key
        if isinstance(value, dict) and not options.keeps_whole(name):
            _flat(value, f"{name}.", options, record)
        elif name in record:
            advice = f"keep the object whole with {option('types', {'NAME': 'json'})}"
            raise ValueError(f"two values would be field {quote(name)}; {advice}")
        else:
            record[name] = None if isinstance(value, str) and value in options.missing else value
    return record
