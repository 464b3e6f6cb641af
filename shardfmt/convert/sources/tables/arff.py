"""Weka's ARFF. Its rows are turned into CSV text, line for line, below a header of its attributes' names."""

import dataclasses
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from shardfmt.convert.settings import PackSettings
from shardfmt.convert.sources.source import Source
from shardfmt.convert.sources.tables import csv
from shardfmt.convert.sources.text.text_files import open_text
from shardfmt.errors import InputError
from shardfmt.storage.location import Location

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(\w*)", re.IGNORECASE)
_SPECIAL_CELL = re.compile(rf"(?<![^,])\s*({_QUOTED}|\?)\s*(?![^,])")
_ESCAPES = {"n": "\n", "t": "\t", "r": "\n"}


def read(paths: list[Location], options: PackSettings) -> Source:
    as_csv = dataclasses.replace(options, delimiter=",", decimal=".", header=1)
    return csv.read(paths, as_csv, _open_table)


@contextmanager
def _open_table(path: Location, options: PackSettings) -> Iterator[IO[str]]:
    with open_text(path, options) as source, tempfile.TemporaryFile("w+", encoding="utf-8") as table:
        lines = enumerate(map(str.strip, source), 1)
        names = []
        for number, line in lines:
            attribute = _ATTRIBUTE.match(line)
            if attribute and attribute[2].lower() == "relational":
                raise InputError(_unread(path, number, "a relational attribute"))
            if attribute:
                names.append(_as_csv(attribute[1]))
            if line.lower().startswith("@data"):
                table.write(",".join(names) + "\n" * number)
                break
        for number, line in lines:
            if line.startswith("{"):
                raise InputError(_unread(path, number, "a sparse row"))
            row = "" if line.startswith("%") else _SPECIAL_CELL.sub(lambda cell: _as_csv(cell[1]), line)
            table.write(row + "\n")
        table.seek(0)
        yield table


def _as_csv(cell: str) -> str:
    if cell == "?":
        return ""
    if cell[0] in "'\"":
        cell = re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[1]), cell[1:-1])
    return '"' + cell.replace('"', '""') + '"'


def _unread(path: Location, line: int, what: str) -> str:
    return f"{path}: line {line:,}: {what} is not read. Load the file in Python, and pass its records to shardfmt.pack."
