"""Keeping the values of a text table from the survey until they are written, so that it is parsed only once.

No label has its number before all the names are known. Until then it waits as its place among the names found so far.
"""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from shardfmt.convert.pack.labels import FoundLabels
from shardfmt.convert.sources.cells.column import Cells
from shardfmt.convert.sources.source import Chunk, RowNumbers
from shardfmt.errors import InputError
from shardfmt.format.field import Field
from shardfmt.storage.location import Location
from shardfmt.write.heap_column import Flat
from shardfmt.write.spool import Spool
from shardfmt.write.text_table import TextTable

_SHARE_OF_FREE_SPACE = 0.25  # The shards need room on the same disk.


class _ParsedColumn(NamedTuple):
    parsed: Any

    def guess(self) -> Any:
        raise AssertionError("The survey has seen this column already.")

    def values(self, field: Field) -> Any:
        return self.parsed


class ParsedChunks:
    """They wait in a temporary file in `folder`. If one cannot be kept, none is, and the input must be read again."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._spool = Spool(folder)
        self._tickets: list[tuple[int, Location]] = []  # Each with its chunk's folder.
        self._readings: dict[str, str | None] = {}
        self._tables: dict[str, TextTable] = {}  # Of the names that each label field has.
        self._is_whole = True

    def add(self, chunk: Chunk, types: Mapping[str, Field], labels: Mapping[str, FoundLabels]) -> None:
        """`types` are those that fit the records so far. `labels` are the columns that the survey has looked up."""
        try:
            self._is_whole = self._is_whole and self._keep(chunk, types, labels)
        except (InputError, OSError):  # A bad value is refused when its turn comes to be written.
            self._is_whole = False
        if not self._is_whole:
            self.close()

    def _keep(self, chunk: Chunk, types: Mapping[str, Field], labels: Mapping[str, FoundLabels]) -> bool:
        if not self._tickets:
            self._readings = _readings(types)
        are_cells = all(isinstance(chunk.columns.get(name), Cells) for name in types)
        if not (are_cells and isinstance(chunk.where, RowNumbers) and self._are_read_alike(types)):
            return False
        columns: dict[str, Any] = {}
        for name, field in types.items():
            values = labels[name] if name in labels else chunk.columns[name].values(field)
            if isinstance(values, FoundLabels):
                self._tables[name] = values.table
                columns[name] = values.places.astype(np.min_scalar_type(-1 - len(values.table)))
            elif name in self._tables or isinstance(values, list):
                return False
            elif isinstance(values, Flat):  # Its buffer holds the other columns too.
                columns[name] = Flat(values.kind, values.joined, values.offsets - values.offsets[0], values.present)
            else:
                columns[name] = values
        ticket = self._spool.put((columns, chunk.length, chunk.where))
        self._tickets.append((ticket, chunk.folder))
        size = self._spool.size
        return size <= _SHARE_OF_FREE_SPACE * (size + shutil.disk_usage(self._folder).free)

    def _are_read_alike(self, types: Mapping[str, Field]) -> bool:
        return all(reading and reading == self._readings.get(name) for name, reading in _readings(types).items())

    def has_values_for(self, types: Mapping[str, Field]) -> bool:
        """Whether `chunks` gives what the input would give for these types."""
        return self._is_whole and bool(self._tickets) and self._are_read_alike(types)

    def chunks(self) -> Iterator[Chunk]:
        """Once only."""
        for ticket, folder in self._tickets:
            columns, length, where = self._spool.get(ticket)
            labels = {name: FoundLabels(table, columns[name]) for name, table in self._tables.items()}
            yield Chunk({name: _ParsedColumn(v) for name, v in (columns | labels).items()}, length, where, folder)
        self.close()

    def close(self) -> None:
        self._is_whole = False
        with suppress(OSError):  # After a failed write, closing tries that again.
            self._spool.close()


def _readings(types: Mapping[str, Field]) -> dict[str, str | None]:
    """How `Cells.values` reads each column. It gives the same values for all the types that have one reading."""
    readings: dict[str, str | None] = dict.fromkeys(types)
    for name, field in types.items():
        if field.shape:
            continue
        if field.meaning == "label":
            readings[name] = "label"
        elif not field.meaning and field.is_array:
            readings[name] = "number"
        elif not field.meaning and field.dtype == "str":
            readings[name] = "text"
    return readings
