"""Telling maps, masks and videos from other files, by the name of their field and by a sample of their files."""

import dataclasses
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from shardfmt.arguments import option
from shardfmt.arrays import evenly_spaced
from shardfmt.convert.input_files import read_file
from shardfmt.convert.settings import PackSettings
from shardfmt.convert.sources.media.image_files import ListedFiles, is_image
from shardfmt.convert.sources.media.image_folder import kind_by_name
from shardfmt.convert.sources.source import Chunk, Source
from shardfmt.errors import UsageError, quote
from shardfmt.format.field import Field
from shardfmt.media.containers import VIDEO_SUFFIXES
from shardfmt.media.maps import is_deep, is_photograph
from shardfmt.storage.location import Location

_MASK_NAME = re.compile(r"masks?(\.(png|bmp|tiff?|gif|pgm))?", re.IGNORECASE)
_SAMPLE = 32


def is_named_as_mask(name: str) -> bool:
    return bool(_MASK_NAME.fullmatch(name))


def better_type(name: str, field: Field, chunk: Chunk, source: Source, options: PackSettings) -> Field | None:
    """For a field that would be `field`, from the first chunk that has it. `None` if that is right."""
    is_declared = options.declared(name) is not None
    if field.dtype == "str" and not is_declared and is_named_as_mask(name):
        names = next(_values(name, chunk, field), "")
        first_name = names[0] if isinstance(names, list) else names
        are_files = kind_by_name(first_name) == "image" and any(
            map(is_image, _sample(name, chunk, source, options, field))
        )
        return Field("bytes", field.shape, field.nullable, "mask") if are_files else None
    is_named_as_video = f".{name}".lower().endswith(VIDEO_SUFFIXES)  # As the members of a tar are.
    if (field.dtype, field.meaning, field.shape) == ("bytes", None, ()) and is_named_as_video and not is_declared:
        return dataclasses.replace(field, meaning="video", codec=None)
    if field.meaning != "image" or not field.is_file:
        return None
    if not is_declared and is_named_as_mask(name):
        return dataclasses.replace(field, meaning="mask")
    deep_files = []
    for file in _sample(name, chunk, source, options, field):
        if not is_deep(file):
            return None
        deep_files.append(file)
    if deep_files and not is_declared and not field.shape:
        return dataclasses.replace(field, meaning="map")
    if deep_files and not any(map(is_photograph, deep_files)):
        raise UsageError(
            f"{chunk.where(0)}: the files of field {quote(name)} have values that 8-bit colours would lose. To keep "
            f"them all, pass {option('types', {name: 'bytes[*]' if field.shape else 'map'})}."
        )
    return None


def _values(name: str, chunk: Chunk, field: Field) -> Iterator[Any]:
    values = chunk.columns[name].values(field)
    for row in evenly_spaced(chunk.length, _SAMPLE).tolist():
        if isinstance(values[row], str | bytes | list | Location) and values[row]:
            yield values[row]


def _sample(name: str, chunk: Chunk, source: Source, options: PackSettings, field: Field) -> Iterator[bytes]:
    return files_among(_values(name, chunk, field), name, chunk, source, options)


def files_among(
    values: Iterator[Any], name: str, chunk: Chunk, source: Source, options: PackSettings
) -> Iterator[bytes]:
    """The files that these values of a field are, or name. One that cannot be read is reported when it is packed."""
    listed = ListedFiles()
    root = None if name in source.types and name in source.listed else options.root_folder
    for value in values:
        for item in value if isinstance(value, list) else [value]:
            with suppress(OSError, ValueError):
                if isinstance(item, str):
                    yield listed.read(item, chunk.folder, root, "image")
                elif isinstance(item, Location | bytes):
                    yield read_file(item) if isinstance(item, Location) else item
