"""Masks that are painted in colours. Each colour becomes a class, with one list for all splits."""

import dataclasses
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain

from shardfmt.arguments import option
from shardfmt.convert.pack.media_types import files_among, is_named_as_mask
from shardfmt.convert.settings import PackSettings
from shardfmt.convert.sources.source import Source
from shardfmt.errors import CorruptError, InputError, StorageError, UsageError, listing, quote
from shardfmt.format.field import Field
from shardfmt.media.mask import MOST_COLOURS, colours_in
from shardfmt.read.dataset import Dataset, open
from shardfmt.read.mask_colours import MASK_COLOURS, joined_mask_colours, mask_colours
from shardfmt.storage.factory import folder_at
from shardfmt.storage.location import Location
from shardfmt.write.siblings import siblings_of

_MASK = Field.parse("mask?")


def with_mask_colours(
    splits: Mapping[str, Source], folders: Mapping[str, Location], options: PackSettings
) -> PackSettings:
    """The options, with each such field's colours in the metadata. They go on from those that are in use already."""
    names = dict.fromkeys(name for source in splits.values() for name in _mask_fields(source, options))
    lists = {}
    for name in names:
        stored_name = options.rename.get(name, name)
        colours = _given(name, options)
        if not colours:
            colours = _in_use(stored_name, folders, options)
            colours += sorted(_found(name, splits, options, bool(colours)) - set(colours))
        if len(colours) > MOST_COLOURS:
            raise InputError(
                f"Field {quote(name)}: its masks have over {MOST_COLOURS} colours, so they were smoothed or saved "
                f"with loss. Save them with plain colours, or keep them as pictures with "
                f"{option('types', {name: 'image'})}."
            )
        if colours:
            lists[stored_name] = colours
    return (
        dataclasses.replace(options, metadata={**(options.metadata or {}), MASK_COLOURS: lists}) if lists else options
    )


def colours_of(name: str, options: PackSettings) -> Sequence[str]:
    return mask_colours(options.metadata or {}).get(options.rename.get(name, name), ())


def _mask_fields(source: Source, options: PackSettings) -> Iterator[str]:
    """Those that are known to be masks before the input is read."""
    if source.checked:
        return
    for name in filter(options.wants, dict.fromkeys([*source.types, *options.types])):
        field = options.declared(name) or source.types[name]
        is_mask = field.meaning == "mask" or (
            field.meaning == "image" and is_named_as_mask(name) and not options.declared(name)
        )
        if is_mask and field.is_file and not field.shape:
            yield name


def _given(name: str, options: PackSettings) -> list[str]:
    colours = [colour.lower() for colour in options.classes.get(name, ())]
    if not all(re.fullmatch("#[0-9a-f]{6}", colour) for colour in colours):
        raise UsageError(f'The classes of {quote(name)} are colours such as "#ff8000"; found {listing(colours)}.')
    return colours


def _in_use(name: str, folders: Mapping[str, Location], options: PackSettings) -> list[str]:
    """The longest list: of `classes_from`, or else of the data set that is added to and of the splits beside it."""
    if options.classes_from is not None:
        source = options.classes_from
        pieces = [open(source if isinstance(source, Dataset) else options.locate(source)).metadata]
    else:
        own = [folder_at(location) for location in folders.values()]
        beside = [each for folder in own for _, each in siblings_of(folder) if not any(map(each.is_same, own))]
        pieces = []
        for folder in beside + own * options.append:
            with suppress(StorageError):  # A bucket that may not be listed also answers so for a missing file.
                index = folder.load_index()
                pieces += [dict(index.metadata)] if index else []
    return list(mask_colours(joined_mask_colours(pieces)).get(name, []))


def _found(name: str, splits: Mapping[str, Source], options: PackSettings, are_coloured: bool) -> set[str]:
    """Nothing if the masks hold ids: if the first is no RGB file, or if all are grey."""
    files = chain.from_iterable(_files(name, source, options) for source in splits.values() if not source.once)
    found: set[str] = set()
    for file in files:
        with suppress(CorruptError):  # That is reported when it is packed.
            colours, is_rgb = colours_in(file)
            if not (is_rgb or found or are_coloured):
                return set()
            found |= colours
        if len(found) > MOST_COLOURS:
            break
    return found if are_coloured or any(colour[1:] != colour[1:3] * 3 for colour in found) else set()


def _files(name: str, source: Source, options: PackSettings) -> Iterator[bytes]:
    for chunk in source.chunks():
        if name not in chunk.columns:  # A transform makes it.
            return
        yield from files_among(iter(chunk.columns[name].values(_MASK)), name, chunk, source, options)
