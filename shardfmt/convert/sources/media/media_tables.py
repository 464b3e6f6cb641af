"""What the tables and text files in a folder say about its images or sounds, found by matching names and ids."""

import dataclasses
import posixpath
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from shardfmt.arguments import option
from shardfmt.convert.input_files import file_text, head_of, suffix
from shardfmt.convert.settings import PackSettings
from shardfmt.convert.sources.python.python_column import value_columns
from shardfmt.convert.sources.source import Chunk, InputColumn, RowNumbers, Source, in_groups
from shardfmt.convert.sources.splits import split_in
from shardfmt.convert.sources.text.text_files import lines_of, open_text
from shardfmt.errors import InputError, quote
from shardfmt.format.field import Field
from shardfmt.storage.location import Location
from shardfmt.write.infer import Guess

METADATA_NAMES = ("metadata.jsonl", "metadata.csv", "metadata.parquet")
TEXT_SUFFIXES = (".txt", ".caption", ".lab")
_DELIMITED = (".csv", ".tsv", ".psv", ".txt", "")
_TABLE_SUFFIXES = (*_DELIMITED, ".jsonl", ".json", ".parquet", ".xlsx", ".xls", ".ods")
_FIRST_CELL = re.compile(r'"?([^\t|,;"]*)"?([\t|,;]|$)')
_NAMES_FILES = re.compile(r"[a-z]I[dD]$|(?i:(^|[\W_])id$|file|name|path|image|img|audio|clip)")
_SAMPLE = 200

ReadTable = Callable[[Location, PackSettings], Source]


class FolderFile(NamedTuple):
    root: Location  # The folder that the user named, or that of a split.
    name: str  # Relative to `root`, with "/".
    split: str

    @property
    def path(self) -> Location:
        return self.root / self.name

    @property
    def address(self) -> str:
        return _normal(f"{self.root}/{self.name}")


def _normal(name: str) -> str:
    return posixpath.normpath(file_text(name).replace("\\", "/"))


class MediaIndex:
    """Finds a file by its path, by the end of its path or by its name, with or without the extension."""

    def __init__(self, files: Sequence[FolderFile]) -> None:
        self._by_name: dict[str, list[FolderFile]] = {}
        self._by_address: dict[str, list[FolderFile]] = {}
        for file in files:
            address = file.address
            for spelling in {address, posixpath.splitext(address)[0]}:
                self._by_address.setdefault(spelling, []).append(file)
                self._by_name.setdefault(posixpath.basename(spelling), []).append(file)

    def find(self, key: object, table: FolderFile) -> FolderFile | None:
        """The one file that `key` means in `table`. Files near the table, or of its split, come first."""
        if type(key) not in (str, int) or key == "":
            return None
        name = _normal(str(key))
        folder = posixpath.dirname(table.address)
        candidates = self._by_address.get(_normal(posixpath.join(folder, name)))
        if not candidates:
            candidates = self._by_name.get(posixpath.basename(name), [])
            if "/" in name:
                candidates = [file for file in candidates if _ends_with(file.address, name)]
        split = split_in(table.split or table.name)
        if split:
            candidates = [file for file in candidates if not file.split or _may_be_of(file, split, table)]
        if len(candidates) > 1:
            near = [file for file in candidates if file.address.startswith(folder + "/")]
            of_split = [file for file in near or candidates if split and split_in(file.split or file.name) == split]
            candidates = of_split or near
        return candidates[0] if len(candidates) == 1 else None


def _ends_with(address: str, name: str) -> bool:
    return any(f"/{spelling}".endswith(f"/{name}") for spelling in (address, posixpath.splitext(address)[0]))


def _may_be_of(file: FolderFile, split: str, table: FolderFile) -> bool:
    return file.split == table.split if table.split else split_in(file.split) == split


class MediaTable(NamedTuple):
    file: FolderFile
    source: Source
    key: str  # The column that names files.
    has_header: bool = True

    def keys(self, chunk: Chunk) -> list[Any]:
        return (
            list(chunk.columns[self.key].values(Field("str"))) if self.key in chunk.columns else [None] * chunk.length
        )


def may_be_table(name: str) -> bool:
    """A competition's sample submission lists the test files too, but its labels are made up."""
    return suffix(Location(name)) in _TABLE_SUFFIXES and "submission" not in posixpath.basename(name).lower()


def metadata_table(file: FolderFile, options: PackSettings, read_table: ReadTable) -> MediaTable | None:
    """A table in Hugging Face's layout. It may list files of any kind."""
    if posixpath.basename(file.name) not in METADATA_NAMES:
        return None
    if file.name.endswith(".csv") and not any("file_name" in line for line in _first_lines(file, options)):
        return None
    source = read_table(file.path, options)
    first = next(source.chunks(), None)
    return MediaTable(file, source, "file_name") if first and "file_name" in first.columns else None


def find_table(file: FolderFile, index: MediaIndex, options: PackSettings, read_table: ReadTable) -> MediaTable | None:
    """`file` as a table, if one of its columns names the media."""
    extension = suffix(file.path) or ".txt"
    if extension == ".txt" and b"\0\0\0\0" in head_of(file.path):  # It is no text in any encoding.
        return None
    if extension in _DELIMITED:
        lines = _first_lines(file, options)
        if not any(index.find(word.strip('" '), file) for line in lines for word in _words(line)):
            return None
        first_cell = _FIRST_CELL.match(lines[0])
        if first_cell and first_cell[2] and options.header is None and index.find(first_cell[1].strip(), file):
            options = dataclasses.replace(options, header=0, delimiter=options.delimiter or first_cell[2])
        elif extension == ".txt" and index.find(lines[0].split()[0], file):
            is_only_a_list = all(len(line.split()) == 1 for line in lines)
            return None if is_only_a_list else MediaTable(file, _keyed_lines(file.path, options), "column_1", False)
        if extension == ".txt":
            options = dataclasses.replace(options, format="csv")
    try:
        source = read_table(file.path, options)
        first = next(source.chunks(), None)
    except InputError:
        if extension in (".json", ".txt"):  # Often not a table at all. It is reported as skipped.
            return None
        raise
    key = first and _key_column(first, file, index, options)
    return MediaTable(file, source, key, options.header != 0) if key else None


def _first_lines(file: FolderFile, options: PackSettings) -> list[str]:
    with open_text(file.path, options) as text:
        return list(islice(filter(None, map(str.strip, text)), 20))


def _words(line: str) -> list[str]:
    return [*re.split(r"[\t|,;]", line), line.split()[0]]


def _key_column(chunk: Chunk, table: FolderFile, index: MediaIndex, options: PackSettings) -> str | None:
    """The column that names the most files, if at least half of its cells name one."""
    matches: dict[str, list[FolderFile | None]] = {}
    are_numbers = {}
    for name, column in chunk.columns.items():
        keys = list(islice(column.values(Field("str")), _SAMPLE))
        keys = [key.item() if isinstance(key, np.integer) else key for key in keys]
        files = [index.find(key, table) for key in keys]
        if keys and 2 * files.count(None) <= len(files):
            matches[name] = files
            are_numbers[name] = all(str(key).isdigit() for key in keys)
    # Numbers match by chance, as those of rows or of classes do.
    scores = {}
    for name, files in matches.items():
        is_likely = bool(_NAMES_FILES.search(name)) or (options.header == 0 and name == "column_1")
        scores[name] = (not are_numbers[name], are_numbers[name] and is_likely, len(set(files) - {None}))
    best = [name for name, score in scores.items() if score == max(scores.values())]
    best = [name for name in best if not options.declared(name)] or best
    rivals = [name for name in best if matches[name] != matches[best[0]]]
    if rivals:
        raise InputError(
            f"{table.path}: the columns {quote(best[0])} and {quote(rivals[0])} both name files. Pack this table "
            f"instead of the folder, with {option('types', {best[0]: 'image'})} or the like for each column that does, "
            f"and {option('root')}."
        )
    return best[0] if best else None


def _keyed_lines(path: Location, options: PackSettings) -> Source:
    """Lines that have a file's id, a space, and a text."""

    def chunks() -> Iterator[Chunk]:
        with open_text(path, options) as text:
            for group in in_groups((line, len(line[1])) for line in lines_of(text, path, options)):
                cells = [line.strip().partition(" ") for _, line in group]
                columns = {"column_1": [key for key, _, _ in cells], "text": [rest.strip() for _, _, rest in cells]}
                where = RowNumbers(f"{path}: line", [line for line, _ in group])
                yield Chunk(value_columns(columns), len(group), where)

    return Source(chunks)


class Listing(NamedTuple):
    """The files that a table's rows name."""

    table: MediaTable
    files: list[FolderFile | None]  # For each row.
    columns: list[str]  # Other than the key.
    are_numbers: bool

    @property
    def split(self) -> str:
        """The split folder that most of its files are in. A row that names no file is refused there."""
        counts = Counter(file.split for file in self.files if file)
        return counts.most_common(1)[0][0] if counts else self.table.file.split


def list_files(table: MediaTable, index: MediaIndex) -> Listing:
    files: list[FolderFile | None] = []
    columns: dict[str, None] = {}
    are_numbers = True
    for chunk in table.source.chunks():
        keys = [key.item() if isinstance(key, np.integer) else key for key in table.keys(chunk)]
        files += [index.find(key, table.file) for key in keys]
        columns.update(dict.fromkeys(chunk.columns))
        are_numbers = are_numbers and all(str(key).isdigit() for key in keys)
    return Listing(table, files, [name for name in columns if name != table.key], are_numbers)


class SomeRows(NamedTuple):
    column: InputColumn
    rows: list[int]

    def guess(self) -> Guess:
        return self.column.guess()

    def values(self, field: Field) -> Any:
        values = self.column.values(field)
        if isinstance(values, np.ndarray):
            return values[self.rows]
        every = list(values)
        return [every[row] for row in self.rows]
