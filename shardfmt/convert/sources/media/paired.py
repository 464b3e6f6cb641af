"""Named folders or patterns, as in `image=images/ mask=masks/`. Files of one name belong together."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from shardfmt.arguments import option
from shardfmt.convert.input_files import is_folder, relative_name, relative_names, shared_length, suffix, walk
from shardfmt.convert.settings import PackSettings
from shardfmt.convert.sources.arrays import array_files
from shardfmt.convert.sources.media.image_folder import media_kind
from shardfmt.convert.sources.per_file import file_chunks, stem_of
from shardfmt.convert.sources.source import Source
from shardfmt.convert.sources.splits import by_name, lookalike_splits
from shardfmt.convert.sources.text.text_files import whole_text
from shardfmt.errors import InputError, UsageError, listing, quote
from shardfmt.format.field import Field
from shardfmt.storage.location import Location

Named = list[tuple[str | None, Location]]
Files = dict[str, dict[str, Location]]  # For each field, its files by their path without the extension.

_KINDS = {".npy": "array", ".txt": "str"}


def read(named: Named, has_pattern: bool, options: PackSettings) -> dict[str, Source]:
    """A source for each split. Each path is a folder, or a file that was named or that a pattern matched."""
    if options.per_file or any(is_folder(path) or media_kind(path) for _, path in named):
        return _record_for_each_name(named, options)
    by_path = dict(zip(relative_names([path for _, path in named]), named, strict=True))
    splits = by_name(by_path, "The input", options, may_skip=False) or {"": named}
    return {split: _rows_of_arrays(inside, has_pattern, options) for split, inside in splits.items()}


def _rows_of_arrays(named: Named, has_pattern: bool, options: PackSettings) -> Source:
    """The files of a field follow one another. Those that patterns matched are first put beside their partners."""
    given: dict[str, list[Location]] = {}
    for name, path in named:
        if name is not None:
            given.setdefault(name, []).append(path)
    several = {name: paths for name, paths in given.items() if len(paths) > 1}
    if has_pattern and len(several) > 1:
        files = _aligned({name: _by_stem(relative_names(paths), paths) for name, paths in several.items()})
        stems = _whole_stems(files, list(files), options, None)
        _check_lengths(files, stems)
        others = [(name, path) for name, path in named if name not in files]
        order = list(dict.fromkeys(name for name, _ in named))
        named = [*((name, found[stem]) for name, found in files.items() for stem in stems), *others]
        named.sort(key=lambda pair: order.index(pair[0]))
    return replace(array_files.read_named(named, options), files=lambda: [path for _, path in named])


def _check_lengths(files: Files, stems: list[str]) -> None:
    for stem in stems:
        first, *others = (array_files.find_arrays(found[stem])[0] for found in files.values())
        for other in others:
            if other.length != first.length:
                raise InputError(
                    f"{first.where} has {first.length:,} rows, but its partner {other.where} has {other.length:,}. "
                    f"If each file is one record, pass {option('per_file', True)}."
                )


def _record_for_each_name(named: Named, options: PackSettings) -> dict[str, Source]:
    given: dict[str, list[Location]] = {}
    for name, path in named:
        if name is None:
            raise UsageError(f"{path}: the other inputs name their field, so this one must too, as in image={path}.")
        given.setdefault(name, []).append(path)
    kinds: dict[str, str] = {}
    files: Files = {}
    for name, paths in given.items():
        kinds[name], files[name] = _files_of_one_kind(paths, options)
    if set(kinds.values()) <= set(_KINDS.values()) and not options.per_file:
        raise InputError(
            f"{named[0][1]}: there is no image or sound here. Pass {option('per_file', True)} if each file is one "
            "record. To join the rows of arrays, name the files, as in 'x=a/*.npy'."
        )
    files = _aligned(files)
    types = {name: options.declared(name) or Field.parse(kind) for name, kind in kinds.items() if kind != "array"}
    if kinds.get("depth") == "array" and "image" in kinds.values():
        types["depth"] = options.declared("depth") or Field.parse("map")
    needed = [name for name in files if options.wants(name) and not _may_be_missing(name, options)]
    stems = _whole_stems(files, needed, options, types)

    by_folder: dict[str, list[str]] = {}
    for stem in stems:
        by_folder.setdefault(stem.partition("/")[0] if "/" in stem else "", []).append(stem)
    splits = by_name(by_folder, "The input", options, may_skip=False) if lookalike_splits(by_folder) else {}
    own_stems = {split: [stem for group in groups for stem in group] for split, groups in splits.items()}
    return {split: _source(files, own, kinds, types, options) for split, own in (own_stems or {"": stems}).items()}


def _may_be_missing(name: str, options: PackSettings) -> bool:
    declared = options.declared(name)
    return bool(declared and declared.nullable)


def _source(
    files: Files, stems: list[str], kinds: dict[str, str], types: dict[str, Field], options: PackSettings
) -> Source:
    """The field `path` has the first field's file names."""
    readers: dict[str, Callable[[Location], Any]] = {
        "array": array_files.whole_array,
        "str": lambda path: whole_text(path, options).removesuffix("\n"),
    }

    def record(stem: str) -> tuple[Location, dict[str, Any]]:
        paths = {name: found.get(stem) for name, found in files.items()}
        first = next(filter(None, paths.values()))
        values = {}
        for name, path in paths.items():
            values[name] = readers[kinds[name]](path) if path and kinds[name] in readers else path
        values.setdefault("path", stem[: stem.rfind("/") + 1] + first.name)
        return first, values

    return Source(
        lambda: file_chunks(map(record, stems)),
        types | {"path": types.get("path", Field("str"))},
        count=len(stems),
        files=lambda: (found[stem] for found in files.values() for stem in stems if stem in found),
        names=list(files),
        listed=[name for name, kind in kinds.items() if kind not in readers],
    )


def _files_of_one_kind(paths: list[Location], options: PackSettings) -> tuple[str, dict[str, Location]]:
    """What most of one field's files are, and those files. Media come before the texts that lie among them."""
    names: list[str] = []
    files: list[Location] = []
    for path, name in zip(paths, relative_names(paths), strict=True):
        inside = list(walk(path)) if is_folder(path) else None
        files += [path] if inside is None else inside
        names += [name] if inside is None else map(partial(relative_name, folder=path), inside)
    kinds = [_KINDS.get(suffix(file)) or media_kind(file) for file in files]
    kind = max(("image", "audio", "video"), key=kinds.count)
    if kind not in kinds:
        kind = max(_KINDS.values(), key=kinds.count)
    if kind not in kinds:
        raise InputError(f"{paths[0]}: there is no image, sound, video, .npy or .txt file here.")
    others = [name for name, each in zip(names, kinds, strict=True) if each != kind]
    if others:
        options.note(f"{paths[0]}: skipped {len(others):,} not recognised as {kind} files: {listing(others, 3)}")
    kept = [place for place, each in enumerate(kinds) if each == kind]
    return kind, _by_stem([names[place] for place in kept], [files[place] for place in kept])


def _by_stem(names: list[str], paths: list[Location]) -> dict[str, Location]:
    found: dict[str, Location] = {}
    for name, path in zip(names, paths, strict=True):
        stem = stem_of(name)
        if found.setdefault(stem, path) is not path:
            raise InputError(
                f"{quote(found[stem])} and {quote(path)} have one name, so it is not clear which to pair. "
                "Choose with a pattern, as in 'image=photos/*.jpg'."
            )
    return found


def _aligned(files: Files) -> Files:
    """If no name is shared, each field's names lose the words that they all have: img_07 and seg_07 are partners."""
    if set.intersection(*(set(found) for found in files.values())):
        return files
    aligned = {}
    for name, found in files.items():
        words = [re.split(r"([\W_]|\d+)", stem.rpartition("/")[2]) for stem in found]
        start = _shared_words(words)
        end = _shared_words([each[start:][::-1] for each in words])
        stems = [
            stem[: stem.rfind("/") + 1] + "".join(each[start : len(each) - end])
            for stem, each in zip(found, words, strict=True)
        ]
        aligned[name] = dict(zip(stems, found.values(), strict=True))
    shared = set.intersection(*(set(found) for found in aligned.values()))
    return aligned if shared - {""} else files


def _shared_words(names: list[list[str]]) -> int:
    """How many words all the names start with, up to the first number."""
    shared = names[0][: shared_length(names)]
    return next((place for place, word in enumerate(shared) if word.isdigit()), len(shared))


def _whole_stems(files: Files, needed: list[str], options: PackSettings, types: dict[str, Field] | None) -> list[str]:
    """The names that every needed field has. The others are refused."""
    stems = list(dict.fromkeys(stem for found in files.values() for stem in found))
    lacking = {stem: name for name in reversed(needed) for stem in stems if stem not in files[name]}
    for stem in filter(lacking.__contains__, stems):
        name = lacking[stem]
        path = next(found[stem] for found in files.values() if stem in found)
        count = f" ({len(lacking):,} of {len(stems):,} names lack one)" * (options.on_error == "raise")
        advice = f" To keep it, pass {option('types', {name: f'{types[name]}?'})}." if types and name in types else ""
        options.refuse(
            f"{path}: it has no partner, because {quote(name)} has no file named {quote(stem)}{count}.{advice}"
        )
    return [stem for stem in stems if stem not in lacking]
