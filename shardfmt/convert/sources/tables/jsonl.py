"""JSON Lines, with an object on each line, and JSON files that hold one array of objects."""

import json
import math
import re
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import IO, Any

from shardfmt.arguments import option
from shardfmt.convert.input_files import head_of, suffix
from shardfmt.convert.limits import MAX_FIELDS, MAX_LINE
from shardfmt.convert.settings import PackSettings
from shardfmt.convert.sources.source import Source
from shardfmt.convert.sources.tables.json_document import records_in
from shardfmt.convert.sources.text.text_files import lines_of, open_text, read_limited, text_chunks
from shardfmt.errors import InputError, quote
from shardfmt.storage.location import Location
from shardfmt.write.field_encoder import MAX_JSON_DEPTH

_READ_SIZE = 2**20
# Past this many fields, records must have one in this many of them.
_FEW_FIELDS = 500
_SPARSEST = 100
_SPACE = re.compile(r"[ \t\n\x1a]*")


def read(paths: list[Location], options: PackSettings) -> Source:
    decoder = json.JSONDecoder(object_pairs_hook=_object, parse_float=_float)

    def records(keys: _Keys, path: Location) -> Iterator[tuple[int, Any, int]]:
        with open_text(path, options, _is_lines(path)) as text:
            is_document, items = _texts(text, path, options)
            for number, item in items:
                try:
                    value = decoder.decode(item)
                    if not isinstance(value, dict):
                        raise ValueError("it is not a JSON object")
                    members = records_in(value, path, len(paths) == 1, options) if is_document else [value]
                    flat = [_flat(member, "", options, {}) for member in members]
                except json.JSONDecodeError as error:
                    line = number + error.lineno - 1
                    options.refuse(f"{path}: line {line:,}: it is not JSON at column {error.colno:,}: {error.msg}.")
                except InputError:
                    raise
                except (ValueError, RecursionError) as error:
                    options.refuse(f"{path}: line {number:,}: {_problem(error)}.")
                else:
                    for record in flat:
                        keys.add(record, path, number)
                        yield number, record, len(item) // len(flat)

    return Source(lambda: text_chunks(paths, options, partial(records, _Keys(options))))


def _texts(text: IO[str], path: Location, options: PackSettings) -> tuple[bool, Iterator[tuple[int, str]]]:
    """Whether the file is one object, and the text of each object, after the line where it starts."""
    is_array = text.read(4096).lstrip().startswith("[")
    text.seek(0)
    if is_array:
        return False, _items(text, path)
    first_lines = list(islice(filter(None, map(str.strip, text)), 2))
    text.seek(0)
    is_indented = bool(first_lines) and first_lines[0] == "{"
    is_continued = len(first_lines) == 1 or (bool(first_lines) and first_lines[0].endswith(("{", "[")))
    if is_indented or (is_continued and suffix(path) not in (".jsonl", ".ndjson")):
        return True, iter([(1, read_limited(text, path).rstrip("\x1a"))])
    return False, lines_of(text, path, options)


def _is_lines(path: Location) -> bool:
    """An array may be on one line of any length, because it is read an item at a time."""
    return not head_of(path).lstrip(b"\0\xef\xbb\xbf\xff\xfe \t\r\n").startswith(b"[")


def _problem(error: Exception) -> str:
    return f"it is nested more than {MAX_JSON_DEPTH} deep" if isinstance(error, RecursionError) else str(error)


class _Keys:
    """Notices keys that are data, such as words or ids. Each would be a field that takes space in every record."""

    def __init__(self, options: PackSettings) -> None:
        self._options = options
        self._names = set[str]()
        self._inferred = self._records = self._values = 0

    def add(self, record: dict[str, Any], path: Location, line: int) -> None:
        self._records += 1
        self._values += len(record)
        if record.keys() <= self._names:
            return
        new = [name for name in record if name not in self._names]
        options = self._options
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


def _items(text: IO[str], path: Location) -> Iterator[tuple[int, str]]:
    """The text of each item of an array, with the line where it starts. Only a few items are in memory at a time."""
    scan = json.JSONDecoder().raw_decode
    buffer = ""
    at = 0
    line = 1

    def read_more() -> bool:
        nonlocal buffer, at
        held = len(buffer) - at
        if held > MAX_LINE:
            raise InputError(f"{path}: line {line:,}: an item has more than the limit of {MAX_LINE:,} characters.")
        more = text.read(max(_READ_SIZE, min(held, MAX_LINE - held + 1)))
        buffer = buffer[at:] + more
        at = 0
        return bool(more)

    def peek() -> str:
        nonlocal at, line
        while True:
            end = _SPACE.match(buffer, at).end()  # type: ignore[union-attr]
            line = line + buffer.count("\n", at, end)
            at = end
            if at < len(buffer) or not read_more():
                return buffer[at : at + 1]

    mark = peek()
    failed_at = None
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
                failed_at = error.pos - at
                where = line + buffer.count("\n", at, error.pos)
                if is_stuck or not read_more():
                    raise InputError(f"{path}: line {where:,}: it is not JSON: {error.msg}.") from None
            except (ValueError, RecursionError) as error:
                raise InputError(f"{path}: line {line:,}: {_problem(error)}.") from None
        yield line, buffer[at:end]
        line = line + buffer.count("\n", at, end)
        at = end
        failed_at = None
        mark = peek()
        if mark not in (",", "]"):
            raise InputError(f"{path}: line {line:,}: expected a comma or the end of the array. It may be cut short.")
    at += 1
    if peek():
        raise InputError(f"{path}: line {line:,}: more follows the array. Each record must be a JSON object.")


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        raise ValueError(f"key {quote(Counter(key for key, _ in pairs).most_common(1)[0][0])} comes twice")
    return members


def _float(text: str) -> float:
    value = float(text)
    if math.isinf(value):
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
