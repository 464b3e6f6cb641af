"""What each reader gives `pack`: chunks of columns, which can infer their type and be converted to a type."""

import dataclasses
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from shardfmt.format.field import Field
from shardfmt.read.dataset import Dataset
from shardfmt.storage.location import Location
from shardfmt.write.infer import Guess
from shardfmt.write.writer import parse_types

CHUNK_SIZE = 2**22
CHUNK_RECORDS = 2048


class InputColumn(Protocol):
    def guess(self) -> Guess:
        """The narrowest type that holds these values."""

    def values(self, field: Field) -> Any:
        """An array or a list for the writer. A value that does not convert is left as it is, to be refused there."""


class CallersFolder(Location):
    """The working folder, for paths that the caller's own program gives. Unlike a file's, they may lead anywhere."""


ANYWHERE = CallersFolder("")


class Chunk(NamedTuple):
    columns: Mapping[str, InputColumn]
    length: int
    where: Callable[[int], str]  # A row's place in the input: "labels.csv: line 7".
    folder: Location = ANYWHERE  # What the paths in it are relative to.
    step: int | None = None  # Which of a transform's input batches it came from.


@dataclasses.dataclass
class Source:
    """An input. `types`, `classes` and `metadata` are those that the input itself declares."""

    chunks: Callable[[], Iterator[Chunk]]
    types: Mapping[str, Field] = dataclasses.field(default_factory=dict)
    classes: Mapping[str, Sequence[str]] = dataclasses.field(default_factory=dict)
    metadata: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    count: int | None = None
    files: Callable[[], Iterable[Location]] | None = None  # Only an input of files can be resumed.
    names: Sequence[str] = ()  # Fields that come first, in this order.
    listed: Collection[str] = ()  # Fields whose text names a file to read, relative to the chunk's folder.
    seconds: str | None = None  # A listed field that stores the length of the sound file that it names.
    # The listed images whose targets may ignore an EXIF rotation, each with the size that the input states for it.
    sizes: Mapping[str, tuple[float, float] | None] = dataclasses.field(default_factory=dict)
    by_size: Collection[str] = ()  # Fields whose values are made from the size of their image.
    datasets: Sequence[Dataset] = ()  # The data sets that it reads, one after another, if it is made of those.
    frame_order: Mapping[str, str] | None = None  # Hashes of its pandas index, if that is out of order.
    from_step: Callable[[int], Iterator[Chunk]] | None = None  # The chunks from a `step` on, with no work before it.
    checked: bool = False  # Its images are in a data set already, and are copied as they are.
    may_widen: Collection[str] = ()  # Fields whose `types` are only the narrowest that they get.
    in_pieces: bool = False  # A record is a piece of a document, and a missing value marks the end of one.
    once: bool = False  # It cannot be read a second time.


def described(source: Source, facts: Mapping[str, Any]) -> Source:
    """`source`, with the types, classes and metadata of an export's `description`."""
    types = parse_types(facts["types"])
    return dataclasses.replace(source, types=types, classes=facts["classes"], metadata=facts["metadata"])


def in_groups(sized: Iterable[tuple[Any, int]], most: int = 0) -> Iterator[list[Any]]:
    """Items, each given with its size in bytes, in lists of limited length, and of about `most` bytes."""
    group = []
    total = 0
    for item, size in sized:
        group.append(item)
        total += size
        if total >= (most or CHUNK_SIZE) or len(group) == CHUNK_RECORDS:
            yield group
            group = []
            total = 0
    if group:
        yield group


class _ColumnSlice(NamedTuple):
    column: InputColumn
    rows: slice

    def guess(self) -> Guess:
        return self.column.guess()

    def values(self, field: Field) -> Any:
        return self.column.values(field)[self.rows]


def between(chunks: Iterable[Chunk], start: int, stop: int = sys.maxsize) -> Iterator[Chunk]:
    """The records from `start` up to `stop`."""
    for chunk in chunks:
        if rows := range(max(start, 0), min(stop, chunk.length)):
            yield chunk if len(rows) == chunk.length else _cut(chunk, rows)
        start = start - chunk.length
        stop = stop - chunk.length
        if stop <= 0:
            return
        del chunk  # A reader that runs ahead needs its memory before the next chunk arrives here.


def _cut(chunk: Chunk, rows: range) -> Chunk:
    columns = {name: _ColumnSlice(column, slice(rows.start, rows.stop)) for name, column in chunk.columns.items()}
    return Chunk(columns, len(rows), lambda row: chunk.where(rows.start + row), chunk.folder, chunk.step)


def size_of(record: Mapping[str, Any]) -> int:
    """Roughly, in bytes."""
    return sum(getattr(value, "nbytes", 0) or sys.getsizeof(value) for value in record.values())


def transposed(records: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    """Records as columns, with `None` where one lacks a field."""
    names = {name: None for record in records for name in record}
    return {name: [record.get(name) for record in records] for name in names}


@dataclasses.dataclass(frozen=True)
class RowNumbers:
    """A chunk's `where` that can be pickled."""

    label: str
    numbers: Sequence[int]

    def __call__(self, row: int) -> str:
        return f"{self.label} {self.numbers[row]:,}"
