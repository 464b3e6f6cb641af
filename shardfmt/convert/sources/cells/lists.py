"""A list or a JSON value inside one cell of a table."""

import ast
import json
import re
from contextlib import suppress
from typing import Any

from shardfmt.convert.sources.python.python_column import Unreadable
from shardfmt.format.field import Field

_NUMERAL = re.compile(r"(?<![\w.])([-+]?((\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|nan|inf)|True|False)(?![\w.])", re.ASCII)
_WRAPPER = re.compile(r"(?s)^(?:array|tensor)\((\[.*\])(, *dtype=[\w.]+)?\)$")
_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""")


def nested(cell: str, field: Field, separator: str | None) -> Any:
    """JSON, or a list as Python or NumPy prints it, or a list with no brackets. `separator` is for lists of text."""
    try:
        if field.dtype == "json" or cell.startswith("["):
            return json.loads(cell)
    except (ValueError, RecursionError):
        if field.dtype == "json":
            return Unreadable("the cell is not JSON")
    if separator is None:
        numbers = _NUMERAL.sub(lambda found: _as_json(found[0]), _WRAPPER.sub(r"\1", cell))
        numbers = re.sub(r"(?<=[\w\]])(\s*[,;|]\s*|\s+)(?=[-\w\[])", ",", numbers.strip("(),;| "))
        try:
            return json.loads(numbers if numbers.startswith("[") else f"[{numbers}]")
        except (ValueError, RecursionError):
            return cell
    if cell[0] in "[(" and not _QUOTED.sub("", cell).strip("[](), \n"):
        with suppress(ValueError, SyntaxError):
            return [ast.literal_eval(item) for item in _QUOTED.findall(cell)]
    items = cell.strip("[]() ").split(separator.strip() or None)
    return [item.strip(" '\"") for item in items if item.strip()]


def _as_json(numeral: str) -> str:
    """NumPy prints 1., .5, nan and True, which JSON lacks."""
    if numeral in ("True", "False"):
        return numeral.lower()
    return str(int(numeral)) if numeral.lstrip("+-").isdigit() else json.dumps(float(numeral))
