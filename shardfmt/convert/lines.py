"""Files with a record on each line: plain text, and JSON Lines."""

import json
import logging
import math
import os
from collections.abc import Callable, Iterator
from typing import Any

from shardfmt.convert.encoding import open_text
from shardfmt.convert.options import Options
from shardfmt.convert.source import Chunk, Source, counting, grouped, transposed
from shardfmt.convert.values import value_columns
from shardfmt.errors import InputError, quote


def read_text(paths: list[str], options: Options) -> Source:
    return Source(lambda: _chunks(paths, options, lambda line, *_: {"text": line}))


def read_jsonl(paths: list[str], options: Options) -> Source:
    decoder = json.JSONDecoder(object_pairs_hook=_object, parse_float=_float)

    def parse(line: str, path: str, number: int) -> dict[str, Any] | None:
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

    return Source(lambda: _chunks(paths, options, parse))


def _chunks(paths: list[str], options: Options, parse: Callable[[str, str, int], Any]) -> Iterator[Chunk]:
    def records(path: str) -> Iterator[tuple[Any, int]]:
        blank = 0
        with open_text(path, options) as text:
            for number, line in enumerate(text, 1):
                line = line.removesuffix("\n").removeprefix("\ufeff")  # Joined files have marks in the middle.
                if not line.strip(" \t\x1a"):
                    blank += 1
                elif (record := parse(line, path, number)) is not None:
                    yield (number, record), 4 * len(line)
        if blank:
            options.note(f"{path}: passed over {blank:,} blank lines", logging.INFO)

    for path in paths:
        for group in grouped(records(path)):
            numbers, rows = zip(*group, strict=True)
            columns = value_columns(transposed(rows))
            yield Chunk(columns, len(rows), counting(f"{path}: line", numbers), os.path.dirname(path))


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(members := dict(pairs)) < len(pairs):
        keys = [key for key, _ in pairs]
        raise ValueError(f"key {quote(max(keys, key=keys.count))} comes twice")
    return members


def _float(text: str) -> float:
    if math.isinf(value := float(text)):
        raise ValueError(f"{text} is too large for a float")
    return value


def _flat(members: dict[str, Any], prefix: str, options: Options, record: dict[str, Any]) -> dict[str, Any]:
    """Nested objects under dotted names, unless the user has named the object itself."""
    for key, value in members.items():
        name = prefix + key
        if isinstance(value, dict) and name not in options.types and name not in (options.fields or ()):
            _flat(value, f"{name}.", options, record)
        elif name in record:
            raise ValueError(f"two values would be field {quote(name)}; keep the object whole with --type NAME=json")
        else:
            record[name] = None if isinstance(value, str) and value in options.missing else value
    return record
