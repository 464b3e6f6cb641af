"""Named folders of images or sounds, as in `image=images/ mask=masks/`. Files of one name are one record."""

import os
from collections.abc import Iterator
from itertools import islice, takewhile

from shardfmt.convert.files import is_folder, walk
from shardfmt.convert.settings import PackSettings
from shardfmt.convert.sources.image_folder import file_text, media_kind
from shardfmt.convert.sources.python_column import value_columns
from shardfmt.convert.sources.source import CHUNK_RECORDS, Chunk, Source
from shardfmt.convert.sources.splits import note_if_joined
from shardfmt.errors import InputError, UsageError, listing, quote
from shardfmt.format.field import Field
from shardfmt.options import option
from shardfmt.storage.location import Location


def is_media(path: Location) -> bool:
    return is_folder(path) or media_kind(path) is not None


def read(named: list[tuple[str | None, Location]], options: PackSettings) -> Source:
    """Each path is a folder, or a file that a pattern matched. The field `path` has the first field's file names."""
    given: dict[str, list[Location]] = {}
    for name, path in named:
        if name is None:
            raise UsageError(f"{path}: the other inputs name their field, so this one must too, as in image={path}.")
        given.setdefault(name, []).append(path)
    files, types = {}, {}
    for name, paths in given.items():
        kind, files[name] = _by_stem(paths, options)
        types[name] = options.declared(name) or Field.parse(kind)
    needed = [name for name in files if not types[name].nullable and options.wants(name)]
    stems = list(dict.fromkeys(stem for found in files.values() for stem in found))
    note_if_joined(dict.fromkeys(stem.partition("/")[0] for stem in stems if "/" in stem), options)
    alone = {stem: lacking for stem in stems if (lacking := next((n for n in needed if stem not in files[n]), None))}

    def first(stem: str) -> Location:
        return next(found[stem] for found in files.values() if stem in found)

    for stem, name in alone.items():
        count = f" ({len(alone):,} of {len(stems):,} names lack one)" * (options.on_error == "raise")
        options.refuse(
            f"{first(stem)}: it has no partner, because {quote(name)} has no file named {quote(stem)}{count}. "
            f"To keep it, pass {option('types', {name: f'{types[name]}?'})}."
        )

    def chunks() -> Iterator[Chunk]:
        whole = (stem for stem in stems if stem not in alone)
        while group := list(islice(whole, CHUNK_RECORDS)):
            places = [str(first(stem)) for stem in group]
            columns: dict[str, list[object]] = {n: [found.get(stem) for stem in group] for n, found in files.items()}
            columns.setdefault("path", [s + os.path.splitext(p)[1] for s, p in zip(group, places, strict=True)])
            yield Chunk(value_columns(columns), len(group), places.__getitem__)

    return Source(
        chunks,
        types | {"path": types.get("path", Field("str"))},
        count=len(stems) - len(alone),
        files=lambda: (path for found in files.values() for path in found.values()),
        listed=list(files),
    )


def _by_stem(paths: list[Location], options: PackSettings) -> tuple[str, dict[str, Location]]:
    """The type of one field's files, and each file by its path without the extension."""
    inside: list[tuple[str, Location]] = []
    folders = zip(*(os.path.dirname(path).split(os.sep) for path in paths), strict=False)
    shared = len(os.sep.join(names[0] for names in takewhile(lambda names: len(set(names)) == 1, folders)))
    for path in paths:
        if is_folder(path):
            inside += [(str(file)[len(os.path.join(path, "")) :], file) for file in walk(path)]
        else:
            inside.append((str(path)[shared:].lstrip(os.sep), path))
    kinds = [media_kind(file) for _, file in inside]
    if (kind := max(("image", "audio"), key=kinds.count)) not in kinds:
        raise InputError(f"{paths[0]}: there is no image or sound here. For arrays, name the files, as in 'x=a/*.npy'.")
    if others := [name for (name, _), each in zip(inside, kinds, strict=True) if each != kind]:
        options.note(f"{paths[0]}: skipped {len(others):,} not recognised as {kind} files: {listing(others, 3)}")
    found: dict[str, Location] = {}
    for name, file in (pair for pair, each in zip(inside, kinds, strict=True) if each == kind):
        stem = file_text(os.path.splitext(name)[0]).replace(os.sep, "/")
        if found.setdefault(stem, file) is not file:
            raise InputError(
                f"{quote(found[stem])} and {quote(file)} have one name, so it is not clear which to pair. "
                "Choose with a pattern, as in 'image=photos/*.jpg'."
            )
    return kind, found
