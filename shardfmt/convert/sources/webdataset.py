"""WebDataset tars: files that share a name up to its first dot are one record, and the rest names the field."""

import gzip
import io
import json
import logging
import re
import tarfile
import zlib
from collections.abc import Iterator
from typing import IO, Any, cast

import numpy as np

from shardfmt.convert.files import HEADER_DAMAGE, is_clutter, opened
from shardfmt.convert.limits import MAX_VALUE, read_up_to, tar_members
from shardfmt.convert.settings import PackSettings
from shardfmt.convert.sources.arrays import NPY_DAMAGE
from shardfmt.convert.sources.image_files import SUFFIXES
from shardfmt.convert.sources.python_column import PythonColumn
from shardfmt.convert.sources.source import Chunk, Source, in_groups, transposed
from shardfmt.errors import InputError, quote
from shardfmt.options import option
from shardfmt.storage.location import Location
from shardfmt.write.infer import ImageFile

KEY = "__key__"


def read(paths: list[Location], options: PackSettings) -> Source:
    def chunks() -> Iterator[Chunk]:
        for path in paths:
            for number, group in enumerate(in_groups(_decoded(path, options))):
                if not number and not options.format and (problem := _not_samples(group)):
                    advice = f"If it is a folder of images, pass {option('format', 'images')}."
                    options.note(f"{path}: {problem}. {advice}", about="tar")
                places = [f"{path}: sample {quote(record[KEY])}" for record in group]
                columns = {
                    name: PythonColumn(data, bool(options.declared(name))) for name, data in transposed(group).items()
                }
                yield Chunk(columns, len(group), places.__getitem__)

    return Source(chunks)


def _not_samples(records: list[dict[str, Any]]) -> str | None:
    """Why a tar of images may not be meant as WebDataset."""
    values = {name: value for record in records for name, value in record.items() if name != KEY}
    if not all(isinstance(value, ImageFile) for value in values.values()):
        return None
    is_regular = all(record.keys() == records[0].keys() for record in records)
    if dotted := [name for name in values if "." in name and (not is_regular or re.search(r"\d.*\.", name))]:
        return (
            "the file names have dots, and files whose names agree up to the first dot became one record, "
            f"with fields such as {quote(dotted[0])}"
        )
    folders = {record[KEY].rpartition("/")[0] for record in records}
    if any(folders) and all(len(record) == 2 for record in records):
        return f"the names of folders such as {quote(max(folders))} are kept in {KEY}, but do not become labels"
    return None


def _decoded(path: Location, options: PackSettings) -> Iterator[tuple[dict[str, Any], int]]:
    for key, members in _samples(path, options):
        record: dict[str, Any] = {KEY: key}
        try:
            for name in sorted(members):
                field = name.removesuffix(".gz")
                data = members[name] if field == name else _unzipped(members[name])
                declared = options.declared(field)
                record[field] = data if declared and declared.dtype == "bytes" else _decode(field, data)
        except (ValueError, EOFError, OSError, zlib.error, RecursionError, MemoryError, *NPY_DAMAGE) as error:
            options.refuse(
                f"{path}: {quote(f'{key}.{name}')} is not what its name says ({str(error) or 'it is too large'}). "
                f"To keep it as it is, pass {option('types', {field: 'bytes'})}."
            )
        else:
            yield record, sum(map(len, members.values()))


def _unzipped(data: bytes) -> bytes:
    with gzip.open(io.BytesIO(data)) as stream:
        if len(data := read_up_to(cast(IO[bytes], stream), MAX_VALUE + 1)) > MAX_VALUE:
            raise ValueError(f"it grows to more than the limit of {MAX_VALUE:,} bytes")
    return data


def _decode(name: str, data: bytes) -> Any:
    kind = name.rpartition(".")[2].lower()
    if f".{kind}" in SUFFIXES:
        return ImageFile(data)
    if kind in ("cls", "cls2", "class", "index", "inx", "id"):
        text = data.decode("utf-8-sig").strip()
        return int(text) if re.fullmatch(r"-?[1-9][0-9]*|0", text) else text
    if kind in ("txt", "text", "transcript"):
        return data.decode("utf-8-sig")
    if kind in ("json", "jsn"):
        return json.loads(data)
    if kind == "npy":
        return np.lib.format.read_array(io.BytesIO(data), allow_pickle=False)
    return data


def _samples(path: Location, options: PackSettings) -> Iterator[tuple[str, dict[str, bytes]]]:
    key, members, finished, clutter = "", dict[str, bytes](), set(), 0
    with opened(path, *HEADER_DAMAGE) as stream, tarfile.open(fileobj=stream, mode="r:") as archive:
        for member in tar_members(archive, path):
            archive.members.clear()  # type: ignore[attr-defined]  # It would keep every header.
            if member.isdir():
                continue
            folder, slash, base = member.name.removeprefix("./").rpartition("/")
            stem, _, name = base.partition(".")
            if not name or any(map(is_clutter, member.name.split("/"))):
                clutter += 1
                continue
            if not member.isfile():
                raise InputError(f"{path}: {quote(member.name)} is a link. Make the tar with -h --hard-dereference.")
            if folder + slash + stem != key:
                if members:
                    yield key, members
                finished.add(hash(key))
                key, members = folder + slash + stem, {}
            name = name.lower()
            if hash(key) in finished or name in members:
                raise InputError(
                    f"{path}: the files of sample {quote(key)} are not next to each other, or one comes twice. "
                    "Make the tar again with --sort=name."
                )
            members[name] = read_up_to(archive.extractfile(member), member.size)  # type: ignore[arg-type]
        stream.seek(archive.offset)
        if stream.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):  # tarfile treats a bad header as the end.
            raise EOFError(f"the tar ends early, after sample {quote(key)}")
        while stream.read(2**20):  # Reading to the end makes gzip check its CRC.
            pass
    if members:
        yield key, members
    if clutter:
        options.note(f"{path}: skipped {clutter:,} files that are hidden or have no extension", logging.INFO)
