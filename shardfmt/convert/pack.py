"""`pack`: from what a user has to a data set, in one call."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from typing import Any

import numpy as np

from shardfmt.convert.arrays import ArrayFile, find_arrays
from shardfmt.convert.progress import progress_bar
from shardfmt.errors import InputError, UsageError, quote
from shardfmt.read.dataset import Dataset, open
from shardfmt.storage.folder import Path
from shardfmt.write.writer import SHARD_SIZE, Types, Writer

_PIECE_SIZE = 2**22


def pack(
    source: Any,
    out: Path,
    *,
    types: Types | None = None,
    classes: Mapping[str, Sequence[str]] | None = None,
    metadata: Mapping[str, Any] | None = None,
    shard_size: int | str = SHARD_SIZE,
    compress: bool = False,
    append: bool = False,
    overwrite: bool = False,
    progress: bool = False,
) -> Dataset:
    """Write `source` to the folder `out`, and return the data set. If this raises, `out` reads as it did before.

    `source` is a dict of arrays or lists, an iterable of dicts, a data set, or one or more array files, where
    `"name=path"` names a field. Files of one name follow one another. `types` declares types that would otherwise
    be inferred. `progress` shows a bar if standard error is a terminal.
    """
    if append and overwrite:
        raise UsageError("Choose one of append and overwrite.")
    if isinstance(source, Dataset):
        types, metadata = {**source.schema, **(types or {})}, {**source.metadata, **(metadata or {})}
        labels = [name for name, field in source.schema.items() if field.meaning == "label" and types[name] == field]
        classes = {**{name: source.classes(name) for name in labels}, **(classes or {})}
    paths = [source] if isinstance(source, str | os.PathLike) else source
    is_files = isinstance(paths, list | tuple) and paths and all(isinstance(p, str | os.PathLike) for p in paths)
    files = _by_name([os.fspath(path) for path in paths]) if is_files else {}
    if not files and (isinstance(source, np.ndarray) or not isinstance(source, Iterable)):
        raise UsageError(f'Cannot pack a bare {type(source).__name__}. Name its field, as in {{"x": array}}.')
    mode = "append" if append else "overwrite" if overwrite else "create"
    writer = Writer(
        out, types=types, classes=classes, metadata=metadata, shard_size=shard_size, compress=compress, mode=mode
    )
    total = _count(next(iter(files.values()))) if files else len(source) if isinstance(source, Sized) else None
    with writer, progress_bar(progress, unit=" records", total=total) as bar:
        if files:
            for batch in _batches(files):
                writer.write_batch(batch)
                bar.update(writer.records - bar.n)
        elif isinstance(source, Mapping):
            writer.write_batch(source)
        else:
            for record in source:
                writer.write(record)
                bar.update()
    return open(out)


def _by_name(sources: list[str]) -> dict[str, list[ArrayFile]]:
    files: dict[str, list[ArrayFile]] = {}
    for source in sources:
        name, is_named, path = ("", "", source) if os.path.exists(source) else source.partition("=")
        arrays = find_arrays(os.path.expanduser(path) if is_named else source)
        if is_named and len(arrays) > 1:
            raise InputError(f"{path}: it holds {len(arrays)} arrays, which cannot all be named {quote(name)}.")
        for array in arrays:
            files.setdefault(name if is_named else array.name, []).append(array)
    if len({_count(arrays) for arrays in files.values()}) > 1:
        found = ", ".join(f"{quote(name)} has {_count(arrays):,}" for name, arrays in files.items())
        raise InputError(f"The fields have different numbers of records: {found}.")
    return files


def _count(arrays: list[ArrayFile]) -> int:
    return sum(array.shape[0] for array in arrays)


def _batches(files: dict[str, list[ArrayFile]]) -> Iterator[dict[str, Any]]:
    """The fields side by side, though each one's files may end at other records."""
    rows = max(1, _PIECE_SIZE // max(1, sum(array.row_size for arrays in files.values() for array in arrays[:1])))
    streams = {name: _pieces(arrays, rows) for name, arrays in files.items()}
    held = {name: np.empty((0, *arrays[0].shape[1:]), arrays[0].dtype) for name, arrays in files.items()}
    while True:
        held = {name: piece if len(piece) else next(streams[name], piece) for name, piece in held.items()}
        count = min(map(len, held.values()))
        yield {name: piece[:count] for name, piece in held.items()}
        if not count:
            return
        held = {name: piece[count:] for name, piece in held.items()}


def _pieces(arrays: list[ArrayFile], rows: int) -> Iterator[Any]:
    for array in arrays:
        yield from array.pieces(rows)
