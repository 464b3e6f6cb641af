"""WebDataset tars: files that share a name up to its first dot are one record, and the rest names the field."""

import gzip
import io
import json
import logging
import re
import tarfile
import zlib
from collections.abc import Iterator
from dataclasses import replace
from typing import IO, Any, cast

import numpy as np

from shardfmt.arguments import option
from shardfmt.convert.input_files import HEADER_DAMAGE, is_clutter, opened
from shardfmt.convert.limits import MAX_VALUE, read_up_to, tar_members
from shardfmt.convert.settings import PackSettings
from shardfmt.convert.sources.arrays.array_files import NPY_DAMAGE
from shardfmt.convert.sources.data_files import is_description
from shardfmt.convert.sources.media.image_files import SUFFIXES
from shardfmt.convert.sources.media.image_folder import kind_by_name
from shardfmt.convert.sources.python.python_column import PythonColumn
from shardfmt.convert.sources.source import Chunk, Source, in_groups, transposed
from shardfmt.errors import InputError, quote
from shardfmt.storage.location import Location
from shardfmt.write.infer import ImageFile, of_column
from shardfmt.write.renumber import natural

KEY = "__key__"


def read(paths: list[Location], options: PackSettings) -> Source:
    def chunks() -> Iterator[Chunk]:
        fields = None
        for path in paths:
            for group in in_groups(_decoded(path, options)):
                if fields is None:
                    if not options.format:
                        _refuse_dotted_names(group, path)
                    fields = _SampleFields(group, options)
                records = [record for record in map(fields.renamed, group) if fields.is_whole(record, path)]
                places = [f"{path}: sample {quote(record[KEY])}" for record in records]
                columns = {
                    name: PythonColumn(data, bool(options.declared(name))) for name, data in transposed(records).items()
                }
                if records:
                    yield Chunk(columns, len(records), places.__getitem__)

    return Source(chunks)


def holds_class_folders(path: Location) -> bool:
    """Whether a tar has images, sounds or videos in several folders, each of them alone under its name."""
    folders = set()
    previous = None
    with opened(path, *HEADER_DAMAGE) as stream, tarfile.open(fileobj=stream, mode="r:") as archive:
        for member in tar_members(archive, path):
            archive.members.clear()  # type: ignore[attr-defined]  # It would keep every header.
            folder, _, name = member.name.rpartition("/")
            if member.isdir() or is_description(name) or any(map(is_clutter, member.name.split("/"))):
                continue
            sample = (folder, name.rpartition(".")[0])
            if kind_by_name(name) is None or sample == previous:
                return False
            previous = sample
            folders.add(folder)
            if len(folders) > 1:
                return True
    return False


def _refuse_dotted_names(records: list[dict[str, Any]], path: Location) -> None:
    """`cat.0.jpg` and `cat.1.jpg` may be two views of one sample, or two samples."""
    values = {name: value for record in records for name, value in record.items() if name != KEY}
    is_regular = all(record.keys() == records[0].keys() for record in records)
    dotted = [name for name in values if "." in name and (not is_regular or re.search(r"\d.*\.", name))]
    if dotted and all(isinstance(value, ImageFile) for value in values.values()):
        raise InputError(
            f"{path}: the file names have dots, so those that agree up to the first would be one record, with fields "
            f"such as {quote(dotted[0])}. Pass {option('format', 'images')} if each image is a record, "
            f"{option('types', {'images': 'image[*]'})} for one list of a record's images, or "
            f"{option('format', 'webdataset')} for a field of each."
        )


class _SampleFields:
    """The fields that the first samples have, and so every sample must have."""

    def __init__(self, first: list[dict[str, Any]], options: PackSettings) -> None:
        self._options = options
        # Images that no sample has together are one field, whatever their formats. The key is the rest of their name.
        self._images: dict[str, str] = {}
        formats: dict[str, set[str]] = {}
        together: set[str] = set()
        for record in first:
            roles = [_role(name) for name in record if _is_image(name)]
            together.update(role for role in roles if roles.count(role) > 1)
            for name in filter(_is_image, record):
                formats.setdefault(_role(name), set()).add(name)
        for role, names in formats.items():
            if role not in together:
                chosen = [name for name in sorted(names) if name in options.named()] or sorted(names)
                if len(chosen) == 1:
                    self._images[role] = chosen[0]
                elif not any(map(options.declared, chosen)):
                    self._images[role] = role or "image"
        self._examples = {name: value for record in first for name, value in self.renamed(record).items()}

    def renamed(self, record: dict[str, Any]) -> dict[str, Any]:
        names = [self._images.get(_role(name), name) if _is_image(name) else name for name in record]
        return dict(zip(names, record.values(), strict=True)) if len(set(names)) == len(names) else record

    def is_whole(self, record: dict[str, Any], path: Location) -> bool:
        """Refuses a sample that lacks a field, unless that is declared nullable."""
        for name in sorted(filter(self._options.wants, self._examples.keys() ^ record.keys())):
            declared = self._options.declared(name)
            if declared and declared.nullable:
                continue
            where = f"{path}: sample {quote(record[KEY])}"
            field = declared or of_column([(self._examples | record)[name]]).field()
            advice = f"If that may be missing, pass {option('types', {name: replace(field, nullable=True)})}."
            if name in record:
                raise InputError(f"{where} has {quote(name)}, which the first samples lack. {advice}")
            self._options.refuse(f"{where} has no {quote(name)}, which other samples have. {advice}")
            return False
        return True


def _is_image(name: str) -> bool:
    return "." + name.rpartition(".")[2] in SUFFIXES


def _role(name: str) -> str:
    """`depth` for `depth.png`, and "" for `png`."""
    return name.rpartition(".")[0]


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
            yield _with_image_lists(record, options), sum(map(len, members.values()))


def _with_image_lists(record: dict[str, Any], options: PackSettings) -> dict[str, Any]:
    """A field that is declared as image[*] takes the images whose names start with its own, or else all the others.

    So `left.0.jpg` and `left.1.jpg` go into `left`, and `0.jpg` and `1.jpg` into `images`.
    """
    lists = [name for name, field in options.types.items() if field.is_list and field.meaning in ("image", "mask")]
    if not lists:
        return record
    joined: dict[str, Any] = {name: [] for name in lists}
    catch_all = next((name for name in lists if options.types[name].meaning == "image"), None)
    for name in sorted(record, key=natural):
        home = next((each for each in lists if re.match(rf"{re.escape(each)}[._-]?\d*\.", name)), catch_all)
        if home and isinstance(record[name], ImageFile) and (name in lists or name not in options.named()):
            joined[home].append(record[name])
        else:
            joined[name] = record[name]
    return {KEY: record[KEY]} | joined


def _unzipped(data: bytes) -> bytes:
    with gzip.open(io.BytesIO(data)) as stream:
        data = read_up_to(cast(IO[bytes], stream), MAX_VALUE + 1)
        if len(data) > MAX_VALUE:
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
    key = ""
    members = dict[str, bytes]()
    finished = set()
    clutter = 0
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
                key = folder + slash + stem
                members = {}
            name = name.lower()
            if hash(key) in finished or name in members:
                raise InputError(
                    f"{path}: the files of sample {quote(key)} are not next to each other, or one comes twice. "
                    f"Make the tar again with --sort=name, or pass {option('format', 'images')} if it is a folder of "
                    "images or sounds."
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
