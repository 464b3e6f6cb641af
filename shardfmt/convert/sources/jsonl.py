"""JSON Lines: a JSON object on each line."""

import json
import math
from typing import Any

from shardfmt.convert.settings import PackSettings
from shardfmt.convert.sources.source import Source
from shardfmt.convert.sources.text import line_chunks
from shardfmt.errors import InputError, quote
from shardfmt.options import option
from shardfmt.storage.location import Location


def read(paths: list[Location], options: PackSettings) -> Source:
    decoder = json.JSONDecoder(object_pairs_hook=_object, parse_float=_float)

    def parse(line: str, path: Location, number: int) -> dict[str, Any] | None:
        try:
            if isinstance(value := decoder.decode(line), dict):
                return _flat(value, "", options, {})
            problem = "it is not a JSON object"
        except json.JSONDecodeError as error:
            problem = f"it is not JSON at column {error.colno:,}: {error.msg}"
        except (ValueError, RecursionError) as error:
            problem = str(error)
        if number == 1 and (line.strip() == "{" or line.lstrip().startswith("[")):
            raise InputError(f"{path}: this is not JSON Lines, which has one object on each line. Convert it first.")
        options.refuse(f"{path}: line {number:,}: {problem}.")
        return None

    return Source(lambda: line_chunks(paths, options, parse))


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
        if isinstance(value, dict) and name not in options.types and name not in (options.fields or ()):
            _flat(value, f"{name}.", options, record)
        elif name in record:
            advice = f"keep the object whole with {option('types', {'NAME': 'json'})}"
            raise ValueError(f"two values would be field {quote(name)}; {advice}")
        else:
            record[name] = None if isinstance(value, str) and value in options.missing else value
    return record
