"""Array files, streamed along their first axis: NumPy's `.npy` and `.npz`, and IDX. Any of them may be compressed."""

import io
import json
import math
import re
import shutil
import struct
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain, islice
from tokenize import TokenError
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from shardfmt.arguments import option
from shardfmt.convert.description import SCHEMA_NAME
from shardfmt.convert.input_files import HEADER_DAMAGE, opened, without_compression
from shardfmt.convert.limits import check_size, read_up_to
from shardfmt.convert.settings import PackSettings
from shardfmt.convert.sources.python.python_column import value_columns
from shardfmt.convert.sources.source import CHUNK_SIZE, Chunk, RowNumbers, Source
from shardfmt.convert.sources.splits import are_splits, by_name, split_in, without_split
from shardfmt.errors import InputError, listing, quote
from shardfmt.storage.location import Location
from shardfmt.write.writer import parse_classes

_IDX_DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_MANY_FILES = 32
_MOST_EMPTY = 2**24  # Values of no bytes, which a header can claim in any number.

NPY_DAMAGE = (TokenError, SyntaxError, TypeError, IndexError, OverflowError)  # NumPy parses a header as Python.


class InputArray(NamedTuple):
    name: str  # The field's, unless the user gives another.
    length: int
    row_size: int  # In bytes.
    empty: NDArray[Any]  # No rows of it.
    pieces: Callable[[int], Iterator[NDArray[Any]]]  # The array, so many rows at a time.
    where: str  # For messages.


class ArrayFile(NamedTuple):
    """One array in a file. Iterating over `pieces` opens the file again."""

    path: Location
    member: str | None  # Inside an .npz.
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    fortran: bool
    where: str  # For messages.

    @property
    def row_size(self) -> int:
        return self.dtype.itemsize * math.prod(self.shape[1:])

    def pieces(self, rows: int) -> Iterator[NDArray[Any]]:
        """The array, `rows` at a time."""
        with _opened(self.path, self.member) as file, ExitStack() as stack:
            stream = file
            _read_header(stream, self.where)
            start = stream.tell()
            count = self.shape[0]
            if self.fortran and rows < count and not isinstance(getattr(stream, "raw", None), io.FileIO):
                # Each piece is spread over the whole array, and going back in a zip or gzip file starts it again.
                copy = stack.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(stream, copy)
                stream = copy
                start = 0
            for first in range(0, count, rows):
                shape = (min(rows, count - first), *self.shape[1:])
                if self.fortran and shape != self.shape:
                    data = b"".join(self._runs(stream, start + first * self.dtype.itemsize, shape[0]))
                else:
                    data = self._read(stream, shape[0] * self.row_size)
                yield np.ndarray(shape, self.dtype, data, order="F" if self.fortran else "C")
            stream.seek(start + count * self.row_size)
            if stream.read(1):  # Reading to the end also makes gzip and zip check their CRC.
                raise InputError(
                    f"{self.where}: there is more data than its header says. Save each array to its own file."
                )

    def whole(self) -> Any:
        """The array as one value."""
        if not self.shape:
            (values,) = self._replace(shape=(1,)).pieces(1)
            return values[0]
        check_size(self.shape[0] * self.row_size, self.where)
        pieces = list(self.pieces(max(1, self.shape[0])))
        return pieces[0] if pieces else np.empty(self.shape, self.dtype)

    def _runs(self, stream: IO[bytes], start: int, rows: int) -> Iterator[bytes]:
        for element in range(math.prod(self.shape[1:])):
            stream.seek(start + element * self.shape[0] * self.dtype.itemsize)
            yield self._read(stream, rows * self.dtype.itemsize)

    def _read(self, stream: IO[bytes], size: int) -> bytes:
        data = read_up_to(stream, size)
        if len(data) < size:
            raise InputError(f"{self.where}: the file ends before its {self.shape[0]:,} records do. Copy it again.")
        return data


def read(paths: list[Location], options: PackSettings, split: bool = False) -> Source:
    """With `split`, the arrays' names lose the name of their split."""
    arrays = [array for path in paths for array in find_arrays(path, options)]
    if split:
        arrays = [array._replace(name=_without_split(array.name)) for array in arrays]
    names = list(dict.fromkeys(array.name for array in arrays))
    if len(names) == len(paths) > 1 and (
        len({re.sub(r"\d+", "0", n) for n in names}) == 1 or len(names) >= _MANY_FILES
    ):
        raise InputError(
            f"{paths[0].parent}: each of {len(names):,} files would be a field of its own: {listing(names, 3)}. Pass "
            f"{option('per_file', True)} if each is one record. To join their rows in one field, pack "
            f"{quote('x=' + str(paths[0].parent / '*.npy'))}. To keep them as fields, give each as NAME=PATH."
        )
    return _with_description(side_by_side(arrays, options), paths[0])


def _without_split(name: str) -> str:
    """`train-images-idx3-ubyte` gives `images`."""
    return re.sub(r"[-.]idx\d-\w+$", "", without_split(name)) if split_in(name) else name


def read_splits(path: Location, arrays: list[InputArray], options: PackSettings) -> dict[str, Source]:
    """The arrays of one file. Names such as `x_train` and `x_test` give splits, unless an option names one."""
    named = {array.name: array for array in arrays}
    if are_splits(named) and not named.keys() & options.named():
        splits = by_name(named, path, options)
        return {
            split: side_by_side([array._replace(name=without_split(array.name)) for array in inside], options)
            for split, inside in splits.items()
        }
    return {"": _with_description(side_by_side(arrays, options), path)}


def _with_description(source: Source, path: Location) -> Source:
    with _opened(path) as stream:
        if stream.read(2) == b"PK" and SCHEMA_NAME in (archive := zipfile.ZipFile(stream)).namelist():
            facts = json.loads(archive.read(SCHEMA_NAME))
            if not (isinstance(facts, dict) and all(isinstance(facts.get(k), dict) for k in ("classes", "metadata"))):
                raise InputError(f'{path}: its {SCHEMA_NAME} lacks "classes" or "metadata". Export it again.')
            source.classes = parse_classes(facts["classes"])
            source.metadata = facts["metadata"]
    return source


def read_named(paths: list[tuple[str | None, Location]], options: PackSettings) -> Source:
    """Each array has the name given, or else its own."""
    arrays = []
    for name, path in paths:
        found = find_arrays(path, options)
        if name is not None and len(found) > 1:
            raise InputError(f"{path}: it holds {len(found)} arrays, which cannot all be named {quote(name)}.")
        arrays += [array._replace(name=array.name if name is None else name) for array in found]
    return side_by_side(arrays, options)


def side_by_side(arrays: list[InputArray], options: PackSettings) -> Source:
    """Each name is a field. Arrays of one name follow one another."""
    files: dict[str, list[InputArray]] = {}
    for array in arrays:
        files.setdefault(array.name, []).append(array)
    if options.fields and files.keys() >= set(options.fields):
        files = {name: found for name, found in files.items() if name in options.named()}
    counts = {name: sum(array.length for array in found) for name, found in files.items()}
    if len(set(counts.values())) > 1:
        found = ", ".join(f"{quote(name)} has {count:,}" for name, count in islice(counts.items(), 12))
        raise InputError(f"The fields have different numbers of records: {found}. Choose some with {option('fields')}.")
    chosen = [array for found in files.values() for array in found]
    count = max(counts.values(), default=0)
    for array in chosen:
        check_size(array.row_size, f"{array.where}: each record")
    if count > _MOST_EMPTY and not any(array.row_size for array in chosen):
        raise InputError(
            f"{chosen[0].where}: it claims {count:,} records with nothing in them, more than the limit of "
            f"{_MOST_EMPTY:,}. Check the shape that it was saved with."
        )
    return Source(lambda: _chunks(files), count=count)


def _chunks(files: dict[str, list[InputArray]]) -> Iterator[Chunk]:
    """The fields side by side. The files of different fields may end at different records."""
    rows = max(1, CHUNK_SIZE // max(1, sum(arrays[0].row_size for arrays in files.values())))
    streams = {name: chain(*(array.pieces(rows) for array in arrays)) for name, arrays in files.items()}
    held = {name: arrays[0].empty for name, arrays in files.items()}
    done = 0
    while True:
        held = {name: piece if len(piece) else next(streams[name], piece) for name, piece in held.items()}
        count = min(map(len, held.values()), default=0)
        if count or not done:
            columns = value_columns({name: piece[:count] for name, piece in held.items()})
            yield Chunk(columns, count, RowNumbers("record", range(done, done + count + 1)))
        if not count:
            return
        held = {name: piece[count:] for name, piece in held.items()}
        done = done + count


def find_arrays(path: Location, options: PackSettings | None = None) -> list[InputArray]:
    """The arrays in a file, whose kind is detected from its content."""
    arrays = []
    for name, file in _array_files(path):
        if not file.shape:
            raise InputError(f"{file.where}: this is one value, with no first axis to count records along.")
        empty = np.empty((0, *file.shape[1:]), file.dtype)
        arrays.append(InputArray(name, file.shape[0], file.row_size, empty, file.pieces, file.where))
    return arrays


def whole_arrays(path: Location, name_if_alone: str) -> dict[str, Any]:
    """All that a file holds. Only the arrays of an .npz have names of their own."""
    return {name if file.member else name_if_alone: file.whole() for name, file in _array_files(path)}


def whole_array(path: Location) -> Any:
    return _array_files(path)[0][1].whole()


def _array_files(path: Location) -> list[tuple[str, ArrayFile]]:
    with _opened(path) as stream:
        is_zip = stream.read(2) == b"PK"
        members: list[str | None] = list(zipfile.ZipFile(stream).namelist()) if is_zip else [None]
    if not members:
        raise InputError(f"{path}: the archive holds no array.")
    files = []
    for member in (member for member in members if member != SCHEMA_NAME):
        where = f"{path} ({member})" if member else str(path)
        with _opened(path, member) as stream:
            dtype, shape, fortran = _read_header(stream, where)
        name = re.sub(r"\.(npy|idx\d*)$", "", without_compression(member or path.name), flags=re.I)
        if min(shape, default=0) < 0 or math.prod(filter(None, (*shape, dtype.itemsize))) >= 2**63:
            raise InputError(f"{where}: the file is damaged: its header gives the shape {shape}.")
        if not dtype.itemsize and math.prod(shape) > _MOST_EMPTY:
            raise InputError(f"{where}: its header gives the shape {shape}, but its values have no bytes.")
        if dtype.hasobject:
            raise InputError(
                f"{where}: the array holds Python objects, and unpickling them could run any code. "
                "If you trust the file, load it in Python and pass the values to shardfmt.pack."
            )
        files.append((name, ArrayFile(path, member, dtype, shape, fortran, where)))
    return files


@contextmanager
def _opened(path: Location, member: str | None = None) -> Iterator[IO[bytes]]:
    with opened(path, *HEADER_DAMAGE) as stream, zipfile.ZipFile(stream).open(member) if member else stream as inside:
        yield inside


def _read_header(stream: IO[bytes], where: str) -> tuple[np.dtype[Any], tuple[int, ...], bool]:
    start = stream.read(4)
    if len(start) == 4 and start[:2] == b"\0\0" and start[2] in _IDX_DTYPES:
        return np.dtype(_IDX_DTYPES[start[2]]), struct.unpack(f">{start[3]}I", stream.read(4 * start[3])), False
    if start + stream.read(2) != npy.MAGIC_PREFIX:
        hint = " Name a zip file of other formats alone, with no NAME=." if where.endswith(")") else ""
        raise InputError(f"{where}: this is not an .npy, .npz or IDX file.{hint}")
    read: Callable[..., Any] = npy.read_array_header_1_0 if stream.read(2) == b"\1\0" else npy.read_array_header_2_0
    try:
        shape, fortran, dtype = read(stream)
    except NPY_DAMAGE as error:
        raise ValueError("its header cannot be parsed") from error
    return dtype, shape, fortran and len(shape) > 1
