"""JSON Lines, with an object on each line, and JSON files that hold one array of objects."""

import json
import math
import re
from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import IO, Any

from shardfmt.convert.files import head_of, suffix
from shardfmt.convert.limits import MAX_FIELDS, MAX_LINE
from shardfmt.convert.settings import PackSettings
from shardfmt.convert.sources.source import Source
from shardfmt.convert.sources.text import lines_of, text_chunks
from shardfmt.errors import InputError, quote
from shardfmt.options import option
from shardfmt.storage.location import Location
from shardfmt.write.field_encoder import MAX_JSON_DEPTH

_READ_SIZE = 2**20
_FEW_FIELDS, _SPARSEST = 500, 100  # Past this many fields, records must have one in this many of them.
_SPACE = re.compile(r"[ \t\n\x1a]*")
_DOCUMENT = "Load it in Python, with json.load or pandas.read_json, and pass its records to shardfmt.pack."


def read(paths: list[Location], options: PackSettings) -> Source:
    decoder = json.JSONDecoder(object_pairs_hook=_object, parse_float=_float)

    def records(keys: _Keys, path: Location, text: IO[str]) -> Iterator[tuple[int, Any, int]]:
        is_array = text.read(4096).lstrip().startswith("[")
        text.seek(0)
        count, value = 0, None
        for number, item in _items(text, path) if is_array else lines_of(text, path, options):
            count += 1
            try:
                if isinstance(value := decoder.decode(item), dict):
                    keys.add(record := _flat(value, "", options, {}), path, number)
                    yield number, record, len(item)
                    continue
                problem = "it is not a JSON object"
            except json.JSONDecodeError as error:
                if count == 1 and item.strip() == "{":
                    raise InputError(f"{path}: this is one JSON document, not records. {_DOCUMENT}") from None
                problem = f"it is not JSON at column {error.colno:,}: {error.msg}"
            except InputError:
                raise
            except (ValueError, RecursionError) as error:
                problem = _problem(error)
            options.refuse(f"{path}: line {number:,}: {problem}.")
        if count == 1 and not is_array and suffix(path) not in (".jsonl", ".ndjson") and _holds_records(value):
            options.note(f"{path}: this is one JSON document, and became one record. {_DOCUMENT}", about="document")

    return Source(lambda: text_chunks(paths, options, partial(records, _Keys(options)), _is_lines))


def _is_lines(path: Location) -> bool:
    """An array may be on one line of any length, because it is read an item at a time."""
    return not head_of(path).lstrip(b"\0\xef\xbb\xbf\xff\xfe \t\r\n").startswith(b"[")


def _problem(error: Exception) -> str:
    return f"it is nested more than {MAX_JSON_DEPTH} deep" if isinstance(error, RecursionError) else str(error)


class _Keys:
    """Notices keys that are data, such as words or ids. Each would be a field that takes space in every record."""

    def __init__(self, options: PackSettings) -> None:
        self._options, self._names = options, set[str]()
        self._inferred = self._records = self._values = 0

    def add(self, record: dict[str, Any], path: Location, line: int) -> None:
        self._records += 1
        self._values += len(record)
        if record.keys() <= self._names:
            return
        new, options = [name for name in record if name not in self._names], self._options
        self._names.update(new)
        self._inferred += sum(options.wants(name) and not options.declared(name) for name in new)
        is_sparse = self._inferred > max(_FEW_FIELDS, _SPARSEST * self._values / self._records)
        if is_sparse or len(self._names) > MAX_FIELDS:
            parents = Counter(name.partition(".")[0] for name in self._names if "." in name).most_common(1)
            has_parent = parents and 2 * parents[0][1] > len(self._names)
            keep = "keep them" if has_parent else "move them into an object, and keep that"
            raise InputError(
                f"{path}: line {line:,}: the keys so far make {len(self._names):,} fields, such as {quote(new[-1])}, "
                f"and a record has {self._values // self._records:,} on average. If the keys are data, {keep} in one "
                f"field with {option('types', {parents[0][0] if has_parent else 'NAME': 'json'})}."
                + f" If they are fields, choose some with {option('fields')}, or declare their types."
                * is_sparse
            )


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
        if (held := len(buffer) - at) > MAX_LINE:
            raise InputError(f"{path}: line {line:,}: an item has more than the limit of {MAX_LINE:,} characters.")
        more = text.read(max(_READ_SIZE, min(held, MAX_LINE - held + 1)))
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
                raise InputError(f"{path}: line {line:,}: {_problem(error)}.") from None
        yield line, buffer[at:end]
        line, at, failed_at = line + buffer.count("\n", at, end), end, None
        if (mark := peek()) not in (",", "]"):
            raise InputError(f"{path}: line {line:,}: expected a comma or the end of the array. It may be cut short.")
    at += 1
    if peek():
        raise InputError(f"{path}: line {line:,}: more follows the array. Each record must be a JSON object.")


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(members := dict(pairs)) < len(pairs):
        raise ValueError(f"key {quote(Counter(key for key, _ in pairs).most_common(1)[0][0])} comes twice")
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
